//! From files, pairs and flags to a [`Config`].

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use ottla_ids::NodeId;

use super::error::{Given, Origin, Shown};
use super::key::FOR_EVER;
use super::layer::Layer;
use super::spec::{self, Status, trim};
use super::stored::UnreadableLog;
use super::{
    Config, ConfigError, Connections, Groups, Peering, Security, capacity, environment, foreign,
    levels, listeners, obsolete, overrides, properties, table,
};
use ottla_quorum::METADATA_LOG;

const MAX_DEFAULT_NETWORK_THREADS: usize = 8;
const MAX_LOG_DIRS: usize = 256;

/// Gathers the settings of a node. Nothing but syntax and encoding is checked before
/// [`build`](Self::build).
///
/// Among [`file`](Self::file), [`environment`](Self::environment) and [`set`](Self::set) the later
/// call wins. The other methods stand for the flags of the command line, and win over all three.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ConfigBuilder {
    given: BTreeMap<String, Given>,
    /// What the files said, whether or not it has been overridden since.
    in_files: BTreeMap<String, Given>,
    /// From an image or a package, for keys that nothing else sets.
    defaults: Vec<Given>,
    data_dir: Option<PathBuf>,
    addresses: listeners::Flags,
    cluster_addresses: listeners::Flags,
    peers: Option<Given>,
    http: Option<Given>,
    node_id: Option<i32>,
}

impl ConfigBuilder {
    /// Reads a `server.properties` of at most 1 MiB, in UTF-8, or in UTF-16 with a byte-order mark.
    /// Blocks.
    ///
    /// # Errors
    /// When the file cannot be read, is too large, is not text, or has a setting that does not
    /// decode or has a malformed `\u` escape.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        for given in properties::read(path.as_ref())? {
            self.in_files.insert(given.name.clone(), given.clone());
            self.given.insert(given.name.clone(), given);
        }
        Ok(self)
    }

    /// Reads the settings among `variables`, such as [`std::env::vars_os`]. `KAFKA_LOG_DIRS` and
    /// `KAFKA_CFG_LOG_DIRS` both set `log.dirs`, and the second wins. Variables that are meant for
    /// something else, like `KAFKA_HEAP_OPTS`, are passed over. `OTTLA_DEFAULT_LOG_DIRS` only
    /// replaces the default, so any other source wins over it.
    ///
    /// # Errors
    /// When the value of a key that Ottla reads is not UTF-8.
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, ConfigError> {
        let environment::Variables { settings, defaults } = environment::read(variables)?;
        self.defaults.extend(defaults);
        self.given.extend(settings.into_iter().map(|given| (given.name.clone(), given)));
        Ok(self)
    }

    /// Sets one key, by its name in Kafka. The value is taken as it is, with no escapes.
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let name = trim(key.as_ref());
        self.given.insert(name.to_owned(), Given::direct(name, value.as_ref()));
        self
    }

    /// Keeps all data in this one directory.
    pub fn data_dir(self, path: impl AsRef<Path>) -> Self {
        Self { data_dir: Some(path.as_ref().to_owned()), ..self }
    }

    /// Binds the first listener for clients to `HOST:PORT`, and forgets the address that the other
    /// settings advertise for it. Port 0 takes any free port.
    pub fn listen(mut self, address: &str) -> Self {
        self.addresses.listen = Some(Given::direct("--listen", address));
        self
    }

    /// Tells the clients of the first listener to connect to `HOST:PORT`.
    pub fn advertise(mut self, address: &str) -> Self {
        self.addresses.advertise = Some(Given::direct("--advertise", address));
        self
    }

    /// Makes the node one of a cluster, whose voters are `ID@HOST:PORT,...`. A voter listens for
    /// the others at its address in this list.
    pub fn peers(self, voters: &str) -> Self {
        Self { peers: Some(Given::direct("--peers", voters)), ..self }
    }

    /// Listens for the other nodes at `HOST:PORT`. A node that is no voter needs this.
    pub fn cluster_listen(mut self, address: &str) -> Self {
        self.cluster_addresses.listen = Some(Given::direct("--cluster-listen", address));
        self
    }

    /// Tells the other nodes to connect to `HOST:PORT`, unless the list of voters tells them.
    pub fn cluster_advertise(mut self, address: &str) -> Self {
        self.cluster_addresses.advertise = Some(Given::direct("--cluster-advertise", address));
        self
    }

    /// Serves `/livez`, `/readyz` and `/metrics` at `HOST:PORT`. Port 0 takes any free port.
    pub fn http(self, address: &str) -> Self {
        Self { http: Some(Given::direct("--http", address)), ..self }
    }

    /// Sets `node.id`, which is 0 or more, and which no other node of the cluster may have.
    pub fn node_id(self, id: i32) -> Self {
        Self { node_id: Some(id), ..self }
    }

    /// Checks every setting. Blocks to read the certificates and passwords that they name, and to
    /// resolve the hosts in `max.connections.per.ip.overrides`. Opens no port and writes nothing.
    ///
    /// # Errors
    /// On the first setting that is malformed, contradicts another, asks for security or durability
    /// that Ottla cannot give, or is a variable that takes away a file's protection. Those that are
    /// unknown, or merely do nothing, become [`warnings`](Config::warnings).
    pub fn build(mut self) -> Result<Config, ConfigError> {
        let mut warnings = overrides::check(&self.in_files, &self.given)?;
        let (mut settings, without_effect) = check(&mut self.given, &mut warnings)?;
        if let Some(id) = self.node_id {
            settings.set(table::NODE_ID, Given::direct("--node-id", id.to_string()))?;
        }
        if let Some(flag) = self.http {
            settings.set(table::HTTP, flag)?;
        }
        if let Some(flag) = self.peers {
            settings.set(table::VOTERS, flag)?;
        }
        obsolete::check(&self.given, &settings, &self.addresses)?;
        let defaults = defaults(self.defaults)?;
        let listeners =
            listeners::resolve(&mut settings, &defaults, &self.addresses, &mut warnings)?;
        settings.fill_from(&defaults);
        let log_dirs = log_dirs(&settings, self.data_dir, &mut warnings)?;
        check_no_data_is_left_behind(&settings, &defaults, &log_dirs)?;
        let node_id = NodeId::new(settings.get(table::NODE_ID));
        let peering = Peering::read(&settings, &self.cluster_addresses, node_id)?;
        if let Some(peering) = &peering {
            peering.imply_defaults(&mut settings)?;
        }
        levels::check_defaults(&settings)?;
        capacity::fit_memory(&mut settings)?;
        let security = Security::read(
            &settings,
            &mut self.given,
            &listeners,
            peering.as_ref(),
            &mut warnings,
        )?;
        let foreign = foreign::listed(&self.given);
        warnings.extend(foreign::warnings(self.given.into_values(), without_effect));

        Ok(Config {
            node_id,
            rack: Some(settings.get(table::RACK)).filter(|rack| !rack.is_empty()),
            log_dirs,
            listeners,
            peering,
            liveness: super::peering::liveness(&settings)?,
            replica_lag_time_max: settings.get(table::REPLICA_LAG),
            replica_fetch_wait_max: replica_fetch_wait(&settings)?,
            replica_fetch_max_bytes: settings.get(table::REPLICA_FETCH_MAX),
            replica_fetch_response_max_bytes: settings.get(table::REPLICA_RESPONSE_MAX),
            replica_fetch_backoff: settings.get(table::REPLICA_BACKOFF),
            replica_socket_timeout: settings.get(table::REPLICA_TIMEOUT),
            default_min_isr: settings.get(table::MIN_INSYNC_REPLICAS),
            default_unclean_election: settings.get(table::UNCLEAN_ELECTION),
            network_threads: settings.get(table::NETWORK_THREADS).unwrap_or_else(|| {
                let cores = thread::available_parallelism().map_or(1, NonZero::get);
                cores.min(MAX_DEFAULT_NETWORK_THREADS)
            }),
            io_threads: settings.get(table::IO_THREADS),
            queued_max_requests: settings.get(table::QUEUED_REQUESTS),
            memory_budget_bytes: capacity::memory_budget_bytes(&settings),
            max_request_bytes: settings.get(table::MAX_REQUEST),
            send_buffer_bytes: settings.get(table::SEND_BUFFER),
            receive_buffer_bytes: settings.get(table::RECEIVE_BUFFER),
            connections: Connections::read(&settings, &security)?,
            security,
            max_producers: settings.get(table::MAX_PRODUCERS),
            max_idle: settings.get(table::MAX_IDLE).unwrap_or(FOR_EVER),
            auto_create_topics: settings.get(table::AUTO_CREATE),
            delete_topic_enable: settings.get(table::DELETE_TOPICS),
            default_partitions: default_partitions(&settings)?,
            default_replication_factor: settings.get(table::REPLICATION_FACTOR),
            max_partitions: settings.get(table::MAX_PARTITIONS),
            fetch_max_bytes: settings.get(table::FETCH_MAX),
            producer_id_expiration: settings.get(table::PRODUCER_EXPIRATION),
            producer_id_expiration_check_interval: settings.get(table::PRODUCER_EXPIRATION_CHECK),
            max_transaction_timeout: settings.get(table::MAX_TRANSACTION_TIMEOUT),
            transactional_id_expiration: settings.get(table::TRANSACTIONAL_ID_EXPIRATION),
            max_transactional_ids: settings.get(table::MAX_TRANSACTIONAL_IDS),
            checkpoint_interval: settings.get(table::CHECKPOINT_INTERVAL),
            journal_bytes: settings.get(table::JOURNAL_BYTES),
            tail_bytes: settings.get(table::TAIL_BYTES),
            write_cache_bytes: settings.get(table::WRITE_CACHE_BYTES),
            scrub_interval: settings.get(table::SCRUB_INTERVAL),
            disk_reserve_bytes: settings.get(table::DISK_RESERVE),
            retention_check_interval: settings.get(table::RETENTION_CHECK),
            cleaner_enable: settings.get(table::CLEANER),
            cleaner_backoff: settings.get(table::CLEANER_BACKOFF),
            cleaner_buffer_bytes: settings.get(table::CLEANER_BUFFER),
            fetch_session_slots: settings.get(table::FETCH_SESSIONS),
            max_described_partitions: settings.get(table::DESCRIBED_PARTITIONS),
            http: listeners::http(&settings)?,
            partition_metrics: settings.get(table::PARTITION_METRICS),
            groups: Groups::read(&settings)?,
            settings,
            foreign,
            unreadable_log: UnreadableLog::default(),
            warnings,
        })
    }
}

/// Takes the table's settings out of `given`, and checks each by itself. Also names those that have
/// no effect.
fn check(
    given: &mut BTreeMap<String, Given>,
    warnings: &mut Vec<String>,
) -> Result<(Layer, Vec<String>), ConfigError> {
    let mut settings = Layer::default();
    let mut without_effect = Vec::new();
    for (name, key) in table::broker_names() {
        let Some(given) = given.remove(name) else { continue };
        let older = settings.own(key).cloned().map(|value| (value, settings.given(key)));
        settings.set(key, given)?;
        if let Some((_, older)) = older.filter(|(value, _)| settings.own(key) != Some(value)) {
            // Kafka lets the newer name win, except where a node's identity is in doubt.
            if key.name == table::NODE_ID.name {
                return Err(older.refuse(format_args!("{name} differs; remove one of them")));
            }
            warnings
                .push(format!("{}{} is ignored, since {name} is set", older.origin, older.name));
        }
        if key.status == Status::NoEffect {
            without_effect.push(settings.given(key).origin.spelling(name));
        }
    }
    settings.convert_units();
    Ok((settings, without_effect))
}

fn defaults(all: Vec<Given>) -> Result<Layer, ConfigError> {
    let mut defaults = Layer::default();
    for given in all {
        let Some((_, key)) = table::broker_names().find(|(name, _)| *name == given.name) else {
            let known = table::broker_names().map(|(name, _)| name);
            return Err(ConfigError::new(
                &given.origin,
                spec::unknown(&given.name, "broker", known),
            ));
        };
        defaults.set(key, given)?;
    }
    defaults.convert_units();
    Ok(defaults)
}

/// An image's volume may hold the node's data while a file names another directory, which is empty
/// and may vanish with the container. Starting there would look like the loss of every topic.
fn check_no_data_is_left_behind(
    settings: &Layer,
    defaults: &Layer,
    chosen: &[PathBuf],
) -> Result<(), ConfigError> {
    let given = settings.given(table::LOG_DIRS);
    // Only `log.dirs` itself, from a variable or a flag, has always replaced the image's directory.
    let is_deliberate =
        given.name == table::LOG_DIRS.name && !matches!(given.origin, Origin::Line(..));
    if !defaults.is_set(table::LOG_DIRS) || is_deliberate {
        return Ok(());
    }
    let has_data = |dir: &Path| dir.join(METADATA_LOG).exists();
    match defaults.get(table::LOG_DIRS).iter().find(|dir| has_data(dir.as_ref())) {
        Some(dir) if !chosen.iter().any(|dir| has_data(dir)) => Err(given.refuse(format_args!(
            "there is no data here, but there is in {}; name that directory, or move its contents",
            Shown(dir)
        ))),
        _ => Ok(()),
    }
}

fn log_dirs(
    settings: &Layer,
    flag: Option<PathBuf>,
    warnings: &mut Vec<String>,
) -> Result<Vec<PathBuf>, ConfigError> {
    let (dirs, given) = match flag {
        Some(dir) => {
            let Given { name, text, origin } = settings.given(table::LOG_DIRS);
            if matches!(origin, Origin::Line(..)) && Path::new(trim(&text)) != dir {
                warnings.push(format!("{origin}{name} is overridden by --data-dir"));
            }
            (vec![dir.clone()], Given::direct("--data-dir", dir.to_string_lossy()))
        }
        None => {
            let dirs = settings.get(table::LOG_DIRS).into_iter().map(PathBuf::from).collect();
            (dirs, settings.given(table::LOG_DIRS))
        }
    };
    if !(1..=MAX_LOG_DIRS).contains(&dirs.len()) {
        return Err(given.refuse(format_args!("name from 1 to {MAX_LOG_DIRS} directories")));
    }
    let mut seen: Vec<PathBuf> = Vec::new();
    for dir in &dirs {
        let dir = std::path::absolute(dir)
            .map_err(|error| given.refuse(format_args!("{error}; name a directory")))?;
        if seen.iter().any(|other| is_within(&dir, other) || is_within(other, &dir)) {
            return Err(given.refuse(format_args!(
                "{} repeats or overlaps another of the directories; keep them apart",
                Shown(&dir.to_string_lossy())
            )));
        }
        seen.push(dir);
    }
    Ok(dirs)
}

/// Judges by the names alone. The lock on each directory catches what links and `..` hide.
fn is_within(inner: &Path, outer: &Path) -> bool {
    inner.strip_prefix(outer).is_ok_and(|rest| rest.iter().all(|part| part != ".."))
}

fn replica_fetch_wait(settings: &Layer) -> Result<Duration, ConfigError> {
    let wait = settings.get(table::REPLICA_FETCH_WAIT);
    if wait >= settings.get(table::REPLICA_LAG) {
        let advice = format!("use more than {}", settings.given(table::REPLICA_FETCH_WAIT));
        return Err(settings.refuse(table::REPLICA_LAG, advice));
    }
    Ok(wait)
}

fn default_partitions(settings: &Layer) -> Result<i32, ConfigError> {
    let (partitions, max) = (settings.get(table::PARTITIONS), settings.get(table::MAX_PARTITIONS));
    if usize::try_from(partitions).is_ok_and(|partitions| partitions > max) {
        let advice = format!("use at most {max}, or raise {}", table::MAX_PARTITIONS.name);
        return Err(settings.refuse(table::PARTITIONS, advice));
    }
    Ok(partitions)
}
