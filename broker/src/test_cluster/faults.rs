//! The faults of disks and links that a test can give to a [`Cluster`].

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use ottla_ids::NodeId;
use ottla_record::BatchHeader;

use super::proxy::LinkFault;
use super::{Cause, Cluster, ClusterError};

/// A fault of a disk or a link lasts until it is healed, also across restarts. A disk neither hangs
/// nor is slow while its node is being ended or started, so those calls never wait for it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ottla_broker::ClusterError> {
/// let cluster = ottla_broker::Cluster::builder().nodes(3).start().await?;
/// cluster.hang_disk(2)?;
/// // Your clients must carry on here.
/// cluster.heal();
/// cluster.wait_in_sync().await?;
/// # Ok(())
/// # }
/// ```
impl Cluster {
    /// Acts as if another program took all of a node's disk: it has no free space, and a write that
    /// needs a new block fails with `ENOSPC`. The machine's own disk is not filled.
    pub fn fill_disk(&self, node: i32) -> Result<(), ClusterError> {
        self.member(node)?.disk.fill();
        Ok(())
    }

    /// Freezes a node's disk, as `fsfreeze` does. Each of its threads that writes, syncs, creates,
    /// renames or removes a file blocks. Reads go on.
    pub fn hang_disk(&self, node: i32) -> Result<(), ClusterError> {
        self.member(node)?.disk.hang();
        Ok(())
    }

    /// Makes each sync of a node's disk take `delay` longer.
    pub fn slow_disk(&self, node: i32, delay: Duration) -> Result<(), ClusterError> {
        self.member(node)?.disk.slow(delay);
        Ok(())
    }

    /// Flips a bit in one node's copy of the batch that holds `offset`. The node may be up or down,
    /// and finds the damage when it next reads that batch. [`Self::heal`] does not undo this: the
    /// nodes repair it from another replica.
    ///
    /// # Errors
    /// When the node has no such record on its disk.
    pub async fn corrupt(
        &self,
        node: i32,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> Result<(), ClusterError> {
        let member = self.member(node)?;
        let run = member.run.lock().await;
        let log = format!("{topic}-{partition}");
        let written =
            run.iter().try_for_each(|run| run.node.empty_journals()).map_err(io::Error::other);
        let flipped = written.and_then(|()| flip_bit(&member.data_dir.path().join(&log), offset));
        flipped.map_err(|error| Cause::Corrupt { node, log, offset, error })?;
        // Real rot shows when a page comes from the disk again, which makes the node check it.
        if let Some(run) = &*run {
            run.node.expire_checks();
        }
        Ok(())
    }

    /// Lets nothing pass between a node and the others. Clients still reach it.
    pub fn isolate(&self, node: i32) -> Result<(), ClusterError> {
        self.break_link(LinkFault::Isolated(self.id(node)?));
        Ok(())
    }

    /// Cuts a link in one direction, as a firewall's rule does. Nothing passes on the connections
    /// that `from` opens or has opened to `to`, while those of `to` to `from` work.
    pub fn cut_link(&self, from: i32, to: i32) -> Result<(), ClusterError> {
        self.break_link(LinkFault::Cut { from: self.id(from)?, to: self.id(to)? });
        Ok(())
    }

    /// Drops the large packets that a node sends to the others, as a wrong MTU does. A connection
    /// stalls once the node sends over 1,400 bytes on it at once. Heartbeats and clients pass.
    pub fn drop_large_packets(&self, node: i32) -> Result<(), ClusterError> {
        self.break_link(LinkFault::DropsLargePackets(self.id(node)?));
        Ok(())
    }

    /// Makes a node's disk neither full, hung nor slow.
    pub fn heal_disk(&self, node: i32) -> Result<(), ClusterError> {
        self.member(node)?.disk.heal();
        Ok(())
    }

    /// Ends a node's isolation, its loss of large packets, and the cuts from it and to it.
    pub fn heal_links(&self, node: i32) -> Result<(), ClusterError> {
        let node = self.id(node)?;
        self.link_faults.send_modify(|faults| faults.retain(|it| !it.involves(node)));
        Ok(())
    }

    /// Ends every fault of every disk and link. Nodes that are down stay down.
    pub fn heal(&self) {
        self.members.iter().for_each(|member| member.disk.heal());
        self.link_faults.send_modify(BTreeSet::clear);
    }

    fn break_link(&self, fault: LinkFault) {
        self.link_faults.send_if_modified(|faults| faults.insert(fault));
    }

    fn id(&self, node: i32) -> Result<NodeId, Cause> {
        Ok(self.member(node)?.config.node_id)
    }
}

/// Flips a bit in the last byte of the batch that holds `offset`, which its checksum covers.
fn flip_bit(log: &Path, offset: i64) -> io::Result<()> {
    for entry in fs::read_dir(log)? {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "log") {
            continue;
        }
        let segment = File::options().read(true).write(true).open(path)?;
        if let Some(end) = end_of_batch(&segment, offset)? {
            let mut byte = [0];
            segment.read_exact_at(&mut byte, end - 1)?;
            return segment.write_all_at(&[byte[0] ^ 1], end - 1);
        }
    }
    Err(io::Error::new(io::ErrorKind::NotFound, "no segment holds it"))
}

fn end_of_batch(segment: &File, offset: i64) -> io::Result<Option<u64>> {
    let (len, mut end, mut bytes) = (segment.metadata()?.len(), 0, [0; BatchHeader::LEN]);
    while end + bytes.len() as u64 <= len {
        segment.read_exact_at(&mut bytes, end)?;
        let Ok(header) = BatchHeader::parse(&bytes) else { break };
        end += header.size() as u64;
        if (header.base_offset().get()..header.next_offset().get()).contains(&offset) {
            return Ok(Some(end));
        }
    }
    Ok(None)
}
