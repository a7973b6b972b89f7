//! What became of each line.

use std::collections::VecDeque;

use futures_util::FutureExt;
use ottla_client::{Delivery, Receipt};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{Output, counted};

/// How many records may be without an outcome.
const MAX_PENDING: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Tally {
    pending: VecDeque<(u64, Delivery)>,
    pub(super) written: u64,
    pub(super) skipped: u64,
    failed: u64,
    unknown: u64,
    /// That of the earliest line.
    failure: Option<(u64, Failure)>,
}

impl Tally {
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
            self.take_in(outcome);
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
    pub(super) fn conclude(self, verb: &str, has_lines: bool, out: Output) -> Result<(), Failure> {
        let Self { written, skipped, failed, unknown, .. } = self;
        let json =
            json!({"written": written, "skipped": skipped, "failed": failed, "unknown": unknown});
        let mut words = format!("{written} {verb}");
        words.extend((failed > 0).then(|| format!(", {failed} failed")));
        words.extend((unknown > 0).then(|| format!(", {unknown} of unknown outcome")));
        words
            .extend((skipped > 0).then(|| format!(", {} skipped", counted(skipped, "empty line"))));
        let Some((line, failure)) = self.failure else { return out.done(json, words) };

        out.show(json, &[])?;
        let failure =
            if has_lines { failure.context(format_args!("line {line}")) } else { failure };
        Err(match failure.exit {
            _ if written + unknown == 0 => failure.advise("Nothing was written."),
            Exit::Interrupted => failure.advise(words + "."),
            _ => failure.partly_written().advise(words + "."),
        })
    }

    fn take_in(&mut self, outcome: ottla_client::Result<Receipt>) {
        let (line, _) = self.pending.pop_front().expect("the outcome is that of the oldest");
        match outcome {
            Ok(_) => self.written += 1,
            Err(error) => self.fail(line, error.into()),
        }
    }
}
