//! What a scan makes of a flaw in a log that keeps its damage: where the damage ends, and what can
//! be told of its offsets and leader epochs.

use ottla_record::BatchHeader;

use super::scan::{Scan, fill_with_zeros, unless_damaged};
use super::unread::Unread;
use super::{Log, end_of_batches};
use crate::data_dir::Boundary;
use crate::disk::{Blocking, SECTOR_BYTES};
use crate::error::{Context, Result};
use crate::segment::{Cursor, LOOKUP_WINDOW, SCAN_WINDOW};
use crate::{LeaderEpoch, Offset};

/// Where a header has these fields, of four bytes each.
const LENGTH: usize = 8;
const LAST_OFFSET_DELTA: usize = 23;
const RECORD_COUNT: usize = 57;
const NO_LIMIT: Offset = Offset::new(i64::MAX);

/// What the header at a flaw says, even if it does not parse.
struct Claims {
    header: [u8; BatchHeader::LEN],
    size: Option<usize>,
    /// The offset that follows the batch, if both of the fields that tell it agree.
    end: Option<Offset>,
}

impl Log {
    /// For a flaw past the synced point, which lags after a power cut: the offset at which it ends,
    /// unless it may be a torn write or that offset cannot be told.
    pub(super) fn end_of_rot(
        &mut self,
        cursor: &Cursor,
        file_len: u64,
        scan: &Scan,
    ) -> Result<Option<Offset>> {
        if looks_torn(cursor, file_len)? {
            return Ok(None);
        }
        let next_base = scan.base_after(&self.active().extent);
        let limit = next_base.unwrap_or(NO_LIMIT);
        let end = match Claims::read(cursor)?.end {
            Some(end) => Some(end.min(limit)),
            None => {
                let found = self.find_sound_batch(cursor, None, file_len, limit, scan)?;
                found.map(|(_, header)| header.base_offset()).or(next_base)
            }
        };
        if end.is_none() {
            check_readable(cursor, cursor.position(), file_len)?;
            self.recovery.has_cut_damage = true;
        }
        Ok(end)
    }

    /// Gives the damage at the cursor its place in the log, up to the next sound batch or else to
    /// the offset `limit`, which it is known to reach. Returns whether there is such a batch.
    pub(super) fn pass_damage(
        &mut self,
        cursor: &mut Cursor,
        file_len: u64,
        limit: Offset,
        scan: &Scan,
    ) -> Result<bool> {
        let (from, claimed) = (cursor.boundary(), unless_damaged(cursor.header())?);
        let found = match self.find_sound_batch(cursor, claimed, file_len, limit, scan)? {
            None => self.find_sound_batch_past(cursor, file_len, limit, scan)?,
            found => found,
        };
        let offsets = from.offset..found.map_or(limit, |(_, header)| header.base_offset());
        let sole_batch = claimed.filter(|header| header.next_offset() == offsets.end);
        let size = match (found, sole_batch) {
            (Some((position, _)), _) => position,
            (None, Some(header)) => from.position + header.size() as u64,
            // Readers and the scrubber notice damage only where there are bytes.
            (None, None) => file_len.max(from.position + BatchHeader::LEN as u64),
        };
        if size > file_len {
            fill_with_zeros(&self.active().segment, size)?;
        }

        let lowest = self.epochs.last().unwrap_or(LeaderEpoch::ZERO);
        let highest = found.map(|(_, header)| header.leader_epoch());
        let highest = highest.or(scan.highest_epoch_at(offsets.end + -1));
        let highest = highest.unwrap_or(LeaderEpoch::new(i32::MAX)).max(lowest);
        let last_epoch = scan.mark.last_epoch.filter(|_| offsets.end == scan.mark.offset);
        let certain = (sole_batch.map(|header| header.leader_epoch()))
            .filter(|epoch| (lowest..=highest).contains(epoch))
            .or(last_epoch.filter(|_| sole_batch.is_some() || offsets.end - offsets.start == 1))
            .or((lowest == highest).then_some(lowest));
        self.epochs.note(certain.unwrap_or(lowest), offsets.start);
        if let Some(epoch) = last_epoch {
            self.epochs.note(epoch, offsets.end + -1);
        }

        let extent = &mut self.active_mut().extent;
        if extent.size == 0 {
            extent.appended_ms.first = scan.now_ms;
        }
        (extent.size, extent.end, extent.appended_ms.last) = (size, offsets.end, scan.now_ms);
        cursor.jump(size, offsets.end);
        self.recent.clear();
        self.checkpoints.note_change();
        self.add_unread(Unread {
            offsets,
            highest_epoch: certain.is_none().then_some(highest),
            transactions_from: self.producers.first_open(),
        });
        Ok(found.is_some())
    }

    /// For damage that no sound batch ends by `limit`: the first one after that, unless the damage
    /// ends at `limit` and a torn write follows. The synced point may lag, so it may go on further.
    fn find_sound_batch_past(
        &mut self,
        damage: &Cursor,
        file_len: u64,
        limit: Offset,
        scan: &Scan,
    ) -> Result<Option<(u64, BatchHeader)>> {
        let next_base = scan.base_after(&self.active().extent);
        if next_base == Some(limit) || damage.position() + BatchHeader::LEN as u64 > file_len {
            return Ok(None);
        }
        let claims = Claims::read(damage)?;
        let size = claims.size.filter(|_| claims.end == Some(limit));
        let position = size.map(|size| damage.position() + size as u64);
        if let Some(position) = position {
            let next = Boundary { position, offset: limit };
            if looks_torn(&damage.fork(next, LOOKUP_WINDOW, Blocking::Allowed), file_len)? {
                return Ok(None);
            }
        }
        let limit = next_base.unwrap_or(NO_LIMIT);
        let found = self.find_sound_batch(damage, None, file_len, limit, scan)?;
        if found.is_none() {
            check_readable(damage, position.unwrap_or(file_len), file_len)?;
            self.recovery.has_cut_damage = true;
        }
        Ok(found)
    }

    /// The first sound batch after the damage at the cursor that begins by `limit`, and its
    /// position. `claimed` is the damaged batch's header, if that is in place.
    fn find_sound_batch(
        &self,
        damage: &Cursor,
        claimed: Option<BatchHeader>,
        file_len: u64,
        limit: Offset,
        scan: &Scan,
    ) -> Result<Option<(u64, BatchHeader)>> {
        let fork = |position, offset| {
            damage.fork(Boundary { position, offset }, LOOKUP_WINDOW, Blocking::Allowed)
        };
        let is_in_range =
            |header: &BatchHeader| (damage.offset() + 1..=limit).contains(&header.base_offset());
        if let Some(claimed) = claimed {
            let position = damage.position() + claimed.size() as u64;
            let next = self.next_sound_batch(&mut fork(position, claimed.next_offset()), scan);
            if let Some(header) = unless_damaged(next)?.filter(is_in_range) {
                return Ok(Some((position, header)));
            }
        }
        let (mut start, mut window) = (damage.position() + 1, Vec::new());
        while start + BatchHeader::LEN as u64 <= file_len {
            window.resize((file_len - start).min(SCAN_WINDOW as u64) as usize, 0);
            damage.read_at(&mut window, start)?;
            let mut resume_at = start;
            for (position, bytes) in (start..).zip(window.windows(BatchHeader::LEN)) {
                let header = BatchHeader::parse(bytes).ok().filter(is_in_range);
                let Some(header) = header.filter(|_| position >= resume_at) else { continue };
                let mut cursor = fork(position, header.base_offset());
                if unless_damaged(self.next_sound_batch(&mut cursor, scan))?.is_none() {
                    continue;
                }
                // A record's value may hold batches too. True ones lead on to the limit.
                while cursor.offset() < limit
                    && let Some(header) = unless_damaged(cursor.header())?
                {
                    cursor.skip(&header);
                }
                if cursor.offset() == limit || cursor.position() == file_len {
                    return Ok(Some((position, header)));
                }
                resume_at = cursor.position();
            }
            start = resume_at.max(start + (window.len() - BatchHeader::LEN + 1) as u64);
        }
        Ok(None)
    }
}

impl Claims {
    fn read(cursor: &Cursor) -> Result<Self> {
        let mut header = [0; BatchHeader::LEN];
        cursor.read_at(&mut header, cursor.position())?;
        let field = |at: usize| {
            i64::from(i32::from_be_bytes(*header[at..].first_chunk().expect("a header has it")))
        };
        let count = field(RECORD_COUNT);
        let is_agreed = count > 0 && count == field(LAST_OFFSET_DELTA) + 1;
        let size = BatchHeader::parse(&header).ok().map(|header| header.size());
        Ok(Self { header, size, end: is_agreed.then(|| cursor.offset() + count) })
    }

    /// Whether the batch at the cursor is whole, and one flipped bit makes it seem longer.
    fn is_only_length_wrong(&self, cursor: &Cursor, file_len: u64) -> Result<bool> {
        for bit in 0..32 {
            let mut header = self.header;
            header[LENGTH + bit / 8] &= !(1 << (bit % 8));
            let Ok(size) = BatchHeader::parse(&header).map(|it| it.size()) else { continue };
            if header != self.header && cursor.position() + size as u64 <= file_len {
                let mut batch = vec![0; size];
                cursor.read_at(&mut batch, cursor.position())?;
                batch[..BatchHeader::LEN].copy_from_slice(&header);
                if end_of_batches(&batch).is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// For a tail that does not look torn. It is never cut because the disk cannot read it, as that may
/// pass.
fn check_readable(cursor: &Cursor, from: u64, file_len: u64) -> Result<()> {
    (from..file_len).step_by(SCAN_WINDOW).try_for_each(|position| {
        let mut window = vec![0; (file_len - position).min(SCAN_WINDOW as u64) as usize];
        cursor.file().read_exact_at(&mut window, position).context("read", cursor.path())
    })
}

/// Whether a power cut may explain a flaw in the batch at the cursor.
fn looks_torn(cursor: &Cursor, file_len: u64) -> Result<bool> {
    if is_torn(cursor, BatchHeader::LEN, file_len)? {
        return Ok(true);
    }
    let claims = Claims::read(cursor)?;
    let Some(size) = claims.size else { return Ok(false) };
    Ok(is_torn(cursor, size, file_len)? && !claims.is_only_length_wrong(cursor, file_len)?)
}

/// Whether a write of `len` bytes at the cursor may not have reached the disk whole. The file would
/// then end early, or have zeros in all that one sector holds of them.
fn is_torn(cursor: &Cursor, len: usize, file_len: u64) -> Result<bool> {
    let (mut position, end) = (cursor.position(), cursor.position() + len as u64);
    let mut sector = [0; SECTOR_BYTES];
    while position < end && end <= file_len {
        let next = (position + 1).next_multiple_of(SECTOR_BYTES as u64).min(end);
        let piece = &mut sector[..(next - position) as usize];
        cursor.read_at(piece, position)?;
        // A batch begins with its offset, whose first bytes are zeros anyway.
        let is_true =
            position == cursor.position() && cursor.offset().get().to_be_bytes().starts_with(piece);
        if !is_true && piece.iter().all(|&byte| byte == 0) {
            return Ok(true);
        }
        position = next;
    }
    Ok(end > file_len)
}
