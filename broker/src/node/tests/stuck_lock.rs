//! An append that hangs under a partition's lock. That takes real threads.

use std::sync::mpsc;

use ottla_controller::{Scope, Settings, TopicError};
use tokio::time::timeout;

use super::*;
use crate::partitions::PartitionId;

#[tokio::test]
async fn a_partition_whose_lock_is_stuck_holds_up_no_other_and_catches_up_later() {
    let directory = tempfile::tempdir().unwrap();
    let config = Config::builder().listen("127.0.0.1:0").data_dir(directory.path());
    let node = Node::start(config.build().unwrap()).await.unwrap();
    let quorum = node.running.quorum.clone().unwrap();
    let partitions = node.running.partitions.clone().unwrap();
    let leading = async |topic: u8| loop {
        let id = PartitionId { topic: new_topic(topic).0, index: 0 };
        match partitions.get(id).filter(|partition| partition.is_leading()) {
            Some(partition) => break partition,
            None => sleep(Duration::from_millis(5)).await,
        }
    };
    create(&quorum, 1).await.unwrap();
    let stuck = timeout(DEADLINE, leading(1)).await.unwrap();
    let ((locked, is_locked), (release, is_released)) = (mpsc::channel(), mpsc::channel::<()>());
    let holder = stuck.clone();
    std::thread::spawn(move || holder.inspect(|_| (locked.send(()), is_released.recv())));
    is_locked.recv().unwrap();

    let changes = [(Scope::Topic("t1".to_owned()), ())];
    let set = |_: &Scope, (): &(), settings: &mut Settings| {
        settings.insert("ack.fsync".to_owned(), "never".to_owned());
        Ok::<_, TopicError>(())
    };
    quorum
        .submit(move |image| image.alter_settings(&changes, set))
        .await
        .unwrap()
        .remove(0)
        .unwrap();
    create(&quorum, 2).await.unwrap();
    timeout(DEADLINE, leading(2)).await.expect("the reconciler waits for the stuck partition");

    drop(release);
    let has_caught_up = async {
        while stuck.inspect(|state| state.replica.must_sync()) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(DEADLINE, has_caught_up).await.unwrap();
    node.stop().await.unwrap();
}
