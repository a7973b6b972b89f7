//! The series of `/metrics`. Their names are those that Strimzi's exporter rules and kafka_exporter
//! give to Kafka's, so that dashboards and alerts carry over.
//!
//! Dashboards sum over nodes, so what is true of a whole partition or group comes from one node
//! only.

mod clock;
mod disks;
mod groups;
mod health;
mod limits;
mod partitions;
mod release;
mod requests;

use std::sync::Arc;

use ottla_network::Pool;

use super::Vitals;
use super::page::Page;

pub(super) struct Scraper {
    vitals: Arc<Vitals>,
    /// For asking a disk that may never answer.
    pool: Pool,
    requests: requests::Recent,
}

impl Scraper {
    pub(super) fn new(vitals: Arc<Vitals>, pool: Pool) -> Self {
        Self { vitals, pool, requests: requests::Recent::new() }
    }

    pub(super) async fn scrape(&mut self) -> String {
        let (vitals, mut page) = (&*self.vitals, Page::default());
        partitions::write(&mut page, vitals);
        groups::write(&mut page, vitals).await;
        self.requests.write(&mut page, vitals);
        if let Some((quorum, _)) = vitals.recovering.get() {
            release::write(&mut page, quorum);
        }
        health::write(&mut page, vitals);
        clock::write(&mut page, vitals);
        limits::write(&mut page, vitals);
        disks::write(&mut page, vitals, &self.pool).await;
        page.into_text()
    }
}
