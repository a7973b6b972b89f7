//! franz-go's own integration tests. The rest of its package's tests never talk to a broker.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use ottla_harness::{Process, franz_go_tests, tail, target_dir};
use tempfile::NamedTempFile;

use crate::compare::Expected;
use crate::run::Run;
use crate::security::authentication::add_user;

/// What a lone node needs for the two tests of SCRAM.
pub(crate) const WITH_SCRAM: &[&str] = &[
    "listeners=PLAINTEXT://{clients},CONTROLLER://{peers},LOGIN://{0}",
    "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOGIN:SASL_PLAINTEXT",
    "controller.listener.names=CONTROLLER",
    "sasl.enabled.mechanisms=SCRAM-SHA-256",
    "listener.name.login.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
    "share.coordinator.state.topic.replication.factor=1",
    "share.coordinator.state.topic.min.isr=1",
];

/// These must pass, with all their subtests.
const PASSING: [&str; 30] = [
    "Test848RegexBrokerResolves",
    "TestAddRemovePartitions",
    "TestClient_Produce",
    "TestClient_ProduceLargeMessages",
    "TestConsumeMaxDecompressBatchBytes",
    "TestConsumeRegex",
    "TestConsumeTopicRetrieval",
    "TestConsumeTopicRetrieval_Many",
    "TestDirectPartitionPurge",
    "TestGroupETL",
    "TestGroupSimple",
    "TestHookPollStart",
    "TestIssue1034",
    "TestIssue325",
    "TestIssue337",
    "TestIssue434",
    "TestIssue523",
    "TestIssue648",
    "TestIssue769",
    "TestIssue810",
    "TestIssue831",
    "TestIssue865",
    "TestIssueFetchLargerThanBrokerMaxReadBytes",
    "TestIssueProduceSyncManualPartitionNegativeDoesNotPanic",
    "TestPauseIssue489",
    "TestPauseIssueOct2023",
    "TestPing",
    "TestPooling",
    "TestTxnEtl",
    "TestUnknownGroupOffsetFetchPinned",
];

const SCRAM_TESTS: [&str; 2] = ["TestSCRAMAuth", "TestSCRAMAuthBadCredentials"];

const SHARE_GROUPS: [&str; 5] = [
    "TestConsumeRegexShareSkipsInternal",
    "TestShareGroup",
    "TestShareGroupAckOnClose",
    "TestShareGroupETL",
    "TestShareGroupOffsetsAdmin",
];

/// The first wants a broker that does not advertise Produce v2, and the second an OAuth listener.
const SKIPPED: [&str; 2] = ["TestIssueProduceBrokerTooOldFailsRecords", "TestOAuthAuth"];

pub(crate) fn on_one_node(run: &mut Run) -> Result<()> {
    add_user(run)?;
    let mut suite = Command::new(franz_go_tests()?);
    suite.env("KGO_SEEDS", run.address().to_string()).env("KGO_TEST_RF", "1");
    suite.env("KGO_TEST_SCRAM_SEEDS", run.broker()?.spare_address(0).to_string());
    suite.env("KGO_TEST_SCRAM", "app:right");
    see_suite(run, suite, &[&PASSING[..], &SCRAM_TESTS].concat())
}

pub(crate) fn on_three_nodes(run: &mut Run) -> Result<()> {
    let mut suite = Command::new(franz_go_tests()?);
    suite.env("KGO_SEEDS", run.cluster()?.bootstrap()).env("KGO_TEST_RF", "3");
    see_suite(run, suite, &PASSING)
}

fn see_suite(run: &mut Run, mut suite: Command, passing: &[&str]) -> Result<()> {
    let log = NamedTempFile::new_in(target_dir())?;
    let names = [passing, &SHARE_GROUPS, &SKIPPED].concat().join("|");
    suite.args(["-test.v", "-test.timeout=15m", &format!("-test.run=^({names})$")]);
    suite.env("KGO_TEST_RECORDS", "20000");
    suite.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
    let status = Process::spawn(&mut suite)?.wait(Duration::from_secs(1000))?;

    let output = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    let results = results(&output);
    let result = |test: &str| results.get(test).copied().unwrap_or("not run");
    for &test in passing {
        run.see(test, result(test), "PASS");
        let subtests = results.iter().filter(|(name, _)| name.starts_with(&format!("{test}/")));
        subtests.for_each(|(name, result)| run.see(name, result, "PASS"));
    }
    for test in SHARE_GROUPS {
        run.see(
            test,
            result(test),
            Expected::different("PASS", "SKIP", "Ottla has no share groups"),
        );
    }
    SKIPPED.into_iter().for_each(|test| run.see(test, result(test), "SKIP"));
    if !status.success() {
        let (_, path) = log.keep()?;
        bail!("the suite failed; its output is in {}:\n{}", path.display(), tail(&output));
    }
    Ok(())
}

/// The result of each test and subtest, from lines such as `--- PASS: TestPing (0.01s)`.
fn results(output: &str) -> BTreeMap<&str, &str> {
    let found = output.lines().filter_map(|line| {
        let (result, rest) = line.trim_start().strip_prefix("--- ")?.split_once(": ")?;
        Some((rest.split(' ').next()?, result))
    });
    found.collect()
}
