//! The mark of a data directory whose logs may lack synced records, with nothing to show it.
//!
//! Recovery removes the damage that told of the loss. Without the mark, a second crash would forget.

use std::sync::atomic::{AtomicBool, Ordering};

use super::Folder;
use crate::disk::Mode;
use crate::error::{Context, Result};

/// Empty, so that it needs no room.
pub(super) const FILE: &str = "+may-lack-records";

#[derive(Default)]
pub(super) struct Loss {
    /// Whether it concerns all the logs.
    is_in_effect: AtomicBool,
    has_file: AtomicBool,
}

impl Loss {
    /// For a data directory that has the file.
    pub(super) fn recall(&self) {
        self.is_in_effect.store(true, Ordering::Relaxed);
        self.has_file.store(true, Ordering::Relaxed);
    }
}

impl Folder {
    /// Whether any of its logs may lack records that had been synced. That is so if opening it found
    /// part of the journal unreadable, or if an earlier opening did, or
    /// [cut damage](crate::Recovery::has_cut_damage), and nobody has [cleared](Self::clear_loss) that.
    pub fn may_lack_synced_records(&self) -> bool {
        self.0.loss.is_in_effect.load(Ordering::Relaxed)
    }

    /// Call it once its logs have been compared with their other copies. Blocks.
    pub fn clear_loss(&self) -> Result<()> {
        if self.0.loss.has_file.swap(false, Ordering::Relaxed) {
            let path = self.path().join(FILE);
            self.disk().remove_file(&path).optional("remove", &path)?;
            self.sync_names()?;
        }
        self.0.loss.is_in_effect.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Takes effect now, and at each opening.
    pub(crate) fn note_loss(&self) -> Result<()> {
        self.0.loss.is_in_effect.store(true, Ordering::Relaxed);
        self.store_loss()
    }

    /// Takes effect from the next opening on.
    pub(crate) fn store_loss(&self) -> Result<()> {
        let path = self.path().join(FILE);
        self.disk().open(&path, Mode::Create).context("create", &path)?;
        self.0.loss.has_file.store(true, Ordering::Relaxed);
        self.sync_names()
    }
}
