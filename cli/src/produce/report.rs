//! Counts the outcome of each record, and keeps the first failure.

use std::collections::VecDeque;

use futures_util::FutureExt;
use ottla_client::{Delivery, RecordMetadata};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{Output, counted};

/// How many records may be without an outcome.
const MAX_PENDING: usize = 1 << 18;

#[derive(Default)]
pub(super) struct DeliveryReport {
    pending: VecDeque<(u64, Delivery)>,
    pub(super) written: u64,
    pub(super) skipped: u64,
    failed: u64,
    unknown: u64,
    /// The failure of the earliest line, with that line's number.
    failure: Option<(u64, Failure)>,
}

impl DeliveryReport {
    pub(super) async fn push(&mut self, line: u64, delivery: Delivery) {
        self.pending.push_back((line, delivery));
        if self.pending.len() >= MAX_PENDING {
            self.settle().await;
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Waits for the oldest outcome, and takes in those after it that are known. Safe to cancel.
    pub(super) async fn settle(&mut self) {
        let Some((_, oldest)) = self.pending.front_mut() else { return };
        let mut known = Some(oldest.await);
        while let Some(outcome) = known {
            self.record(outcome);
            known = self.pending.front_mut().and_then(|(_, delivery)| delivery.now_or_never());
        }
    }

    pub(super) fn fail(&mut self, line: u64, failure: Failure) {
        match failure.exit {
            Exit::PartlyWritten => self.unknown += 1,
            Exit::Interrupted => {}
            _ => self.failed += 1,
        }
        if self.failure.as_ref().is_none_or(|(first, _)| line < *first) {
            self.failure = Some((line, failure));
        }
    }

    /// `verb` says what is known of a record that did not fail.
    pub(super) fn finish(self, verb: &str, has_lines: bool, out: Output) -> Result<(), Failure> {
        let Self { written, skipped, failed, unknown, .. } = self;
        let json =
            json!({"written": written, "skipped": skipped, "failed": failed, "unknown": unknown});
        let mut message = format!("{written} {verb}");
        if failed > 0 {
            message += &format!(", {failed} failed");
        }
        if unknown > 0 {
            message += &format!(", {unknown} of unknown outcome");
        }
        if skipped > 0 {
            message += &format!(", {} skipped", counted(skipped, "empty line"));
        }
        let Some((line, failure)) = self.failure else { return out.done(json, message) };

        out.show(json, &[])?;
        let failure =
            if has_lines { failure.context(format_args!("line {line}")) } else { failure };
        Err(match failure.exit {
            _ if written + unknown == 0 => failure.advise("Nothing was written."),
            Exit::Interrupted => failure.advise(message + "."),
            _ => failure.partly_written().advise(message + "."),
        })
    }

    fn record(&mut self, outcome: ottla_client::Result<RecordMetadata>) {
        let (line, _) = self.pending.pop_front().expect("the outcome is that of the oldest");
        match outcome {
            Ok(_) => self.written += 1,
            Err(error) => self.fail(line, error.into()),
        }
    }
}
