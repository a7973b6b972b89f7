//! Ottla's cluster metadata and the decisions that change it.
//!
//! This crate is internal to Ottla and outside its API promise: any release may change its items.
//! The [bytes of its records](Record::encode_all) are stable, and every later release reads them.
//!
//! An [`Image`] is the cluster at one point of the metadata log. A command, such as
//! [`Image::create_topics`], only reads an image and yields a [`Decision`]: some [`Record`]s and a
//! reply. The caller commits the records, passes them to [`Image::replay`], and only then sends the
//! reply. It decides one command at a time, each against the image that the last one left.
//!
//! Nothing here does I/O, reads a clock or draws a random number, so every node that replays the
//! same records holds the same image.
//!
//! ```
//! use ottla_controller::{ClusterId, Delta, FormatLevel, Image};
//!
//! let (mut image, mut delta) = (Image::default(), Delta::default());
//! let founding = image.found_cluster(ClusterId::from_random([7; 16]), FormatLevel::CURRENT);
//! image.replay(&founding.records, &mut delta)?;
//!
//! let block = image.allocate_producer_ids();
//! image.replay(&block.records, &mut delta)?;
//! assert_eq!(block.reply, 0..1000);
//! assert_eq!(image.allocate_producer_ids().reply, 1000..2000);
//! # Ok::<(), ottla_controller::ReplayError>(())
//! ```

pub mod access;
mod broker;
mod decide;
mod delta;
mod fencing;
mod health;
mod image;
mod load;
mod name;
mod partition;
mod policy;
mod record;
mod release;
mod removals;
mod replay;
mod topic;

pub use broker::{Broker, Endpoint, Registration};
pub use decide::{
    Adoption, Created, Decision, Election, Growth, IsrChange, Layout, LogReport, Move, MoveLimits,
    NewTopic, PartitionAtRisk, PartitionUpdates, RecoveryPlan, Scope, ShortLeader, StrayReplicas,
    TopicRef, UpgradeError, spans_recovery,
};
pub use delta::{Delta, TopicDelta};
pub use fencing::{Fencing, FencingReason, Heartbeat, SessionTimeouts, Sessions};
pub use health::{
    DirectoryFault, DirectoryReport, Fault, Faults, HUNG_AFTER, HealthMonitor, HealthReport,
    ReplicaFault, SyncTimes,
};
pub use image::{Image, Settings};
pub use name::check_topic_name;
pub use ottla_ids::{BrokerEpoch, ClusterId, DirectoryId, TopicId};
pub use partition::{ElectionKind, Partition};
pub use policy::CLEANUP_PAUSED;
pub use record::{DecodeError, Record};
pub use release::{FormatLevel, Release};
pub use removals::LogFate;
pub use replay::ReplayError;
pub use topic::{Topic, TopicError};
