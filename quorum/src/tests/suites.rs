//! Openraft's own suites, on what we give it.

use std::sync::Mutex;

use openraft::StorageError;
use openraft::rt::{Watch, WatchReceiver, WatchSender};
use openraft::testing::log::{StoreBuilder, Suite};

use super::*;
use crate::engine::Types;
use crate::runtime::{OrderedWatch, Repeatable};
use crate::state_machine::StateMachine;
use crate::store::Store;

/// The suite names its nodes by number.
impl From<u64> for Voter {
    fn from(node: u64) -> Self {
        Self { node: NodeId::new(node.try_into().unwrap()), directory: DIRECTORY }
    }
}

struct OnFreshDisk;

impl StoreBuilder<Types, Store, StateMachine> for OnFreshDisk {
    async fn build(&self) -> Result<((), Store, StateMachine), StorageError<Types>> {
        let QuorumOptions { data_dir, pool, .. } = options(&SimDisk::new(0), 0).unwrap();
        let store =
            Store::open(data_dir, pool, Voter::from(0), TINY.segment_bytes, false).await.unwrap();
        Ok(((), store.clone(), StateMachine::new(store, Arc::default(), Release::current(), 0)))
    }
}

#[test]
fn the_store_and_state_machine_pass_openrafts_suite() {
    run(Suite::test_all(OnFreshDisk)).unwrap();
}

#[test]
fn the_watch_channel_passes_openrafts_suite() {
    type Suite = openraft::testing::runtime::Suite<Repeatable>;
    run(async {
        Suite::test_watch_init_value().await;
        Suite::test_watch_overwrite_init_value().await;
        Suite::test_watch_send_error_no_receiver().await;
        Suite::test_watch_send_if_modified().await;
        Suite::test_watch_wait_until_ge().await;
        Suite::test_watch_wait_until().await;
        Suite::test_watch_changed_marks_as_seen().await;
        Suite::test_watch_borrow_and_update_marks_seen().await;
        Suite::test_watch_changed_returns_immediately_when_unseen().await;
        Suite::test_watch_multiple_borrow_then_changed().await;
        Suite::test_watch_wait_loop_pattern().await;
        Suite::test_watch_multiple_receivers().await;
        Suite::test_watch_subscribe().await;
        Suite::test_watch_send_if_different().await;
        Suite::test_watch_send_if_greater().await;
    });
}

#[test]
fn the_watch_channel_wakes_tasks_in_the_order_in_which_they_waited() {
    let woken = Arc::new(Mutex::new(Vec::new()));
    run(async {
        let (sender, receiver) = OrderedWatch::channel(());
        for task in 0..32 {
            let (mut receiver, woken) = (receiver.clone(), woken.clone());
            tokio::spawn(async move {
                receiver.changed().await.unwrap();
                woken.lock().unwrap().push(task);
            });
        }
        settle().await;
        sender.send(()).unwrap();
        settle().await;
    });
    assert_eq!(*woken.lock().unwrap(), Vec::from_iter(0..32));
}
