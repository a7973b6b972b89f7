//! The wiring: from settings to a node that serves.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ottla_controller::{Endpoint, Registration};
use ottla_network::{Host, Listener, Pool, Server, ServerOptions, Thread};
use ottla_peer::{Lane, Peers, PeersOptions};
use ottla_quorum::{Build, Quorum, QuorumError, QuorumOptions};
use ottla_storage::{Disk, ErrorKind};
use tokio::sync::oneshot;

use super::error::Cause;
use super::identity::{self, LockedDirs};
use super::lifecycle::Lifecycle;
use super::limits::Descriptors;
use super::{NodeError, Running, secure};
use crate::Config;
use crate::api::{
    Admin, ApiHandler, FetchSessions, ProducerIds, RefusedBatches, Services, Validator,
};
use crate::clock::Clock;
use crate::config::{HostPort, PEER_LISTENER};
use crate::coordinators::{GroupCoordinator, TransactionCoordinator};
use crate::health::Monitor;
use crate::http::{self, Serving, Vitals};
use crate::partitions::{DataDir, IoPools, Partitions, Reconciler, SyncerThread, Syncs};
use crate::replication::{IsrUpdater, ReplicaFetchers, serve_followers};
use crate::security::{Authorizer, QuotaManager, Revocations, SaslAuthenticator};
use crate::upkeep::Upkeep;

/// The least and the most time between two scrubs of the metadata. Its files are small, and a
/// running node repairs them from memory where a starting one needs the other voters.
const MIN_METADATA_SCRUB: Duration = Duration::from_secs(1);
const MAX_METADATA_SCRUB: Duration = Duration::from_secs(3600);
/// How often a start that has found a disk full is tried again.
const ROOM_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The data directories, with their syncers running.
struct DataDirs {
    all: Vec<Arc<DataDir>>,
    /// The one with the metadata log.
    vital: Arc<DataDir>,
}

impl Running {
    /// Returns the bound addresses. After an error, what was started is still in `self`.
    pub(super) async fn start(
        &mut self,
        config: Arc<Config>,
        host: Host,
        disk: Disk,
        build: &Build,
    ) -> Result<Vec<SocketAddr>, Cause> {
        // First, so that a taken port leaves no data behind, and so that clients which come during
        // recovery wait in the backlog instead of backing off.
        let listeners = bind(&config, &host).await?;
        let addresses: Vec<_> = listeners.iter().map(Listener::local_addr).collect();
        let endpoints = endpoints(&config, &addresses);
        let for_peers = match &config.peering {
            Some(peering) => {
                Some((listen(&host, &peering.bind).await?, peering.advertised.clone()))
            }
            None => None,
        };
        self.start_http(&config, &host).await?;
        let certificates = config.security.all_tls();
        if !certificates.is_empty() {
            self.reloader =
                Some(host.spawn("reloader", secure::reload_certificates(certificates))?);
        }

        // For the node's own small files. Each data directory has pools for its logs.
        let pool = host.pool("node-io", 1, 8)?;
        let cpu_pool = host.pool("cpu", config.io_threads, config.queued_max_requests)?;
        self.pools.extend([pool.clone(), cpu_pool.clone()]);
        let (node, is_alone) = (config.node_id, config.peering.is_none());
        let mut locked = claim_data_dirs(&config, &host, &disk, &pool).await?;

        let options = PeersOptions {
            node,
            directory: locked.home().0,
            voters: config.peering.as_ref().map(|it| it.voters.clone()).unwrap_or_default(),
            security: config.security.peers.to_security(),
            versions: build.peer_versions,
        };
        let peers = Peers::new(host.clone(), options);
        let (mut control_lane, mut data_lane, mut transactions_lane) = (None, None, None);
        if let Some((listener, address)) = for_peers {
            locked.cluster.inspect(|&cluster| peers.enter(cluster));
            let (acceptor, mut lanes) = peers.listen(listener).await?;
            self.peer_acceptor = Some(acceptor);
            control_lane = lanes.take(Lane::Control).map(|lane| (lane, address));
            data_lane = lanes.take(Lane::Data);
            transactions_lane = lanes.take(Lane::Transactions);
        }
        if locked.cluster.is_none() {
            let cluster = ottla_quorum::discover(&host, &peers, node).await;
            locked = pool.run(move || locked.enter(cluster)).await?;
            peers.enter(cluster);
        }
        let quorum =
            self.start_quorum(&config, &host, &locked, &peers, build, control_lane).await?;
        secure::ensure_user(&config.security, &host, &quorum).await?;
        let registration = registration(&config, &endpoints, &locked);
        let (lifecycle, last_run) =
            Lifecycle::register(&quorum, registration, locked.home().1, pool.clone()).await?;
        // No other replica could be elected in its place, so its logs may as well open as leaders.
        if is_alone {
            lifecycle.unfence().await?;
        }
        let epoch = lifecycle.epoch;
        let (clock, monitor) = Clock::start(&host, node, &peers, locked.home().1, &pool).await?;
        self.clock = Some(monitor);
        let data_dirs = self.start_data_dirs(&config, &host, locked)?;
        let partitions = Arc::new(Partitions::new(clock, cpu_pool.clone(), data_dirs.all));
        let new_isr_updater =
            || IsrUpdater::new(partitions.clone(), &config, quorum.clone(), epoch, &last_run);
        let vital = &data_dirs.vital;
        self.start_partitions(&config, &host, &quorum, &peers, &partitions, vital, new_isr_updater)
            .await?;
        self.partitions = Some(partitions.clone());
        if let Some(listener) = data_lane {
            let threads = config.network_threads.div_ceil(2);
            self.data_lane =
                Some(serve_followers(&host, listener, threads, partitions.clone()).await?);
            self.fetchers =
                Some(ReplicaFetchers::start(&host, &config, &partitions, &peers, epoch)?);
            self.join(&host, &quorum, lifecycle, &partitions).await?;
        }

        let (groups, transactions) =
            self.start_coordinators(&config, &host, &partitions, &quorum, &peers).await?;
        if let Some(listener) = transactions_lane {
            self.transactions_lane = Some(transactions.serve_peers(&host, listener).await?);
        }

        let revocations = self.start_revocations(&config, &host, &quorum)?;
        let services = Arc::new(Services {
            groups: groups.clone(),
            transactions: transactions.clone(),
            fetch_sessions: Arc::new(FetchSessions::new(host.clone(), config.fetch_session_slots)),
            admin: Admin {
                host: host.clone(),
                quorum: quorum.clone(),
                partitions: partitions.clone(),
            },
            producer_ids: ProducerIds::new(quorum.clone()),
            refused_batches: RefusedBatches::new(),
            validator: Validator::new(cpu_pool.clone()),
            authenticator: SaslAuthenticator::new(
                host.clone(),
                quorum.clone(),
                cpu_pool,
                revocations,
                &config.security,
            ),
            authorizer: config
                .security
                .authorizer
                .clone()
                .map(|rules| Authorizer::new(rules, quorum.clone())),
            quotas: Arc::new(QuotaManager::new(partitions.clone(), config.security.quota_burst)),
            meters: self.vitals.as_ref().map(|vitals| vitals.requests.clone()),
            config: config.clone(),
            partitions: partitions.clone(),
        });
        let new_handler = move |peer| ApiHandler::new(services.clone(), &peer);
        let server = Server::start(&host, listeners, server_options(&config), new_handler).await?;
        let fetchers = self.fetchers.iter().flat_map(ReplicaFetchers::pulses);
        let workers = Vec::from_iter(fetchers.chain(self.coordinators.iter().map(Thread::pulse)));
        if let Some(vitals) = &self.vitals {
            let upkeep = self.upkeep.iter().flat_map(Upkeep::threads).chain(&self.reconciler);
            let threads =
                upkeep.chain(&self.quorum_thread).map(Thread::pulse).chain(workers.clone());
            vitals.on_serving(Serving {
                processors: server.processors().collect(),
                stalls: server.stalls(),
                event_loops: server.acceptors().chain(threads).collect(),
                groups,
                transactions,
            });
        }
        let server = self.server.insert(server);
        let monitor = Monitor {
            config: config.clone(),
            connections: server.connections(),
            processors: server.processors().collect(),
            workers,
            partitions,
            quorum,
            peers,
        };
        self.health = Some(host.spawn("health", async { match monitor.run().await {} })?);
        for (address, endpoint) in addresses.iter().zip(&endpoints) {
            let data_dirs = Vec::from_iter(config.log_dirs.iter().map(|it| it.to_string_lossy()));
            let (node, data) = (node.get(), data_dirs.join(","));
            let advertised = format_args!("{}:{}", endpoint.host(), endpoint.port());
            let version = &*build.release.version;
            tracing::info!(node, version, %advertised, data, "listening on {address}");
        }
        Ok(addresses)
    }

    /// Before all else, so that an orchestrator can tell a long recovery from a dead node.
    async fn start_http(&mut self, config: &Arc<Config>, host: &Host) -> Result<(), Cause> {
        let Some(address) = &config.http else { return Ok(()) };
        let listener = listen(host, address).await?;
        let (address, vitals) = (listener.local_addr(), Arc::new(Vitals::new(config.clone())));
        let pool = host.pool("http-io", 1, 1)?;
        self.pools.push(pool.clone());
        let thread = host.spawn("http", http::serve(listener.into_std()?, vitals.clone(), pool))?;
        (self.http, self.vitals) = (Some((address, thread)), Some(vitals));
        tracing::info!("health and metrics are at http://{address}");
        Ok(())
    }

    /// The quorum has a runtime and a disk thread to itself, so that no client can delay it.
    async fn start_quorum(
        &mut self,
        config: &Config,
        host: &Host,
        locked: &LockedDirs,
        peers: &Peers,
        build: &Build,
        lane: Option<(Listener, HostPort)>,
    ) -> Result<Quorum, Cause> {
        let pool = host.pool("quorum-io", 1, 8)?;
        self.pools.push(pool.clone());
        let (directory, data_dir) = locked.home();
        let options = QuorumOptions {
            data_dir,
            pool,
            node: config.node_id,
            directory,
            cluster: locked.cluster.expect("the node has entered a cluster"),
            release: build.release.clone(),
            max_partitions: config.max_partitions,
            host: host.clone(),
            peers: peers.clone(),
            liveness: config.liveness,
            scrub_interval: (!config.scrub_interval.is_zero())
                .then(|| (config.scrub_interval / 2).clamp(MIN_METADATA_SCRUB, MAX_METADATA_SCRUB)),
            lane,
        };
        let (started, outcome) = oneshot::channel();
        self.quorum_thread = Some(host.spawn("quorum", async move {
            if started.send(Quorum::start(options).await).is_ok() {
                std::future::pending().await
            }
        })?);
        let quorum = outcome.await.unwrap_or(Err(QuorumError::Stopped))?;
        Ok(self.quorum.insert(quorum).clone())
    }

    fn start_data_dirs(
        &mut self,
        config: &Config,
        host: &Host,
        locked: LockedDirs,
    ) -> Result<DataDirs, Cause> {
        let mut data_dirs = Vec::new();
        for (id, storage) in locked.data_dirs {
            storage.set_max_open_files(Descriptors::share(config).files_per_data_dir);
            storage.set_max_producers(config.max_producers / config.log_dirs.len());
            storage.set_tail_bytes(config.tail_bytes / config.log_dirs.len());
            // A failed disk under the ring ends the process, and other directories must outlive it.
            storage.set_ring_bytes(if config.log_dirs.len() == 1 { config.tail_bytes } else { 0 });
            let reserve_bytes = config.disk_reserve_bytes;
            storage.set_journal_bytes(config.journal_bytes, reserve_bytes.saturating_mul(2));
            let pools = IoPools::new(host, data_dirs.len(), config)?;
            self.pools.extend(pools.all());
            let syncs = Syncs::new(host, data_dirs.len(), config.log_dirs.len());
            let data_dir = Arc::new(DataDir::new(id, storage, pools, syncs, reserve_bytes));
            for thread in [SyncerThread::First, SyncerThread::Second] {
                let name = format!("syncer-{}", data_dirs.len());
                let syncer = host.spawn(&name, data_dir.clone().run_syncer(thread))?;
                self.syncers.push((data_dir.clone(), syncer));
            }
            data_dirs.push(data_dir);
        }
        Ok(DataDirs { vital: data_dirs[locked.metadata].clone(), all: data_dirs })
    }

    /// `new_isr_updater` is called once the logs are open.
    #[expect(clippy::too_many_arguments, reason = "it wires these together")]
    async fn start_partitions(
        &mut self,
        config: &Arc<Config>,
        host: &Host,
        quorum: &Quorum,
        peers: &Peers,
        partitions: &Arc<Partitions>,
        vital: &DataDir,
        new_isr_updater: impl FnOnce() -> IsrUpdater,
    ) -> Result<(), Cause> {
        if let Some(vitals) = &self.vitals {
            vitals.on_recovering(quorum.clone(), partitions.clone());
        }
        let mut reconciler = Reconciler::new(partitions.clone(), config.clone(), quorum.clone());
        reconciler.recover().await?;
        if let Some(error) = vital.failure() {
            return Err(error.into());
        }
        let isr_updater = new_isr_updater();
        isr_updater.report_recovery().await?;

        let failure = self.failure.clone();
        let fail = move |error| {
            let _only_the_first_counts = failure.set(NodeError::new(error));
        };
        self.upkeep = Some(Upkeep::start(host, config, partitions, peers, vital.id, fail)?);
        let failure = self.failure.clone();
        self.reconciler = Some(host.spawn("reconciler", async move {
            let error = tokio::select! {
                biased;
                error = reconciler.run() => error,
                never = isr_updater.run() => match never {},
            };
            let _only_the_first_counts = failure.set(NodeError::new(error));
        })?);
        Ok(())
    }

    async fn start_coordinators(
        &mut self,
        config: &Config,
        host: &Host,
        partitions: &Arc<Partitions>,
        quorum: &Quorum,
        peers: &Peers,
    ) -> Result<(GroupCoordinator, TransactionCoordinator), Cause> {
        let (partitions, quorum) = (partitions.clone(), quorum.clone());
        let groups =
            GroupCoordinator::new(host.clone(), partitions.clone(), quorum.clone(), config);
        let transactions = TransactionCoordinator::new(
            host.clone(),
            partitions,
            quorum,
            peers,
            groups.clone(),
            config,
        );
        groups.start(&mut self.coordinators).await?;
        transactions.start(&mut self.coordinators).await?;
        Ok((groups, transactions))
    }

    fn start_revocations(
        &mut self,
        config: &Config,
        host: &Host,
        quorum: &Quorum,
    ) -> Result<Arc<Revocations>, Cause> {
        let revocations = Arc::new(Revocations::new(quorum.clone()));
        if config.security.all_sasl().next().is_some() {
            let work = revocations.clone();
            self.revoker = Some(host.spawn("revoker", async move { work.run().await })?);
        }
        Ok(revocations)
    }

    /// Unfences the node, whose logs are open, and keeps it so.
    async fn join(
        &mut self,
        host: &Host,
        quorum: &Quorum,
        lifecycle: Lifecycle,
        partitions: &Arc<Partitions>,
    ) -> Result<(), Cause> {
        lifecycle.unfence().await?;
        tokio::select! {
            biased;
            _ = partitions.reconciled(quorum.position()) => {}
            _ = self.failure.wait() => return Err(QuorumError::Stopped.into()),
        }
        let (keep, failure) =
            (lifecycle.clone().stay_unfenced(partitions.clone()), self.failure.clone());
        let thread = host.spawn("lifecycle", async move {
            let _only_the_first_counts = failure.set(NodeError::new(keep.await));
        })?;
        self.lifecycle = Some((lifecycle, thread));
        Ok(())
    }
}

fn registration(config: &Config, endpoints: &[Endpoint], locked: &LockedDirs) -> Registration {
    let for_peers = config.peering.as_ref().map(|peering| &peering.advertised);
    Registration {
        node: config.node_id,
        rack: config.rack.clone(),
        endpoints: endpoints.to_vec(),
        directories: locked.data_dirs.iter().map(|(id, _)| *id).collect(),
        cluster_endpoint: for_peers.map(|it| Endpoint::new(PEER_LISTENER, &it.host, it.port)),
        clean_epoch: None,
        min_isr: config.default_min_isr,
        unclean_election: config.default_unclean_election,
    }
}

/// Waits for as long as a disk is too full. After a power cut the journal may hold the only copy of
/// acknowledged records, so no log may open before they are back in their segments.
async fn claim_data_dirs(
    config: &Config,
    host: &Host,
    disk: &Disk,
    pool: &Pool,
) -> Result<LockedDirs, Cause> {
    let (host, disk, paths) = (host.clone(), disk.clone(), config.log_dirs.clone());
    let (node, is_alone) = (config.node_id, config.peering.is_none());
    let claim = move || identity::claim(&host, &disk, &paths, node, is_alone);
    let mut has_warned = false;
    loop {
        match pool.run(claim.clone()).await {
            Err(Cause::Storage(error)) if error.kind() == ErrorKind::Full => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("waiting for room to open the data directories: {error}");
                }
                tokio::time::sleep(ROOM_RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

async fn bind(config: &Config, host: &Host) -> Result<Vec<Listener>, Cause> {
    let mut listeners = Vec::new();
    for (listener, protection) in config.listeners.iter().zip(&config.security.listeners) {
        let bound = listen(host, &listener.bind).await?;
        listeners.push(match &protection.tls {
            Some(tls) => bound.with_tls(tls.server.clone()),
            None => bound,
        });
    }
    Ok(listeners)
}

async fn listen(host: &Host, address: &HostPort) -> Result<Listener, Cause> {
    let bound = Listener::bind(host, &address.host, address.port).await;
    bound.map_err(|error| Cause::Listen { address: address.to_string(), error })
}

/// What clients are told. A port of 0 stands for the one that the system chose.
fn endpoints(config: &Config, bound: &[SocketAddr]) -> Vec<Endpoint> {
    let endpoint = |(listener, bound): (&crate::config::Listener, &SocketAddr)| {
        let address = listener.advertised.as_ref().unwrap_or(&listener.bind);
        let port = if address.port == 0 { bound.port() } else { address.port };
        Endpoint::new(&listener.name, &address.host, port)
    };
    config.listeners.iter().zip(bound).map(endpoint).collect()
}

fn server_options(config: &Config) -> ServerOptions {
    let (connections, security) = (&config.connections, &config.security);
    let options = ServerOptions::default();
    (connections
        .max_per_second
        .into_iter()
        .fold(options, ServerOptions::max_connections_per_second))
    .processors(config.network_threads)
    .max_connections_per_address(connections.max_per_address, connections.address_overrides.clone())
    .probation(security.max_unauthenticated_request_bytes, security.authentication_timeout)
    .max_connections(Descriptors::share(config).connections)
    .max_frame_bytes(config.max_request_bytes)
    .memory_budget_bytes(config.memory_budget_bytes)
    .idle_timeout(config.max_idle)
    .socket_buffer_bytes(config.send_buffer_bytes, config.receive_buffer_bytes)
}
