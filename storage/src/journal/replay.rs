//! Writes what a crash has left in the journal and the ring back into the segments, before any log
//! is opened.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use super::format::{self, Cycle, Entry, HEADER_BYTES, Header, PAGE, SegmentRange};
use super::salvage::{self, Salvaged};
use super::{FILES, MAX_RECORD_BYTES, ring};
use crate::data_dir::{FEW_FILES, Folder};
use crate::disk::{BadPages, File, Mode};
use crate::error::{Cause, Context, ErrorKind, Result};
use crate::log::{JournalRestore, Trust};

/// Ranges that follow each other are written together, up to this size.
const WRITE_BYTES: usize = 1 << 20;
/// A header with no more bits set than this was wiped, and has rotted since.
const MAX_BITS_OF_WIPED_HEADER: u32 = 8;

/// A file that has records.
struct ReplayFile {
    file: File,
    path: PathBuf,
    len: u64,
    bad_pages: RefCell<BadPages>,
    cycle: Cycle,
    /// The least that is made of its entries. Without its first header, it may have been emptied.
    trust: Trust,
}

/// What the journal holds.
#[derive(Default)]
struct Found<'a> {
    /// By log, in order.
    appends: BTreeMap<String, Vec<Append<'a>>>,
    has_lost_entries: bool,
}

/// Some batches, and where in which file they are.
struct Append<'a> {
    range: SegmentRange,
    source: &'a ReplayFile,
    position: u64,
    trust: Trust,
    /// Whether its record is whole, and comes after entries that are lost.
    may_skip: bool,
}

/// Leaves both empty. If it is interrupted, the next call does it all again. A log that has
/// left `data_dir` is looked for in `others`.
pub(crate) fn replay(data_dir: &Folder, others: &[Folder]) -> Result<()> {
    let sources = FILES.iter().filter_map(|name| ReplayFile::open(data_dir, name).transpose());
    let mut sources = sources.collect::<Result<Vec<_>>>()?;
    sources.sort_by_key(|source| source.cycle.number);
    let mut found = Found::default();
    sources.iter().try_for_each(|source| source.scan(&mut found))?;
    if found.has_lost_entries {
        data_dir.note_loss()?;
    }
    let (ring, mut unsynced) = (ring::read(data_dir)?, BTreeMap::<_, Vec<_>>::new());
    for (name, range, batches) in ring.iter().flat_map(|ring| ring::appends(ring)) {
        unsynced.entry(name).or_default().push((range, batches));
    }
    unsynced.keys().for_each(|&name| _ = found.appends.entry(name.to_owned()).or_default());

    let syncs_each = found.appends.len() <= FEW_FILES || !data_dir.can_syncfs();
    let (mut buffer, mut restored) = (Vec::new(), Vec::new());
    for (name, appends) in &found.appends {
        let Some(home) = find_log(name, [data_dir].into_iter().chain(others))? else { continue };
        let syncs = syncs_each || !home.is(data_dir);
        let id = appends.iter().rfind(|it| it.trust == Trust::Sound).map(|it| it.range.log_id);
        let Some(mut log) = JournalRestore::begin(home, name, id, syncs)? else { continue };
        for run in appends.chunk_by(Append::is_followed_by) {
            restore(&mut log, run, &mut buffer)?;
        }
        for (range, batches) in unsynced.get(name.as_str()).into_iter().flatten() {
            log.extend(range, batches)?;
        }
        restored.push(log.finish()?);
    }
    if !syncs_each {
        data_dir.sync_all()?;
    }
    restored.iter().flatten().for_each(|restored| restored.note_synced(data_dir));
    if ring.is_some() {
        ring::remove(data_dir)?;
    }
    // The older first, since the newer may void its entries.
    sources.iter().try_for_each(|source| source.empty(data_dir))
}

fn restore(log: &mut JournalRestore<'_>, run: &[Append<'_>], buffer: &mut Vec<u8>) -> Result<()> {
    let mut start = run[0].range.position;
    for (place, append) in run.iter().enumerate() {
        let filled = buffer.len();
        buffer.resize(filled + append.range.len as usize, 0);
        let (source, bytes) = (append.source, &mut buffer[filled..]);
        match append.trust {
            Trust::Damaged => source.read(bytes, append.position)?,
            // A sector that has gone bad since the scan must not put zeros over sound batches.
            _ => source.file.read_exact_at(bytes, append.position).context("read", &source.path)?,
        }
        if buffer.len() >= WRITE_BYTES || place + 1 == run.len() {
            let range = SegmentRange { position: start, len: buffer.len() as u32, ..append.range };
            log.write(range, buffer, append.trust, append.may_skip)?;
            start = start.wrapping_add(range.len);
            buffer.clear();
        }
    }
    Ok(())
}

fn find_log<'a>(
    name: &str,
    data_dirs: impl Iterator<Item = &'a Folder>,
) -> Result<Option<&'a Folder>> {
    for data_dir in data_dirs {
        match data_dir.has_file(name) {
            Ok(true) => return Ok(Some(data_dir)),
            // A name from a damaged record may be no name at all.
            Err(error) if error.kind() != ErrorKind::InvalidInput => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

impl Append<'_> {
    fn is_followed_by(&self, next: &Self) -> bool {
        let (a, b) = (&self.range, &next.range);
        (self.trust, next.trust) == (Trust::Sound, Trust::Sound)
            && (a.log_id, a.base, a.position + a.len) == (b.log_id, b.base, b.position)
    }
}

impl<'a> Found<'a> {
    /// Takes in an entry of the record whose body begins at `start` in `source`.
    fn add(&mut self, source: &'a ReplayFile, start: u64, log: &str, entry: Entry, trust: Trust) {
        let Entry::Append(range, place) = entry else { return drop(self.appends.remove(log)) };
        let may_skip = self.has_lost_entries && trust == Trust::Sound;
        let trust = if trust == Trust::Sound { source.trust } else { trust };
        let append = Append { range, source, position: start + place as u64, trust, may_skip };
        match self.appends.get_mut(log) {
            Some(all) => all.push(append),
            None => drop(self.appends.insert(log.to_owned(), vec![append])),
        }
    }

    fn add_salvaged(&mut self, source: &'a ReplayFile, start: u64, entries: Salvaged) {
        for (log, entry, trust) in entries {
            self.add(source, start, &log, entry, trust);
        }
    }

    /// What is lost may have voided any entry so far.
    fn lose_entries(&mut self) {
        self.has_lost_entries = true;
        let sound = self.appends.values_mut().flatten().filter(|it| it.trust == Trust::Sound);
        sound.for_each(|append| append.trust = Trust::Doubtful);
    }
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
        let (bad_pages, cycle) = (RefCell::new(BadPages::for_recovery(0)), Cycle::default());
        let mut source = Self { file, path, len, bad_pages, cycle, trust: Trust::Sound };
        let first = match source.header_at(0)? {
            Some(first) => first,
            None if source.start()?[HEADER_BYTES..].starts_with(format::EMPTIED) => {
                return Ok(None);
            }
            None => {
                let Some((_, next)) = source.record_after(0, |_| true)? else {
                    return Ok(source.is_unreadable(0, PAGE).then_some(source));
                };
                if source.was_emptied(&next)? {
                    return Ok(None);
                }
                source.trust = Trust::Doubtful;
                next
            }
        };
        if ![format::UNMARKED_VERSION, format::VERSION].contains(&first.version) {
            let (path, found, known) = (source.path, first.version, format::VERSION);
            return Err(Cause::Unsupported { path, found, known }.into());
        }
        source.cycle = first.cycle;
        Ok(Some(source))
    }

    fn empty(&self, data_dir: &Folder) -> Result<()> {
        let mut start = format::emptied_start();
        // A write into part of a page would read the rest of it.
        let len = if self.is_unreadable(0, PAGE) { PAGE } else { start.len() };
        start.resize(self.len.min(len as u64) as usize, 0);
        self.file.write_all_at([&start], 0).context("write", &self.path)?;
        data_dir.sync_file(&self.file, &self.path)
    }

    /// The first header, and as much again.
    fn start(&self) -> Result<[u8; 2 * HEADER_BYTES]> {
        let mut start = [0; 2 * HEADER_BYTES];
        self.read(&mut start[..self.len.min(2 * HEADER_BYTES as u64) as usize], 0)?;
        Ok(start)
    }

    /// Whether a file with no mark, and `next` for its second record, was emptied all the same. The
    /// mark may have rotted, or never have been written. A sector that is lost reads as all zeros.
    fn was_emptied(&self, next: &Header) -> Result<bool> {
        let start = self.start()?;
        let (header, entry) = start.split_at(HEADER_BYTES);
        let bits: u32 = header.iter().map(|byte| byte.count_ones()).sum();
        let is_unmarked = next.version == format::UNMARKED_VERSION && !self.is_unreadable(0, PAGE);
        Ok(bits <= MAX_BITS_OF_WIPED_HEADER && (is_unmarked || entry != [0; HEADER_BYTES]))
    }

    fn scan<'a>(&'a self, found: &mut Found<'a>) -> Result<()> {
        let (mut position, mut body) = (0, Vec::new());
        loop {
            let header = self.header_at(position)?.filter(|it| it.cycle == self.cycle);
            if let Some(header) = header
                && self.take_record(position, &header, &mut body, found)?
            {
                position += header.record_bytes() as u64;
                continue;
            }
            let bytes = header.map_or(PAGE, |header| header.record_bytes());
            let is_unreadable = self.is_unreadable(position, bytes);
            let next = match self.record_after(position, |it| it == self.cycle)? {
                Some((next, _)) if is_unreadable || self.was_synced(position)? => next,
                None if is_unreadable => {
                    self.len.min(position + bytes.min(MAX_RECORD_BYTES) as u64)
                }
                // It is torn. Later records were in flight with it, and none was acknowledged.
                _ => return Ok(()),
            };
            tracing::error!(
                path = ?self.path,
                "the journal is damaged between bytes {position} and {next}; after a power cut, \
                 records that only it held are missing from their logs"
            );
            let start = position + HEADER_BYTES as u64;
            body.resize(next.saturating_sub(start) as usize, 0);
            self.read(&mut body, start)?;
            found.lose_entries();
            found.add_salvaged(self, start, salvage::appends(&body));
            position = next;
        }
    }

    /// Whether a later record was written after the one at `position` had been synced.
    fn was_synced(&self, position: u64) -> Result<bool> {
        let mut from = position;
        while let Some((later, header)) = self.record_after(from, |it| it == self.cycle)? {
            if header.synced_before(later) > position {
                return Ok(true);
            }
            from = later;
        }
        Ok(false)
    }

    /// Returns whether all the entries of the record at `position` could be made out.
    fn take_record<'a>(
        &'a self,
        position: u64,
        header: &Header,
        body: &mut Vec<u8>,
        found: &mut Found<'a>,
    ) -> Result<bool> {
        let start = position + HEADER_BYTES as u64;
        if header.body_bytes > MAX_RECORD_BYTES || start + header.body_bytes as u64 > self.len {
            return Ok(false);
        }
        body.resize(header.body_bytes, 0);
        self.read(body, start)?;
        if header.matches_checksum(body) {
            let Some(entries) = format::entries(body) else { return Ok(false) };
            for (log, entry) in entries {
                found.add(self, start, log, entry, Trust::Sound);
            }
        } else {
            let Some(entries) = salvage::after_one_flip(header, body) else { return Ok(false) };
            tracing::warn!(path = ?self.path, position, "a bit of a journal record has flipped");
            found.add_salvaged(self, start, entries);
        }
        Ok(true)
    }

    /// The first record that begins where the one after `position` could, and where that is.
    fn record_after(
        &self,
        position: u64,
        counts: impl Fn(Cycle) -> bool,
    ) -> Result<Option<(u64, Header)>> {
        for later in (position..=position + MAX_RECORD_BYTES as u64).step_by(PAGE).skip(1) {
            if let Some(header) = self.header_at(later)?.filter(|header| counts(header.cycle)) {
                return Ok(Some((later, header)));
            }
        }
        Ok(None)
    }

    fn header_at(&self, position: u64) -> Result<Option<Header>> {
        if position + HEADER_BYTES as u64 > self.len {
            return Ok(None);
        }
        let mut bytes = [0; HEADER_BYTES];
        self.read(&mut bytes, position).map(|()| Header::parse(bytes))
    }

    /// What the disk cannot give is read as zeros.
    fn read(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        self.bad_pages.borrow_mut().read(&self.file, buffer, position).context("read", &self.path)
    }

    fn is_unreadable(&self, position: u64, len: usize) -> bool {
        position < self.len && self.bad_pages.borrow().touch(position..position + len as u64)
    }
}
