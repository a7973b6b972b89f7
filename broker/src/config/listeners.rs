//! Where a node listens, and what it tells clients.

use std::collections::BTreeMap;

pub(crate) use ottla_network::HostPort;

use super::error::Given;
use super::key::Key;
use super::layer::Layer;
use super::security::{Protocol, protocol_named};
use super::spec::trim;
use super::table::{ADVERTISED_LISTENERS, CONTROLLER_LISTENERS, HTTP, LISTENERS, PROTOCOL_MAP};
use super::{ConfigError, PEER_LISTENER};

const MAX_LISTENERS: usize = 32;

/// A socket that clients connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listener {
    /// In upper case.
    pub(crate) name: String,
    /// An empty host means all interfaces, and port 0 any free port.
    pub(crate) bind: HostPort,
    /// `None` means the bound address, which is then not a wildcard.
    pub(crate) advertised: Option<HostPort>,
}

/// The addresses given as flags, for the first listener for clients or the one for peers.
#[derive(Clone, Debug, Default)]
pub(super) struct Flags {
    pub(super) listen: Option<Given>,
    pub(super) advertise: Option<Given>,
}

/// An address, and the setting to blame for it.
type Traced<'a> = (HostPort, &'a Given);

/// A listener whose protocol the settings give.
pub(super) struct Declared {
    pub(super) name: String,
    pub(super) protocol: Protocol,
    pub(super) is_for_peers: bool,
}

/// The listeners for clients. What `settings` leave out about them is filled in from `defaults`.
pub(super) fn resolve(
    settings: &mut Layer,
    defaults: &Layer,
    flags: &Flags,
    warnings: &mut Vec<String>,
) -> Result<Vec<Listener>, ConfigError> {
    let is_implied = !settings.is_set(LISTENERS);
    if is_implied {
        imply_listeners(settings, defaults)?;
    }
    if !settings.is_set(ADVERTISED_LISTENERS) {
        imply_advertised(settings, defaults)?;
    }
    let (bind_given, advertised_given) =
        (settings.given(LISTENERS), settings.given(ADVERTISED_LISTENERS));
    let mut binds = endpoints(settings, LISTENERS)?;
    let mut advertised = BTreeMap::from_iter(endpoints(settings, ADVERTISED_LISTENERS)?);
    binds.retain(|(name, _)| !is_for_controllers(settings, name));
    advertised.retain(|name, _| !is_for_controllers(settings, name));

    let mut listeners = Vec::new();
    for (name, bind) in binds {
        let mut bind = (bind, &bind_given);
        let mut public = advertised.remove(&name).map(|address| (address, &advertised_given));
        if listeners.is_empty() {
            if let Some(flag) = &flags.listen {
                (bind, public) = (parse_flag(flag)?, None);
            }
            public = flags.advertise.as_ref().map(parse_flag).transpose()?.or(public);
        }
        listeners.push(listener(name, bind, public)?);
    }

    let Some(first) = listeners.first() else {
        return Err(bind_given.refuse("add a listener for clients, as NAME://HOST:PORT"));
    };
    if let Some(name) = advertised.keys().next() {
        let advice = format!("{name} is not among the {}; add it there", LISTENERS.name);
        return Err(advertised_given.refuse(advice));
    }
    // Kafka's default is all interfaces, so a file may count on that.
    if is_implied
        && flags.listen.is_none()
        && first.bind.is_loopback()
        && let Some(public) = first.advertised.as_ref().filter(|public| !public.is_loopback())
    {
        warnings.push(format!(
            "clients are sent to {public}, but the node listens on {} alone; set {} or --listen",
            first.bind, LISTENERS.name
        ));
    }
    Ok(listeners)
}

/// Takes the default listeners, unless others are advertised. Then it takes those, as Confluent's
/// image does, on the interface of the first default.
fn imply_listeners(settings: &mut Layer, defaults: &Layer) -> Result<(), ConfigError> {
    let usual = endpoints(defaults, LISTENERS)?;
    let mut advertised = endpoints(settings, ADVERTISED_LISTENERS)?;
    advertised.retain(|(name, _)| !is_for_controllers(settings, name));
    let is_usual = |(name, _): &(String, HostPort)| usual.iter().any(|(other, _)| other == name);
    match usual.first() {
        Some((_, interface)) if !advertised.iter().all(is_usual) => {
            let bind = |(name, public): (String, HostPort)| {
                let is_local = interface.is_loopback() && public.is_loopback();
                let host = if is_local { public.host } else { interface.host.clone() };
                format!("{name}://{}", HostPort { host, port: public.port })
            };
            let text = Vec::from_iter(advertised.into_iter().map(bind)).join(",");
            let origin = settings.given(ADVERTISED_LISTENERS).origin;
            settings.set(LISTENERS, Given { origin, ..Given::direct(LISTENERS.name, text) })
        }
        _ if defaults.is_set(LISTENERS) => settings.set(LISTENERS, defaults.given(LISTENERS)),
        _ => Ok(()),
    }
}

/// Takes the default address of each listener that is still bound as its default is.
fn imply_advertised(settings: &mut Layer, defaults: &Layer) -> Result<(), ConfigError> {
    let binds = BTreeMap::from_iter(endpoints(settings, LISTENERS)?);
    let usual = BTreeMap::from_iter(endpoints(defaults, LISTENERS)?);
    let fits = |name: &String| {
        binds.get(name).zip(usual.get(name)).is_some_and(|(bind, usual)| {
            bind == usual || (bind.is_wildcard() && bind.port == usual.port)
        })
    };
    let fitting = endpoints(defaults, ADVERTISED_LISTENERS)?.into_iter().filter(|it| fits(&it.0));
    let text = Vec::from_iter(fitting.map(|(name, public)| format!("{name}://{public}"))).join(",");
    if text.is_empty() {
        return Ok(());
    }
    settings.set(ADVERTISED_LISTENERS, Given { text, ..defaults.given(ADVERTISED_LISTENERS) })
}

/// Every listener, less those for clients that have no protocol.
pub(super) fn declared(settings: &Layer) -> Result<Vec<Declared>, ConfigError> {
    let mut all = Vec::new();
    for (name, _) in endpoints(settings, LISTENERS)? {
        let is_for_peers = is_for_controllers(settings, &name);
        let protocol = declared_protocol(settings, &name)?.or(is_for_peers.then(Protocol::default));
        all.extend(protocol.map(|protocol| Declared { name, protocol, is_for_peers }));
    }
    Ok(all)
}

/// Where health and metrics are served, if anywhere.
pub(super) fn http(settings: &Layer) -> Result<Option<HostPort>, ConfigError> {
    let address = Some(settings.get(HTTP)).filter(|address| !address.is_empty());
    let parsed = address.map(|address| HostPort::parse(&address));
    parsed.transpose().map_err(|advice| settings.refuse(HTTP, advice))
}

fn listener(
    name: String,
    (bind, bind_given): Traced<'_>,
    advertised: Option<Traced<'_>>,
) -> Result<Listener, ConfigError> {
    match &advertised {
        None if bind.is_wildcard() => Err(bind_given.refuse(format_args!(
            "{name} listens on all interfaces, so say which address clients should use, with \
             --advertise HOST:PORT or {}={name}://HOST:PORT",
            ADVERTISED_LISTENERS.name
        ))),
        Some((address, given)) if !address.is_reachable() => Err(given
            .refuse(format_args!("no client can connect to {address}; give a real host and port"))),
        _ => Ok(Listener { name, bind, advertised: advertised.map(|(address, _)| address) }),
    }
}

pub(super) fn parse_flag(flag: &Given) -> Result<Traced<'_>, ConfigError> {
    Ok((HostPort::parse(trim(&flag.text)).map_err(|advice| flag.refuse(advice))?, flag))
}

/// Parses a list of `NAME://HOST:PORT`.
fn endpoints(
    settings: &Layer,
    key: &Key<Vec<String>>,
) -> Result<Vec<(String, HostPort)>, ConfigError> {
    let mut endpoints: Vec<(String, HostPort)> = Vec::new();
    for item in settings.get(key) {
        let Some((name, address)) =
            item.split_once("://").filter(|(name, _)| HostPort::is_name(name))
        else {
            return Err(settings.refuse(key, "write each listener as NAME://HOST:PORT"));
        };
        let name = name.to_ascii_uppercase();
        if endpoints.iter().any(|(other, _)| *other == name) {
            return Err(settings.refuse(key, format_args!("name {name} only once")));
        }
        let address = HostPort::parse(address).map_err(|advice| settings.refuse(key, advice))?;
        endpoints.push((name, address));
        if endpoints.len() > MAX_LISTENERS {
            return Err(settings.refuse(key, format_args!("name at most {MAX_LISTENERS}")));
        }
    }
    Ok(endpoints)
}

fn is_for_controllers(settings: &Layer, name: &str) -> bool {
    settings.get(CONTROLLER_LISTENERS).iter().any(|other| other.eq_ignore_ascii_case(name))
}

/// Never guesses: serving in the clear a listener that was meant to be secure would expose the
/// data.
pub(super) fn protocol(settings: &Layer, listener: &str) -> Result<Protocol, ConfigError> {
    declared_protocol(settings, listener)?.ok_or_else(|| {
        let advice = format!(
            "{listener} has no protocol; give it SASL_SSL, SSL, SASL_PLAINTEXT or PLAINTEXT in {}, \
             or name it in {}",
            PROTOCOL_MAP.name, CONTROLLER_LISTENERS.name
        );
        settings.refuse(LISTENERS, advice)
    })
}

/// By the map, or else by the listener's name.
pub(super) fn declared_protocol(
    settings: &Layer,
    listener: &str,
) -> Result<Option<Protocol>, ConfigError> {
    let mut mapped = None;
    for item in settings.get(PROTOCOL_MAP) {
        let item = item.to_ascii_uppercase();
        let entry = item
            .split_once(':')
            .and_then(|(name, protocol)| Some((trim(name), protocol_named(trim(protocol))?)));
        let Some((name, protocol)) = entry else {
            let advice =
                "write each as NAME:PROTOCOL, with PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
            return Err(settings.refuse(PROTOCOL_MAP, advice));
        };
        if name == listener && mapped.replace(protocol).is_some() {
            return Err(settings.refuse(PROTOCOL_MAP, format_args!("name {listener} only once")));
        }
    }
    Ok(mapped.or(protocol_named(listener)))
}

/// The name of the listener that the other nodes use.
pub(super) fn peer_listener(settings: &Layer) -> String {
    let names = settings.get(CONTROLLER_LISTENERS);
    names.first().map_or(PEER_LISTENER.to_owned(), |name| name.to_ascii_uppercase())
}

/// The bound and the advertised address of the listener that the other nodes use.
pub(super) fn for_controllers(
    settings: &Layer,
) -> Result<(Option<HostPort>, Option<HostPort>), ConfigError> {
    let names = settings.get(CONTROLLER_LISTENERS);
    let Some(name) = names.first().map(|name| name.to_ascii_uppercase()) else {
        return Ok((None, None));
    };
    let find = |key| Ok(BTreeMap::from_iter(endpoints(settings, key)?).remove(&name));
    Ok((find(LISTENERS)?, find(ADVERTISED_LISTENERS)?))
}

/// Whether `server` is this node's controller listener. Every node of a cluster has the same port,
/// so the host must be one that the node's own listeners name, too.
pub(super) fn is_own_controller(settings: &Layer, server: &HostPort) -> Result<bool, ConfigError> {
    let mut own = endpoints(settings, LISTENERS)?;
    own.extend(endpoints(settings, ADVERTISED_LISTENERS)?);
    let is_localhost = |it: &HostPort| ["localhost", "127.0.0.1", "::1"].contains(&&*it.host);
    let is_own_host = own.iter().any(|(_, address)| {
        address.host.eq_ignore_ascii_case(&server.host)
            || (is_localhost(server) && (is_localhost(address) || address.is_wildcard()))
    });
    let is_own_port = |(name, address): &(String, HostPort)| {
        is_for_controllers(settings, name) && address.port == server.port
    };
    Ok(is_own_host && own.iter().any(is_own_port))
}
