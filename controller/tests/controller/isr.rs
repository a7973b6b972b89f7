//! A leader's proposals for the ISR.

use ottla_controller::IsrChange;
use ottla_ids::LeaderEpoch;

use crate::Cluster;

#[test]
fn a_leader_shrinks_and_grows_the_isr_within_its_epoch() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.propose(&[1]);
    assert_eq!(cluster.state(), "1 / 1 / 23 / -");
    cluster.propose(&[3, 1]);
    assert_eq!(cluster.state(), "1 / 13 / - / -");
    let partition = cluster.partition();
    assert_eq!((partition.leader_epoch().get(), partition.partition_epoch()), (0, 2));
}

#[test]
fn a_proposal_under_any_stale_epoch_changes_nothing() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    let overtaken = cluster.proposal(&[1]);
    cluster.propose(&[1, 2]);
    let (fresh, (leader, run)) = (cluster.proposal(&[1]), cluster.broker_at_epoch(1));
    let other_term = IsrChange { leader_epoch: LeaderEpoch::new(1), ..fresh.clone() };
    let (follower, followers_run) = cluster.broker_at_epoch(2);

    for (node, epoch, change) in [
        (leader, run, overtaken),
        (leader, run, other_term),
        (leader, followers_run, fresh.clone()),
        (follower, followers_run, cluster.proposal(&[2])),
        (leader, run, IsrChange { index: 1, ..fresh }),
    ] {
        assert_eq!(cluster.image.alter_isr(node, epoch, &[change]).records, []);
    }
}

#[test]
fn a_refused_set_still_ends_the_proposal() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3, 4]);
    cluster.fence(&[3]);
    cluster.stop(4);
    for refused in [&[1, 2, 3][..], &[1, 2, 4], &[1, 2, 5], &[2], &[]] {
        let before = cluster.partition().partition_epoch();
        cluster.propose(refused);
        assert_eq!(cluster.state(), "1 / 12 / - / -");
        assert_eq!(cluster.partition().partition_epoch(), before + 1);
    }
}

#[test]
fn a_delayed_expansion_does_not_admit_a_broker_that_has_restarted_since() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.propose(&[1, 2]);
    let delayed = cluster.proposal(&[1, 2, 3]);
    cluster.restart_after_crash(3);
    assert_eq!(cluster.partition().partition_epoch(), delayed.partition_epoch);

    cluster.deliver(delayed);
    assert_eq!(cluster.state(), "1 / 12 / - / -");
}

#[test]
fn an_earlier_run_cannot_change_a_brokers_standing_or_replicas() {
    let mut cluster = Cluster::with_partition(&[1]);
    let (node, old) = cluster.broker_at_epoch(1);
    cluster.restart_after_crash(1);
    let image = &cluster.image;
    let all = [image.fence_broker(node, old), image.stop_broker(node, old)];
    assert!(all.iter().all(|decision| decision.records.is_empty() && !decision.reply));
    assert_eq!(image.abandon_replicas(node, old, &[(cluster.id(), 0)]).records, []);
}
