//! Proof that a run reached the rare branches. The nodes mark them in their logs, with the field
//! `milestone`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, ensure};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use super::events;

thread_local! {
    /// The host that last passed each milestone.
    static LAST_HOSTS: RefCell<BTreeMap<String, String>> = RefCell::default();
}

/// How often each thing happened.
#[derive(Clone, Debug, Default)]
pub struct Counts(BTreeMap<String, u64>);

impl Counts {
    /// Adds those of another run.
    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, count)| *self.0.entry(name.clone()).or_default() += count);
    }

    /// Fails if so many `seeds` have reached something too seldom to have tested it.
    pub fn check(&self, seeds: u64) -> Result<()> {
        let shortfalls = Vec::from_iter(events::ALL.iter().filter_map(|&event| {
            let (count, wanted) = (self.of(event), event.wanted * seeds / 100);
            let name = event.name;
            (count < wanted).then(|| format!("there were {count} {name}, and {wanted} are wanted"))
        }));
        ensure!(shortfalls.is_empty(), shortfalls.join("; "));
        Ok(())
    }

    pub(super) fn of(&self, event: events::Event) -> u64 {
        self.0.get(event.name).copied().unwrap_or(0)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, count)| writeln!(f, "{count:>10}  {name}"))
    }
}

/// Reads what [`Display`](fmt::Display) wrote.
impl FromStr for Counts {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let entry = |line: &str| {
            let (count, name) = line.trim_start().split_once("  ").context("that is no count")?;
            Ok((name.to_owned(), count.parse()?))
        };
        text.lines().map(entry).collect::<Result<_>>().map(Self)
    }
}

/// The host that has passed `milestone` since the last call, if any has.
pub(super) fn take_last_host(milestone: &str) -> Option<String> {
    LAST_HOSTS.with_borrow_mut(|hosts| hosts.remove(milestone))
}

/// Counts the milestones that `run` passes on this thread.
pub(super) fn gather<T>(is_verbose: bool, run: impl FnOnce() -> T) -> (T, Counts) {
    let counts = Arc::new(Mutex::default());
    let subscriber = Registry::default().with(Listener { counts: counts.clone(), is_verbose });
    let outcome = tracing::subscriber::with_default(subscriber, run);
    (outcome, std::mem::take(&mut *counts.lock().expect("counting does not panic")))
}

struct Listener {
    counts: Arc<Mutex<Counts>>,
    is_verbose: bool,
}

#[derive(Default)]
struct Fields {
    milestone: Option<String>,
    text: String,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Listener {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let is_shown = self.is_verbose && *metadata.level() <= Level::DEBUG;
        let is_host = metadata.is_span() && metadata.target().starts_with("turmoil");
        metadata.fields().field("milestone").is_some()
            || is_host && *metadata.level() <= Level::DEBUG
            || is_shown && metadata.target().starts_with("ottla")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn on_new_span(
        &self,
        span: &tracing::span::Attributes<'_>,
        id: &tracing::Id,
        context: Context<'_, S>,
    ) {
        let mut fields = Fields::default();
        span.record(&mut fields);
        context.span(id).expect("it was just made").extensions_mut().insert(fields);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let span = context.event_span(event);
        let host = span.and_then(|span| Some(span.extensions().get::<Fields>()?.text.clone()));
        if let Some(milestone) = fields.milestone {
            if let Some(host) = &host {
                LAST_HOSTS.with_borrow_mut(|all| all.insert(milestone.clone(), host.trim().into()));
            }
            let mut counts = self.counts.lock().expect("counting does not panic");
            *counts.0.entry(milestone).or_default() += 1;
        }
        if self.is_verbose && !fields.text.is_empty() {
            let time = host
                .as_ref()
                .and_then(|_| turmoil::sim_elapsed())
                .map(|time| time.as_millis().to_string());
            eprintln!("{:>6}{}{}", time.unwrap_or_default(), host.unwrap_or_default(), fields.text);
        }
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "milestone" => self.milestone = Some(value.to_owned()),
            _ => self.record_debug(field, &format_args!("{value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let written = match field.name() {
            "message" | "name" => write!(self.text, " {value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
        written.expect("a string takes any text");
    }
}
