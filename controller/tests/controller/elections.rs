//! Who leads after each kind of fault. See [`Cluster::state`] for the notation.

use ottla_controller::{Election, ElectionKind, Registration, Scope, TopicError};
use ottla_ids::NodeId;

use crate::partition::{MIN_ISR, UNCLEAN};
use crate::{Cluster, assigned, broker, directory, nodes, topic};

/// Every node has lost power and is back, and none has reported yet.
fn after_blackout() -> Cluster {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    (1..=3).for_each(|node| cluster.restart_after_crash(node));
    assert_eq!(cluster.state(), "- / - / - / 23");
    cluster
}

#[test]
fn the_next_replica_in_sync_takes_over_under_a_new_epoch() {
    let mut cluster = Cluster::with_partition(&[1, 4, 3, 2]);
    cluster.propose(&[1, 2, 3]);
    cluster.fence(&[1]);
    assert_eq!(cluster.state(), "3 / 23 / - / -");
    assert_eq!(cluster.partition().leader_epoch().get(), 1);
    assert_eq!(cluster.partition().election_kind(), ElectionKind::InSync);

    cluster.fence(&[2]);
    assert_eq!(cluster.partition().leader_epoch().get(), 1, "losing a follower is no new term");
}

#[test]
fn only_a_replica_that_left_a_stalled_isr_is_eligible() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.fence(&[3, 2, 1]);
    assert_eq!(cluster.state(), "- / - / 12 / -");

    cluster.unfence(3);
    assert_eq!(cluster.state(), "- / - / 12 / -");
    cluster.unfence(2);
    assert_eq!(cluster.state(), "2 / 2 / 1 / -");
    assert_eq!(cluster.partition().election_kind(), ElectionKind::Eligible);

    cluster.propose(&[2, 3]);
    assert_eq!(cluster.state(), "2 / 23 / - / -");
}

#[test]
fn a_last_leader_that_may_have_lost_its_tail_waits_for_the_eligible_replica() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.fence(&[3, 2]);

    cluster.restart_after_crash(1);
    cluster.report(1, 0, 5);
    assert_eq!(cluster.state(), "- / - / 2 / 1");

    cluster.restart_cleanly(2);
    assert_eq!(cluster.state(), "2 / 2 / - / 1");
}

#[test]
fn a_clean_stop_of_an_earlier_run_proves_nothing() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    let clean_epoch = Some(cluster.broker_at_epoch(1).1);
    cluster.fence(&[2]);
    cluster.restart_cleanly(1);
    assert_eq!(cluster.state(), "1 / 1 / 2 / -");

    cluster.start(Registration { clean_epoch, ..broker(1, &[1]) });
    assert_eq!(cluster.state(), "- / - / 2 / 1");
}

#[test]
fn after_a_blackout_the_latest_epoch_wins_and_then_the_longest_log() {
    for (second, third, state) in [
        ((0, 9), (0, 10), "3 / 3 / - / 2"),
        ((1, 4), (0, 10), "2 / 2 / - / 3"),
        ((0, 7), (0, 7), "2 / 2 / - / 3"),
    ] {
        let mut cluster = after_blackout();
        cluster.report(2, second.0, second.1);
        assert_eq!(cluster.partition().leader(), None);
        assert!(!cluster.partition().awaits_log_from(NodeId::new(2)));
        cluster.report(3, third.0, third.1);
        assert_eq!(
            (&*cluster.state(), cluster.partition().election_kind()),
            (state, ElectionKind::LongestLog)
        );
    }
}

#[test]
fn the_longest_log_is_waited_for_while_its_broker_is_fenced() {
    let mut cluster = after_blackout();
    cluster.report(3, 0, 10);
    cluster.fence(&[3]);
    cluster.report(2, 0, 9);
    assert_eq!(cluster.partition().leader(), None);
    cluster.unfence(3);
    assert_eq!(cluster.state(), "3 / 3 / - / 2");
}

#[test]
fn a_report_counts_only_for_its_run_and_its_vacancy() {
    let mut cluster = after_blackout();
    let ((node, old_run), old_report) = (cluster.broker_at_epoch(2), cluster.log_report(0, 10));
    cluster.report(2, 0, 10);
    cluster.restart_after_crash(2);
    cluster.run(|image| image.report_logs(node, old_run, &[old_report]));
    assert!(cluster.partition().awaits_log_from(node));

    cluster.report(2, 0, 3);
    cluster.report(3, 0, 9);
    cluster.restart_after_crash(3);
    let (_, run) = cluster.broker_at_epoch(2);
    cluster.run(|image| image.report_logs(node, run, &[old_report]));
    assert!(cluster.partition().awaits_log_from(node));
}

#[test]
fn a_sole_replica_elects_itself_without_a_report() {
    let mut cluster = Cluster::with_partition(&[1]);
    let epoch = cluster.run(|image| image.register_broker(broker(1, &[1])));
    assert_eq!(cluster.state(), "- / - / - / 1");
    assert!(!cluster.partition().awaits_log_from(NodeId::new(1)));
    cluster.run(|image| image.unfence_broker(NodeId::new(1), epoch));
    assert_eq!(cluster.state(), "1 / 1 / - / -");
}

#[test]
fn lowering_the_minimum_ends_eligibility() {
    for scope in [Scope::Cluster, Scope::Topic("t".to_owned())] {
        let mut cluster = Cluster::with_partition(&[1, 2]);
        cluster.fence(&[2]);
        assert_eq!(cluster.state(), "1 / 1 / 2 / -");
        cluster.set(scope, MIN_ISR, "1");
        assert_eq!(cluster.state(), "1 / 1 / - / -");
    }
}

#[test]
fn without_a_setting_the_most_careful_broker_decides() {
    let mut cluster = Cluster::with_brokers(1);
    let id = cluster.create(topic("t", 1, 1)).unwrap().id;
    let policy = |cluster: &Cluster| {
        let topic = cluster.image.topic("t").unwrap();
        (cluster.image.min_isr(topic), cluster.image.allows_unclean_election(topic))
    };
    cluster.delta = Default::default();
    cluster.start(Registration { min_isr: 3, unclean_election: true, ..broker(2, &[1]) });
    assert_eq!(policy(&cluster), (3, false));
    assert_eq!(cluster.delta.topics().map(|(id, _)| id).collect::<Vec<_>>(), [id]);

    cluster.start(Registration { unclean_election: true, ..broker(1, &[1]) });
    assert_eq!(policy(&cluster), (3, true));
    cluster.set(Scope::Cluster, MIN_ISR, " 2");
    cluster.set(Scope::Topic("t".to_owned()), UNCLEAN, "FALSE");
    assert_eq!(policy(&cluster), (2, false));
}

#[test]
fn an_unclean_election_takes_a_setting_or_a_request() {
    let stranded = || {
        let mut cluster = Cluster::with_partition(&[1, 2, 3]);
        cluster.fence(&[3, 2, 1]);
        let refused = cluster.elect(Election::Unclean);
        assert!(matches!(refused, Err(TopicError::EligibleLeadersNotAvailable(_))));
        cluster.unfence(3);
        assert_eq!(cluster.partition().leader(), None);
        cluster
    };
    let (mut by_setting, mut by_request) = (stranded(), stranded());
    by_setting.set(Scope::Topic("t".to_owned()), UNCLEAN, "true");
    by_request.elect(Election::Unclean).unwrap();
    for mut cluster in [by_setting, by_request] {
        assert_eq!(cluster.state(), "3 / 3 / - / -");
        assert_eq!(cluster.partition().election_kind(), ElectionKind::Unclean);
        assert!(matches!(cluster.elect(Election::Unclean), Err(TopicError::ElectionNotNeeded(_))));
    }
}

#[test]
fn allowing_unclean_elections_does_not_preempt_a_clean_one() {
    let mut cluster = after_blackout();
    cluster.set(Scope::Cluster, UNCLEAN, "true");
    cluster.report(3, 0, 10);
    assert_eq!(cluster.partition().leader(), None);
    cluster.fence(&[2]);
    assert_eq!(cluster.state(), "3 / 3 / - / -", "a member comes before the first replica");
}

#[test]
fn the_preferred_leader_returns_once_it_is_in_sync() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    assert!(matches!(cluster.elect(Election::Preferred), Err(TopicError::ElectionNotNeeded(_))));
    cluster.restart_cleanly(1);
    let early = cluster.elect(Election::Preferred);
    assert!(matches!(early, Err(TopicError::PreferredLeaderNotAvailable(_))));
    assert_eq!(cluster.run(|image| image.restore_preferred_leaders()), 0);

    cluster.propose(&[1, 2, 3]);
    assert_eq!(cluster.image.elect_leaders(Election::Preferred, &[("t", 0)]).reply, [Ok(())]);
    assert_eq!(cluster.run(|image| image.restore_preferred_leaders()), 1);
    assert_eq!(cluster.state(), "1 / 123 / - / -");

    let unknown =
        cluster.image.elect_leaders(Election::Preferred, &[("t", 1), ("t", -1), ("u", 0)]);
    assert!(unknown.reply.iter().all(|it| matches!(it, Err(TopicError::UnknownTopic(_)))));
}

#[test]
fn a_stopping_broker_leads_only_while_nobody_else_can() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.propose(&[1, 2]);
    cluster.stop(1);
    assert_eq!(cluster.state(), "2 / 2 / 1 / -");
    cluster.stop(2);
    assert_eq!(cluster.state(), "2 / 2 / 1 / -");
    cluster.propose(&[2, 3]);
    assert_eq!(cluster.state(), "3 / 3 / 12 / -");

    cluster.stop(3);
    cluster.fence(&[3]);
    cluster.unfence(3);
    assert_eq!(cluster.state(), "- / - / 123 / -", "a run that has stopped stays fenced");
}

#[test]
fn a_wiped_replica_starts_afresh_and_counts_for_nothing() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.fence(&[2]);
    cluster
        .start(Registration { clean_epoch: Some(cluster.broker_at_epoch(1).1), ..broker(1, &[7]) });
    assert_eq!(cluster.state(), "- / - / 2 / -");
    assert_eq!(cluster.partition().directory(NodeId::new(1)), Some(directory(7)));

    cluster.restart_after_crash(2);
    cluster.report(2, 0, 4);
    cluster.propose(&[1, 2]);
    assert_eq!(cluster.state(), "2 / 12 / - / -");
}

#[test]
fn a_partition_made_while_one_broker_was_up_outlives_that_brokers_disk() {
    let created_alone = |min_isr| {
        let mut cluster = Cluster::with_brokers(3);
        cluster.set(Scope::Cluster, MIN_ISR, min_isr);
        cluster.fence(&[2, 3]);
        cluster.create(assigned("t", &[(0, &[1, 2, 3])])).unwrap();
        cluster.start(broker(1, &[7]));
        cluster.unfence(2);
        cluster
    };
    assert_eq!(created_alone("2").state(), "2 / 2 / 3 / -");
    assert_eq!(created_alone("1").state(), "- / - / - / 1", "that disk may hold committed records");
}

#[test]
fn an_empty_last_holder_is_compared_with_every_other_replica() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.set(Scope::Cluster, MIN_ISR, "1");
    cluster.fence(&[1, 2]);
    (1..=2).for_each(|node| cluster.restart_cleanly(node));
    cluster.abandon(3);
    cluster.restart_cleanly(3);
    assert_eq!(cluster.state(), "- / - / - / 3");

    cluster.report(3, 0, 0);
    assert_eq!(cluster.state(), "- / - / - / 123");
    cluster.report(1, 0, 8);
    cluster.report(2, 0, 9);
    assert_eq!(cluster.partition().leader(), Some(NodeId::new(2)));
}

#[test]
fn a_report_does_not_outlive_an_orderly_restart() {
    let mut cluster = after_blackout();
    cluster.report(2, 0, 10);
    cluster.restart_cleanly(2);
    cluster.report(3, 0, 10);
    assert_eq!(cluster.partition().leader(), None);
    cluster.report(2, 0, 0);
    assert_eq!(cluster.state(), "3 / 3 / - / 2");
}

#[test]
fn the_last_copy_is_waited_for_until_an_operator_gives_it_up() {
    let unmounted = || {
        let mut cluster = Cluster::with_partition(&[1]);
        cluster.start(broker(1, &[7]));
        cluster.report(1, 0, 0);
        assert_eq!(cluster.state(), "- / - / - / 1");
        assert_eq!(cluster.partition().offline(), nodes(&[1]));
        cluster
    };
    let (mut mounted, mut given_up) = (unmounted(), unmounted());
    mounted.start(broker(1, &[1, 7]));
    given_up.elect(Election::Unclean).unwrap();
    for (cluster, kept_in) in [(mounted, 1), (given_up, 7)] {
        assert_eq!(cluster.state(), "1 / 1 / - / -");
        assert_eq!(cluster.partition().directory(NodeId::new(1)), Some(directory(kept_in)));
        assert_eq!(cluster.partition().offline(), []);
    }
}

#[test]
fn an_abandoned_log_stays_out_until_its_broker_reports_it() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.abandon(1);
    cluster.propose(&[1, 2]);
    assert_eq!(cluster.state(), "2 / 2 / - / 1");

    cluster.report(1, 0, 4);
    cluster.propose(&[1, 2]);
    assert_eq!(cluster.state(), "2 / 12 / - / -");
}

#[test]
fn a_min_isr_that_cannot_be_read_asks_for_every_replica() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    for (text, wanted) in [("2\0", 2), ("majority", 3)] {
        cluster.set(Scope::Topic("t".into()), MIN_ISR, text);
        let min_isr = cluster.image.min_isr(cluster.image.topic("t").unwrap());
        assert_eq!(cluster.partition().effective_min_isr(min_isr), wanted, "{text:?}");
    }
}
