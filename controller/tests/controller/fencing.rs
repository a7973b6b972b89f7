use std::time::{Duration, Instant};

use ottla_controller::FencingReason::{ConnectionRefused, SessionExpired};
use ottla_controller::{
    BrokerEpoch, Fencing, FencingReason, Heartbeat, Image, SessionTimeouts, Sessions,
};
use ottla_ids::NodeId;

use crate::{Cluster, directory, nodes};

/// The leader of three voters, with a session timeout of 3 s.
struct Controller {
    sessions: Sessions,
    image: Image,
    start: Instant,
    /// When node 3 refused a connection.
    refused_ms: Option<u64>,
}

impl Controller {
    fn new() -> Self {
        let heartbeat_interval = Duration::from_millis(500);
        let timeouts =
            SessionTimeouts { heartbeat_interval, session_timeout: 6 * heartbeat_interval };
        let image = Cluster::with_brokers(3).image;
        Self { sessions: Sessions::new(timeouts), image, start: Instant::now(), refused_ms: None }
    }

    fn at(&self, ms: u64) -> Instant {
        self.start + Duration::from_millis(ms)
    }

    fn heartbeat(&self, node: i32) -> Heartbeat {
        let node = NodeId::new(node);
        let epoch = Some(self.image.broker(node).unwrap().epoch());
        Heartbeat { node, directory: directory(1), epoch, incarnation: 1 }
    }

    /// Takes a heartbeat of each of `heard`, and decides.
    fn tick(&mut self, ms: u64, heard: &[i32]) -> Fencing {
        let (now, refused_at) = (self.at(ms), self.refused_ms.map(|ms| self.at(ms)));
        for &node in heard {
            assert!(self.sessions.on_heartbeat(self.heartbeat(node), now));
        }
        self.sessions.expire(now);
        let refused_at = |node: NodeId| refused_at.filter(|_| node.get() == 3);
        self.sessions.decide(&self.image, &nodes(&[1, 2, 3]), refused_at, now)
    }
}

fn third_is_fenced(reason: FencingReason) -> Fencing {
    Fencing::Fence { node: NodeId::new(3), epoch: BrokerEpoch::new(3), reason }
}

#[test]
fn a_broker_is_fenced_a_session_timeout_after_its_last_heartbeat() {
    let mut controller = Controller::new();
    controller.tick(0, &[1, 2, 3]);
    controller.tick(1000, &[1, 2, 3]);
    assert_eq!(controller.tick(4000, &[1, 2]), Fencing::Nobody);
    assert_eq!(controller.tick(4001, &[1, 2]), third_is_fenced(SessionExpired));
}

#[test]
fn a_controller_that_nobody_reaches_does_not_fence_the_broker_whose_session_ends_first() {
    let mut controller = Controller::new();
    controller.tick(0, &[1, 2, 3]);
    controller.tick(400, &[1, 2]);
    assert_eq!(controller.tick(3001, &[1]), Fencing::Nobody);
    assert_eq!(controller.tick(3401, &[1]), Fencing::HearsMinority);
}

#[test]
fn a_controller_that_could_not_listen_gives_every_broker_a_whole_session() {
    let mut controller = Controller::new();
    controller.tick(0, &[1, 2, 3]);
    controller.sessions.restart();
    assert_eq!(controller.tick(9000, &[1, 2]), Fencing::Nobody);
    assert_eq!(controller.tick(12_000, &[1, 2]), Fencing::Nobody);
    assert_eq!(controller.tick(12_001, &[1, 2]), third_is_fenced(SessionExpired));
}

#[test]
fn a_refused_connection_fences_at_once_unless_a_heartbeat_came_after_it() {
    let mut controller = Controller::new();
    controller.tick(0, &[1, 2, 3]);
    controller.refused_ms = Some(100);
    assert_eq!(controller.tick(150, &[]), third_is_fenced(ConnectionRefused));
    assert_eq!(controller.tick(200, &[3]), Fencing::Nobody);
}

#[test]
fn a_controller_that_hears_a_minority_fences_nobody_then_or_as_it_recovers() {
    let mut controller = Controller::new();
    controller.tick(0, &[1, 2, 3]);
    assert_eq!(controller.tick(4000, &[1]), Fencing::HearsMinority);
    assert_eq!(controller.tick(4050, &[1, 2]), Fencing::Nobody);
    assert_eq!(controller.tick(4100, &[1, 2]), Fencing::Nobody);
    assert_eq!(controller.tick(7101, &[1, 2]), third_is_fenced(SessionExpired));
}

#[test]
fn only_a_process_with_a_newer_epoch_takes_over_a_session() {
    let mut controller = Controller::new();
    let (running, now) = (controller.heartbeat(3), controller.at(0));
    controller.tick(0, &[3]);
    let clone = Heartbeat { incarnation: 2, ..running };
    let other_disk = Heartbeat { directory: directory(2), ..running };
    let successor = Heartbeat { epoch: Some(BrokerEpoch::new(9)), ..clone };

    let taken = [clone, other_disk, successor].map(|it| controller.sessions.on_heartbeat(it, now));

    assert_eq!(taken, [false, false, true]);
}
