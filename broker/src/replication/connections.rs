//! Which connection speaks for each of a follower's fetchers.
//!
//! A fetcher that connects anew leaves a fetch behind, and the leader may not hear that it was
//! given up. Both would go on stating their positions, each undoing the other's and waking it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use ottla_ids::{BrokerEpoch, NodeId};
use ottla_replication::fetch::FetcherId;

/// Holds at most one entry for each open connection.
#[derive(Default)]
pub(super) struct FollowerConnections {
    accepted: AtomicU64,
    /// By the follower and the number of its fetcher.
    newest: Mutex<BTreeMap<(NodeId, u32), Age>>,
}

/// A greater one is newer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age {
    broker_epoch: BrokerEpoch,
    connection: u64,
}

/// One open connection. Dropping it removes its entry.
pub(super) struct FollowerConnection {
    all: Arc<FollowerConnections>,
    /// By the order of arrival.
    number: u64,
}

impl FollowerConnections {
    pub(super) fn accept(self: &Arc<Self>) -> FollowerConnection {
        let number = self.accepted.fetch_add(1, Ordering::Relaxed);
        FollowerConnection { all: self.clone(), number }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<(NodeId, u32), Age>> {
        self.newest.lock().expect("no panic while the connections are held")
    }
}

impl FollowerConnection {
    /// Makes this the connection of `fetcher`, unless that has one with a later broker epoch, or a
    /// later one with the same.
    pub(super) fn claim(&self, fetcher: FetcherId) -> bool {
        let (mut newest, key) = (self.all.lock(), (fetcher.node, fetcher.number));
        let own = Age { broker_epoch: fetcher.broker_epoch, connection: self.number };
        if let Some(&holder) = newest.get(&key).filter(|&&holder| holder >= own) {
            return holder == own;
        }
        newest.retain(|_, age| age.connection != self.number);
        newest.insert(key, own);
        true
    }
}

impl Drop for FollowerConnection {
    fn drop(&mut self) {
        self.all.lock().retain(|_, age| age.connection != self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetcher(node: i32, broker_epoch: i64) -> FetcherId {
        FetcherId {
            node: NodeId::new(node),
            broker_epoch: BrokerEpoch::new(broker_epoch),
            number: 0,
        }
    }

    #[test]
    fn a_new_connection_with_an_earlier_broker_epoch_does_not_replace_a_later_one() {
        let all = Arc::<FollowerConnections>::default();
        let (current, zombie) = (all.accept(), all.accept());
        assert!(current.claim(fetcher(2, 8)));
        assert!(!zombie.claim(fetcher(2, 7)));
        drop(zombie);
        assert_eq!(all.lock().len(), 1);
        assert!(current.claim(fetcher(2, 8)));
    }

    #[test]
    fn a_connection_has_one_entry_and_only_while_it_lasts() {
        let all = Arc::<FollowerConnections>::default();
        let connection = all.accept();
        assert!((1..9).all(|node| connection.claim(fetcher(node, 1))));
        assert_eq!(all.lock().len(), 1);
        drop(connection);
        assert!(all.lock().is_empty());
    }
}
