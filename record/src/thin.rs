//! Rebuilding a stored batch from some of its records, as compaction does.

use crate::builder::{field_len, write_field};
use crate::compression::Encoder;
use crate::header::{MAX_BATCH_BYTES, NO_TIMESTAMP};
use crate::{Batch, BatchError, Compression, Record, varint};

impl Batch<'_> {
    /// The bytes of this batch with only the records in `kept`, which must be its own, in order.
    ///
    /// The batch keeps its range of offsets, leader epoch, producer, flags and codec, and each
    /// record its offset, time and headers. A batch with no record left is a bare header that names
    /// no codec, no time and no horizon. Any other gets `delete_horizon` in place of
    /// [the one that it had](crate::BatchHeader::delete_horizon).
    ///
    /// # Errors
    /// If compressing fails, or the batch would reach 2 GiB.
    pub fn thinned<'r>(
        &self,
        kept: impl IntoIterator<Item = Record<'r>>,
        delete_horizon: Option<i64>,
    ) -> Result<Vec<u8>, BatchError> {
        let old = self.header();
        let mut kept = kept.into_iter().peekable();
        let (codec, horizon, base_timestamp) = match kept.peek() {
            Some(first) => {
                (old.compression(), delete_horizon, delete_horizon.unwrap_or(first.timestamp()))
            }
            None => (Compression::None, None, NO_TIMESTAMP),
        };
        let (mut records, mut count, mut max_timestamp) = (Vec::new(), 0, NO_TIMESTAMP);
        for record in kept {
            let timestamp_delta = record.timestamp().wrapping_sub(base_timestamp);
            write(&mut records, &record, timestamp_delta, record.offset() - old.base_offset());
            count += 1;
            max_timestamp = max_timestamp.max(record.timestamp());
        }
        let mut encoder = Encoder::new(codec, records.len(), MAX_BATCH_BYTES)?;
        encoder.write(&records)?;
        let body = encoder.finish()?;

        let mut header = old.stamped(codec, old.timestamp_type(), max_timestamp).recounted(
            old,
            count,
            base_timestamp,
            horizon.is_some(),
        );
        header.seal(&body);
        Ok([header.as_bytes(), &body[..]].concat())
    }
}

fn write(out: &mut Vec<u8>, record: &Record<'_>, timestamp_delta: i64, offset_delta: i64) {
    let header_count = record.headers().len() as i64;
    let header_fields = || record.headers().flat_map(|(key, value)| [Some(key), value]);
    let fields = header_fields().chain([record.key(), record.value()]).map(field_len);
    let numbers = [timestamp_delta, offset_delta, header_count].map(varint::len);
    varint::write(out, 1 + fields.chain(numbers).sum::<usize>() as i64);
    out.push(0); // No attribute of a record is defined.
    varint::write(out, timestamp_delta);
    varint::write(out, offset_delta);
    write_field(out, record.key());
    write_field(out, record.value());
    varint::write(out, header_count);
    header_fields().for_each(|field| write_field(out, field));
}
