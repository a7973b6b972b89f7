//! How nodes prove to each other that they are nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_ids::NodeId;
use ottla_network::tls;
use ottla_peer::{Certificates, Credentials};
use ottla_sasl::{Mechanism, Secret};

use super::tls::Role;
use super::{
    ANONYMOUS, AuthorizerRules, Protocol, Rest, Tls, jaas, mechanisms, of_listener, of_mechanism,
    super_users,
};
use crate::config::layer::Layer;
use crate::config::{ConfigError, Peering, listeners, table};

/// The default is no protection.
#[derive(Clone, Debug, Default)]
pub(crate) struct PeerProtection {
    pub(crate) tls: Option<Arc<Tls>>,
    /// The user and the password that this node authenticates with.
    pub(crate) credentials: Option<(String, Secret)>,
    /// The accounts that may authenticate as nodes.
    pub(crate) accounts: BTreeMap<String, Secret>,
    super_users: BTreeSet<String>,
}

impl PeerProtection {
    pub(crate) fn to_security(&self) -> ottla_peer::Security {
        let certificates = |tls: &Arc<Tls>| {
            Arc::new(NodeCertificates { tls: tls.clone(), super_users: self.super_users.clone() })
                as _
        };
        let with_accounts =
            |(user, password)| Credentials { user, password, accounts: self.accounts.clone() };
        ottla_peer::Security {
            tls: self.tls.as_ref().map(certificates),
            sasl: self.credentials.clone().map(with_accounts),
        }
    }
}

#[derive(Debug)]
struct NodeCertificates {
    tls: Arc<Tls>,
    super_users: BTreeSet<String>,
}

impl Certificates for NodeCertificates {
    fn server(&self) -> tls::Server {
        self.tls.server.clone()
    }

    fn client(&self) -> tls::Client {
        self.tls.client().expect("the controller listener's certificates are a client's too")
    }

    fn is_node(&self, subject: &str) -> bool {
        let is_super = |user| self.super_users.contains(&format!("User:{user}"));
        subject == self.tls.subject() || self.tls.names.user(subject).is_some_and(is_super)
    }
}

/// For a node whose clients must all authenticate. Whoever poses as a node can read every record
/// and credential, so that port is never left open merely because nobody gave it a protocol.
pub(super) fn check_protocol_is_chosen(node: &Layer, peering: &Peering) -> Result<(), ConfigError> {
    let name = listeners::peer_listener(node);
    if peering.bind.is_loopback() || listeners::declared_protocol(node, &name)?.is_some() {
        return Ok(());
    }
    Err(node.refuse(table::PROTOCOL_MAP, format_args!(
        "clients must authenticate, but anyone who reaches {} could pose as a node; add {name}:SSL \
         or {name}:SASL_SSL, or {name}:PLAINTEXT if only the nodes can reach it",
        peering.bind
    )))
}

pub(super) fn read(
    node: &Layer,
    rest: &mut Rest,
    peering: &Peering,
    authorizer: Option<&AuthorizerRules>,
    warnings: &mut Vec<String>,
) -> Result<PeerProtection, ConfigError> {
    let name = listeners::peer_listener(node);
    let protocol = listeners::declared_protocol(node, &name)?.unwrap_or_default();
    // A lone voter has no replica to talk to, and a node that joins it makes this check itself.
    if !peering.voters.keys().eq([&NodeId::new(node.get(table::NODE_ID))]) {
        check_replication(node, &name, protocol)?;
    }
    if protocol == Protocol::default() {
        let allows_anonymous = |rules: &AuthorizerRules| {
            rules.allows_by_default || rules.super_users.contains(&format!("User:{ANONYMOUS}"))
        };
        if !authorizer.is_none_or(allows_anonymous) {
            return Err(node.refuse(
                table::AUTHORIZER,
                format_args!(
                    "anyone could pose as a node on {name}; give it SSL or SASL in {}",
                    table::PROTOCOL_MAP.name
                ),
            ));
        }
        if !peering.bind.is_loopback() {
            warnings.push(format!(
                "{name} listens on {} with no authentication, so whoever can reach it can pose as a node",
                peering.bind
            ));
        }
    }

    let settings = of_listener(node, rest, &name, protocol)?;
    let mut protection = PeerProtection { super_users: super_users(node)?, ..Default::default() };
    if protocol.has_tls {
        let role = if protocol.has_sasl { Role::PeersWithSasl } else { Role::Peers };
        protection.tls = Some(Arc::new(Tls::new(&name, settings.clone(), role)?));
    }
    if protocol.has_sasl {
        let mechanism = match node.get(table::PEER_MECHANISM).to_ascii_uppercase().as_str() {
            "" => mechanisms(&settings)?[0],
            name => Mechanism::named(name).ok_or_else(|| {
                node.refuse(table::PEER_MECHANISM, "use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
            })?,
        };
        let jaas = jaas(&of_mechanism(&settings, rest, &name, mechanism)?)?;
        let own = jaas.own.filter(|(_, password)| !password.expose().is_empty()).ok_or_else(|| {
            let scope = format!("{name}.{}", mechanism.name()).to_ascii_lowercase();
            node.refuse(table::PROTOCOL_MAP, format_args!(
                "nodes authenticate on {name}; give a username and a password in listener.name.{scope}.{}",
                table::JAAS.name
            ))
        })?;
        let is_super = |user: &str| protection.super_users.contains(&format!("User:{user}"));
        let others = jaas.accounts.into_iter().filter(|(user, _)| is_super(user));
        protection.accounts = others.chain([own.clone()]).collect();
        protection.credentials = Some(own);
    }
    Ok(protection)
}

/// Kafka's replicas use another listener than its controllers. What was meant to protect their
/// records must not be lost because here they use the same.
fn check_replication(node: &Layer, name: &str, ours: Protocol) -> Result<(), ConfigError> {
    let (key, wanted) = match node.get(table::REPLICA_LISTENER).to_ascii_uppercase().as_str() {
        "" => (table::REPLICA_PROTOCOL, super::protocol_named(&node.get(table::REPLICA_PROTOCOL))),
        listener => (table::REPLICA_LISTENER, listeners::declared_protocol(node, listener)?),
    };
    let wanted = wanted.unwrap_or_default();
    // Under TLS, nodes always know each other.
    if !ours.has_tls && (wanted.has_tls || (wanted.has_sasl && !ours.has_sasl)) {
        let advice = format!(
            "replicas use {name}, which is only {ours}; add {name}:{wanted} to {}",
            table::PROTOCOL_MAP.name
        );
        return Err(node.refuse(key, advice));
    }
    Ok(())
}
