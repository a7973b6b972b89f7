//! The series about the groups that this node coordinates.

use std::time::Duration;

use ottla_coordinator::group::GroupSummary;
use ottla_protocol::offset_fetch::PartitionOffset;
use tokio::time::timeout;

use crate::http::Vitals;
use crate::http::page::Page;
use crate::partitions::{HostedTopic, Partitions};

/// Groups that have not been told of by then are left out, and the other series still arrive.
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn write(page: &mut Page, vitals: &Vitals) {
    let (Some(serving), Some(partitions)) = (vitals.serving.get(), vitals.partitions()) else {
        return;
    };
    let Ok(groups) = timeout(SUMMARY_TIMEOUT, serving.groups.summaries()).await else {
        return tracing::debug!("the coordinator is too slow to tell of its groups");
    };
    let mut family = page.gauge("kafka_consumergroup_members", "Members of a group.");
    for group in &groups {
        family.add(&[("consumergroup", &group.id)], group.members as f64);
    }
    drop(family);
    if vitals.config.partition_metrics {
        write_lag(page, &groups, partitions);
    }
}

fn write_lag(page: &mut Page, groups: &[GroupSummary], partitions: &Partitions) {
    let mut family =
        page.gauge("kafka_consumergroup_lag", "The high watermark less the committed offset.");
    for group in groups {
        for offsets in &group.offsets {
            let Some(topic) = partitions.by_name(&offsets.name) else { continue };
            for committed in &offsets.partitions {
                let Some(lag) = lag(&topic, committed) else { continue };
                let index = committed.partition_index.to_string();
                let labels =
                    [("consumergroup", &*group.id), ("topic", topic.name()), ("partition", &index)];
                family.add(&labels, lag as f64);
            }
        }
    }
}

/// A client may commit a negative offset, which says that it has none.
fn lag(topic: &HostedTopic, committed: &PartitionOffset) -> Option<i64> {
    let end = topic.partition(committed.partition_index).ok()?.status().high_watermark;
    (committed.committed_offset >= 0).then(|| end.get() - committed.committed_offset)
}
