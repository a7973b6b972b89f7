//! What decoding may cost.

use crate::error::Problem;

// A struct is larger than its encoding, so a count that fits the frame can still ask for too much.
// Lists of partitions grow 3 to 6 times. Lists of one-letter names grow 16 times, and live off the
// base: it covers 10,000 of them.
const BUDGET_BASE: usize = 256 << 10;
const BUDGET_PER_FRAME_BYTE: usize = 8;
const BUDGET_CAP: usize = 64 << 20;

/// What the allocator adds to a block, roughly. It matters for many short arrays.
const ALLOCATION_OVERHEAD: usize = 16;

/// A handler answers each element of a request with something much larger than it, such as a
/// partition's description for its four-byte index. The budget of bytes does not see that.
pub(crate) const MAX_REQUEST_ELEMENTS: usize = 1 << 18;

/// The memory and the array elements that the rest of a message may still take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    bytes: usize,
    elements: usize,
}

impl Limits {
    pub(crate) const NONE: Self = Self { bytes: usize::MAX, elements: usize::MAX };

    pub(crate) fn request(frame_len: usize) -> Self {
        Self { elements: MAX_REQUEST_ELEMENTS, ..Self::response(frame_len) }
    }

    pub(crate) fn response(frame_len: usize) -> Self {
        let earned = frame_len.saturating_mul(BUDGET_PER_FRAME_BYTE);
        Self { bytes: earned.saturating_add(BUDGET_BASE).min(BUDGET_CAP), ..Self::NONE }
    }

    pub(super) fn charge_array(
        &mut self,
        count: usize,
        element_size: usize,
    ) -> Result<(), Problem> {
        self.charge(count.saturating_mul(element_size))?;
        self.elements = self.elements.checked_sub(count).ok_or(Problem::Elements)?;
        Ok(())
    }

    pub(super) fn charge(&mut self, size: usize) -> Result<(), Problem> {
        let cost = size.saturating_add(ALLOCATION_OVERHEAD);
        self.bytes = self.bytes.checked_sub(cost).ok_or(Problem::Budget)?;
        Ok(())
    }
}
