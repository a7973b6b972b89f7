//! `ottla log dump`.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use chrono::{DateTime, SecondsFormat};
use ottla_record::Batch;
use serde_json::{Value, json};

use super::files::{LogFiles, unreadable};
use super::segment_reader::{ReadError, SegmentReader, read_records};
use crate::failure::Failure;
use crate::output::envelope::Envelope;
use crate::output::{Escaped, Output, SafeJson, or_dash, unwritable};

struct Dump<W> {
    stdout: W,
    as_json: bool,
    with_records: bool,
    defects: u64,
    first_defect: Option<String>,
}

pub(super) fn run(logs: &[LogFiles], with_records: bool, out: Output) -> Result<(), Failure> {
    let stdout = BufWriter::new(io::stdout().lock());
    let mut dump =
        Dump { stdout, as_json: out.is_json(), with_records, defects: 0, first_defect: None };
    logs.iter().flat_map(|log| log.segments.values()).try_for_each(|path| dump.file(path))?;
    dump.stdout.flush().map_err(unwritable)?;
    match dump.first_defect {
        None => Ok(()),
        Some(defect) => Err(Failure::failed(defect).advise(format!(
            "Bad batches in all: {}. `ottla log verify` on the directory \
             tells damage from a torn tail.",
            dump.defects
        ))),
    }
}

impl<W: Write> Dump<W> {
    fn file(&mut self, path: &Path) -> Result<(), Failure> {
        let mut segment = SegmentReader::open(path).map_err(|error| unreadable(path, &error))?;
        if !self.as_json {
            writeln!(self.stdout, "{}", Escaped(&path.to_string_lossy())).map_err(unwritable)?;
        }
        loop {
            let position = segment.position();
            match segment.next() {
                Ok(Some(batch)) => self.batch(path, position, &batch).map_err(unwritable)?,
                Ok(None) => return Ok(()),
                Err(ReadError::Io(error)) => return Err(unreadable(path, &error)),
                Err(ReadError::Corrupt(defect)) => {
                    self.record_defect(path, position, &defect);
                    return Ok(());
                }
            }
        }
    }

    fn batch(&mut self, path: &Path, position: u64, batch: &Batch<'_>) -> io::Result<()> {
        let mut records = Vec::new();
        let defect = read_records(batch, |record| {
            records.extend(self.with_records.then(|| json!(Envelope::from(record))))
        });
        let defect = defect.err().map(|defect| defect.to_string());
        if let Some(defect) = &defect {
            self.record_defect(path, position, defect);
        }
        if !self.as_json {
            writeln!(self.stdout, "  {}", summary_line(position, batch, defect))?;
            return records.iter().try_for_each(|record| {
                writeln!(self.stdout, "    {}", Escaped(&record.to_string()))
            });
        }
        let (header, producer) = (batch.header(), batch.header().producer());
        let mut line = json!({
            "file": path.to_string_lossy(), "position": position, "bytes": header.size(),
            "base_offset": header.base_offset().get(), "last_offset": header.last_offset().get(),
            "count": header.record_count(), "max_timestamp": header.max_timestamp(),
            "compression": header.compression().to_string(),
            "leader_epoch": header.leader_epoch().get(),
            "producer_id": producer.map(|it| it.id().get()),
            "producer_epoch": producer.map(|it| it.epoch()),
            "first_sequence": producer.map(|it| it.first_sequence()),
            "transactional": header.is_transactional(), "control": header.is_control(),
            "error": defect,
        });
        if self.with_records {
            line["records"] = Value::Array(records);
        }
        writeln!(self.stdout, "{}", SafeJson(&line.to_string()))
    }

    fn record_defect(&mut self, path: &Path, position: u64, defect: &str) {
        self.defects += 1;
        self.first_defect.get_or_insert_with(|| format!("{path:?}, at byte {position}: {defect}"));
    }
}

fn summary_line(position: u64, batch: &Batch<'_>, defect: Option<String>) -> String {
    let header = batch.header();
    let time = DateTime::from_timestamp_millis(header.max_timestamp())
        .filter(|_| header.max_timestamp() >= 0);
    let mut line = format!(
        "offsets={}-{} count={} position={position} bytes={} time={} \
         compression={} leader-epoch={}",
        header.base_offset(),
        header.last_offset(),
        header.record_count(),
        header.size(),
        or_dash(time.map(|time| time.to_rfc3339_opts(SecondsFormat::Millis, true))),
        header.compression(),
        header.leader_epoch(),
    );
    let producer = header.producer();
    line.extend(producer.map(|it| {
        format!(" producer={}/{} sequence={}", it.id(), it.epoch(), it.first_sequence())
    }));
    if header.is_transactional() {
        line += " transactional";
    }
    if header.is_control() {
        line += " control";
    }
    line.extend(defect.map(|defect| format!(" DAMAGED: {defect}")));
    line
}
