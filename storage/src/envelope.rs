//! The wrapping of every file that is ours and not Kafka's: magic, version, payload, checksum.

use std::path::Path;

use bytes::BufMut;
use crc_fast::crc32_iscsi;

use crate::disk::{Disk, Mode};
use crate::error::{Cause, Context, Error, Result};

/// The most that a file which is read whole may hold.
pub(crate) const MAX_WHOLE_FILE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    pub(crate) magic: [u8; 4],
    pub(crate) version: u16,
}

impl Envelope {
    pub(crate) fn wrap(self, payload: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(payload.len() + 10);
        bytes.put_slice(&self.magic);
        bytes.put_u16(self.version);
        bytes.put_slice(payload);
        bytes.put_u32(crc32_iscsi(&bytes));
        bytes
    }

    /// The payload of the file at `path`, or `None` if there is no such file.
    pub(crate) fn read(self, disk: &Disk, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(file) = disk.open(path, Mode::Read).optional("open", path)? else {
            return Ok(None);
        };
        let len = file.len().context("read", path)?;
        if len > MAX_WHOLE_FILE_BYTES {
            return Err(Error::damaged(path, "it is far too long"));
        }
        let mut bytes = vec![0; len as usize];
        file.read_exact_at(&mut bytes, 0).context("read", path)?;
        Ok(Some(self.open(&bytes, path)?.to_vec()))
    }

    /// The payload of `bytes`, which were read from `path`.
    pub(crate) fn open<'a>(self, bytes: &'a [u8], path: &Path) -> Result<&'a [u8]> {
        let cut_short = || Error::damaged(path, "it is cut short");
        let (covered, checksum) = bytes.split_last_chunk().ok_or_else(cut_short)?;
        let (magic, rest) = covered.split_first_chunk().ok_or_else(cut_short)?;
        let (version, payload) = rest.split_first_chunk().ok_or_else(cut_short)?;
        if *magic != self.magic {
            let expected = self.magic.escape_ascii();
            return Err(Error::damaged(path, format_args!("it does not begin with {expected}")));
        }
        if u32::from_be_bytes(*checksum) != crc32_iscsi(covered) {
            return Err(Error::damaged(path, "its checksum does not match"));
        }
        let found = u16::from_be_bytes(*version);
        if found != self.version {
            let known = self.version;
            return Err(Cause::Unsupported { path: path.to_owned(), found, known }.into());
        }
        Ok(payload)
    }
}
