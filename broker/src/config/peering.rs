//! Which cluster a node belongs to, and how it keeps up with the other nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_ids::NodeId;
use ottla_quorum::Liveness;

use super::ConfigError;
use super::error::Given;
use super::layer::Layer;
use super::listeners::{self, Flags, HostPort};
use super::spec::{Spec, Value};
use super::table::{self, BOOTSTRAP_SERVERS, ROLES, VOTERS};

/// What Kafka's tools are told that the listener for peers is called.
pub(crate) const PEER_LISTENER: &str = "CONTROLLER";

/// Each change waits for a majority, so more voters would only slow it.
const MAX_VOTERS: usize = 9;
const DEFAULT_REPLICAS: usize = 3;
const DEFAULT_MIN_ISR: usize = 2;
/// The settings that count on other nodes, and their defaults in a cluster. Alone, each is 1.
const CLUSTER_DEFAULTS: [(&Spec, usize); 5] = [
    (table::REPLICATION_FACTOR.spec(), DEFAULT_REPLICAS),
    (table::OFFSETS_REPLICATION_FACTOR.spec(), DEFAULT_REPLICAS),
    (table::TRANSACTIONS_REPLICATION_FACTOR.spec(), DEFAULT_REPLICAS),
    (table::TRANSACTIONS_MIN_ISR.spec(), DEFAULT_MIN_ISR),
    (table::MIN_INSYNC_REPLICAS.spec(), DEFAULT_MIN_ISR),
];
const ALONE: &str = "with no --peers this is a single node";
pub(super) const HOW_TO_JOIN: &str =
    "join the nodes with --peers or controller.quorum.voters, as ID@HOST:PORT,... on each";

/// A node's place in a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Peering {
    /// At least one. A node that is not among them follows the metadata without a vote.
    pub(crate) voters: BTreeMap<NodeId, HostPort>,
    /// Where the node listens for its peers. An empty host means all interfaces.
    pub(crate) bind: HostPort,
    /// Where they reach it.
    pub(crate) advertised: HostPort,
}

impl Peering {
    /// `None` for a node that was told of no voter, and so is alone.
    pub(super) fn read(
        settings: &Layer,
        flags: &Flags,
        node: NodeId,
    ) -> Result<Option<Self>, ConfigError> {
        let voters = voters(settings)?;
        if voters.is_empty() {
            if let Some(flag) = flags.listen.as_ref().or(flags.advertise.as_ref()) {
                return Err(flag.refuse(format_args!("{ALONE}; name the voters there")));
            }
            return check_alone(settings).map(|()| None);
        }

        check_roles(settings, voters.contains_key(&node))?;
        let (mut bind, mut advertised) = listeners::for_controllers(settings)?;
        if let Some(flag) = &flags.listen {
            (bind, advertised) = (Some(listeners::parse_flag(flag)?.0), None);
        }
        if let Some(flag) = &flags.advertise {
            advertised = Some(listeners::parse_flag(flag)?.0);
        }
        let advertised = voters.get(&node).cloned().or(advertised);
        let refuse = |advice| settings.refuse(VOTERS, format_args!("node {node} {advice}"));
        let Some(bind) = bind.or(advertised.clone()) else {
            return Err(refuse("is not among them; add it, or give it --cluster-listen"));
        };
        let advertised = advertised.unwrap_or_else(|| bind.clone());
        if !advertised.is_reachable() {
            return Err(refuse("has no address for its peers; give it --cluster-advertise"));
        }
        Ok(Some(Self { voters, bind, advertised }))
    }

    /// Replicates by default, as far as there are voters to hold the replicas.
    pub(super) fn imply_defaults(&self, settings: &mut Layer) -> Result<(), ConfigError> {
        for (key, wanted) in CLUSTER_DEFAULTS {
            let count = wanted.min(self.voters.len());
            if count > 1 && !settings.is_set(key) {
                settings.set(key, Given::direct(key.name, count.to_string()))?;
            }
        }
        Ok(())
    }
}

pub(super) fn liveness(settings: &Layer) -> Result<Liveness, ConfigError> {
    let heartbeat_interval = settings.get(table::BROKER_HEARTBEAT);
    let session_timeout = settings.get(table::BROKER_SESSION);
    if session_timeout < 2 * heartbeat_interval {
        let advice = format!("use at least twice {}", settings.given(table::BROKER_HEARTBEAT));
        return Err(settings.refuse(table::BROKER_SESSION, advice));
    }
    let rebalances = settings.get(table::LEADER_REBALANCE);
    Ok(Liveness {
        heartbeat_interval,
        session_timeout,
        controller_timeout: settings.get(table::CONTROLLER_TIMEOUT),
        rebalance_interval: rebalances
            .then(|| Duration::from_secs(settings.get(table::LEADER_REBALANCE_CHECK))),
    })
}

fn voters(settings: &Layer) -> Result<BTreeMap<NodeId, HostPort>, ConfigError> {
    let refuse = |advice: &str| settings.refuse(VOTERS, advice);
    let mut voters = BTreeMap::new();
    for item in settings.get(VOTERS) {
        let (id, address) = (item.split_once('@'))
            .and_then(|(id, address)| Some((id.parse().ok().filter(|&id| id >= 0)?, address)))
            .ok_or_else(|| refuse("write each voter as ID@HOST:PORT"))?;
        let address = HostPort::parse(address).map_err(refuse)?;
        if !address.is_reachable() {
            return Err(refuse(&format!("no node can connect to {address}; give a real one")));
        }
        if voters.values().any(|other| *other == address) {
            return Err(refuse(&format!("give {address} to only one node")));
        }
        if voters.insert(NodeId::new(id), address).is_some() {
            return Err(refuse(&format!("name node {id} only once")));
        }
        if voters.len() > MAX_VOTERS {
            return Err(refuse(&format!("name at most {MAX_VOTERS}; further nodes need no vote")));
        }
    }
    Ok(voters)
}

fn check_roles(settings: &Layer, votes: bool) -> Result<(), ConfigError> {
    let Some(Value::List(roles)) = settings.own(ROLES) else { return Ok(()) };
    let advice = match (votes, roles.iter().any(|role| role == "controller")) {
        (true, false) => "a voter is a controller too; use broker,controller",
        (false, true) => "this node is not among the voters; add it there, or use broker",
        _ => return Ok(()),
    };
    Err(settings.refuse(ROLES, advice))
}

/// Refuses settings that count on other nodes. Started alone, each node of a cluster would take
/// writes that the others never see.
fn check_alone(settings: &Layer) -> Result<(), ConfigError> {
    let refuse = |key: &Spec, otherwise: &str| {
        let advice = format_args!("{ALONE}; {HOW_TO_JOIN}, or {otherwise} if it is to be alone");
        Err(settings.refuse(key, advice))
    };
    // A variable that a script left unset must not turn each node into a cluster of its own.
    if settings.is_set(VOTERS) {
        return refuse(VOTERS, "leave this out");
    }
    if settings.is_set(ROLES) && settings.get(ROLES) == ["broker"] {
        return refuse(ROLES, "use broker,controller");
    }
    for (key, _) in CLUSTER_DEFAULTS {
        if matches!(settings.own(key), Some(Value::Int(2..))) {
            return refuse(key, "use 1");
        }
    }
    for server in settings.get(BOOTSTRAP_SERVERS) {
        let server =
            HostPort::parse(&server).map_err(|it| settings.refuse(BOOTSTRAP_SERVERS, it))?;
        if !listeners::is_own_controller(settings, &server)? {
            return refuse(BOOTSTRAP_SERVERS, "name only its own controller listener");
        }
    }
    Ok(())
}
