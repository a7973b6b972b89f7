//! The broker deletes the partitions that the image lacks, so an older image is worse than none.

use std::fs;
use std::path::{Path, PathBuf};

use ottla_controller::Record;
use ottla_storage::{Disk, Log};
use tempfile::TempDir;

use super::*;
use crate::engine::{Entry, LogId, Records};
use crate::files::{SNAPSHOT, STATE};

/// The files of a killed node, with a snapshot and entries after it.
struct Remains {
    files: BTreeMap<PathBuf, Vec<u8>>,
    image: Arc<Image>,
}

impl Remains {
    fn new() -> Self {
        let data_dir = tempfile::tempdir().unwrap();
        let image = run(async {
            let quorum = start_in(data_dir.path()).await.unwrap();
            join(&quorum).await.unwrap();
            for number in 0..3 {
                create(&quorum, number).await.unwrap();
                settle().await;
            }
            quorum.image()
        });
        let listed = [data_dir.path().into(), data_dir.path().join(METADATA_LOG)].map(fs::read_dir);
        let paths = listed.into_iter().flat_map(Result::unwrap).map(|entry| entry.unwrap().path());
        let read = |path: PathBuf| {
            (path.strip_prefix(data_dir.path()).unwrap().to_owned(), fs::read(&path).unwrap())
        };
        Self { files: paths.filter(|path| path.is_file()).map(read).collect(), image }
    }

    fn copy(&self) -> TempDir {
        let data_dir = tempfile::tempdir().unwrap();
        fs::create_dir(data_dir.path().join(METADATA_LOG)).unwrap();
        for (path, bytes) in &self.files {
            fs::write(data_dir.path().join(path), bytes).unwrap();
        }
        data_dir
    }

    /// Returns the error, having checked that any start that succeeds has the whole image.
    fn start_after(
        &self,
        damage: impl FnOnce(&Path) -> std::io::Result<()>,
    ) -> Option<QuorumError> {
        let data_dir = self.copy();
        damage(data_dir.path()).unwrap();
        let started = run(start_in(data_dir.path()));
        started.map(|quorum| assert_eq!(quorum.image(), self.image)).err()
    }
}

async fn start_in(path: &Path) -> Result<Quorum, QuorumError> {
    let data_dir = Folder::open(&Disk::real(), path)?;
    Quorum::start_with(QuorumOptions { data_dir, ..options(&SimDisk::new(0), 0)? }, TINY).await
}

#[track_caller]
fn assert_says(error: Option<QuorumError>, expected: &str) {
    let message = error.expect("the quorum started").to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn no_damaged_file_yields_an_older_image() {
    let remains = Remains::new();
    assert!(remains.start_after(|_| Ok(())).is_none());
    let mut refused = Vec::new();
    for (file, bytes) in &remains.files {
        let mut errors = vec![remains.start_after(|data_dir| fs::remove_file(data_dir.join(file)))];
        for at in (0..bytes.len()).step_by(13) {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &bytes[..at]] {
                errors
                    .push(remains.start_after(|data_dir| fs::write(data_dir.join(file), damaged)));
            }
        }
        if errors.iter().any(Option::is_some) {
            refused.extend(file.extension());
        }
    }
    for extension in ["log", "state", "snapshot"] {
        assert!(refused.contains(&extension.as_ref()), "no damage to the {extension} mattered");
    }
}

#[test]
fn a_log_that_lost_its_last_entry_is_not_taken_for_a_torn_tail() {
    let remains = Remains::new();
    let is_segment = |path: &&PathBuf| path.extension().is_some_and(|it| it == "log");
    let newest = remains.files.keys().rfind(is_segment).unwrap();
    let (_, cut_short) = remains.files[newest].split_last().unwrap();
    let error = remains.start_after(|data_dir| {
        // The log's own note of how far it was synced need not survive a power cut.
        fs::remove_file(data_dir.join(METADATA_LOG).join("ottla.synced"))?;
        fs::write(data_dir.join(newest), cut_short)
    });
    assert_says(error, "entries were committed, but only");
}

#[test]
fn a_missing_part_is_named() {
    let remains = Remains::new();
    let without_log =
        remains.start_after(|data_dir| fs::remove_dir_all(data_dir.join(METADATA_LOG)));
    assert_says(without_log, "__cluster_metadata is missing");
    let without = |name| remains.start_after(|data_dir| fs::remove_file(data_dir.join(name)));
    assert_says(without(STATE.name), "__cluster_metadata.state is missing");
    assert_says(without(SNAPSHOT.name), "in neither log nor snapshot");
}

#[test]
fn a_directory_with_partitions_and_no_metadata_is_not_formatted() {
    let disk = SimDisk::new(0);
    let data_dir = Folder::open(&disk.disk(), PATH).unwrap();
    Log::options().create_in(&data_dir, "orders-0", [7; 16]).unwrap();
    drop(data_dir);

    assert_says(run(start(&disk, SIZES)).err(), "__cluster_metadata is missing");
    assert_eq!(Folder::open(&disk.disk(), PATH).unwrap().logs().unwrap(), ["orders-0"]);
}

#[test]
fn the_metadata_of_another_cluster_or_voter_is_refused_and_left_alone() {
    let disk = SimDisk::new(0);
    let start_as = |node, directory, cluster| {
        let options = QuorumOptions { node, directory, cluster, ..options(&disk, 0).unwrap() };
        run(Quorum::start(options)).err()
    };
    assert!(start_as(NODE, DIRECTORY, CLUSTER).is_none());

    let (directory, cluster) = (DirectoryId::from_bytes([2; 16]), ClusterId::from_bytes([2; 16]));
    assert_says(start_as(NodeId::new(2), DIRECTORY, CLUSTER), "but this is node 2");
    assert_says(
        start_as(NODE, directory, CLUSTER),
        &format!("this is node 1 with directory {directory}"),
    );
    assert_says(start_as(NODE, DIRECTORY, cluster), &format!("this node is in cluster {cluster}"));

    assert!(start_as(NODE, DIRECTORY, CLUSTER).is_none());
}

#[test]
fn a_committed_entry_that_does_not_replay_stops_start_up() {
    let newer_format = vec![3, 0];
    let founded_again = Record::encode_all(
        &Image::default().found_cluster(CLUSTER, ottla_controller::FormatLevel::CURRENT).records,
    );
    for (bytes, why) in [(newer_format, "run a newer release"), (founded_again, "founded twice")] {
        let disk = SimDisk::new(0);
        run(start(&disk, SIZES)).unwrap();
        change_files(&disk, |contents| {
            let last = contents.last().unwrap();
            let log_id = LogId { index: last.index + 1, ..last };
            contents.append([Entry {
                log_id,
                payload: openraft::EntryPayload::Normal(Records(bytes)),
            }]);
        });

        // Committed by the first start, and found committed by the second.
        assert_says(run(start(&disk, SIZES)).err(), why);
        assert_says(run(start(&disk, SIZES)).err(), why);
    }
}
