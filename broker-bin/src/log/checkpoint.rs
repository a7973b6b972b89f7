//! What a log says of itself: the segments that it must have, and how far it was synced.

use std::path::Path;

use bytes::{Buf, TryGetError};
use crc_fast::crc32_iscsi;

pub(super) const STATE_FILE: &str = "ottla.state";
const VERSION: u16 = 1;

pub(super) struct Checkpoint {
    /// Oldest first, and never empty.
    pub(super) segments: Vec<Promised>,
    /// Records from this offset on were never acknowledged as durable.
    pub(super) synced: i64,
}

/// A segment as it was at the checkpoint.
pub(super) struct Promised {
    pub(super) base: i64,
    pub(super) end: i64,
    pub(super) size: u64,
    /// Of a compacted segment, whose offsets may have gaps.
    pub(super) revision: Option<u64>,
    /// Of its batches' base offsets, likewise.
    pub(super) offsets_digest: Option<u64>,
    /// The length and checksum of `.index`, `.timeindex` and `.txnindex`.
    pub(super) indexes: [(u32, u32); 3],
}

impl Checkpoint {
    /// The error says what is wrong with the state file.
    pub(super) fn read(log: &Path) -> Result<Self, String> {
        let state = payload(&log.join(STATE_FILE), b"OTLS")?;
        let segments = decode(&mut &state[..]).map_err(|error| error.to_string())?;
        let recovery_point = segments.last().ok_or("it names no segment")?.end;
        // As in recovery, a mark that is missing or torn bounds nothing.
        let mark = payload(&log.join("ottla.synced"), b"OTSY")
            .ok()
            .and_then(|bytes| bytes.try_into().ok());
        Ok(Self { segments, synced: recovery_point.max(mark.map_or(0, i64::from_be_bytes)) })
    }
}

fn payload(path: &Path, magic: &[u8; 4]) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let sound = bytes
        .split_last_chunk()
        .filter(|(covered, sum)| crc32_iscsi(covered) == u32::from_be_bytes(**sum));
    let parts = sound.and_then(|(covered, _)| covered.strip_prefix(magic)?.split_first_chunk());
    let (version, payload) = parts.ok_or("its checksum does not match")?;
    match u16::from_be_bytes(*version) {
        VERSION => Ok(payload.to_vec()),
        other => {
            Err(format!("it has format version {other}, but this release reads version {VERSION}"))
        }
    }
}

fn decode(input: &mut &[u8]) -> Result<Vec<Promised>, TryGetError> {
    // The id, and the start, committed and compacted offsets.
    input.try_copy_to_slice(&mut [0; 40])?;
    (0..input.try_get_u32()?).map(|_| decode_segment(input)).collect()
}

fn decode_segment(input: &mut &[u8]) -> Result<Promised, TryGetError> {
    let (base, end, size) =
        (input.try_get_i64()?, input.try_get_i64()?, input.try_get_u32()?.into());
    // Times, how far it is indexed, and its aborts.
    input.try_copy_to_slice(&mut [0; 52])?;
    let (revision, offsets_digest) = match input.try_get_u8()? {
        0 => (None, None),
        _ => {
            let (revision, _first_horizon) = (input.try_get_u64()?, input.try_get_i64()?);
            (Some(revision), Some(input.try_get_u64()?))
        }
    };
    let mut index = || Ok::<_, TryGetError>((input.try_get_u32()?, input.try_get_u32()?));
    let indexes = [index()?, index()?, index()?];
    let _has_snapshot = input.try_get_u8()?;
    Ok(Promised { base, end, size, revision, offsets_digest, indexes })
}
