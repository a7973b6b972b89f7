//! Three replicas, and the steps between them one at a time.

use std::convert::Infallible;

use ottla_replication::record::{BatchBuilder, Compression, ValidBatch};
use ottla_replication::storage::{AppendError as LogError, Folder, Log, LogOptions, SimDisk};
use ottla_replication::{
    AckFsync, Answer, AnswerError, AppendError, Assignment, BrokerEpoch, CheckedAnswer, CopyError,
    LeaderEpoch, NodeId, Offset, Position, Replica,
};

pub(crate) const BROKER_EPOCH: BrokerEpoch = BrokerEpoch::new(1);
pub(crate) const A: NodeId = NodeId::new(0);
pub(crate) const B: NodeId = NodeId::new(1);
pub(crate) const C: NodeId = NodeId::new(2);

pub(crate) fn at(offset: i64) -> Offset {
    Offset::new(offset)
}

pub(crate) fn options() -> LogOptions {
    Log::options().segment_bytes(400)
}

pub(crate) fn open(node: NodeId, disk: &SimDisk) -> Replica {
    let data_dir = Folder::open(&disk.disk(), "/data").unwrap();
    let log = match data_dir.log_id("t-0").unwrap() {
        Some(_) => options().open_in(&data_dir, "t-0", 0),
        None => options().create_in(&data_dir, "t-0", [1; 16]),
    };
    Replica::new(node, log.unwrap())
}

/// The first of `in_sync` leads. Two must be in sync, and nobody syncs.
pub(crate) fn assignment(epoch: i32, in_sync: &[NodeId]) -> Assignment {
    Assignment {
        leader: in_sync.first().copied(),
        leader_epoch: LeaderEpoch::new(epoch),
        partition_epoch: 100 * epoch,
        replicas: vec![A, B, C],
        in_sync: in_sync.to_vec(),
        min_in_sync: 2,
        fsync: AckFsync::Auto,
    }
}

pub(crate) fn trio(assignment: &Assignment) -> [Replica; 3] {
    [A, B, C].map(|node| {
        let mut replica = open(node, &SimDisk::new(0));
        replica.assign(assignment.clone());
        replica
    })
}

pub(crate) fn assign<const N: usize>(replicas: [&mut Replica; N], assignment: &Assignment) {
    replicas.into_iter().for_each(|replica| replica.assign(assignment.clone()));
}

/// Changes who is in sync, within the leader's epoch.
pub(crate) fn set_isr(leader: &mut Replica, in_sync: &[NodeId]) {
    let old = leader.assignment().unwrap().clone();
    let partition_epoch = old.partition_epoch + 1;
    leader.assign(Assignment { in_sync: in_sync.to_vec(), partition_epoch, ..old });
}

pub(crate) fn batch(values: &[&str]) -> ValidBatch {
    let mut builder = BatchBuilder::new(Compression::None);
    values.iter().for_each(|value| builder.push(0, None, Some(value.as_bytes()), &[]));
    builder.finish().unwrap()
}

/// One batch, as with acks=1. It is not synced.
pub(crate) fn write(leader: &mut Replica, values: &[&str]) {
    loop {
        match leader.append(&batch(values), false, 0) {
            Err(AppendError::Log(LogError::NotReady(job))) => leader.finish(job.run().unwrap()),
            outcome => return assert!(!outcome.unwrap().is_duplicate()),
        }
    }
}

pub(crate) fn sync(replica: &mut Replica) {
    if let Some(pending) = replica.begin_sync() {
        replica.end_sync(pending.sync().unwrap());
    }
}

pub(crate) fn finish_removal(replica: &mut Replica) {
    while let Some(job) = replica.begin_removal() {
        replica.finish(job.run().unwrap());
    }
}

/// The leader's answer, with up to `max_bytes` of batches but for the first.
pub(crate) fn answer(
    leader: &mut Replica,
    (node, broker_epoch): (NodeId, BrokerEpoch),
    position: &Position,
    max_bytes: usize,
) -> Result<Answer<Vec<u8>>, AnswerError> {
    Ok(leader.answer(node, broker_epoch, position)?.load(max_bytes)?)
}

/// Tells the leader where `follower` stands, and gives the answer without taking it in.
pub(crate) fn ask(leader: &mut Replica, node: NodeId, follower: &Replica) -> Answer<Vec<u8>> {
    answer(leader, (node, BROKER_EPOCH), &follower.position().unwrap(), usize::MAX).unwrap()
}

pub(crate) fn take(follower: &mut Replica, answer: Answer<Vec<u8>>) -> Result<(), CopyError> {
    let mut bytes = Vec::new();
    let Ok(answer) = answer.try_map(|batches| Ok::<_, Infallible>(keep(&mut bytes, batches)));
    let mut delivery = CheckedAnswer::check(answer).unwrap();
    loop {
        match follower.copy(&mut delivery, 0) {
            Err(CopyError::Log(LogError::NotReady(job))) => follower.finish(job.run().unwrap()),
            outcome => return outcome,
        }
    }
}

fn keep(place: &mut Vec<u8>, bytes: Vec<u8>) -> &[u8] {
    *place = bytes;
    place
}

pub(crate) fn follow(follower: &mut Replica, leader: &mut Replica) {
    follower.catch_up_with(leader, BROKER_EPOCH, 0).unwrap();
}

/// All in the log, committed or not.
pub(crate) fn values(replica: &Replica) -> Vec<String> {
    let entries = replica.log().iter_from(replica.log().start_offset()).unwrap();
    entries.map(|entry| String::from_utf8(entry.unwrap().value().to_vec()).unwrap()).collect()
}
