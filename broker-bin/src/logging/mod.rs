//! The log: one line per event on stderr, written by a thread of its own.
//!
//! `tracing-subscriber` filters events and gives the time. The rest is here because its formatters
//! let a value end a line, cut none short, and fix the JSON keys; and `tracing-appender` bounds its
//! queue in lines, not bytes, and has no rate limit.

mod line;
mod queue;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use line::{Line, Style};
use ottla_cli::Failure;
use queue::Queue;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

/// How long the end of the process waits for a stderr that nobody reads.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Format {
    /// Time, level, message, then key=value
    Text,
    /// One JSON object per line
    Json,
}

#[derive(Clone)]
pub(crate) struct Logger {
    queue: Arc<Queue>,
    style: Style,
}

impl Logger {
    /// Takes over the process's `tracing` events, from `level` up.
    pub(crate) fn start(level: Level, format: Format) -> io::Result<Self> {
        let coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let style = match format {
            Format::Text => Style::Text { coloured },
            Format::Json => Style::Json,
        };
        let log = Self { queue: Arc::default(), style };

        let queue = log.queue.clone();
        let write = move || queue.write_to(io::stderr(), style);
        std::thread::Builder::new().name("log".to_owned()).spawn(write)?;

        // A panic aborts the process, and the lines before it are the ones that explain it.
        let (queue, report) = (log.queue.clone(), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            queue.flush(FLUSH_TIMEOUT);
            report(panic);
        }));

        // Libraries narrate their normal work, and the node reports their failures itself.
        let others = if level == Level::TRACE { LevelFilter::INFO } else { LevelFilter::OFF };
        let filter = Targets::new().with_default(others).with_target("ottla", level);
        tracing_subscriber::registry().with(log.clone()).with(filter).init();
        Ok(log)
    }

    /// Writes what is queued, and then why the command failed, if it did.
    pub(crate) fn finish(self, failure: Option<&Failure>) {
        self.queue.flush(FLUSH_TIMEOUT);
        if let Some(failure) = failure {
            self.queue.push(line::failure_text(&failure.message, &failure.advice, self.style));
            self.queue.flush(FLUSH_TIMEOUT);
        }
    }
}

impl<S: Subscriber> Layer<S> for Logger {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let metadata = event.metadata();
        // Anyone who can reach a port can cause events about connections, so those are rate
        // limited. Other warnings are not, since each tells the operator something new.
        let is_rate_limited = [Level::WARN, Level::INFO].contains(metadata.level())
            && (metadata.target().starts_with("ottla_network")
                || metadata.fields().field("peer").is_some());
        if is_rate_limited && !self.queue.admit(metadata.name(), Instant::now()) {
            return;
        }
        let mut line = Line::new(*metadata.level());
        event.record(&mut line);
        self.queue.push(line.render(self.style));
    }
}
