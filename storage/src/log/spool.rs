//! Where healing and compaction keep bytes for a while: in memory, or past a bound in a file without
//! a name.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Offset;
use crate::data_dir::LogDir;
use crate::disk::{File, Mode};
use crate::error::{Context, Result};
use crate::segment::cleaned_name;

const MAX_MEMORY_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Spool {
    dir: Arc<LogDir>,
    /// No segment has revision 0, so recovery removes the file if a crash leaves it its name.
    path: PathBuf,
    file: Option<File>,
    /// How much is in the file. The rest follows in `memory`.
    spilled: u64,
    memory: Vec<u8>,
}

impl Spool {
    pub(super) fn new(dir: &Arc<LogDir>, base: Offset) -> Self {
        let path = dir.path().join(cleaned_name(base, 0));
        Self { dir: Arc::clone(dir), path, file: None, spilled: 0, memory: Vec::new() }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn len(&self) -> u64 {
        self.spilled + self.memory.len() as u64
    }

    pub(super) fn push(&mut self, bytes: &[u8]) -> Result<()> {
        if self.memory.len() >= MAX_MEMORY_BYTES {
            self.spill()?;
        }
        self.memory.extend_from_slice(bytes);
        Ok(())
    }

    pub(super) fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.min(self.spilled).saturating_sub(range.start) as usize];
        if let Some(file) = self.file.as_ref().filter(|_| !bytes.is_empty()) {
            file.read_exact_at(&mut bytes, range.start).context("read", &self.path)?;
        }
        let in_memory = |position: u64| position.saturating_sub(self.spilled) as usize;
        bytes.extend_from_slice(&self.memory[in_memory(range.start)..in_memory(range.end)]);
        Ok(bytes)
    }

    fn spill(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                let (_held, disk) = (self.dir.hold()?, self.dir.data_dir().disk());
                let file = disk.open(&self.path, Mode::Overwrite).context("create", &self.path)?;
                disk.remove_file(&self.path).context("remove", &self.path)?;
                none.insert(file)
            }
        };
        file.write_all_at([&self.memory], self.spilled).context("write", &self.path)?;
        // A heap of dirty pages would hold up the next sync of the whole file system.
        file.start_writeback();
        self.spilled += self.memory.len() as u64;
        self.memory.clear();
        Ok(())
    }
}
