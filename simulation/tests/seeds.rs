//! A few of the seeds that `cargo xtask sim` runs by the thousand.

use ottla_simulation::simulate;

#[test]
fn a_cluster_keeps_its_promises_through_the_faults_of_some_seeds() {
    for seed in 0..4 {
        simulate(seed, false).unwrap_or_else(|error| panic!("seed {seed} fails: {error:#}"));
    }
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [5, 5, 6].map(|seed| simulate(seed, false).unwrap().digest);
    assert_eq!(first, again);
    assert_ne!(first, other);
}
