//! The shipped node under turmoil, on a disk that loses power and fails on demand.

mod bounds;
mod compaction;
mod damage;
mod disk_faults;
mod durability;
mod expiry;
mod full_disk;
mod groups;
pub(crate) mod management;
mod older_metadata;
mod replay;
mod replication;
mod retention;
mod scrubber;
mod sessions;
mod settings;
mod timing;
mod workload;

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use ottla_broker::{Config, Node, NodeError};
use ottla_storage::SimDisk;
use tokio::sync::oneshot;

use crate::client::Client;

/// One machine, whose disk outlasts the runs of its node.
struct Machine {
    seed: u64,
    disk: SimDisk,
    settings: Vec<(&'static str, &'static str)>,
    /// Stored on the topic `t` at each start, as a newer release would.
    newer_settings: Vec<(&'static str, &'static str)>,
}

/// How a run of the node ends once its client is done.
#[derive(Clone, Copy)]
enum End {
    Stop,
    Kill,
    PowerCut,
}

impl Machine {
    fn new(seed: u64) -> Self {
        Self {
            seed,
            disk: SimDisk::new(seed),
            settings: vec![("log.dirs", "/a")],
            newer_settings: Vec::new(),
        }
    }

    fn set(mut self, key: &'static str, value: &'static str) -> Self {
        self.settings.push((key, value));
        self
    }

    /// Starts the node, and runs `client` on another host. Panics if the node fails.
    fn run<T: 'static>(&self, end: End, client: impl Future<Output = T> + 'static) -> T {
        let (output, health) = self.try_run(end, client);
        health.unwrap();
        output.unwrap()
    }

    /// Gives the client's output, unless the node did not start, and how the node fared.
    fn try_run<T: 'static>(
        &self,
        end: End,
        client: impl Future<Output = T> + 'static,
    ) -> (Option<T>, Result<(), NodeError>) {
        let aftermath =
            if matches!(end, End::PowerCut) { SimDisk::power_cut } else { SimDisk::kill };
        self.try_run_then(end, aftermath, client)
    }

    fn try_run_then<T: 'static>(
        &self,
        end: End,
        aftermath: fn(&SimDisk),
        client: impl Future<Output = T> + 'static,
    ) -> (Option<T>, Result<(), NodeError>) {
        let mut sim = turmoil::Builder::new()
            .rng_seed(self.seed)
            .epoch(UNIX_EPOCH + Duration::from_secs(1_700_000_000))
            .simulation_duration(Duration::from_secs(600))
            .max_message_latency(Duration::from_millis(3))
            .tcp_capacity(1024)
            .build();
        let builder = Config::builder().listen("0.0.0.0:9092").advertise("node:9092");
        let builder = builder.set("num.network.threads", "2");
        let config = self.settings.iter().fold(builder, |b, (k, v)| b.set(k, v)).build().unwrap();
        let (output, health) = (Rc::new(Cell::new(None)), Rc::new(Cell::new(Ok(()))));
        let ((started, is_started), (done, is_done)) =
            (oneshot::channel(), oneshot::channel::<()>());

        let (disk, seed, verdict) = (self.disk.clone(), self.seed, health.clone());
        let newer_settings = self.newer_settings.clone();
        let serve = async move {
            let node = Node::start_simulated(config, &disk, seed).await?;
            for (name, value) in newer_settings {
                node.store_unchecked_setting("t", name, value).await;
            }
            started.send(()).unwrap();
            tokio::select! {
                biased;
                () = node.failed() => return node.stop().await,
                _ = is_done => {}
            }
            match end {
                End::Stop => node.stop().await?,
                End::Kill | End::PowerCut => disk.kill(),
            }
            Ok(())
        };
        sim.client("node", async move {
            verdict.set(serve.await);
            Ok(())
        });
        let result = output.clone();
        sim.client("client", async move {
            if is_started.await.is_ok() {
                result.set(Some(client.await));
            }
            drop(done);
            Ok(())
        });
        sim.run().unwrap();
        aftermath(&self.disk);
        (output.take(), health.replace(Ok(())))
    }
}

async fn try_connect() -> io::Result<Client> {
    // A host whose node has stopped is silent.
    let socket = turmoil::net::TcpStream::connect("node:9092");
    Ok(Client::new(tokio::time::timeout(Duration::from_secs(1), socket).await??))
}

async fn connect() -> Client {
    try_connect().await.unwrap()
}
