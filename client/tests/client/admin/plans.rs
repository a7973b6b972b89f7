//! The health check and the reassignment plans, as a program other than the command uses them.

use std::num::NonZeroUsize;

use ottla_broker::Cluster;
use ottla_client::admin::{Admin, HealthProblem, PlanError, ReassignmentProgress, ReplicaFault};
use ottla_client::{Client, TopicPartition};

use crate::harness::eventually;

/// Three nodes, each with one of the three partitions of topic `t`.
async fn start() -> (Cluster, Admin) {
    let cluster = Cluster::builder().nodes(3).start().await.unwrap();
    let admin = Client::connect(cluster.bootstrap()).await.unwrap().admin();
    admin.create_topic("t").partitions(3).replicas(1).await.unwrap();
    (cluster, admin)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_says_what_each_broker_will_hold_and_can_run_on_a_task_of_its_own() {
    let (_cluster, admin) = start().await;

    let task = tokio::spawn(async move {
        let plan = admin.plan_decommission(3).await.unwrap();
        let mut most_left = 0;
        let on_progress = |it: ReassignmentProgress<'_>| {
            most_left = most_left.max(it.queued + it.running.len());
        };
        plan.apply(NonZeroUsize::MIN, on_progress).await.unwrap();
        (plan, most_left, admin.health().await.unwrap())
    });
    let (plan, most_left, health) = task.await.unwrap();

    let [only] = plan.moves() else { panic!("{plan:?}") };
    let load = plan.loads()[&3];
    assert_eq!((only.from(), plan.replicas_to_copy(), most_left), (&[3][..], 1, 1));
    assert_eq!((load.before.replicas, load.before.leaders, load.after.replicas), (1, 1, 0));
    assert_eq!((health.live_brokers(), health.partitions()), (3, 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn empty_partitions_all_move_in_one_turn() {
    let (_cluster, admin) = start().await;
    admin.create_topic("many").partitions(60).replicas(1).await.unwrap();
    // A log that has yet to open has no size, and is taken to be large.
    admin.topic_offsets("many").await.unwrap();
    admin.topic_offsets("t").await.unwrap();

    let (plan, mut queued) = (admin.plan_decommission(3).await.unwrap(), Vec::new());
    plan.apply(NonZeroUsize::MIN, |it| queued.push(it.queued)).await.unwrap();

    queued.retain(|&count| count > 0);
    assert_eq!(queued, [21]);
    assert!(admin.plan_decommission(3).await.unwrap().moves().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_broker_is_a_typed_problem_and_stops_the_plans_that_need_it() {
    let (cluster, admin) = start().await;
    let topic = admin.describe_topic("t").await.unwrap();
    let index = topic.partitions().find(|it| it.replicas() == [3]).unwrap().partition();
    let lost = [TopicPartition::new("t", index)];
    cluster.stop(3).await.unwrap();
    // One broker answers everything below, so that no call sees older metadata than the last.
    let admin = Client::connect(cluster.address(1).unwrap().to_string()).await.unwrap().admin();

    eventually("broker 3 is fenced", async || {
        admin.health().await.is_ok_and(|it| it.live_brokers() == 2 && it.problems().len() == 2)
    })
    .await;

    let health = admin.health().await.unwrap();

    let [HealthProblem::OfflinePartitions(offline), HealthProblem::Replicas(3, fault, replicas)] =
        health.problems()
    else {
        panic!("{health:?}")
    };
    assert_eq!((&offline[..], &replicas[..]), (&lost[..], &lost[..]));
    assert_eq!(*fault, ReplicaFault::BrokerDown);
    assert!(matches!(admin.plan_rebalance().await, Err(PlanError::BrokerDown(3))));
    let plan = admin.plan_decommission(3).await.unwrap();
    let applied = plan.apply(NonZeroUsize::MIN, |_| {}).await;
    assert!(matches!(applied, Err(PlanError::NoLeader(partitions)) if partitions == lost));
    let strays = admin.list_stray_logs().await.unwrap();
    let adoption = admin.plan_adoption(&strays, topic.id().unwrap()).await;
    assert!(matches!(adoption, Err(PlanError::StraysUnknown(3))));
}
