//! Three replicas talk over TCP, and lose their leader.
//!
//! `cargo run -p ottla-replication --example failover`
//!
//! Each node has a thread that fetches, and one for each follower that it serves. `main` plays the
//! controller and the producer.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use ottla_replication::fetch::{
    FetchLimits, FetchRequest, FetchResponse, FetcherId, FollowerSession, LeaderSession,
    PartitionId,
};
use ottla_replication::record::{BatchBuilder, Compression};
use ottla_replication::storage::Log;
use ottla_replication::{
    AckFsync, Assignment, BrokerEpoch, LeaderEpoch, NodeId, Offset, Replica, TopicId,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const PARTITION: PartitionId = PartitionId { topic: TopicId::from_bytes([1; 16]), index: 0 };
const LIMITS: FetchLimits =
    FetchLimits { max_wait_ms: 50, max_bytes: 1 << 20, partition_max_bytes: 1 << 20 };
const MAX_FRAME_BYTES: usize = 2 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result {
    let path = env::temp_dir().join(format!("failover-{}", process::id()));
    let [a, b, c] = [Node::start(1, &path)?, Node::start(2, &path)?, Node::start(3, &path)?];

    let first = assignment(0, &[&a, &b, &c]);
    [&a, &b, &c].into_iter().for_each(|node| node.assign(&first, &a));
    a.wait_for_high_watermark(a.append("committed")?)?;

    // `a` is cut off. It takes one more write, which no follower sees and so nobody acknowledges.
    a.change(|state| state.is_reachable = false);
    a.append("never acknowledged")?;

    // The controller elects a member of the ISR, and writes go on.
    let second = assignment(1, &[&b, &c]);
    [&b, &c].into_iter().for_each(|node| node.assign(&second, &b));
    let end = b.append("after the failover")?;
    b.wait_for_high_watermark(end)?;

    // `a` returns and truncates what only it had. Then `b` asks to have it back in the ISR.
    a.change(|state| state.is_reachable = true);
    a.assign(&second, &b);
    a.wait_for_high_watermark(end)?;
    let proposal = b.wait_until(Replica::wants_isr_change)?.replica.propose(|_, _| true);
    println!("{:?}", proposal.ok_or("`a` should be wanted back")?);

    for node in [&a, &b, &c] {
        node.wait_for_high_watermark(end)?;
        let values = node.values()?;
        println!("node {} has {values:?}", node.id);
        assert_eq!(values, ["committed", "after the failover"]);
    }
    Ok(fs::remove_dir_all(path)?)
}

/// What a controller would say. The first member of the ISR leads.
fn assignment(epoch: i32, isr: &[&Node]) -> Assignment {
    Assignment {
        leader: Some(isr[0].id),
        leader_epoch: LeaderEpoch::new(epoch),
        partition_epoch: epoch,
        replicas: [1, 2, 3].map(NodeId::new).into(),
        in_sync: isr.iter().map(|node| node.id).collect(),
        min_in_sync: 2,
        fsync: AckFsync::Always,
    }
}

struct Node {
    id: NodeId,
    address: SocketAddr,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    replica: Replica,
    is_reachable: bool,
}

impl Node {
    fn start(id: i32, path: &Path) -> Result<Arc<Self>> {
        let (id, listener) = (NodeId::new(id), TcpListener::bind("127.0.0.1:0")?);
        let replica = Replica::new(id, Log::options().open(path.join(id.to_string()))?);
        let state = Mutex::new(State { replica, is_reachable: true });
        let address = listener.local_addr()?;
        let node = Arc::new(Self { id, address, state, changed: Condvar::new() });
        node.spawn("listening", move |node| {
            loop {
                let (stream, _) = listener.accept()?;
                node.spawn("serving a follower", move |node| node.serve(stream));
            }
        });
        Ok(node)
    }

    fn assign(self: &Arc<Self>, assignment: &Assignment, leader: &Self) {
        self.change(|state| state.replica.assign(assignment.clone()));
        if leader.id != self.id {
            let (address, epoch) = (leader.address, assignment.leader_epoch);
            self.spawn("fetching", move |node| node.follow(address, epoch));
        }
    }

    /// Gives the offset that the high watermark must reach before the write is acknowledged.
    fn append(&self, value: &str) -> Result<Offset> {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(0, None, Some(value.as_bytes()), &[]);
        let batch = builder.finish()?;
        Ok(self.change(|state| state.replica.append_now(&batch, 0))?.offsets().end)
    }

    /// The leader's end of a connection.
    fn serve(&self, mut stream: TcpStream) -> Result {
        stream.set_nodelay(true)?;
        let mut session = LeaderSession::new(Instant::now());
        loop {
            let (FetchRequest { fetcher, limits, reports }, _) = receive(&mut stream)?;
            session.on_reports(reports)?;
            let mut state = self.lock();
            let (response, payload) = loop {
                if !state.is_reachable {
                    return Err("it is cut off".into());
                }
                let before = state.replica.high_watermark();
                let mut round = session.begin_round(&limits, Instant::now());
                while let Some((partition, position)) = round.next_due() {
                    // A node that does not lead in the follower's epoch stays silent until it does.
                    let answer =
                        state.replica.answer(fetcher.node, fetcher.broker_epoch, &position);
                    if let Some(answer) = answer.ok().filter(|it| round.wants(partition, it)) {
                        let answer = answer.load(limits.partition_max_bytes as usize)?;
                        round.push(partition, answer, Vec::len);
                    }
                }
                if state.replica.high_watermark() > before || state.replica.wants_isr_change() {
                    self.changed.notify_all();
                }
                if let Some(response) = round.finish() {
                    break response;
                }
                let wait = session.deadline().saturating_duration_since(Instant::now());
                state = self.changed.wait_timeout(state, wait).expect("no thread panics").0;
                session.on_changed(PARTITION);
            };
            drop(state);
            send(&mut stream, &response, &payload.concat())?;
        }
    }

    /// The follower's end of a connection, for one leader epoch.
    fn follow(&self, leader: SocketAddr, epoch: LeaderEpoch) -> Result {
        let mut stream = TcpStream::connect(leader)?;
        stream.set_nodelay(true)?;
        let fetcher = FetcherId { node: self.id, broker_epoch: BrokerEpoch::new(1), number: 0 };
        let mut session = FollowerSession::new(fetcher, LIMITS);
        session.follow(PARTITION);
        let position = || self.lock().replica.position();
        while position().is_some_and(|it| it.log_end.leader_epoch == epoch) {
            send(&mut stream, &session.fetch(Instant::now(), |_| position()), &[])?;
            let (response, payload): (FetchResponse, _) = receive(&mut stream)?;
            for (partition, answer) in response.with_payload(&payload)? {
                self.change(|state| state.replica.copy_now(answer, 0))?;
                session.on_changed(partition);
            }
        }
        Ok(())
    }

    fn values(&self) -> Result<Vec<String>> {
        let state = self.lock();
        let entries = state.replica.log().iter_from(Offset::ZERO)?;
        entries.map(|entry| Ok(String::from_utf8(entry?.value().to_vec())?)).collect()
    }

    fn wait_for_high_watermark(&self, offset: Offset) -> Result {
        self.wait_until(|replica| replica.high_watermark() >= offset).map(drop)
    }

    fn wait_until(&self, is_met: impl Fn(&Replica) -> bool) -> Result<MutexGuard<'_, State>> {
        let waited =
            self.changed.wait_timeout_while(self.lock(), TIMEOUT, |it| !is_met(&it.replica));
        let (state, wait) = waited.expect("no thread panics");
        if wait.timed_out() { Err(format!("node {} timed out", self.id).into()) } else { Ok(state) }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.lock());
        self.changed.notify_all();
        outcome
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics")
    }

    fn spawn(
        self: &Arc<Self>,
        what: &'static str,
        work: impl FnOnce(&Arc<Self>) -> Result + Send + 'static,
    ) {
        let node = self.clone();
        thread::spawn(move || {
            if let Err(error) = work(&node) {
                println!("node {} stopped {what}: {error}", node.id);
            }
        });
    }
}

/// A frame is its length, a message and the message's payload.
fn send(stream: &mut TcpStream, message: &impl Serialize, payload: &[u8]) -> Result {
    let message = postcard::to_stdvec(message)?;
    let len = u32::try_from(message.len() + payload.len())?.to_be_bytes();
    Ok(stream.write_all(&[&len[..], &message, payload].concat())?)
}

fn receive<M: DeserializeOwned>(stream: &mut TcpStream) -> Result<(M, Vec<u8>)> {
    let mut len = [0; 4];
    stream.read_exact(&mut len).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the other end closed the connection"),
        _ => error,
    })?;
    let len = u32::from_be_bytes(len) as usize;
    if len > MAX_FRAME_BYTES {
        return Err("a frame is too large".into());
    }
    let mut frame = vec![0; len];
    stream.read_exact(&mut frame)?;
    let (message, payload) = postcard::take_from_bytes(&frame)?;
    Ok((message, payload.to_vec()))
}

#[test]
fn three_replicas_survive_a_failover() {
    main().unwrap();
}
