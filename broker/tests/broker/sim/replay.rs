//! A seed decides a run.

use super::{End, workload};

fn trace(seed: u64) -> (workload::Promises, u64) {
    let machine = workload::machine(seed);
    let promises = machine.run(End::PowerCut, workload::run());
    assert!(promises.is_complete());
    promises.clone().check(&machine, format!("seed {seed}"));
    (promises, machine.disk.digest())
}

#[test]
fn a_seed_replays_every_reply_and_every_disk_operation() {
    for seed in 0..10 {
        // On another thread, which has hash keys and thread-local state of its own.
        let again = std::thread::spawn(move || trace(seed));
        assert_eq!(trace(seed), again.join().unwrap(), "seed {seed}");
    }
}

#[test]
fn other_seeds_take_other_turns() {
    let ((promises, digest), (other_promises, other_digest)) = (trace(1), trace(2));
    assert_ne!(promises, other_promises);
    assert_ne!(digest, other_digest);
}
