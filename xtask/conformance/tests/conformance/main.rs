//! Each raw scenario as a test, against a node of its own in this process. Every answer must be the
//! one in Apache Kafka's transcript, unless the scenario declares a difference.

mod node;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use libtest_mimic::{Arguments, Trial};
use ottla_conformance::RawScenario;

use crate::node::TestNode;

/// The scenarios spend most of their time waiting for the broker's timers.
const THREADS: usize = 4;

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    let scenarios = RawScenario::all().map(|it| trial(it.name(), move || answers_as_kafka(it)));
    let files = trial("every_transcript_has_a_scenario", every_transcript_has_a_scenario);
    libtest_mimic::run(&arguments, scenarios.chain([files]).collect()).exit_code()
}

fn trial(name: &str, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}

fn answers_as_kafka(scenario: RawScenario) -> Result<()> {
    let mut node = TestNode::start(scenario.settings())?;
    let checked = scenario.check(&mut node);
    // A node that has failed explains any wrong answer, so that is reported first.
    node.stop().and(checked)
}

fn every_transcript_has_a_scenario() -> Result<()> {
    let used = BTreeSet::from_iter(RawScenario::all().map(RawScenario::transcript));
    for module in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("transcripts"))? {
        for file in fs::read_dir(module?.path())? {
            let path = file?.path();
            ensure!(used.contains(&path), "no scenario uses {}; delete it", path.display());
        }
    }
    Ok(())
}
