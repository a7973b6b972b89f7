//! The row for transactions. Its load is librdkafka, in `clients/transactions.py`.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use ottla_client::Client;
use ottla_harness::wire::Connection;
use ottla_harness::{Broker, BrokerKind, output, workspace_dir};

use crate::rows::{Durability, Sample};
use crate::single_node::{RUN_TIME, topic_settings};

const PARTITIONS: i32 = 4;

pub(crate) fn measure(
    broker: &Broker,
    kind: BrokerKind,
    warm_up: Duration,
    runs: u8,
) -> Result<Vec<Sample>> {
    let (python, address) = (ottla_harness::python()?, broker.address());
    Connection::open(address)?.txn_producer("first", 60_000)?;
    if kind == BrokerKind::Ottla {
        // Kafka does not sync its coordinator's log either.
        tokio::runtime::Runtime::new()?.block_on(async {
            let admin = Client::connect(address.to_string()).await?.admin();
            admin.alter_topic("__transaction_state").set("ack.fsync", "never").await
        })?;
    }
    let run = |name: String, time: Duration| {
        let settings = topic_settings(Durability::Unsynced, kind);
        Connection::open(address)?.create_topic(&name, PARTITIONS, settings)?;
        let mut load = Command::new(&python);
        load.arg("-B").arg(workspace_dir().join("xtask/clients/transactions.py"));
        load.args([address.to_string(), name, time.as_secs_f64().to_string()]);
        let (printed, _) = output(&mut load, b"")?;
        let (commits, seconds) =
            printed.trim().split_once(' ').context("the load gave no figures")?;
        Ok(Sample { requests: commits.parse()?, seconds: seconds.parse()?, ..Sample::default() })
    };
    run("transactions-warm-up".to_owned(), warm_up)?;
    (0..runs).map(|number| run(format!("transactions-{number}"), RUN_TIME)).collect()
}
