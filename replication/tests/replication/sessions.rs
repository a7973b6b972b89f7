//! The two ends of a connection, with their messages passed by hand.

use std::time::{Duration, Instant};

use ottla_replication::fetch::{
    FetchLimits, FetchResponse, FetcherId, FollowerSession, LeaderSession, PartitionId,
    PositionReport, WrongPayloadLength,
};
use ottla_replication::{AckFsync, Assignment, Replica, TopicId};

use crate::fixtures::*;

const LIMITS: FetchLimits = FetchLimits { max_wait_ms: 500, max_bytes: 1, partition_max_bytes: 1 };

/// `B` follows `A` in three partitions, and their first exchange is over.
struct Connection {
    leaders: [Replica; 3],
    followers: [Replica; 3],
    leader: LeaderSession,
    follower: FollowerSession,
    now: Instant,
}

fn id(index: i32) -> PartitionId {
    PartitionId { topic: TopicId::from_bytes([1; 16]), index }
}

impl Connection {
    fn new(fsync: AckFsync) -> Self {
        let assignment = Assignment { fsync, ..assignment(0, &[A, B]) };
        let [[a0, b0, _], [a1, b1, _], [a2, b2, _]] = [(); 3].map(|()| trio(&assignment));
        let (fetcher, now) =
            (FetcherId { node: B, broker_epoch: BROKER_EPOCH, number: 0 }, Instant::now());
        let mut connection = Self {
            leaders: [a0, a1, a2],
            followers: [b0, b1, b2],
            leader: LeaderSession::new(now),
            follower: FollowerSession::new(fetcher, LIMITS),
            now,
        };
        (0..3).for_each(|index| connection.follower.follow(id(index)));
        assert_eq!(connection.fetch(), [0, 1, 2]);
        assert_eq!(connection.respond(), Some(vec![0, 1, 2]));
        assert_eq!(connection.fetch(), [0; 0]);
        connection
    }

    fn write(&mut self, index: i32) {
        write(&mut self.leaders[index as usize], &["v"]);
        self.leader.on_changed(id(index));
    }

    /// Gives the partitions that the fetch reports.
    fn fetch(&mut self) -> Vec<i32> {
        let request =
            self.follower.fetch(self.now, |it| self.followers[it.index as usize].position());
        self.deliver(request.reports)
    }

    fn update(&mut self) -> Vec<i32> {
        let update =
            self.follower.update(self.now, |it| self.followers[it.index as usize].position());
        self.deliver(update.map(|it| it.reports).unwrap_or_default())
    }

    fn deliver(&mut self, reports: Vec<PositionReport>) -> Vec<i32> {
        let reported = reports.iter().map(|it| it.partition.index).collect();
        self.leader.on_reports(reports).unwrap();
        reported
    }

    fn round(&mut self) -> Option<(FetchResponse, Vec<u8>)> {
        let mut round = self.leader.begin_round(&LIMITS, self.now);
        while let Some((partition, position)) = round.next_due() {
            let leader = &mut self.leaders[partition.index as usize];
            let answer = leader.answer(B, BROKER_EPOCH, &position).unwrap();
            if round.wants(partition, &answer) {
                round.push(partition, answer.load(1).unwrap(), Vec::len);
            }
        }
        let (response, payload) = round.finish()?;
        let encoded = postcard::to_stdvec(&response).unwrap();
        Some((postcard::from_bytes(&encoded).unwrap(), payload.concat()))
    }

    /// Has the follower take in the response, if there is one, and gives its partitions.
    fn respond(&mut self) -> Option<Vec<i32>> {
        let (response, payload) = self.round()?;
        let mut answered = Vec::new();
        for (partition, answer) in response.with_payload(&payload).unwrap() {
            let follower = &mut self.followers[partition.index as usize];
            let before = follower.position();
            take(follower, answer.try_map(|it| Ok::<_, ()>(it.to_vec())).unwrap()).unwrap();
            if follower.position() != before {
                self.follower.on_changed(partition);
            }
            answered.push(partition.index);
        }
        Some(answered)
    }
}

#[test]
fn only_the_partitions_that_changed_are_answered_and_reported() {
    let mut connection = Connection::new(AckFsync::Auto);
    assert_eq!(connection.respond(), None);
    connection.write(1);
    assert_eq!(connection.respond(), Some(vec![1]));
    assert_eq!(connection.fetch(), [1]);
    assert_eq!(connection.respond(), None);
    assert_eq!(connection.leaders[1].high_watermark(), at(1));
}

#[test]
fn a_new_high_watermark_alone_waits_for_the_deadline_and_an_idle_leader_still_responds() {
    let mut connection = Connection::new(AckFsync::Auto);
    connection.write(0);
    connection.respond();
    connection.fetch();
    assert_eq!((connection.respond(), connection.followers[0].high_watermark()), (None, at(0)));
    for answered in [vec![0], vec![]] {
        connection.now = connection.leader.deadline();
        assert_eq!(connection.respond(), Some(answered));
    }
    assert_eq!(connection.followers[0].high_watermark(), at(1));
}

#[test]
fn a_sync_that_ends_while_the_fetch_waits_moves_the_high_watermark() {
    let mut connection = Connection::new(AckFsync::Always);
    connection.write(0);
    sync(&mut connection.leaders[0]);
    connection.respond();
    connection.fetch();
    assert_eq!((connection.respond(), connection.leaders[0].high_watermark()), (None, at(0)));
    sync(&mut connection.followers[0]);
    connection.follower.on_changed(id(0));
    assert_eq!(connection.update(), [0]);
    assert_eq!((connection.respond(), connection.leaders[0].high_watermark()), (None, at(1)));
}

#[test]
fn a_partition_that_found_no_room_goes_first_in_the_next_response() {
    let mut connection = Connection::new(AckFsync::Auto);
    [0, 0, 1, 2].into_iter().for_each(|index| connection.write(index));
    for index in [0, 1, 2, 0] {
        assert_eq!(connection.respond(), Some(vec![index]));
        connection.fetch();
    }
}

#[test]
fn an_answer_that_was_not_taken_in_is_asked_for_again_after_its_pause() {
    let mut connection = Connection::new(AckFsync::Auto);
    connection.write(2);
    assert!(connection.round().is_some());
    let retry_at = connection.now + Duration::from_millis(100);
    connection.follower.on_failed(id(2), retry_at);
    assert_eq!((connection.fetch(), connection.respond()), (vec![], None));
    connection.now = retry_at;
    assert_eq!((connection.update(), connection.respond()), (vec![2], Some(vec![2])));
    assert_eq!(connection.follower.retry_at(), None);
}

#[test]
fn the_leader_forgets_an_unfollowed_partition_and_a_new_connection_reports_all_the_rest() {
    let mut connection = Connection::new(AckFsync::Auto);
    connection.follower.unfollow(id(1));
    assert_eq!(connection.update(), [1]);
    connection.write(1);
    assert_eq!(connection.respond(), None);
    connection.follower.on_connected();
    assert_eq!(connection.fetch(), [0, 2]);
}

#[test]
fn a_payload_that_is_too_short_or_too_long_is_refused() {
    let mut connection = Connection::new(AckFsync::Auto);
    connection.write(0);
    let (response, payload) = connection.round().unwrap();
    for wrong in [&payload[1..], &[&payload[..], &[0]].concat()] {
        assert_eq!(response.clone().with_payload(wrong), Err(WrongPayloadLength));
    }
}
