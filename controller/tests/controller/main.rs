//! The controller, driven as the quorum drives it: decide, encode, decode, replay.

mod access;
mod brokers;
mod create_topics;
mod delete_topics;
mod deltas;
mod elections;
mod encoding;
mod faults;
mod fencing;
mod grow_topics;
mod health;
mod histories;
mod impaired;
mod isr;
mod partition;
mod placement;
mod reassign;
mod replay;
mod restores;
mod settings;
mod upgrade;

use std::collections::BTreeMap;

use ottla_controller::{
    BrokerEpoch, ClusterId, Created, Decision, DecodeError, Delta, DirectoryId, Endpoint,
    FormatLevel, Image, Layout, NewTopic, Record, Registration, TopicError, TopicId,
};
use ottla_ids::NodeId;

struct Cluster {
    image: Image,
    delta: Delta,
    log: Vec<Record>,
    max_partitions: usize,
    ids_used: u128,
}

impl Cluster {
    /// Brokers 1 to `count`, with one directory each.
    fn with_brokers(count: i32) -> Self {
        let mut cluster = Self {
            image: Image::default(),
            delta: Delta::default(),
            log: Vec::new(),
            max_partitions: usize::MAX,
            ids_used: 0,
        };
        cluster.run(|image| {
            image.found_cluster(ClusterId::from_bytes([0xc1; 16]), FormatLevel::CURRENT)
        });
        for node in 1..=count {
            cluster.start(broker(node, &[1]));
        }
        cluster
    }

    fn run<T>(&mut self, command: impl FnOnce(&Image) -> Decision<T>) -> T {
        let Decision { records, reply } = command(&self.image);
        let records = Record::decode_all(&Record::encode_all(&records), FormatLevel::NEXT).unwrap();
        self.image.replay(&records, &mut self.delta).unwrap();
        self.log.extend(records);
        reply
    }

    /// Registers and unfences.
    fn start(&mut self, registration: Registration) -> BrokerEpoch {
        let node = registration.node;
        let epoch = self.run(|image| image.register_broker(registration));
        assert!(self.run(|image| image.unfence_broker(node, epoch)));
        epoch
    }

    fn with_ids(&mut self, topics: Vec<NewTopic>) -> Vec<(TopicId, NewTopic)> {
        let give_id = |topic| {
            self.ids_used += 1;
            (TopicId::from_bytes(self.ids_used.to_be_bytes()), topic)
        };
        topics.into_iter().map(give_id).collect()
    }

    /// Also checks that a dry run says the same, and records nothing.
    fn create_all(&mut self, topics: Vec<NewTopic>) -> Vec<Result<Created, TopicError>> {
        let (topics, max) = (self.with_ids(topics), self.max_partitions);
        let dry_run = self.image.create_topics(&topics, max).dry_run_if(true);
        let reply = self.run(|image| image.create_topics(&topics, max));
        assert_eq!((dry_run.records.len(), &dry_run.reply), (0, &reply));
        reply
    }

    fn create(&mut self, topic: NewTopic) -> Result<Created, TopicError> {
        self.create_all(vec![topic]).remove(0)
    }

    fn names(&self) -> Vec<&str> {
        self.image.topics().map(|topic| &**topic.name()).collect()
    }
}

fn broker(node: i32, directories: &[u8]) -> Registration {
    Registration {
        node: NodeId::new(node),
        rack: None,
        endpoints: vec![Endpoint::new("PLAINTEXT", "localhost", 9092)],
        directories: directories.iter().copied().map(directory).collect(),
        cluster_endpoint: None,
        clean_epoch: None,
        min_isr: 1,
        unclean_election: false,
    }
}

fn decode(bytes: &[u8]) -> Result<Vec<Record>, DecodeError> {
    Record::decode_all(bytes, FormatLevel::CURRENT)
}

fn directory(id: u8) -> DirectoryId {
    DirectoryId::from_bytes([id; 16])
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId::new).collect()
}

fn topic(name: &str, partitions: i32, replication_factor: i16) -> NewTopic {
    let layout = Layout::Counts { partitions, replication_factor };
    NewTopic { name: name.to_owned(), layout, settings: BTreeMap::new() }
}

fn assigned(name: &str, assignment: &[(i32, &[i32])]) -> NewTopic {
    let assignment = assignment.iter().map(|&(index, replicas)| (index, nodes(replicas)));
    NewTopic { layout: Layout::Assigned(assignment.collect()), ..topic(name, 1, 1) }
}
