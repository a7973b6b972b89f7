//! The series about the wall clock.

use crate::http::Vitals;
use crate::http::page::Page;

pub(super) fn write(page: &mut Page, vitals: &Vitals) {
    let Some(time) = vitals.partitions().map(|partitions| partitions.time()) else { return };
    page.gauge("ottla_clock_trusted", "0 while expiry and compaction wait for a doubtful clock.")
        .add(&[], u8::from(time.doubt.is_none()).into());
    page.gauge(
        "ottla_clock_skew_seconds",
        "How far the wall clock is ahead of the voters', or of the time before a jump.",
    )
    .add(&[], time.skew_ms as f64 / 1000.0);
}
