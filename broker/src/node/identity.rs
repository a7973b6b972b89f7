//! Whose data a directory holds. Written before any data, and checked before any is touched.

use std::path::PathBuf;

use ottla_ids::{ClusterId, DirectoryId, NodeId};
use ottla_network::Host;
use ottla_storage::{Disk, Error, ErrorKind, Folder};

use super::error::Cause;
use ottla_quorum::holds_metadata;

const FILE: &str = "identity";
/// Holds the same, since nothing else could tell whose a directory with a damaged [`FILE`] is.
const SPARE_FILE: &str = "identity.spare";
const MAGIC: [u8; 4] = *b"OTID";
const VERSION: u16 = 1;
/// What Apache Kafka keeps in each of its directories.
const KAFKA_FILE: &str = "meta.properties";
/// Fewer open sooner one by one, since those that are never synced then wait for no write-back.
const MANY_LOGS: usize = 1024;

/// The node's directories, locked and known to belong together.
pub(super) struct LockedDirs {
    /// `None` until a new node has found its cluster.
    pub(super) cluster: Option<ClusterId>,
    node: NodeId,
    pub(super) data_dirs: Vec<(DirectoryId, Folder)>,
    /// Which of them has the metadata log, or is to get it.
    pub(super) metadata: usize,
}

#[derive(Clone, Copy)]
struct Identity {
    /// Stored as zeros until it is known.
    cluster: Option<ClusterId>,
    directory: DirectoryId,
    node: NodeId,
    /// The directory that holds the node's metadata log. Without this, a start that lacked that
    /// directory could found a second log.
    home: DirectoryId,
}

/// Opens the directories and formats the new ones, unless any of them gives cause for doubt.
/// Blocks.
///
/// A node that `is_alone` makes up its cluster's id. Any other is left to [`LockedDirs::enter`]
/// one.
pub(super) fn claim(
    host: &Host,
    disk: &Disk,
    paths: &[PathBuf],
    node: NodeId,
    is_alone: bool,
) -> Result<LockedDirs, Cause> {
    let mut opened = Vec::<(Option<Identity>, Folder)>::new();
    let (mut has_metadata, mut holds_partitions) = (false, None);
    for (path, data_dir) in paths.iter().zip(Folder::open_all(disk, paths)?) {
        let (identity, logs) = (Identity::read(&data_dir)?, data_dir.logs()?);
        match identity {
            Some(identity) => {
                identity.check(&data_dir, node, opened.iter().flat_map(|(id, _)| id))?
            }
            None if data_dir.has_file(KAFKA_FILE)? => {
                return Err(Cause::KafkaDirectory(path.clone()));
            }
            None if !logs.is_empty() => return Err(Cause::NoIdentity(path.clone())),
            None => {}
        }
        if logs.len() > MANY_LOGS {
            data_dir.prepare_to_open_many()?;
        }
        if holds_metadata(&data_dir)? {
            has_metadata = true;
        } else if !logs.is_empty() {
            holds_partitions = Some(path);
        }
        opened.push((identity, data_dir));
    }
    // A new, empty metadata log would declare those partitions deleted.
    if let (false, Some(path)) = (has_metadata, holds_partitions) {
        return Err(Cause::NoMetadata(path.clone()));
    }

    let new_id = || DirectoryId::from_random(host.random_bytes());
    let known =
        opened.iter().find_map(|(identity, data_dir)| Some(((*identity)?, data_dir.path())));
    let cluster = opened.iter().find_map(|(identity, _)| (*identity)?.cluster);
    let cluster = cluster.or_else(|| is_alone.then(|| ClusterId::from_random(host.random_bytes())));
    let (home, metadata) = match known {
        Some((known, path)) => {
            let is_home = |id: &Option<Identity>| id.is_some_and(|id| id.directory == known.home);
            let index = opened.iter().position(|(identity, _)| is_home(identity));
            (known.home, index.ok_or_else(|| Cause::NoMetadata(path.to_owned()))?)
        }
        None => (new_id(), 0),
    };
    let mut data_dirs = Vec::new();
    for (identity, data_dir) in opened {
        let directory = match identity {
            Some(identity) => identity.directory,
            None if data_dirs.len() == metadata => home,
            None => new_id(),
        };
        if identity.is_none_or(|identity| identity.cluster != cluster) {
            Identity { cluster, directory, node, home }.write(&data_dir)?;
        }
        // Release 0.1.0 kept no spare. A full disk must not keep the node from starting.
        if let Err(error) = renew_spare(&data_dir) {
            tracing::warn!("the directory's identity has no spare: {error}");
        }
        data_dirs.push((directory, data_dir));
    }
    Ok(LockedDirs { cluster, node, data_dirs, metadata })
}

/// Checks both files of a directory's identity on the disk, and repairs either. Blocks.
pub(crate) fn scrub_identity(data_dir: &Folder) -> Result<(), Error> {
    let scrub = |name, other| match data_dir.scrub_state(name) {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            let bytes = data_dir.read_state(other, MAGIC, VERSION)?.ok_or(error)?;
            data_dir.write_state(name, MAGIC, VERSION, &bytes)
        }
        outcome => outcome,
    };
    scrub(FILE, SPARE_FILE).and(scrub(SPARE_FILE, FILE))
}

fn renew_spare(data_dir: &Folder) -> Result<(), Error> {
    let spare = data_dir.read_state(SPARE_FILE, MAGIC, VERSION).unwrap_or_default();
    match data_dir.read_state(FILE, MAGIC, VERSION)? {
        Some(bytes) if spare.as_ref() != Some(&bytes) => {
            data_dir.write_state(SPARE_FILE, MAGIC, VERSION, &bytes)
        }
        _ => Ok(()),
    }
}

impl LockedDirs {
    /// The directory of the metadata log.
    pub(super) fn home(&self) -> (DirectoryId, Folder) {
        self.data_dirs[self.metadata].clone()
    }

    /// Binds the directories to `cluster` for good. Blocks.
    pub(super) fn enter(self, cluster: ClusterId) -> Result<Self, Cause> {
        let (cluster, node, home) = (Some(cluster), self.node, self.home().0);
        for (directory, data_dir) in &self.data_dirs {
            Identity { cluster, directory: *directory, node, home }.write(data_dir)?;
            renew_spare(data_dir)?;
        }
        Ok(Self { cluster, ..self })
    }
}

impl Identity {
    fn read(data_dir: &Folder) -> Result<Option<Self>, Cause> {
        let read = || data_dir.read_state(FILE, MAGIC, VERSION);
        if read().is_err_and(|error| error.kind() == ErrorKind::Damaged) {
            scrub_identity(data_dir)?;
        }
        let Some(bytes) = read()? else { return Ok(None) };
        let parse = || {
            let (cluster, rest) = bytes.split_first_chunk()?;
            let (directory, rest) = rest.split_first_chunk()?;
            let (node, home) = rest.split_first_chunk()?;
            Some(Self {
                cluster: (*cluster != [0; 16]).then(|| ClusterId::from_bytes(*cluster)),
                directory: DirectoryId::from_bytes(*directory),
                node: NodeId::new(i32::from_be_bytes(*node)),
                home: DirectoryId::from_bytes(home.try_into().ok()?),
            })
        };
        parse().map(Some).ok_or_else(|| Cause::BadIdentity(data_dir.path().to_owned()))
    }

    fn write(&self, data_dir: &Folder) -> Result<(), Cause> {
        let node = self.node.get().to_be_bytes();
        let (directory, home) = (self.directory.to_bytes(), self.home.to_bytes());
        let cluster = self.cluster.map_or([0; 16], ClusterId::to_bytes);
        let bytes = [&cluster[..], &directory, &node, &home].concat();
        Ok(data_dir.write_state(FILE, MAGIC, VERSION, &bytes)?)
    }

    fn check<'a>(
        &self,
        data_dir: &Folder,
        node: NodeId,
        earlier: impl Iterator<Item = &'a Self>,
    ) -> Result<(), Cause> {
        let path = data_dir.path().to_owned();
        if self.node != node {
            return Err(Cause::OtherNode { path, owner: self.node, node });
        }
        for other in earlier {
            if let (Some(found), Some(expected)) = (self.cluster, other.cluster)
                && found != expected
            {
                return Err(Cause::OtherCluster { path, found, expected });
            }
            if other.directory == self.directory {
                return Err(Cause::CopiedDirectory(path));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ottla_storage::SimDisk;

    use super::*;

    /// A change that fails here makes existing data directories unreadable.
    #[test]
    fn an_identity_keeps_its_bytes() {
        let data_dir = Folder::open(&SimDisk::new(0).disk(), "/data").unwrap();
        let identity = Identity {
            cluster: Some(ClusterId::from_bytes([1; 16])),
            directory: DirectoryId::from_bytes([2; 16]),
            node: NodeId::new(3),
            home: DirectoryId::from_bytes([4; 16]),
        };
        identity.write(&data_dir).unwrap();
        let bytes: Vec<u8> = [vec![1; 16], vec![2; 16], vec![0, 0, 0, 3], vec![4; 16]].concat();
        assert_eq!(data_dir.read_state("identity", *b"OTID", 1).unwrap(), Some(bytes));
    }
}
