//! The start offset as the name of an empty file.
//!
//! A checkpoint needs room, and on a full disk the room has to come from the segments that wait for
//! that checkpoint. An empty file takes no block, so it can record the new start offset instead,
//! and let them be unlinked. It also keeps a start within a segment, should the state be lost.

use super::state::State;
use crate::Offset;
use crate::data_dir::LogDir;
use crate::disk::Mode;
use crate::error::{Context, Result};
use crate::segment::{FileKind, StoredSegment, parse_offset};

const EXTENSION: &str = ".start";

/// Notes `start` durably. Every record from there on must be synced.
pub(super) fn write(dir: &LogDir, start: Offset) -> Result<()> {
    let path = dir.path().join(format!("{:020}{EXTENSION}", start.get()));
    dir.data_dir().disk().open(&path, Mode::Create).context("create", &path)?;
    dir.sync()?;
    let is_older = |name: &&String| parse(name).is_some_and(|noted| noted < start);
    dir.list()?.iter().filter(is_older).try_for_each(|name| dir.remove(name))
}

pub(super) fn remove_all(dir: &LogDir) -> Result<()> {
    dir.list()?
        .iter()
        .filter(|name| parse(name).is_some())
        .try_for_each(|name| dir.remove(name))?;
    dir.sync()
}

/// Brings a checkpoint up to a later start that is noted among `names`. Returns whether one is.
pub(super) fn apply(names: &[String], state: &mut State) -> bool {
    let noted = names.iter().filter_map(|name| parse(name)).max();
    let Some(start) = noted.filter(|&noted| noted > state.start) else { return false };
    state.start = start;
    state.epochs.delete_before(start);

    let last = state.segments.last().expect("a state has a segment").extent;
    let holder =
        FileKind::segment_bases(names).filter(|&base| base > last.base && base <= start).max();
    match holder {
        Some(base) => {
            if base > last.end {
                // The producers' batches since the checkpoint are gone. With the checkpoint's
                // sequence numbers, their next batches would be refused as out of order.
                state.producers = Default::default();
            }
            state.segments = vec![StoredSegment::empty(base)];
        }
        None => {
            let begun = state.segments.partition_point(|stored| stored.extent.base <= start);
            state.segments.drain(..begun - 1);
        }
    }
    true
}

fn parse(name: &str) -> Option<Offset> {
    parse_offset(name.strip_suffix(EXTENSION)?)
}
