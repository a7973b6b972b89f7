//! RocketMQ with `SYNC_FLUSH`, under its own Java client in `clients/rocketmq/Load.java`.
//!
//! | Command | Work | Reply |
//! |---|---|---|
//! | `create TOPIC QUEUES` | Creates it, and waits for its route | Nothing |
//! | `send TOPIC THREADS BYTES MILLIS` | Each thread sends a message and awaits it, for that long | How many were acknowledged |
//! | `read TOPIC BYTES` | Reads every queue from its start, checking each body | How many were read |

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ottla_harness::{
    Process, Repl, RocketMq, empty_directory, free_address, tail, wait_for, workspace_dir,
};

use crate::disk;
use crate::figure::Sample;
use crate::plan::Plan;
use crate::results::ROCKETMQ;
use crate::row::Table;
use crate::session::Session;
use crate::testbed::{bench_dir, timed_on};
use crate::workloads::{Workload, Writes};

/// The collector of its start script, whose heap of 8 GiB would crowd the page cache here.
const BROKER_JVM_FLAGS: [&str; 6] = [
    "-Xms2G",
    "-Xmx2G",
    "-XX:+AlwaysPreTouch",
    "-XX:+UseG1GC",
    "-XX:G1HeapRegionSize=16m",
    "-XX:InitiatingHeapOccupancyPercent=30",
];

pub(crate) fn measure(rocketmq: &RocketMq, table: &Table, session: &mut Session) -> Result<()> {
    let directory = bench_dir().join(ROCKETMQ);
    empty_directory(&directory)?;
    let measured = measure_in(&directory, rocketmq, table, session);
    measured.and(disk::clear(&directory.join("store")))
}

fn measure_in(
    directory: &Path,
    rocketmq: &RocketMq,
    table: &Table,
    session: &mut Session,
) -> Result<()> {
    let (names, address) = (free_address()?, free_address()?);
    let java = || rocketmq.java(directory);
    let _name_server =
        serve(java().arg("-Xmx256M"), "namesrv.NamesrvStartup", names, &[], directory)?;
    let settings = [
        "flushDiskType=SYNC_FLUSH".to_owned(),
        // Or else it refuses a message that has waited for 200 ms.
        "brokerFastFailureEnable=false".to_owned(),
        "brokerName=bench".to_owned(),
        format!("namesrvAddr={names}"),
        format!("brokerIP1={}", address.ip()),
        format!("brokerIP2={}", address.ip()),
        format!("haListenPort={}", free_address()?.port()),
    ];
    let broker = serve(
        java().args(BROKER_JVM_FLAGS),
        "broker.BrokerStartup",
        address,
        &settings,
        directory,
    )?;
    let mut load = java();
    load.arg(workspace_dir().join("xtask/clients/rocketmq/Load.java"));
    let load = Repl::start(
        "RocketMQ's client".into(),
        load.args([names, address].map(|it| it.to_string())),
    )?;

    let mut least_warm_up = table.first_warm_up;
    for row in &table.rows {
        let Workload::WriteToKept(writes) = row.workload else { continue };
        let warm_up = row.warm_up.max(std::mem::take(&mut least_warm_up));
        session.record(row, ROCKETMQ, |plan| {
            send(&load, &broker, directory, &writes, plan.on_jvm(warm_up))
        })?;
    }
    Ok(())
}

/// Starts the class `main`, and waits until it listens at `address`.
fn serve(
    java: &mut Command,
    main: &str,
    address: SocketAddr,
    settings: &[String],
    directory: &Path,
) -> Result<Process> {
    let [properties, log] = ["properties", "log"].map(|it| directory.join(format!("{main}.{it}")));
    let listener = format!("bindAddress={}\nlistenPort={}\n", address.ip(), address.port());
    fs::write(&properties, listener + &settings.join("\n"))?;
    let printed = fs::File::create(&log)?;
    java.arg(format!("org.apache.rocketmq.{main}")).arg("-c").arg(properties);
    let mut process =
        Process::spawn(java.stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(printed))?;
    wait_for(main, Duration::from_secs(180), || {
        ensure!(process.status()?.is_none(), "it ended:\n{}", tail(&fs::read_to_string(&log)?));
        Ok(TcpStream::connect(address).ok())
    })?;
    Ok(process)
}

/// A thread for each of the connections that Ottla is given, and a queue for each partition.
fn send(
    load: &Repl,
    broker: &Process,
    directory: &Path,
    writes: &Writes,
    plan: Plan,
) -> Result<Vec<Sample>> {
    let Writes { partitions, connections, value_bytes, .. } = *writes;
    let topic = format!("bench-{partitions}");
    let count_of =
        |command| load.call(command)?.concat().parse::<u64>().context("it gave no count");
    load.call(format!("create {topic} {partitions}"))?;
    let mut acknowledged = 0;
    let samples = plan.repeat(|run| {
        if run.is_measured {
            nix::unistd::sync();
            disk::prepare_for(directory, writes.max_bytes)?;
        }
        timed_on(&[broker], || {
            let millis = run.time.as_millis();
            let count = count_of(format!("send {topic} {connections} {value_bytes} {millis}"))?;
            acknowledged += count;
            Ok(Sample { count, ..Sample::default() })
        })
    })?;
    let read = count_of(format!("read {topic} {value_bytes}"))?;
    ensure!(read == acknowledged, "{acknowledged} messages were acknowledged but {read} read");
    Ok(samples)
}
