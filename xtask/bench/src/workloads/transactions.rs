//! The row for transactions. Its load is librdkafka, in `clients/transactions.py`.

use std::process::Command;

use anyhow::{Context, Result};
use ottla_harness::wire::Connection;
use ottla_harness::{output, workspace_dir};

use super::{Durability, INGEST, Writes};
use crate::figure::Sample;
use crate::plan::Plan;
use crate::testbed::Testbed;

pub(super) fn measure(testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
    let (python, address) = (ottla_harness::python()?, testbed.address());
    Connection::open(address)?.txn_producer("first", 60_000)?;
    testbed.change_durability("__transaction_state", Durability::Shipped, Durability::Unsynced)?;
    plan.repeat(|run| {
        let name = testbed.create_topic(&Writes { partitions: 4, ..INGEST })?.topic.name;
        let mut load = Command::new(&python);
        load.arg("-B").arg(workspace_dir().join("xtask/clients/transactions.py"));
        load.args([address.to_string(), name, run.time.as_secs_f64().to_string()]);
        let (printed, _) = output(&mut load, b"")?;
        let (commits, seconds) =
            printed.trim().split_once(' ').context("the load gave no figures")?;
        Ok(Sample { count: commits.parse()?, seconds: seconds.parse()?, ..Sample::default() })
    })
}
