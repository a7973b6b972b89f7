//! `ottla cluster health`.

use std::time::{Duration, Instant};

use ottla_client::admin::{Admin, Health, HealthProblem, ReplicaFault};
use serde_json::{Value, json};

use crate::connection::ConnectionArgs;
use crate::failure::{Exit, Failure};
use crate::output::{Output, Table};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn run(
    connection: &ConnectionArgs,
    wait: Duration,
    out: Output,
) -> Result<(), Failure> {
    // Lazily, so that `--wait` also waits for a cluster that is not up yet.
    let admin = connection.builder(&[])?.connect_lazy()?.admin();
    let health = wait_until_healthy(&admin, wait, out).await?;

    let problems = Vec::from_iter(health.problems().iter().map(with_advice));
    let verdict = match (health.is_healthy(), health.is_partial()) {
        (true, false) => "yes",
        (true, true) => {
            "yes, but disks and coordinators need the ACL Describe on the cluster to be checked"
        }
        (false, _) => "no",
    };
    let summary = Table::key_values(&[
        ("Healthy", &verdict),
        ("Brokers", &health.live_brokers()),
        ("Partitions", &health.partitions()),
        ("Offline", &health.offline_partitions()),
        ("Under-replicated", &health.under_replicated_partitions()),
    ]);
    let json = json!({
        "healthy": health.is_healthy(), "brokers": health.live_brokers(),
        "partitions": health.partitions(), "offline": health.offline_partitions(),
        "under_replicated": health.under_replicated_partitions(), "problems": problems,
        "partial": health.is_partial(),
        "faults": Vec::from_iter(health.problems().iter().filter_map(fault_json)),
    });
    out.show(json, &[summary])?;
    if health.is_healthy() {
        return Ok(());
    }
    let failure = Failure::new(Exit::CheckFailed, "the cluster is not healthy");
    Err(problems.into_iter().fold(failure, Failure::advise))
}

/// Checks at least once, and gives the last outcome.
async fn wait_until_healthy(
    admin: &Admin,
    wait: Duration,
    out: Output,
) -> ottla_client::Result<Health> {
    let started = Instant::now();
    let progress = out.progress().waiting();
    loop {
        let outcome = admin.health().await;
        let obstacle = match &outcome {
            Ok(health) => health.problems().first().map(HealthProblem::to_string),
            Err(error) => error.is_retriable().then(|| error.to_string()),
        };
        match obstacle {
            Some(obstacle) if started.elapsed() < wait => progress.set_message(obstacle),
            _ => return outcome,
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn fault_json(problem: &HealthProblem) -> Option<Value> {
    let HealthProblem::Fault(fault) = problem else { return None };
    let replica = fault.topic_partition();
    Some(json!({
        "node": fault.node(), "cause": fault.cause(),
        "topic": replica.as_ref().map(|it| it.topic()),
        "partition": replica.as_ref().map(|it| it.partition()),
        "message": fault.message(), "advice": fault.advice(),
    }))
}

fn with_advice(problem: &HealthProblem) -> String {
    match problem {
        HealthProblem::BrokerFenced(id) => {
            format!("{problem}; if it is gone for good, run `ottla cluster decommission {id}`")
        }
        HealthProblem::Replicas(id, ReplicaFault::BrokerDown, _) => {
            format!(
                "{problem}; start it, or run `ottla cluster decommission {id}` if it is gone for good"
            )
        }
        HealthProblem::Replicas(_, ReplicaFault::LogOffline, _) => {
            format!(
                "{problem}; its log says why. A log whose only disk is gone needs a backup, or `ottla topic delete`"
            )
        }
        HealthProblem::VoterDown(_) => {
            format!("{problem}; start it, on an empty directory if need be")
        }
        HealthProblem::NoController => format!(
            "{problem}; start the voters, or see `ottla cluster recover --help` if most have lost their disks"
        ),
        HealthProblem::StrayLogs(..) => format!("{problem}; see `ottla cluster strays`"),
        _ => problem.to_string(),
    }
}
