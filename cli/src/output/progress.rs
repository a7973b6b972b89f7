//! Progress bars on stderr. They are drawn only on a terminal, and erase themselves when dropped.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const REDRAWS_PER_SECOND: u8 = 4;

/// Makes the bar for each kind of long work.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub(super) is_wanted: bool,
}

impl Progress {
    /// Keeps the bar hidden unless `condition` holds.
    pub(crate) fn only_if(self, condition: bool) -> Self {
        Self { is_wanted: self.is_wanted && condition }
    }

    /// Counts records, of which there is no known total. `verb` says what was done with them.
    pub(crate) fn records(self, verb: &'static str) -> ProgressBar {
        self.bar(None, "{human_pos} records {prefix} in {elapsed}").with_prefix(verb)
    }

    pub(crate) fn bytes(self, total: u64) -> ProgressBar {
        self.bar(Some(total), "{bar:30} {binary_bytes} of {binary_total_bytes}, {eta} left")
    }

    /// Counts partitions. Its message names those that are being copied.
    pub(crate) fn moves(self) -> ProgressBar {
        self.bar(None, "{bar:30} {pos} of {len} partitions moved; copying {wide_msg}")
    }

    /// Its message says what is being waited for.
    pub(crate) fn waiting(self) -> ProgressBar {
        self.bar(None, "waiting for {elapsed}: {wide_msg}")
    }

    fn bar(self, length: Option<u64>, template: &str) -> ProgressBar {
        let target = match self.is_wanted {
            true => ProgressDrawTarget::stderr_with_hz(REDRAWS_PER_SECOND),
            false => ProgressDrawTarget::hidden(),
        };
        let style = ProgressStyle::with_template(template).expect("the templates above are valid");
        ProgressBar::with_draw_target(length, target).with_style(style)
    }
}
