//! Which connection speaks for each follower.
//!
//! A follower that connects anew leaves a fetch behind, and the leader may not hear that it was
//! given up. Both would go on stating their positions, each undoing the other's and waking it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use ottla_ids::{BrokerEpoch, NodeId};

/// Holds at most one entry for each open connection.
#[derive(Default)]
pub(crate) struct Seats {
    issued: AtomicU64,
    holders: Mutex<BTreeMap<NodeId, (BrokerEpoch, u64)>>,
}

/// A connection's rank, by the order of arrival. Dropping it frees its seat.
pub(super) struct Ticket {
    seats: Arc<Seats>,
    number: u64,
}

impl Seats {
    pub(super) fn issue(self: &Arc<Self>) -> Ticket {
        Ticket { seats: self.clone(), number: self.issued.fetch_add(1, Ordering::Relaxed) }
    }

    fn holders(&self) -> MutexGuard<'_, BTreeMap<NodeId, (BrokerEpoch, u64)>> {
        self.holders.lock().expect("no panic while the seats are held")
    }
}

impl Ticket {
    /// Takes the seat of `node`, unless a later run has it, or a later connection of the same run.
    pub(super) fn claim(&self, node: NodeId, run: BrokerEpoch) -> bool {
        let (mut holders, rank) = (self.seats.holders(), (run, self.number));
        if let Some(&holder) = holders.get(&node).filter(|&&holder| holder >= rank) {
            return holder == rank;
        }
        holders.retain(|_, &mut (_, number)| number != self.number);
        holders.insert(node, rank);
        true
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.seats.holders().retain(|_, &mut (_, number)| number != self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_connection_of_an_earlier_run_does_not_unseat_a_later_run() {
        let seats = Arc::<Seats>::default();
        let (current, zombie, node) = (seats.issue(), seats.issue(), NodeId::new(2));
        assert!(current.claim(node, BrokerEpoch::new(8)));
        assert!(!zombie.claim(node, BrokerEpoch::new(7)));
        drop(zombie);
        assert_eq!(seats.holders().len(), 1);
        assert!(current.claim(node, BrokerEpoch::new(8)));
    }

    #[test]
    fn a_connection_holds_one_seat_and_only_while_it_lasts() {
        let seats = Arc::<Seats>::default();
        let ticket = seats.issue();
        assert!((1..9).all(|node| ticket.claim(NodeId::new(node), BrokerEpoch::new(1))));
        assert_eq!(seats.holders().len(), 1);
        drop(ticket);
        assert!(seats.holders().is_empty());
    }
}
