//! The thread that runs the probes, reports to the controller, and sends clients elsewhere while
//! this node cannot serve them.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use ottla_controller::{Fault, Faults, HUNG_AFTER, HealthReport};
use ottla_network::{Connections, Pulse};
use ottla_peer::Peers;
use ottla_quorum::Quorum;
use tokio::time::sleep;

use super::contact::{Contact, ContactTracker, OwnView};
use super::{Problem, own_faults, probes, report};
use crate::partitions::{Admission, Partitions};
use crate::{Config, milestone};

const TICK: Duration = Duration::from_millis(100);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A node that is alone has nobody to hand over to, so it spares its disk and its processor.
const LONE_INTERVAL: Duration = Duration::from_secs(5);

/// The least that a link or the controller is waited for, however short the session timeout is.
const MIN_PATIENCE: Duration = Duration::from_secs(3);

/// On a node that is known to be in trouble, a network thread is given up on this soon.
const STUCK_WHILE_DEMOTED: Duration = Duration::from_millis(500);

pub(crate) struct Monitor {
    pub(crate) config: Arc<Config>,
    pub(crate) partitions: Arc<Partitions>,
    pub(crate) quorum: Quorum,
    pub(crate) peers: Peers,
    /// Those of clients.
    pub(crate) connections: Connections,
    pub(crate) processors: Vec<Pulse>,
    /// The threads of the replica fetchers and the coordinators.
    pub(crate) workers: Vec<Pulse>,
}

/// How long a link or the controller is waited for.
pub(crate) fn patience(config: &Config) -> Duration {
    config.liveness.session_timeout.max(MIN_PATIENCE)
}

impl Monitor {
    pub(crate) async fn run(self) -> Infallible {
        let (health, is_alone) = (&self.partitions.health, self.config.peering.is_none());
        let interval = if is_alone { LONE_INTERVAL } else { PROBE_INTERVAL };
        let threads = self.processors.iter().chain(&self.workers).enumerate();
        health.measured().stuck_for = vec![Duration::ZERO; threads.clone().count()];

        let disks = self.partitions.data_dirs().iter();
        let mut tasks = Vec::new();
        tasks.extend(disks.map(|it| probes::disk(health, it, interval).boxed()));
        tasks.extend(threads.map(|(at, it)| probes::thread(health, at, it, interval).boxed()));
        tasks.push(self.log_faults(interval).boxed());
        if !is_alone {
            let patience = patience(&self.config);
            let node = self.config.node_id;
            tasks.push(probes::links(&self.partitions, &self.peers, node, patience).boxed());
            // By then the controller has fenced it, if there is one.
            tasks.push(self.keep_contact(patience + PROBE_INTERVAL).boxed());
        }
        select_all(tasks).await.0
    }

    async fn keep_contact(&self, cut_off_after: Duration) -> Infallible {
        let (partitions, mut tracker) = (&self.partitions, ContactTracker::new(cut_off_after));
        let mut contact = Contact::Current;
        loop {
            let answer = self.quorum.take_standing();
            let own = OwnView {
                position: partitions.position(),
                is_demoted: partitions.with_image(|image| image.is_demoted(self.config.node_id)),
            };
            let before = std::mem::replace(&mut contact, tracker.on_tick(TICK, answer, own));
            partitions.health.measured().behind_for = tracker.behind_for();
            let report = report(partitions);
            self.admit_clients(contact, tracker.is_demoted(), &report);
            if contact != before {
                self.on_contact_changed(contact);
            }
            self.quorum.report_health(report);
            sleep(TICK).await;
        }
    }

    /// Turns away the requests that would only wait here, when another node may serve them.
    fn admit_clients(&self, contact: Contact, is_demoted: bool, report: &HealthReport) {
        let health = &self.partitions.health;
        health.is_withdrawn.store(contact == Contact::Withdrawn, Ordering::Relaxed);
        health.is_cut_off.store(contact == Contact::CutOff, Ordering::Relaxed);
        let is_replaced = is_demoted || contact == Contact::CutOff;
        for (data_dir, report) in self.partitions.data_dirs().iter().zip(&report.directories) {
            data_dir.set_admission(match contact {
                _ if is_replaced && report.stalled_for >= HUNG_AFTER => Admission::Nothing,
                Contact::Withdrawn => Admission::SoleReplicas,
                Contact::Current | Contact::CutOff => Admission::All,
            });
        }
        let stuck_for = health.measured().stuck_for[..self.processors.len()].to_vec();
        for (processor, wait) in stuck_for.into_iter().enumerate() {
            self.connections.set_stuck(processor, is_replaced && wait >= STUCK_WHILE_DEMOTED);
        }
    }

    /// A client whose connection closes asks another node who leads.
    fn on_contact_changed(&self, contact: Contact) {
        let why = match contact {
            Contact::Current => {
                return tracing::info!("this node is in step with the controller again");
            }
            Contact::CutOff => "no controller answers this node",
            Contact::Withdrawn => "this node has been replaced as a leader, and its metadata lags",
        };
        tracing::warn!("{why}; it closes its clients' connections, so that they ask other nodes");
        tracing::debug!(milestone = milestone::CLIENTS_SENT_AWAY);
        self.connections.close_all();
    }

    /// Those of replicas are logged where they are found.
    async fn log_faults(&self, interval: Duration) -> Infallible {
        let (node, mut logged) = (self.config.node_id, Faults::new());
        loop {
            sleep(interval).await;
            let image = self.partitions.image();
            let mut faults = own_faults(&self.partitions, &image, node);
            faults.extend(image.faults(node).iter().cloned());
            faults.retain(|fault| !matches!(fault, Fault::Replica { .. }));
            for problem in faults.difference(&logged).filter_map(|it| Problem::of(&image, node, it))
            {
                tracing::warn!("{problem}");
            }
            if faults.is_empty() && !logged.is_empty() {
                tracing::info!("this node has recovered from its faults");
            }
            logged = faults;
        }
    }
}
