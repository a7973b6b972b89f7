//! Writes what a crash has left in the journal back into the segments, before any log is opened.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::format::{self, Cycle, Entry, HEADER_BYTES, Header, PAGE, SegmentRange};
use super::{FILES, MAX_RECORD_BYTES, file};
use crate::data_dir::{FEW_FILES, Folder};
use crate::disk::{File, Mode};
use crate::error::{Cause, Context, Error, Result};
use crate::log::JournalRestore;

/// Ranges that follow each other are written together, up to this size.
const WRITE_BYTES: usize = 1 << 20;

/// A file that has records.
struct ReplayFile {
    file: File,
    path: PathBuf,
    len: u64,
    cycle: Cycle,
}

/// By log, in order: some batches, and where in which source they are.
type EntriesByLog<'a> = BTreeMap<String, Vec<(SegmentRange, &'a ReplayFile, u64)>>;

/// Leaves the journal empty. If it is interrupted, the next call does it all again. A log that has
/// left `data_dir` is looked for in `others`.
pub(crate) fn replay(data_dir: &Folder, others: &[Folder]) -> Result<()> {
    let sources = FILES.iter().filter_map(|name| ReplayFile::open(data_dir, name).transpose());
    let mut sources = sources.collect::<Result<Vec<_>>>()?;
    sources.sort_by_key(|source| source.cycle.number);
    let mut found = EntriesByLog::new();
    sources.iter().try_for_each(|source| source.scan(&mut found))?;

    let syncs_each = found.len() <= FEW_FILES || !data_dir.can_syncfs();
    let (mut buffer, mut restored) = (Vec::new(), Vec::new());
    for (name, ranges) in &found {
        let Some(home) = find_log(name, [data_dir].into_iter().chain(others))? else { continue };
        let syncs = syncs_each || !home.is(data_dir);
        let Some(mut log) = JournalRestore::begin(home, name, syncs)? else { continue };
        let follows = |(a, ..): &(SegmentRange, _, _), (b, ..): &(SegmentRange, _, _)| {
            (a.log_id, a.base, a.position + a.len) == (b.log_id, b.base, b.position)
        };
        for run in ranges.chunk_by(follows) {
            let mut start = run[0].0.position;
            for (place, &(range, source, position)) in run.iter().enumerate() {
                let filled = buffer.len();
                buffer.resize(filled + range.len as usize, 0);
                source.read(&mut buffer[filled..], position)?;
                if buffer.len() >= WRITE_BYTES || place + 1 == run.len() {
                    log.write(
                        SegmentRange { position: start, len: buffer.len() as u32, ..range },
                        &buffer,
                    )?;
                    start += buffer.len() as u32;
                    buffer.clear();
                }
            }
        }
        restored.push(log.finish()?);
    }
    if !syncs_each {
        data_dir.sync_all()?;
    }
    restored.iter().flatten().for_each(|restored| restored.note_synced(data_dir));
    // The older first, since the newer may void its entries.
    sources.iter().try_for_each(|source| file::empty(data_dir, &source.file, &source.path))
}

fn find_log<'a>(
    name: &str,
    data_dirs: impl Iterator<Item = &'a Folder>,
) -> Result<Option<&'a Folder>> {
    for data_dir in data_dirs {
        if data_dir.has_file(name)? {
            return Ok(Some(data_dir));
        }
    }
    Ok(None)
}

impl ReplayFile {
    fn open(data_dir: &Folder, name: &str) -> Result<Option<Self>> {
        let path = data_dir.path().join(name);
        let Some(file) = data_dir.disk().open(&path, Mode::Write).optional("open", &path)? else {
            return Ok(None);
        };
        // A killed process may have left unsynced a record, or the wiping of a header. What is
        // replayed now must be what a power cut in the middle of that would leave.
        data_dir.sync_file(&file, &path)?;
        let len = file.len().context("inspect", &path)?;
        let mut source = Self { file, path, len, cycle: Cycle::default() };
        let Some(first) = source.header_at(0)? else {
            let mut start = [0; 4];
            source.read(&mut start[..len.min(4) as usize], 0)?;
            let is_damaged = start != [0; 4] && source.is_followed(0, |_| true)?;
            return if is_damaged { Err(source.damage(0)) } else { Ok(None) };
        };
        if first.version != format::VERSION {
            let (path, found, known) = (source.path, first.version, format::VERSION);
            return Err(Cause::Unsupported { path, found, known }.into());
        }
        source.cycle = first.cycle;
        Ok(Some(source))
    }

    fn scan<'a>(&'a self, found: &mut EntriesByLog<'a>) -> Result<()> {
        let (mut position, mut body) = (0, Vec::new());
        while let Some(header) = self.header_at(position)?.filter(|it| it.cycle == self.cycle) {
            let start = position + HEADER_BYTES as u64;
            if header.body_bytes > MAX_RECORD_BYTES || start + header.body_bytes as u64 > self.len {
                break;
            }
            body.resize(header.body_bytes, 0);
            self.read(&mut body, start)?;
            if !header.matches_checksum(&body) {
                break;
            }
            for (log, entry) in format::entries(&body).ok_or_else(|| self.damage(position))? {
                match (entry, found.get_mut(log)) {
                    (Entry::Void, _) => drop(found.remove(log)),
                    (Entry::Append(it, at), Some(all)) => all.push((it, self, start + at as u64)),
                    (Entry::Append(it, at), None) => {
                        found.insert(log.to_owned(), vec![(it, self, start + at as u64)]);
                    }
                }
            }
            position += header.record_bytes() as u64;
        }
        match self.is_followed(position, |cycle| cycle == self.cycle)? {
            true => Err(self.damage(position)),
            false => Ok(()),
        }
    }

    /// Whether a record begins where the one after `position` could. Each is synced before the next
    /// is written, so only the last can be torn.
    fn is_followed(&self, position: u64, counts: impl Fn(Cycle) -> bool) -> Result<bool> {
        for later in (position..=position + MAX_RECORD_BYTES as u64).step_by(PAGE).skip(1) {
            if self.header_at(later)?.is_some_and(|header| counts(header.cycle)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn header_at(&self, position: u64) -> Result<Option<Header>> {
        if position + HEADER_BYTES as u64 > self.len {
            return Ok(None);
        }
        let mut bytes = [0; HEADER_BYTES];
        self.read(&mut bytes, position).map(|()| Header::parse(&bytes))
    }

    fn read(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        self.file.read_exact_at(buffer, position).context("read", &self.path)
    }

    fn damage(&self, position: u64) -> Error {
        let problem = format_args!(
            "the record at byte {position} had been synced, and is not whole; to go on, remove \
             both journal files, which after a power cut loses the newest records"
        );
        Error::damaged(&self.path, problem)
    }
}
