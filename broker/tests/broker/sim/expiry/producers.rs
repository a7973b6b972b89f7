//! Idempotent producers whose records, topic or place in memory is gone.

use super::*;
use crate::cleaning::delete_before;

/// Producer 7 writes twice, and then its records are deleted.
async fn write_and_empty(client: &mut Client) {
    for sequence in 0..2 {
        client.produce("t", 0, sequenced(7, sequence, "once")).await.unwrap();
    }
    assert_eq!(delete_before(client, "t", 2).await, Ok(2));
}

async fn assert_recognises_retries(client: &mut Client) {
    for sequence in 0..2 {
        let retry = client.produce("t", 0, sequenced(7, sequence, "once")).await;
        assert_eq!(retry, Ok(sequence.into()));
    }
}

#[test]
fn an_in_sync_follower_of_an_emptied_log_keeps_its_producers() {
    simulate(3, &[], async |machines| {
        write_and_empty(&mut create("t", &[0, 1, 2], &[]).await).await;
        machines.kill(0).await;
        // Node 0 is left with a last epoch that is older than any of its leader's.
        let mut client = led_by("t", 1, 2).await;
        client.produce("t", 0, batch("in a new epoch")).await.unwrap();
        machines.start(0).await;
        led_by("t", 1, 3).await;
        machines.kill(1).await;
        assert_recognises_retries(&mut led_by("t", 0, 2).await).await;
    });
}

#[test]
fn a_follower_that_never_saw_a_producers_records_is_told_of_it() {
    for has_later_record in [false, true] {
        simulate(3, &[], async move |machines| {
            create("t", &[0, 1, 2], &[]).await;
            machines.kill(1).await;
            let mut client = led_by("t", 0, 2).await;
            write_and_empty(&mut client).await;
            if has_later_record {
                client.produce("t", 0, sequenced(7, 2, "later")).await.unwrap();
            }
            machines.start(1).await;
            led_by("t", 0, 3).await;
            machines.kill(1).await;
            led_by("t", 0, 2).await;
            machines.start(1).await;
            led_by("t", 0, 3).await;
            machines.kill(0).await;
            assert_recognises_retries(&mut led_by("t", 1, 2).await).await;
        });
    }
}

#[test]
fn a_producer_goes_on_in_a_topic_that_was_created_again() {
    simulate(1, &[], async |_| {
        let mut client = create("t", &[0], &[]).await;
        client.produce("t", 0, sequenced(7, 0, "a")).await.unwrap();
        client.delete("t").await.unwrap();
        let missing = client.produce("t", 0, sequenced(7, 1, "b")).await;
        assert_eq!(missing, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
        create("t", &[0], &[]).await;
        assert_eq!(client.produce("t", 0, sequenced(7, 1, "b")).await, Ok(0));
    });
}

#[test]
fn a_new_producers_second_batch_does_not_overtake_its_refused_first() {
    simulate(1, &[], async |_| {
        let mut client = connect(0).await;
        let refusal = client.produce("t", 0, sequenced(7, 0, "a")).await;
        assert_eq!(refusal, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
        create("t", &[0], &[("retention.ms", "-1")]).await;
        client.produce("t", 0, batch("another's")).await.unwrap();
        assert_eq!(client.produce("t", 0, sequenced(7, 1, "b")).await, refusal);
        assert_eq!(client.produce("t", 0, sequenced(7, 0, "a")).await, Ok(1));
        assert_eq!(client.produce("t", 0, sequenced(7, 1, "b")).await, Ok(2));
    });
}

#[test]
fn a_full_node_slows_new_producers_down_until_old_ones_can_no_longer_retry() {
    simulate(
        1,
        &Vec::from_iter(unhurried().chain([("max.producers.per.node", "20")])),
        async |_| {
            let mut client = create("t", &[0], &[]).await;
            for producer in 0..20 {
                client.produce("t", 0, sequenced(producer, 0, "once")).await.unwrap();
            }
            pass(14 * 60_000).await;
            let mut client = connect(0).await;
            let newcomer = client.produce("t", 0, sequenced(20, 0, "new")).await;
            assert_eq!(newcomer, Err(ErrorCode::NOT_ENOUGH_REPLICAS));
            assert_eq!(client.produce("t", 0, sequenced(0, 0, "once")).await, Ok(0));
            pass(2 * 60_000).await;
            assert_eq!(client.produce("t", 0, sequenced(20, 0, "new")).await, Ok(20));
            assert_eq!(client.produce("t", 0, sequenced(19, 0, "once")).await, Ok(19));
        },
    );
}
