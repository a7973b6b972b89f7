//! `cargo xtask cluster`: three nodes on this machine, to try things on.

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use ottla_harness::{Broker, Cluster, Program, console, target_dir};

/// Run a cluster of three nodes on this machine, until Ctrl-C
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask cluster")]
struct Options {
    /// The first of six ports: three for clients, then three for the nodes themselves
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Where the nodes keep their data and logs, from one run to the next [default: target/cluster]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A setting for every node
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Use this `ottla` binary instead of building one
    #[arg(long, value_name = "PATH")]
    ottla: Option<PathBuf>,
}

fn main() -> ExitCode {
    console::exit_code(run(&Options::parse()))
}

fn run(options: &Options) -> Result<ExitCode> {
    let program = Program::ottla(options.ottla.as_deref())?;
    let directory = options.data_dir.clone().unwrap_or_else(|| target_dir().join("cluster"));
    let settings = Vec::from_iter(options.set.iter().map(String::as_str));
    let mut cluster = Cluster::resume(&program, &directory, options.port, &settings)?;
    for node in &cluster.nodes {
        let (id, address, process) = (node.id(), node.address(), node.process()?.id());
        println!("Node {id} is on {address}: process {process}, log {}", node.log().display());
    }
    println!("bootstrap.servers={}\nCtrl-C stops the cluster.", cluster.bootstrap());
    // The others go on when one ends: killing a node is one of the things to try.
    while cluster.nodes.iter().any(Broker::is_running) {
        if let Err(ended) = cluster.check_alive() {
            eprintln!("{ended:#}");
        }
        thread::sleep(Duration::from_millis(200));
    }
    Ok(ExitCode::FAILURE)
}
