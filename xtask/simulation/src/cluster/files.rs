//! A node's files, as someone with a shell on its machine finds them.

use std::io::{self, ErrorKind};

use ottla_record::BatchHeader;
use ottla_storage::SimDisk;

pub(super) const DATA: &str = "/data";
/// How the names of the metadata's log and files begin.
pub(super) const METADATA: &str = "__cluster_metadata";

/// The paths of the directories that are named `<topic>-<partition>`.
pub(super) fn partition_directories(disk: &SimDisk) -> io::Result<Vec<String>> {
    let names = match disk.list(DATA) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        names => names?,
    };
    let is_partition = |name: &&String| {
        let index = name.rsplit_once('-').map(|(_, index)| index.parse::<i32>());
        !name.starts_with('+') && matches!(index, Some(Ok(_)))
    };
    Ok(names.iter().filter(is_partition).map(|name| format!("{DATA}/{name}")).collect())
}

pub(super) fn files_ending(disk: &SimDisk, directory: &str, end: &str) -> io::Result<Vec<String>> {
    let names = disk.list(directory)?.into_iter().filter(|name| name.ends_with(end));
    Ok(names.map(|name| format!("{directory}/{name}")).collect())
}

/// The paths of the files in a directory and below it. There are none if it is missing.
pub(super) fn all_files(disk: &SimDisk, directory: &str) -> Vec<String> {
    let paths = files_ending(disk, directory, "").unwrap_or_default().into_iter();
    paths
        .flat_map(|path| if disk.list(&path).is_ok() { all_files(disk, &path) } else { vec![path] })
        .collect()
}

/// The path and the bytes of each segment in a directory. There are none if it is missing.
pub(super) fn segments(disk: &SimDisk, directory: &str) -> impl Iterator<Item = (String, Vec<u8>)> {
    let files = files_ending(disk, directory, ".log").unwrap_or_default();
    files.into_iter().map(|file| {
        let bytes = disk.read(&file).expect("it has just been listed");
        (file, bytes)
    })
}

/// A segment's batches, each with its position, up to the first that is torn or has no sound
/// header.
pub(super) fn batches(segment: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        end += BatchHeader::parse(segment.get(start..)?).ok()?.size();
        Some((start, segment.get(start..end)?))
    })
}
