//! How much of what a fetch brought of one partition may be given to the application.
//!
//! A batch's checksum leaves out its base offset, so damage there shows only against the batch's
//! neighbours. A gap alone proves nothing, since compaction leaves gaps.

use ottla_record::{Batch, BatchError, BatchHeader};

use super::Position;

/// What the batches of a response are checked against.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    /// The offset that was asked for.
    pub(super) offset: i64,
    /// Whether a batch ended there. If not, the first batch may start before it.
    pub(super) is_boundary: bool,
    pub(super) high_watermark: i64,
}

/// The length of the valid batches that `bytes` start with, and the position after them. `None` if
/// there is no whole batch. An error is about the first batch: later damage only ends the valid
/// ones, and the next fetch starts with it.
pub(super) fn valid_prefix(
    bytes: &[u8],
    mut expected: Expected,
) -> Result<Option<(usize, Position)>, String> {
    let mut len = 0;
    let mut valid = None;
    // A batch after a gap, until the next shows that its offsets were not raised by damage.
    let mut unconfirmed = None;
    loop {
        let header = match Batch::parse(&bytes[len..]) {
            Ok(batch) => *batch.header(),
            // A batch with no successor has to be accepted, or the reader would never get past it.
            Err(BatchError::Incomplete { .. }) => return Ok(valid.or(unconfirmed)),
            Err(error) => return valid.or(unconfirmed).map(Some).ok_or_else(|| error.to_string()),
        };
        if let Err(problem) = expected.check(&header) {
            return valid.map(Some).ok_or(problem);
        }
        len += header.size();
        let end = end_of(&header);
        valid = unconfirmed.take().or(valid);
        if header.base_offset().get() > expected.offset {
            unconfirmed = Some((len, end));
        } else {
            valid = Some((len, end));
        }
        (expected.offset, expected.is_boundary) = (end.offset, true);
    }
}

pub(super) fn end_of(header: &BatchHeader) -> Position {
    Position { offset: header.next_offset().get(), epoch: header.leader_epoch().get() }
}

impl Expected {
    fn check(self, header: &BatchHeader) -> Result<(), String> {
        let Self { offset, is_boundary, high_watermark } = self;
        let (base, last) = (header.base_offset().get(), header.last_offset().get());
        // An empty batch that reaches back can hide no record.
        let may_reach_back = !is_boundary || header.record_count() == 0;
        if base < 0 || last < offset || (base < offset && !may_reach_back) {
            Err(format!("the offsets go back from {offset} to {base}, so the log is damaged"))
        } else if base > offset && last >= high_watermark {
            // With no gap this is valid: Kafka reads its high watermark before the records.
            Err(format!(
                "the offsets jump from {offset} to {base}, in a log that ends at {high_watermark}, \
                 so the log is damaged"
            ))
        } else {
            Ok(())
        }
    }
}
