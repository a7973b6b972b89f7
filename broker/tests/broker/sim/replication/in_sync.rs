//! What a write waits for, while the leader stays.

use ottla_protocol::produce::ProduceRequest;
use tokio::time::Instant;

use super::*;

const SHORT_LAG: &[(&str, &str)] = &[("replica.lag.time.max.ms", "2000")];

#[test]
fn a_record_is_neither_acknowledged_nor_read_until_every_follower_in_sync_has_it() {
    simulate(&[], async |_| {
        let mut producer = create(1, &[1, 2, 3], &[]).await;
        assert_eq!(producer.produce("t", 0, batch("a")).await, Ok(0));
        hold(1, &[3]);
        send(&mut producer, -1, "b").await;
        assert!(timeout(Duration::from_secs(3), producer.acknowledgement()).await.is_err());
        assert_reads(&mut connect(1).await, &["a"]).await;
        release(1, &[3]);
        assert_eq!(producer.acknowledgement().await.unwrap().base_offset, 1);
        assert_reads(&mut producer, &["a", "b"]).await;
    });
}

#[test]
fn a_write_that_waits_for_followers_ends_at_its_own_timeout() {
    simulate(&[], async |_| {
        let mut producer = create(1, &[1, 2, 3], &[]).await;
        hold(1, &[3]);
        let request = ProduceRequest { timeout_ms: 200, ..produce_request("t", 0, -1, batch("a")) };
        let sent_at = Instant::now();
        producer.send(PRODUCE, &request).await.unwrap();
        assert_eq!(
            producer.acknowledgement().await.unwrap().error_code,
            ErrorCode::REQUEST_TIMED_OUT
        );
        assert!(sent_at.elapsed() < Duration::from_secs(1));
    });
}

#[test]
fn a_write_waits_for_no_timer_whether_or_not_followers_sync() {
    for fsync in ["never", "auto", "always"] {
        simulate(&[("replica.fetch.wait.max.ms", "20000")], async move |_| {
            let mut producer = create(1, &[1, 2, 3], &[("ack.fsync", fsync)]).await;
            let began = Instant::now();
            for offset in 0..20 {
                assert_eq!(producer.produce("t", 0, batch("a")).await, Ok(offset));
            }
            assert!(began.elapsed() < Duration::from_secs(2));
        });
    }
}

#[test]
fn a_follower_that_lags_is_left_behind_and_taken_back_once_it_has_caught_up() {
    simulate(SHORT_LAG, async |fleet| {
        let mut producer = create(1, &[1, 2, 3], &[]).await;
        hold(1, &[2]);
        assert_eq!(producer.produce("t", 0, batch("a")).await, Ok(0));
        led_by(1, &[1, 3]).await;
        release(1, &[2]);
        led_by(1, &[1, 2, 3]).await;
        fleet.stop(1).await;
        assert_reads(&mut led_by(2, &[2, 3]).await, &["a"]).await;
    });
}

#[test]
fn with_too_few_in_sync_writes_that_wait_are_refused_and_the_others_stay_unseen() {
    simulate(SHORT_LAG, async |fleet| {
        let mut client = create(1, &[1, 2, 3], &[]).await;
        // Broken links would get the leader replaced.
        [2, 3].into_iter().for_each(|node| fleet.host(node).hold_jobs("dir", true));
        let refusal = client.produce("t", 0, batch("written")).await;
        assert_eq!(refusal, Err(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND));
        let refusal = client.produce("t", 0, batch("refused")).await;
        assert_eq!(refusal, Err(ErrorCode::NOT_ENOUGH_REPLICAS));
        send(&mut client, 1, "hasty").await;
        assert_eq!(client.acknowledgement().await.unwrap().base_offset, 1);
        assert_reads(&mut client, &[]).await;
        fleet.host(2).hold_jobs("dir", false);
        assert_reads(&mut client, &["written", "hasty"]).await;
    });
}

#[test]
fn every_partition_catches_up_from_a_cold_disk_through_replies_that_hold_one_batch() {
    let limits = [("replica.fetch.max.bytes", "1"), ("replica.fetch.response.max.bytes", "1")];
    simulate(&limits, async |fleet| {
        let mut producer = create(8, &[1, 2, 3], &[]).await;
        fleet.stop(2).await;
        for index in 0..40 {
            assert_eq!(
                producer.produce("t", index % 8, batch("a")).await,
                Ok(i64::from(index / 8))
            );
        }
        fleet.disk(1).drop_caches();
        fleet.start(2).await;
        let is_whole = |it: &metadata::Partition| it.isr_nodes.len() == 3;
        eventually(async || producer.describe("t", false).await.partitions.iter().all(is_whole))
            .await;
        fleet.stop(1).await;
        let mut consumer = led_by(2, &[2, 3]).await;
        for index in 0..8 {
            eventually(async || consumer.read_all("t", index).await.unwrap().len() == 5).await;
        }
    });
}

#[test]
fn a_batch_behind_one_that_found_too_few_replicas_gets_that_error_and_no_sequence_error() {
    simulate(&[], async |fleet| {
        let mut client = create(1, &[1, 2], &[]).await;
        client.produce("t", 0, sequenced(7, 0, "a")).await.unwrap();
        fleet.stop(2).await;
        led_by(1, &[1]).await;
        let too_few = Err(ErrorCode::NOT_ENOUGH_REPLICAS);
        assert_eq!(client.produce("t", 0, sequenced(7, 1, "b")).await, too_few);
        fleet.start(2).await;
        led_by(1, &[1, 2]).await;

        assert_eq!(client.produce("t", 0, sequenced(7, 2, "c")).await, too_few);

        assert_eq!(client.produce("t", 0, sequenced(7, 1, "b")).await, Ok(1));
        assert_eq!(client.produce("t", 0, sequenced(7, 2, "c")).await, Ok(2));
    });
}
