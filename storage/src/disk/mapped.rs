//! A file that is written through a mapping, with no system call.

use std::io;
use std::path::Path;

use memmap2::MmapMut;

use super::{Disk, File, Mode, real};

/// It grows only by writes, so no page of the mapping lacks its block.
#[derive(Debug)]
pub(crate) struct MappedFile {
    file: File,
    len: usize,
    /// A simulated file has none, and takes a write for each copy.
    mapping: Option<MmapMut>,
}

impl Disk {
    /// Creates or empties a file that will not grow past `max_len`. Fails with `Unsupported` where
    /// a full or hung disk would then stop the whole process.
    pub(crate) fn create_mapped(&self, path: &Path, max_len: usize) -> io::Result<MappedFile> {
        let directory = self.open(path.parent().unwrap_or(path), Mode::Read)?;
        if directory.as_fd().is_some_and(|directory| !real::can_map_for_writing(directory)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let file = self.open(path, Mode::Overwrite)?;
        let mapping = file.as_fd().map(|file| real::map_for_writing(file, max_len)).transpose()?;
        Ok(MappedFile { file, len: 0, mapping })
    }
}

impl MappedFile {
    /// Adds `bytes` at the end, and returns where they begin.
    pub(crate) fn extend(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all_at([bytes], self.len as u64)?;
        self.len += bytes.len();
        Ok(self.len - bytes.len())
    }

    /// Overwrites a part of the file with `parts`, one after the other.
    pub(crate) fn copy_to(&mut self, parts: [&[u8]; 3], position: usize) -> io::Result<()> {
        match (&self.file, &mut self.mapping) {
            (File::Real(file), Some(mapping)) => file.faults.change(|| {
                let mut rest = &mut mapping[position..self.len];
                parts.iter().try_for_each(|part| io::Write::write_all(&mut rest, part))
            }),
            (file, _) => file.write_all_at(parts, position as u64),
        }
    }
}
