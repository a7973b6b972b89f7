//! `ottla serve`.

use ottla_broker::{Config, ConfigError, Node};
use ottla_cli::{Failure, NodeArgs, Options, refuse_secret};

use crate::memory;
use crate::signals::Signals;

pub(crate) fn run(args: NodeArgs, options: &Options) -> Result<(), Failure> {
    if options.json {
        return Err(Failure::bad_input("serve prints no data: for its log, use --log-format json"));
    }
    options.refuse_cluster_flags("serve")?;
    let config = config(args)?;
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

pub(crate) fn config(args: NodeArgs) -> Result<Config, Failure> {
    let bad = |error: ConfigError| Failure::bad_input(error.to_string());
    let mut builder = Config::builder();
    if let Some(bytes) = memory::cgroup_limit() {
        builder = builder.set("memory.limit.bytes", bytes.to_string());
    }
    if let Some(path) = args.config {
        builder = builder.file(path).map_err(bad)?;
    }
    builder = builder.environment(std::env::vars_os()).map_err(bad)?;
    for setting in &args.set {
        let Some((key, value)) = setting.split_once('=') else {
            return Err(Failure::bad_input(format!("--set takes KEY=VALUE, not {setting:?}")));
        };
        refuse_secret(key, "Put it in the file of --config, or in a KAFKA_* variable.")?;
        builder = builder.set(key, value);
    }
    if let Some(path) = args.data_dir {
        builder = builder.data_dir(path);
    }
    if let Some(address) = &args.listen {
        builder = builder.listen(address);
    }
    if let Some(address) = &args.advertise {
        builder = builder.advertise(address);
    }
    if let Some(address) = &args.http {
        builder = builder.http(address);
    }
    if let Some(id) = args.node_id {
        builder = builder.node_id(id);
    }
    if let Some(voters) = &args.peers {
        builder = builder.peers(voters);
    }
    if let Some(address) = &args.cluster_listen {
        builder = builder.cluster_listen(address);
    }
    if let Some(address) = &args.cluster_advertise {
        builder = builder.cluster_advertise(address);
    }
    builder.build().map_err(bad)
}

/// The soft limit is often 1,024 for the sake of `select`, which nothing here uses.
fn raise_descriptor_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(1 << 20) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

pub(crate) fn failed(error: impl ToString) -> Failure {
    Failure::failed(error.to_string())
}
