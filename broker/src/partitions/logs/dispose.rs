//! Deleting, or setting aside, the logs that the metadata does not place on this node.

use std::sync::Arc;

use ottla_controller::{Image, LogFate};
use ottla_ids::{NodeId, TopicId};
use ottla_storage::{Error, ErrorKind};

use super::{ARRIVAL_FILE, ARRIVAL_MAGIC, LogDirectory, parse_name};
use crate::partitions::{DataDir, IoClass, Partition};
use ottla_quorum::METADATA_LOG;

/// A log that is to leave service.
pub(super) struct DisposeLog {
    pub(super) directory: LogDirectory,
    /// The metadata that took it away.
    pub(super) image: Arc<Image>,
    /// Kept until its log has been ended on a pool. Dropping it sooner would write the log's tail,
    /// and so have the reconciler wait for a disk.
    pub(super) _partition: Option<Arc<Partition>>,
}

impl DisposeLog {
    /// `data_dirs` are those that may hold it. What this leaves behind after an error, the next
    /// start sweeps up.
    pub(super) async fn run(self, data_dirs: Vec<Arc<DataDir>>) {
        let this = Arc::new(self);
        for data_dir in &data_dirs {
            let (job, holder) = (this.clone(), data_dir.clone());
            if let Err(error) = data_dir.run(IoClass::Background, move || job.run_in(&holder)).await
            {
                data_dir.report(&error);
            }
        }
    }

    /// Blocks.
    fn run_in(&self, data_dir: &DataDir) -> Result<(), Error> {
        let LogDirectory { topic, index, node, names } = &self.directory;
        let dispose_if_ours = |name: &String| {
            let is_ours = match data_dir.storage.log_id(name) {
                // Only its name tells whose it is, so no other topic may answer to that.
                Err(error)
                    if error.kind() == ErrorKind::Damaged && !is_shared(name, &self.image) =>
                {
                    true
                }
                id => id? == Some(topic.to_bytes()),
            };
            match is_ours {
                true => dispose(data_dir, name, &self.image, *node, *topic, *index),
                false => Ok(()),
            }
        };
        // Trouble with one name is no reason to leave a log under the other.
        names.iter().map(dispose_if_ours).fold(Ok(()), Result::and)
    }
}

/// Deals with each log in `data_dir` that `image` does not place on `node`, and points out the
/// directories that are no log of ours.
pub(in crate::partitions) async fn sweep(
    data_dir: &Arc<DataDir>,
    image: &Arc<Image>,
    node: NodeId,
) {
    let (swept, image) = (data_dir.clone(), image.clone());
    let outcome = data_dir.run(IoClass::Background, move || sweep_now(&swept, &image, node)).await;
    if let Err(error) = outcome {
        data_dir.report(&error);
    }
}

/// Does with the log `name`, which is of that partition, what `image` says. Blocks.
pub(super) fn dispose(
    data_dir: &DataDir,
    name: &str,
    image: &Image,
    node: NodeId,
    topic: TopicId,
    index: usize,
) -> Result<(), Error> {
    let arrival = match data_dir.storage.read_log_state(name, ARRIVAL_FILE, ARRIVAL_MAGIC, 1) {
        // No move away is then known to be later than the arrival, so none deletes the log.
        Err(error) if error.kind() == ErrorKind::Damaged => Some(i32::MAX),
        stored => stored?.map(|bytes| bytes.try_into().map_or(i32::MAX, i32::from_be_bytes)),
    };
    match image.fate_of_log(node, topic, index, arrival) {
        LogFate::Keep => return Ok(()),
        LogFate::Delete => {
            if let Some(detached) = data_dir.storage.detach_log(name)? {
                data_dir.unlink_later(detached);
            }
        }
        LogFate::SetAside => data_dir.set_aside(name)?,
    }
    data_dir.forget_log_name(name);
    Ok(())
}

fn sweep_now(data_dir: &DataDir, image: &Image, node: NodeId) -> Result<(), Error> {
    data_dir.load_strays()?;
    let names = data_dir.storage.logs()?;
    data_dir.set_log_names(&names);
    for name in names.into_iter().filter(|name| !is_metadata(name)) {
        let parts = parse_name(&name);
        let assigned = parts.and_then(|(topic, index)| image.topic(topic)?.partitions().get(index));
        if assigned.is_some_and(|it| it.replicas().contains(&node)) && !name.contains('+') {
            continue;
        }
        let found = match (parts, data_dir.storage.log_id(&name)) {
            (Some((topic, index)), Ok(Some(id))) => Some((topic, TopicId::from_bytes(id), index)),
            _ => None,
        };
        // A copy that somebody made under another name is theirs.
        let is_ours = |&(topic, id, _): &(&str, TopicId, usize)| {
            name.contains('+') || image.topic_by_id(id).is_none_or(|it| **it.name() == *topic)
        };
        if let Some((_, id, index)) = found.filter(is_ours) {
            dispose(data_dir, &name, image, node, id, index)?;
            continue;
        }
        tracing::warn!(path = ?data_dir.storage.path().join(&name), "is no partition; left alone");
    }
    Ok(())
}

/// The metadata log, or one that was set aside.
fn is_metadata(name: &str) -> bool {
    matches!(name.strip_prefix(METADATA_LOG), Some("" | ".old"))
}

/// Whether a file system that ignores case would take `name` for a directory of another topic.
fn is_shared(name: &str, image: &Image) -> bool {
    let Some((own, _)) = parse_name(name) else { return false };
    image.topics().any(|it| **it.name() != *own && it.name().eq_ignore_ascii_case(own))
}
