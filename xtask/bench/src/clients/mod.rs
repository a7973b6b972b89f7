//! The rows that measure a client and not the broker: libraries, and command-line tools. They take
//! turns, each with a broker of its own.

mod commands;
mod libraries;

use anyhow::Result;
pub(crate) use commands::CommandLoad;
pub(crate) use libraries::{LibraryLoad, Variant};
use ottla_harness::BrokerKind;

use crate::Options;
use crate::results::{JAVA, KCAT, OTTLA};
use crate::row::{Row, Table};
use crate::session::Session;
use crate::testbed::{Subject, Testbed};
use crate::workloads::Workload;
use commands::Tool;
use libraries::Library;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Produce,
    /// Awaits each record before the next.
    Send,
    Consume,
}

/// The programs that this run needs and this machine has.
#[derive(Default)]
pub(crate) struct Clients {
    libraries: Vec<Library>,
    tools: Vec<Tool>,
}

impl Clients {
    /// Builds or finds those that `tables` need.
    pub(crate) fn prepare(
        options: &Options,
        tables: &[Table],
        session: &mut Session,
    ) -> Result<Self> {
        let has_rival = |rival| tables.iter().any(|table| table.rivals.contains(&rival));
        let with_rivals = options.only != Some(BrokerKind::Ottla);
        let mut clients = Self::default();
        if has_rival(JAVA) {
            clients.libraries.push(Library::ottla(options.ottla_client.as_deref())?);
            if with_rivals {
                clients.libraries.extend(Library::rivals(session)?);
            }
        }
        if has_rival(KCAT) {
            clients.tools.push(Tool::ottla(options.ottla.as_deref())?);
            clients.tools.extend(with_rivals.then(|| Tool::kcat(session)).flatten());
        }
        Ok(clients)
    }

    pub(crate) fn measure(&self, table: &Table, broker: &Subject, session: &mut Session) {
        session.note(format!("The clients and tools ran against {}.", broker.name));
        for library in &self.libraries {
            let rows = loads(table, |workload| match *workload {
                Workload::Library(load) if load.verb != Verb::Send || library.name == OTTLA => {
                    Some(load)
                }
                _ => None,
            });
            session.part(&Vec::from_iter(rows.iter().map(|it| it.0)), library.name, |session| {
                library.measure(&mut Testbed::start(broker, table)?, &rows, session)
            });
        }
        for tool in &self.tools {
            let rows = loads(table, |workload| match *workload {
                Workload::Command(load) => Some(load),
                _ => None,
            });
            session.part(&Vec::from_iter(rows.iter().map(|it| it.0)), tool.name, |session| {
                let mut testbed = Testbed::start(broker, table)?;
                rows.iter().try_for_each(|&(row, load)| {
                    session.record(row, tool.name, |plan| tool.measure(&mut testbed, load, plan))
                })
            });
        }
    }
}

fn loads<T>(table: &Table, load_of: impl Fn(&Workload) -> Option<T>) -> Vec<(&Row, T)> {
    table.rows.iter().filter_map(|row| Some((row, load_of(&row.workload)?))).collect()
}
