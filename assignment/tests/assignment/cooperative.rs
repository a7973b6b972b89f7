//! Cooperative-sticky reaches a sticky result in two rounds, and is safe after the first.

use ottla_assignment::Strategy;

use crate::case::{Case, kept};

#[test]
fn cooperative_gives_away_nothing_that_another_owns() {
    let (mut revoked, mut contested) = (0, 0);
    for seed in 0..500 {
        let case = Case::generate(seed, 12, 8, 20);
        let mut expected = case.assign(Strategy::Sticky);
        expected.retain(|&partition, holder| {
            let claimants = case.best_claimants(partition);
            revoked += usize::from(claimants.len() == 1 && claimants[0] != *holder);
            contested += usize::from(claimants.len() > 1);
            claimants.iter().all(|claimant| claimant == holder)
        });
        assert_eq!(case.assign(Strategy::CooperativeSticky), expected, "seed {seed}");
    }
    assert!(revoked > 100 && contested > 100, "{revoked} revoked, {contested} contested");
}

#[test]
fn cooperative_finishes_in_the_second_round() {
    for seed in 0..500 {
        let mut case = Case::generate(seed, 12, 8, 20);
        let mut even = case.loads(&case.assign(Strategy::Sticky));
        let first = case.assign(Strategy::CooperativeSticky);

        case.adopt(&first);
        let second = case.assign(Strategy::CooperativeSticky);

        assert_eq!(Vec::from_iter(second.keys().copied()), case.wanted(), "seed {seed}");
        assert_eq!(kept(&first, &second), first.len(), "seed {seed}");
        let mut loads = case.loads(&second);
        loads.sort_unstable();
        even.sort_unstable();
        assert_eq!(loads, even, "seed {seed}");

        case.adopt(&second);
        assert_eq!(case.assign(Strategy::CooperativeSticky), second, "seed {seed}");
    }
}
