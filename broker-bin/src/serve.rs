//! `ottla serve`.

use std::path::PathBuf;

use ottla_broker::{Config, ConfigError, Node};
use ottla_cli::{Failure, Options, refuse_secret};

use crate::memory;
use crate::signals::Signals;

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Args {
    /// A server.properties file, as for Kafka; KAFKA_* variables and flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where to keep data [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Where to accept clients [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// The address that clients are told to use [default: that of --listen]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,

    /// Where to serve /livez, /readyz and /metrics [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,

    /// This node's number [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    node_id: Option<i32>,

    /// The voters of the cluster, the same on every node [default: none, so the node is alone]
    #[arg(long, value_name = "ID@HOST:PORT,...")]
    peers: Option<String>,

    /// Where to accept the other nodes [default: this node's address in --peers]
    #[arg(long, value_name = "HOST:PORT")]
    cluster_listen: Option<String>,

    /// The address at which they reach a node that is no voter [default: that of --cluster-listen]
    #[arg(long, value_name = "HOST:PORT")]
    cluster_advertise: Option<String>,

    /// Any setting, by Kafka's name for it, but for a secret; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub(crate) fn run(args: Args, options: &Options) -> Result<(), Failure> {
    if options.json {
        return Err(Failure::bad_input("serve prints no data: for its log, use --log-format json"));
    }
    options.refuse_cluster_flags("serve")?;
    let config = args.into_config()?;
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }
    raise_descriptor_limit();
    memory::return_large_blocks();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(failed)?.block_on(serve(config))
}

async fn serve(config: Config) -> Result<(), Failure> {
    let mut signals = Signals::listen().map_err(failed)?;
    // Ending at any point is safe: it is no worse than the crash that recovery exists for.
    let node = tokio::select! {
        node = Node::start(config) => node.map_err(failed)?,
        () = signals.next() => return Err(Failure::interrupted("interrupted while starting")),
    };
    tokio::select! {
        () = signals.next() => {}
        () = node.failed() => {}
    }
    tokio::select! {
        stopped = node.stop() => stopped.map_err(failed),
        () = signals.next() => {
            Err(Failure::interrupted("interrupted while stopping; the next start will recover"))
        }
    }
}

impl Args {
    fn into_config(self) -> Result<Config, Failure> {
        let bad = |error: ConfigError| Failure::bad_input(error.to_string());
        let mut builder = Config::builder();
        if let Some(bytes) = memory::cgroup_limit() {
            builder = builder.set("memory.limit.bytes", bytes.to_string());
        }
        if let Some(path) = self.config {
            builder = builder.file(path).map_err(bad)?;
        }
        builder = builder.environment(std::env::vars_os()).map_err(bad)?;
        for setting in &self.set {
            let Some((key, value)) = setting.split_once('=') else {
                return Err(Failure::bad_input(format!("--set takes KEY=VALUE, not {setting:?}")));
            };
            refuse_secret(key, "Put it in the file of --config, or in a KAFKA_* variable.")?;
            builder = builder.set(key, value);
        }
        if let Some(path) = self.data_dir {
            builder = builder.data_dir(path);
        }
        if let Some(address) = &self.listen {
            builder = builder.listen(address);
        }
        if let Some(address) = &self.advertise {
            builder = builder.advertise(address);
        }
        if let Some(address) = &self.http {
            builder = builder.http(address);
        }
        if let Some(id) = self.node_id {
            builder = builder.node_id(id);
        }
        if let Some(voters) = &self.peers {
            builder = builder.peers(voters);
        }
        if let Some(address) = &self.cluster_listen {
            builder = builder.cluster_listen(address);
        }
        if let Some(address) = &self.cluster_advertise {
            builder = builder.cluster_advertise(address);
        }
        builder.build().map_err(bad)
    }
}

/// The soft limit is often 1,024 for the sake of `select`, which nothing here uses.
fn raise_descriptor_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

fn failed(error: impl ToString) -> Failure {
    Failure::failed(error.to_string())
}
