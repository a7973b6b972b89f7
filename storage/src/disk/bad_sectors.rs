//! Reading around the sectors that a disk cannot give.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use super::File;

/// The kernel fails a whole page for one bad sector.
const PAGE: u64 = 4096;

/// The pages of one file that could not be read. None is asked for again, since a disk may try for
/// seconds each time.
#[derive(Debug)]
pub(crate) struct BadPages {
    pages: BTreeSet<u64>,
    max_pages: usize,
    /// What each of their bytes is read as.
    filler: u8,
}

impl BadPages {
    /// With more bad pages than this in one file, recovery takes the whole disk to be failing. That
    /// may pass, so it gives nothing up.
    const MAX_IN_RECOVERY: usize = 64;

    pub(crate) fn any_number(filler: u8) -> Self {
        Self { pages: BTreeSet::new(), max_pages: usize::MAX, filler }
    }

    pub(crate) fn for_recovery(filler: u8) -> Self {
        Self { max_pages: Self::MAX_IN_RECOVERY, ..Self::any_number(filler) }
    }

    pub(crate) fn read(&mut self, file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let bytes = position..position + buffer.len() as u64;
        if !self.touch(bytes.clone()) {
            match file.read_exact_at(buffer, position) {
                Err(error) if is_bad_sector(&error) => {}
                outcome => return outcome,
            }
        }
        for page in pages(bytes.clone()) {
            let (start, end) = (bytes.start.max(page * PAGE), bytes.end.min((page + 1) * PAGE));
            let piece = &mut buffer[(start - position) as usize..(end - position) as usize];
            if !self.pages.contains(&page) {
                match file.read_exact_at(piece, start) {
                    Ok(()) => continue,
                    Err(error) if is_bad_sector(&error) && self.pages.len() < self.max_pages => {
                        self.pages.insert(page);
                    }
                    Err(error) => return Err(error),
                }
            }
            piece.fill(self.filler);
        }
        Ok(())
    }

    /// Whether any of these bytes has been found unreadable.
    pub(crate) fn touch(&self, bytes: Range<u64>) -> bool {
        self.pages.range(pages(bytes)).next().is_some()
    }
}

/// Whether the disk, or a file system with checksums, could not give the bytes.
pub(crate) fn is_bad_sector(error: &io::Error) -> bool {
    const EIO: i32 = 5;
    error.raw_os_error() == Some(EIO)
}

fn pages(bytes: Range<u64>) -> Range<u64> {
    bytes.start / PAGE..bytes.end.div_ceil(PAGE)
}
