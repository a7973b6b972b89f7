//! The file that a checkpoint writes: all that is known of a log up to its recovery point.

use std::path::Path;

use bytes::{Buf, BufMut, TryGetError};

use super::synced_point;
use super::transactions::UnreplicatedTxns;
use crate::Offset;
use crate::data_dir::{Folder, LogDir};
use crate::disk::{Disk, Mode, Stat};
use crate::envelope::Envelope;
use crate::epochs::LeaderEpochCache;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::producers::ProducerTable;
use crate::segment::{AppendTimes, Extent, FileKind, Fingerprint, Rewrite, StoredSegment};

const ENVELOPE: Envelope = Envelope { magic: *b"OTLS", version: 1 };

#[derive(Debug)]
pub(super) struct State {
    pub(super) id: [u8; 16],
    pub(super) start: Offset,
    pub(super) committed: Offset,
    pub(super) cleaned: Offset,
    pub(super) recompact_from: Option<Offset>,
    /// The end of the last one is the recovery point.
    pub(super) segments: Vec<StoredSegment>,
    pub(super) epochs: LeaderEpochCache,
    pub(super) producers: ProducerTable,
    pub(super) unreplicated_txns: UnreplicatedTxns,
}

impl Folder {
    /// The id of the log of that name, without recovering it. `None` if nothing has the name, and
    /// an error if what has it is not a log. Blocks.
    pub fn log_id(&self, name: &str) -> Result<Option<[u8; 16]>> {
        let directory = self.path().join(name);
        let read = || match State::read_in(self, &directory) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                synced_point::read_in(self, &directory)?.log_id.ok_or(error)
            }
            state => Ok(state?.id),
        };
        self.has_file(name)?.then(read).transpose()
    }

    /// Whether the log of that name has never held a record, going by its files alone. Blocks.
    pub fn is_unused_log(&self, name: &str) -> Result<bool> {
        let (directory, first) = (self.path().join(name), FileKind::Batches.name(Offset::ZERO));
        let names = self.disk().list(&directory).context("list", &directory)?;
        let is_later = |name: &String| FileKind::parse(name).is_some_and(|it| it.0 > Offset::ZERO);
        let first = directory.join(first);
        Ok(!names.iter().any(is_later)
            && self.disk().stat(&first).optional("inspect", &first)? == Some(Stat::File { len: 0 })
            && synced_point::read_in(self, &directory)?.offset == Offset::ZERO)
    }
}

impl State {
    pub(super) const FILE: &str = "ottla.state";
    pub(super) const NEW_FILE: &str = "ottla.state.new";

    pub(super) fn empty(id: [u8; 16]) -> Self {
        let segments = vec![StoredSegment::empty(Offset::ZERO)];
        Self {
            id,
            start: Offset::ZERO,
            committed: Offset::ZERO,
            cleaned: Offset::ZERO,
            recompact_from: None,
            segments,
            epochs: LeaderEpochCache::default(),
            producers: ProducerTable::default(),
            unreplicated_txns: UnreplicatedTxns::default(),
        }
    }

    pub(super) fn read(dir: &LogDir) -> Result<Self> {
        Self::read_in(dir.data_dir(), dir.path())
    }

    pub(super) fn read_in(data_dir: &Folder, directory: &Path) -> Result<Self> {
        let path = directory.join(Self::FILE);
        let read = || data_dir.read_file(&path, ENVELOPE);
        match read().or_else(|error| if error.is_bad_sector() { read() } else { Err(error) }) {
            Err(error) if error.is_bad_sector() => Err(Error::damaged(&path, error)),
            payload => Self::parse(payload?, &path),
        }
    }

    /// Like [`Self::read_in`], but repairs nothing.
    pub(super) fn read_on(disk: &Disk, directory: &Path) -> Result<Self> {
        let path = directory.join(Self::FILE);
        Self::parse(ENVELOPE.read(disk, &path)?, &path)
    }

    /// Stands in for a state that is lost: a checkpoint at the base of the first segment among
    /// `names`, from which recovery rebuilds the rest. `None` unless the log's id is known.
    pub(super) fn before_first_segment(dir: &LogDir, names: &[String]) -> Result<Option<Self>> {
        let id = synced_point::read_in(dir.data_dir(), dir.path())?.log_id;
        Ok(id.zip(FileKind::segment_bases(names).next()).map(|(id, base)| {
            let has_snapshot = names.contains(&FileKind::ProducerSnapshot.name(base));
            let segments = vec![StoredSegment { has_snapshot, ..StoredSegment::empty(base) }];
            Self { start: base, committed: base, cleaned: base, segments, ..Self::empty(id) }
        }))
    }

    fn parse(payload: Option<Vec<u8>>, path: &Path) -> Result<Self> {
        let payload = payload.ok_or_else(|| Error::damaged(path, "it is missing"))?;
        let state = Self::decode(&mut &payload[..]).map_err(|error| Error::damaged(path, error))?;
        if !state.is_consistent() {
            return Err(Error::damaged(path, "its segments do not form one range of offsets"));
        }
        Ok(state)
    }

    /// Writes the file into a directory that is still being staged.
    pub(super) fn write_new(&self, data_dir: &Folder, staging: &Path) -> Result<()> {
        data_dir.write_file(&staging.join(Self::FILE), ENVELOPE, &self.encode())
    }

    /// Writes the file at `path`, for a caller that will sync the whole file system.
    pub(super) fn write_unsynced(&self, data_dir: &Folder, path: &Path) -> Result<()> {
        let file = data_dir.disk().open(path, Mode::Overwrite).context("create", path)?;
        file.write_all_at([&ENVELOPE.wrap(&self.encode())], 0).context("write", path)
    }

    /// Replaces the file, atomically and durably.
    pub(super) fn replace(&self, dir: &LogDir) -> Result<()> {
        dir.data_dir().replace_file(&dir.path().join(Self::FILE), ENVELOPE, &self.encode())?;
        dir.sync()
    }

    fn is_consistent(&self) -> bool {
        let first = self.segments.first().map(|first| first.extent);
        first.is_some_and(|first| (first.base..=first.end).contains(&self.start))
            && self.segments.windows(2).all(|pair| pair[0].extent.end == pair[1].extent.base)
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = self.id.to_vec();
        out.put_i64(self.start.get());
        out.put_i64(self.committed.get());
        out.put_i64(self.cleaned.get());
        out.put_u32(self.segments.len() as u32);
        self.segments.iter().for_each(|segment| encode_segment(segment, &mut out));
        self.epochs.encode(&mut out);
        self.producers.encode(&mut out);
        self.unreplicated_txns.encode(&mut out);
        self.recompact_from.iter().for_each(|offset| out.put_i64(offset.get()));
        out
    }

    fn decode(input: &mut &[u8]) -> Result<Self, TryGetError> {
        Ok(Self {
            id: input.try_get_u128()?.to_be_bytes(),
            start: Offset::new(input.try_get_i64()?),
            committed: Offset::new(input.try_get_i64()?),
            cleaned: Offset::new(input.try_get_i64()?),
            segments: (0..input.try_get_u32()?)
                .map(|_| decode_segment(input))
                .collect::<Result<_, _>>()?,
            epochs: LeaderEpochCache::decode(input)?,
            producers: ProducerTable::decode(input)?,
            unreplicated_txns: UnreplicatedTxns::decode(input)?,
            recompact_from: input.try_get_i64().ok().map(Offset::new),
        })
    }
}

fn encode_segment(segment: &StoredSegment, out: &mut Vec<u8>) {
    let StoredSegment { extent, indexes, has_snapshot } = segment;
    out.put_i64(extent.base.get());
    out.put_i64(extent.end.get());
    out.put_u32(extent.size as u32);
    out.put_i64(extent.max_timestamp);
    out.put_i64(extent.max_timestamp_at.get());
    out.put_u32(extent.indexed_batches);
    out.put_u32(extent.last_indexed_position as u32);
    out.put_u32(extent.aborts);
    out.put_i64(extent.first_aborted.get());
    out.put_i64(extent.appended_ms.first);
    out.put_i64(extent.appended_ms.last);
    out.put_u8(u8::from(extent.rewrite.is_some()));
    if let Some(rewrite) = extent.rewrite {
        out.put_u64(rewrite.revision);
        out.put_i64(rewrite.first_horizon);
        out.put_u64(rewrite.offsets_digest);
    }
    for index in indexes {
        out.put_u32(index.len);
        out.put_u32(index.checksum);
    }
    out.put_u8(u8::from(*has_snapshot));
}

fn decode_segment(input: &mut &[u8]) -> Result<StoredSegment, TryGetError> {
    let extent = Extent {
        base: Offset::new(input.try_get_i64()?),
        end: Offset::new(input.try_get_i64()?),
        size: input.try_get_u32()?.into(),
        max_timestamp: input.try_get_i64()?,
        max_timestamp_at: Offset::new(input.try_get_i64()?),
        indexed_batches: input.try_get_u32()?,
        last_indexed_position: input.try_get_u32()?.into(),
        aborts: input.try_get_u32()?,
        first_aborted: Offset::new(input.try_get_i64()?),
        appended_ms: AppendTimes { first: input.try_get_i64()?, last: input.try_get_i64()? },
        rewrite: match input.try_get_u8()? {
            0 => None,
            _ => Some(Rewrite {
                revision: input.try_get_u64()?,
                first_horizon: input.try_get_i64()?,
                offsets_digest: input.try_get_u64()?,
            }),
        },
    };
    let mut fingerprint = || -> Result<_, TryGetError> {
        Ok(Fingerprint { len: input.try_get_u32()?, checksum: input.try_get_u32()? })
    };
    let indexes = [fingerprint()?, fingerprint()?, fingerprint()?];
    Ok(StoredSegment { extent, indexes, has_snapshot: input.try_get_u8()? != 0 })
}
