//! Ottla beside its rivals and the bare loops, table by table.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use ottla_harness::{BrokerKind, Kafka, Program, RocketMq, console, disk};

use crate::clients::Clients;
use crate::results::{BARE, KAFKA, OTTLA, ROCKETMQ};
use crate::row::Table;
use crate::session::Session;
use crate::testbed::{Subject, bench_dir};
use crate::workloads::Workload;
use crate::{Options, bare, charts, long_link, report, rocketmq, sick_disks};

/// Without these Kafka keeps a deleted topic's files for a minute, and writes them back during
/// later runs.
const PROMPT_DELETION: [&str; 2] =
    ["log.segment.delete.delay.ms=200", "log.initial.task.delay.ms=200"];

/// All that is measured, built and fetched before the first row.
struct Subjects {
    /// Ottla comes first.
    brokers: Vec<Subject>,
    has_bare: bool,
    clients: Clients,
    rocketmq: Option<RocketMq>,
}

pub(crate) fn run(options: &Options, mut tables: Vec<Table>, session: &mut Session) -> Result<()> {
    tables.retain(|table| {
        let is_possible = match table.rows[0].workload {
            Workload::Sick(_) => disk::isolate_mounts(),
            Workload::PerfTest(_) => Kafka::check_tools(),
            _ => Ok(()),
        };
        let leave_out = |why| session.note(format!("\"{}\" was left out: {why}.", table.heading));
        is_possible.map_err(leave_out).is_ok()
    });
    let subjects = Subjects {
        brokers: brokers(options, session)?,
        has_bare: options.bare || options.only.is_none(),
        clients: Clients::prepare(options, &tables, session)?,
        rocketmq: fetch_rocketmq(options, &tables, session),
    };
    let mut markdown = String::new();
    for table in &tables {
        let start = Instant::now();
        if !table.has_long_link() {
            subjects.measure(table, session);
        } else if let Err(error) = long_link::within(|| subjects.measure(table, session)) {
            session.note(format!("`{}` was left out: {error:#}.", table.rows[0].name));
        }
        eprintln!("{}: {}\n", table.heading, console::duration(start.elapsed()));
        markdown = report::markdown(&session.results, &tables);
        markdown.extend(session.failures.iter().map(|failure| format!("\n- **{failure}**")));
        fs::write(bench_dir().join("results.md"), report::unpadded(&markdown))?;
    }
    println!("{markdown}");
    for chart in charts::CHARTS {
        if let Some(svg) = chart.draw(&session.results)? {
            fs::write(bench_dir().join(chart.file), svg)?;
        }
    }
    Ok(())
}

fn brokers(options: &Options, session: &mut Session) -> Result<Vec<Subject>> {
    let mut subjects = Vec::new();
    if options.only != Some(BrokerKind::Kafka) {
        let program = Program::ottla(options.ottla.as_deref())?;
        subjects.push(Subject { name: OTTLA, program, settings: options.set.clone() });
    }
    match (options.only, Kafka::check_tools()) {
        (Some(BrokerKind::Ottla), _) => {}
        (None, Err(missing)) => session.note(format!("Kafka was left out: {missing}.")),
        _ => {
            let kafka = Kafka::fetch()?;
            session.note(format!(
                "{}, warmed up. Each figure is the better of its stock threads and, marked *, one \
                 network plus one I/O thread.",
                kafka.describe()
            ));
            let settings = PROMPT_DELETION.map(str::to_owned).into();
            subjects.push(Subject { name: KAFKA, program: Program::Kafka(kafka), settings });
        }
    }
    Ok(subjects)
}

fn fetch_rocketmq(options: &Options, tables: &[Table], session: &mut Session) -> Option<RocketMq> {
    if options.only.is_some() || !tables.iter().any(|table| table.rivals == [ROCKETMQ]) {
        return None;
    }
    let fetched = Kafka::check_tools().and_then(|()| RocketMq::fetch());
    session.note(match &fetched {
        Ok(rocketmq) => format!("{}, warmed up.", rocketmq.describe()),
        Err(why) => format!("RocketMQ was left out: {why}."),
    });
    fetched.ok()
}

impl Subjects {
    fn measure(&self, table: &Table, session: &mut Session) {
        let rows = Vec::from_iter(&table.rows);
        if rows[0].workload.is_of_client() {
            return self.clients.measure(table, &self.brokers[0], session);
        }
        if self.has_bare && table.nodes == 1 && table.rivals == [KAFKA] {
            let rows = Vec::from_iter(rows.iter().copied().filter(|row| bare::has_loop(row)));
            session.part(&rows, BARE, |session| bare::measure(&rows, session));
        }
        let takes_part = |it: &&Subject| it.name == OTTLA || table.rivals.contains(&it.name);
        for subject in self.brokers.iter().filter(takes_part) {
            session.part(&rows, subject.name, |session| match rows[0].workload {
                Workload::Sick(_) => sick_disks::measure(table, subject, session),
                _ => session.measure_broker(table, subject),
            });
        }
        if let Some(rival) = self.rocketmq.as_ref().filter(|_| table.rivals == [ROCKETMQ]) {
            session.part(&rows, ROCKETMQ, |session| rocketmq::measure(rival, table, session));
        }
    }
}
