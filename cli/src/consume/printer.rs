//! Writes records to stdout, and acknowledges them only once they are there.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use indicatif::ProgressBar;
use ottla_client::{Ack, FetchedRecord};

use crate::failure::Failure;
use crate::output::envelope::{Envelope, Header};
use crate::output::{Output, RecordFormat, SafeJson, unwritable, write_for_terminal};

/// The buffer is written out at this size.
const MAX_BYTES: usize = 32 << 10;
/// It is flushed at this many records that wait to be acknowledged.
const MAX_ACKS: usize = 32_768;

pub(super) struct Printer {
    format: RecordFormat,
    is_terminal: bool,
    is_file: bool,
    buffer: Vec<u8>,
    acks: Vec<Ack>,
    printed: u64,
    limit: Option<u64>,
    progress: ProgressBar,
}

impl Printer {
    pub(super) fn new(format: RecordFormat, limit: Option<u64>, out: Output) -> Self {
        let is_file = std::fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.is_file());
        // The reader of a pipe may be writing to the terminal that the bar would be drawn on.
        let progress = out.progress().only_if(is_file).records("read");
        let is_terminal = io::stdout().is_terminal();
        Self {
            format,
            is_terminal,
            is_file,
            buffer: Vec::new(),
            acks: Vec::new(),
            printed: 0,
            limit,
            progress,
        }
    }

    pub(super) fn wants_more(&self) -> bool {
        self.limit.is_none_or(|limit| self.printed < limit)
    }

    pub(super) fn print(
        &mut self,
        record: &FetchedRecord,
        ack: Option<Ack>,
    ) -> Result<(), Failure> {
        self.encode(record).expect("a vector takes any bytes");
        self.acks.extend(ack);
        self.printed += 1;
        let is_full = self.buffer.len() >= MAX_BYTES;
        if self.acks.len() >= MAX_ACKS || (is_full && !self.is_file) {
            self.flush()
        } else if is_full {
            self.write()
        } else {
            Ok(())
        }
    }

    /// If the write fails, the buffered records are dropped unacknowledged.
    pub(super) fn flush(&mut self) -> Result<(), Failure> {
        self.write()?;
        let acks = self.acks.drain(..);
        // Sync before acknowledging, or a power cut could lose records that the group has
        // committed.
        if self.is_file && acks.len() > 0 {
            let file = io::stdout().as_fd().try_clone_to_owned().map(File::from);
            file.and_then(|file| file.sync_data()).map_err(unwritable)?;
        }
        acks.for_each(Ack::ack);
        Ok(())
    }

    fn write(&mut self) -> Result<(), Failure> {
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(&self.buffer).and_then(|()| stdout.flush());
        self.buffer.clear();
        written.inspect_err(|_| self.acks.clear()).map_err(unwritable)?;
        self.progress.set_position(self.printed);
        Ok(())
    }

    fn encode(&mut self, record: &FetchedRecord) -> io::Result<()> {
        let out = &mut self.buffer;
        let value = record.value().unwrap_or_default();
        match self.format {
            RecordFormat::Lines | RecordFormat::Raw if self.is_terminal => {
                write_for_terminal(out, value)?
            }
            RecordFormat::Lines | RecordFormat::Raw => out.extend_from_slice(value),
            RecordFormat::Envelope => {
                let headers: Vec<_> = record.headers().collect();
                let envelope = Envelope {
                    source: Some((record.topic(), record.partition())),
                    offset: record.offset(),
                    timestamp: record.timestamp_ms(),
                    key: record.key(),
                    value: record.value(),
                    headers: headers
                        .iter()
                        .map(|(key, value)| Header { key: key.as_bytes(), value: *value })
                        .collect(),
                };
                match self.is_terminal {
                    true => write!(out, "{}", SafeJson(&serde_json::to_string(&envelope)?))?,
                    false => serde_json::to_writer(&mut *out, &envelope)?,
                }
            }
        }
        if self.format != RecordFormat::Raw {
            out.push(b'\n');
        }
        Ok(())
    }
}
