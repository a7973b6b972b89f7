//! A few of the seeds that `cargo xtask sim` runs by the thousand.

use std::process::Command;

fn simulate(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_simulate")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_cluster_keeps_its_promises_through_the_faults_of_some_seeds() {
    let report = simulate(&["--seeds", "4"]);
    assert!(report.starts_with("4 seeds passed, 0 failed\n"), "{report}");
    assert!(report.contains("  acknowledgements\n"), "{report}");
}

#[test]
fn a_seed_of_a_batch_replays_exactly() {
    let [first, again, other] = [["--worker", "5"], ["--replay", "5"], ["--worker", "6"]]
        .map(|arguments| simulate(&arguments).lines().next().unwrap().to_owned());
    assert!(first.starts_with("digest "), "{first}");
    assert_eq!(first, again);
    assert_ne!(first, other);
}
