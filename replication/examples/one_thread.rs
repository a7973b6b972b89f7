//! Three replicas on one thread lose their leader.
//!
//! `cargo run -p ottla-replication --example one_thread`

use std::{env, error::Error, fs, process};

use ottla_replication::record::{BatchBuilder, Compression};
use ottla_replication::{AckFsync, Assignment, LeaderEpoch, NodeId, Replica, Run, storage::Log};

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::temp_dir().join(format!("one-thread-{}", process::id()));
    let open = |id: i32| Log::options().open(path.join(id.to_string()));
    let replica = |id| open(id).map(|log| Replica::new(NodeId::new(id), log));
    let [mut a, mut b, mut c] = [replica(1)?, replica(2)?, replica(3)?];
    let run = Run::new(1);

    [&mut a, &mut b, &mut c].into_iter().for_each(|it| it.assign(assignment(0, &[1, 2, 3])));
    write(&mut a, "committed")?;
    b.catch_up_with(&mut a, run, 0)?;
    c.catch_up_with(&mut a, run, 0)?;
    write(&mut a, "never acknowledged")?;
    assert_eq!((a.high_watermark().get(), a.log().end_offset().get()), (1, 2));

    // The controller hears no more from `a`, and elects a replica that was in sync.
    [&mut b, &mut c].into_iter().for_each(|it| it.assign(assignment(1, &[2, 3])));
    write(&mut b, "after the failover")?;
    c.catch_up_with(&mut b, run, 0)?;

    // When `a` returns it cuts off what only it had, and `b` asks for it to be let back in.
    a.assign(assignment(1, &[2, 3]));
    a.catch_up_with(&mut b, run, 0)?;
    assert_eq!((a.high_watermark().get(), a.log().end_offset().get()), (2, 2));
    for entry in a.log().iter_from(a.log().start_offset())? {
        println!("{}", String::from_utf8_lossy(entry?.value()));
    }
    println!("{:?}", b.propose(|_, _| true).ok_or("`a` should be wanted back")?);
    Ok(fs::remove_dir_all(path)?)
}

/// What a controller would say. The first replica in sync leads.
fn assignment(epoch: i32, in_sync: &[i32]) -> Assignment {
    Assignment {
        leader: Some(NodeId::new(in_sync[0])),
        leader_epoch: LeaderEpoch::new(epoch),
        partition_epoch: epoch,
        replicas: [1, 2, 3].map(NodeId::new).into(),
        in_sync: in_sync.iter().copied().map(NodeId::new).collect(),
        min_in_sync: 2,
        fsync: AckFsync::Auto,
    }
}

fn write(leader: &mut Replica, value: &str) -> Result<(), Box<dyn Error>> {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(0, None, Some(value.as_bytes()), &[]);
    Ok(leader.append_now(&builder.finish()?, 0).map(drop)?)
}
