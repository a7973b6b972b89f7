//! Carries records from leaders to followers, and ISR changes to the controller.
//!
//! `ottla_replication` makes the decisions and has the fetch protocol. This module gives them their
//! connections, threads, disks and timers.
//!
//! | Part | Side | Job |
//! |---|---|---|
//! | [`ReplicaFetchers`] | Follower | Shares the followed partitions out among threads and connections |
//! | `ReplicaFetcher` | Follower | Fetches on one connection, and appends or truncates |
//! | [`serve_followers`] | Leader | Holds each fetch until there are records, and moves the high watermark |
//! | [`IsrUpdater`] | Both | Asks the controller to shrink or expand the ISR, and reports lost logs |
//! | [`ExcerptClient`] | Both | Asks any replica for batches that are damaged here |

mod calls;
mod connections;
mod excerpts;
mod fetch_server;
mod fetcher;
mod fetcher_manager;
mod follow;
mod isr_updater;

pub(crate) use excerpts::{ExcerptClient, ExcerptReply, read_excerpt};
pub(crate) use fetch_server::serve_followers;
pub(crate) use fetcher_manager::ReplicaFetchers;
pub(crate) use isr_updater::IsrUpdater;
use ottla_ids::{BrokerEpoch, NodeId};

use crate::partitions::{PartitionId, Partitions};

/// Whether the controller would let `node`, with that broker epoch, into the partition's ISR. Takes
/// no lock, so it may be asked under the partition's.
fn may_join_isr(
    partitions: &Partitions,
    id: PartitionId,
    node: NodeId,
    epoch: BrokerEpoch,
) -> bool {
    partitions.with_image(|image| image.may_join_isr(id.topic, id.index as usize, node, epoch))
}
