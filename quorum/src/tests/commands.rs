use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::*;

#[test]
fn a_lone_voter_waits_for_no_election_timeout() {
    let disk = SimDisk::new(0);
    let shortest_timeout = Duration::from_millis(crate::engine::config().election_timeout_min);
    for _ in 0..3 {
        let took = run(async {
            let began = Instant::now();
            let quorum = start_registered(&disk, SIZES).await;
            assert_eq!(quorum.image().cluster_id(), Some(CLUSTER));
            began.elapsed()
        });
        assert!(took < shortest_timeout, "{took:?} passed on the simulated clock");
        disk.kill();
    }
}

#[test]
fn an_idle_quorum_never_wakes_and_still_leads() {
    let disk = SimDisk::new(0);
    run(async {
        let quorum = start_registered(&disk, SIZES).await;
        settle().await;
        let metrics = tokio::runtime::Handle::current().metrics();
        let (parks, operations) = (metrics.worker_park_count(0), disk.operations());

        sleep(Duration::from_secs(3600)).await;

        // One long sleep goes down through the six levels of tokio's timer.
        assert!(metrics.worker_park_count(0) - parks <= 6);
        assert_eq!(disk.operations(), operations);
        create(&quorum, 1).await.unwrap();
    });
}

#[test]
fn the_image_is_published_before_the_reply() {
    run(async {
        let quorum = start_registered(&SimDisk::new(0), SIZES).await;
        let before = quorum.position();

        create(&quorum, 1).await.unwrap();

        assert!(quorum.image().topic("t1").is_some());
        assert_eq!(quorum.position(), before + 1);
    });
}

#[test]
fn the_reconciler_gets_all_that_happened_since_it_last_asked() {
    run(async {
        let quorum = start_registered(&SimDisk::new(0), SIZES).await;
        create(&quorum, 1).await.unwrap();
        quorum.next_change().await.unwrap();
        assert!(quorum.next_change().now_or_never().is_none());

        create(&quorum, 2).await.unwrap();
        delete(&quorum, 1).await.unwrap();
        let change = quorum.next_change().await.unwrap();
        assert_eq!(
            change.delta.topics().map(|(id, _)| id).collect::<Vec<_>>(),
            [1, 2].map(topic_id)
        );
        assert_eq!((change.image, change.position), (quorum.image(), quorum.position()));

        // A handler may be waiting for the reconciler to pass a position that touched no topic.
        let (change, block) =
            tokio::join!(biased; quorum.next_change(), quorum.allocate_producer_ids());
        assert_eq!((change.unwrap().position, block.unwrap()), (quorum.position(), 0..1000));
    });
}

#[test]
fn commands_sent_together_are_decided_one_after_another() {
    run(async {
        let quorum = start_registered(&SimDisk::new(0), TINY).await;
        let rival = |number| (topic_id(number), new_topic(1).1);
        let callers = 0..2 * QUEUE_LEN as u8;

        let replies = join_all(callers.map(|n| quorum.create_topics(vec![rival(n)], false))).await;

        let mut results = replies.into_iter().map(|reply| reply.unwrap().remove(0));
        assert!(results.next().unwrap().is_ok());
        assert!(results.all(|result| matches!(result, Err(TopicError::AlreadyExists(_)))));
    });
}

#[test]
fn commands_that_wait_together_share_an_entry_and_outlast_a_power_cut() {
    let disk = SimDisk::new(0);
    run(async {
        let quorum = start_registered(&disk, SIZES).await;
        let before = quorum.position();

        let replies = join_all((1..=16).map(|number| create(&quorum, number))).await;

        assert!(replies.iter().all(Result::is_ok));
        assert!(quorum.position() <= before + 2);
        disk.power_cut();
    });
    assert_eq!(run(async { start_registered(&disk, SIZES).await.image().topics().count() }), 16);
}

#[test]
fn a_command_without_records_writes_nothing() {
    let disk = SimDisk::new(0);
    run(async {
        let quorum = start_registered(&disk, SIZES).await;
        let before = (disk.operations(), quorum.position());

        assert!(quorum.create_topics(vec![new_topic(1)], true).await.unwrap()[0].is_ok());
        assert!(quorum.delete_topics(vec![TopicRef::Id(topic_id(1))]).await.unwrap()[0].is_err());

        assert_eq!((disk.operations(), quorum.position()), before);
    });
}

#[test]
fn a_command_too_large_for_an_entry_is_refused_and_the_quorum_goes_on() {
    let disk = SimDisk::new(0);
    let with_setting_of = |len| {
        let (id, topic) = new_topic(1);
        vec![(id, NewTopic { settings: [(String::new(), "x".repeat(len))].into(), ..topic })]
    };
    run(async {
        let quorum = start_registered(&disk, SIZES).await;

        let refused = quorum.create_topics(with_setting_of(SIZES.max_entry_bytes), false).await;
        assert!(matches!(refused, Err(QuorumError::TooLarge { .. })), "{refused:?}");

        let largest = with_setting_of(SIZES.max_entry_bytes - 100);
        assert!(quorum.create_topics(largest, false).await.unwrap()[0].is_ok());
    });
    disk.kill();
    assert!(run(start(&disk, SIZES)).unwrap().image().topic("t1").is_some());
}

#[test]
fn records_that_would_not_replay_never_reach_the_log() {
    run(async {
        let quorum = start_registered(&SimDisk::new(0), SIZES).await;
        let stale = quorum.image();
        quorum.allocate_producer_ids().await.unwrap();

        let refused = quorum.submit(move |_| stale.allocate_producer_ids()).await;

        assert!(matches!(refused, Err(QuorumError::Refused(_))), "{refused:?}");
        assert_eq!(quorum.allocate_producer_ids().await.unwrap(), 1000..2000);
    });
}

#[test]
fn a_caller_may_leave_at_any_moment() {
    run(async {
        let quorum = start_registered(&SimDisk::new(0), TINY).await;
        let mut left_early = 0;
        for wait_ms in 0..12 {
            let wait = Duration::from_millis(wait_ms.into());
            left_early += usize::from(timeout(wait, create(&quorum, wait_ms)).await.is_err());
            settle().await;
        }
        assert!(left_early > 0);
        assert_eq!(quorum.image().topics().len(), 12);
    });
}

#[test]
fn shutdown_releases_the_directory_and_answers_everyone() {
    let disk = SimDisk::new(0);
    run(async {
        let quorum = start_registered(&disk, TINY).await;
        let commands = join_all((0..250).map(|number| create(&quorum, number)));
        let stop = sleep(Duration::from_millis(30)).then(|()| quorum.shutdown());

        let (replies, ()) = tokio::join!(biased; commands, stop);

        let created = replies.iter().take_while(|reply| reply.is_ok()).count();
        assert!((1..250).contains(&created), "{created}");
        assert!(replies[created..].iter().all(|it| matches!(it, Err(QuorumError::Stopped))));
        assert!(quorum.next_change().await.is_none());
        assert!(matches!(quorum.failed().await, QuorumError::Stopped));
        assert_eq!(start(&disk, TINY).await.unwrap().image().topics().len(), created);
    });
}

#[test]
fn a_handle_that_outlives_the_runtime_gets_an_error() {
    let quorum = run(start_registered(&SimDisk::new(0), SIZES));
    assert!(matches!(run(create(&quorum, 1)), Err(QuorumError::Stopped)));
}

#[test]
fn the_quorum_serves_other_runtimes_from_a_real_disk() {
    fn sendable<F: Future + Send>(future: F) -> F {
        future
    }
    let temporary = tempfile::tempdir().unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for first_id in [0, 1000] {
        let options = QuorumOptions {
            data_dir: Folder::open(&ottla_storage::Disk::real(), temporary.path()).unwrap(),
            pool: Host::real().pool("quorum", 1, 8).unwrap(),
            ..options(&SimDisk::new(0), 0).unwrap()
        };
        let own = runtime();
        let quorum = own.block_on(own.spawn(Quorum::start(options))).unwrap().unwrap();
        let block = std::thread::scope(|scope| {
            scope.spawn(|| own.block_on(quorum.failed()));
            let block = runtime().block_on(sendable(quorum.allocate_producer_ids()));
            runtime().block_on(sendable(quorum.shutdown()));
            block
        });
        assert_eq!(block.unwrap().start, first_id);
    }
}
