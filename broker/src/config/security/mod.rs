//! How each listener is protected, and who may do what.

mod peers;
mod principal_mapping;
mod tls;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla_sasl::{Hash, Jaas, Mechanism, Secret, read_password};

use self::peers::PeerProtection;
pub(crate) use self::principal_mapping::PrincipalMappingRules;
pub(crate) use self::tls::Tls;
use super::error::{Given, Shown};
use super::layer::Layer;
use super::spec::{Spec, trim};
use super::{ConfigError, Listener, Peering, environment, listeners, table};
pub(crate) use ottla_peer::SecurityProtocol as Protocol;

/// The principal of a connection that does not authenticate.
pub(crate) const ANONYMOUS: &str = "ANONYMOUS";

/// The settings that are not in the table, by name. Those that a listener takes are removed.
type Rest = BTreeMap<String, Given>;

/// The settings of TLS, SASL, ACLs and quotas. [`crate::security`] applies them.
#[derive(Clone, Debug)]
pub(crate) struct Security {
    /// In the order of the listeners for clients.
    pub(crate) listeners: Vec<Protection>,
    pub(crate) peers: PeerProtection,
    /// `None` lets everyone do everything.
    pub(crate) authorizer: Option<AuthorizerRules>,
    pub(crate) first_user: Option<(String, Secret)>,
    /// Whether that user gets their password at each start, whatever users there are.
    pub(crate) resets_first_user: bool,
    pub(crate) authentication_timeout: Duration,
    pub(crate) max_unauthenticated_request_bytes: usize,
    pub(crate) failure_delay: Duration,
    /// For how long a quota may be used ahead.
    pub(crate) quota_burst: Duration,
}

/// A listener's TLS and SASL.
#[derive(Clone, Debug)]
pub(crate) struct Protection {
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) sasl: Option<Arc<Sasl>>,
}

#[derive(Debug)]
pub(crate) struct Sasl {
    /// At least one.
    pub(crate) mechanisms: Vec<Mechanism>,
    /// The accounts of PLAIN. With none, PLAIN checks the cluster's SCRAM users.
    pub(crate) accounts: BTreeMap<String, Secret>,
    /// For each of `mechanisms`, how soon a client must re-authenticate. Zero is never.
    session_lifetimes: Vec<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct AuthorizerRules {
    /// Each with its `User:`.
    pub(crate) super_users: BTreeSet<String>,
    pub(crate) allows_by_default: bool,
}

impl Security {
    /// Reads the files that the settings name.
    pub(super) fn read(
        settings: &Layer,
        rest: &mut Rest,
        listeners: &[Listener],
        peering: Option<&Peering>,
        warnings: &mut Vec<String>,
    ) -> Result<Self, ConfigError> {
        let (mut protections, mut is_open) = (Vec::new(), false);
        for Listener { name, bind, .. } in listeners {
            let protection = Protection::read(settings, rest, name)?;
            if !protection.authenticates_all() && !bind.is_loopback() {
                is_open = true;
                warnings.push(format!(
                    "{name} listens on {bind} with no authentication, so whoever can reach it gets in"
                ));
            }
            protections.push(protection);
        }
        let authorizer = match settings.get(table::AUTHORIZER).is_empty() {
            true => None,
            false => Some(AuthorizerRules {
                super_users: super_users(settings)?,
                allows_by_default: settings.get(table::ALLOW_BY_DEFAULT),
            }),
        };
        warnings.extend(acl_warning(settings));
        let peers = match peering {
            Some(peering) => {
                if !is_open && protections.iter().any(Protection::authenticates_all) {
                    peers::check_protocol_is_chosen(settings, peering)?;
                }
                peers::read(settings, rest, peering, authorizer.as_ref(), warnings)?
            }
            None => PeerProtection::default(),
        };
        let windows_ahead = settings.get(table::QUOTA_WINDOWS) - 1;
        let (first_user, resets_first_user) =
            (first_user(settings)?, settings.get(table::RESET_FIRST_USER));
        if let (true, Some((name, _)), Some(rules)) = (resets_first_user, &first_user, &authorizer)
            && !rules.super_users.iter().any(|it| it.strip_prefix("User:").unwrap_or(it) == name)
        {
            let advice = "first.user.name is not among super.users; check its spelling, or add it";
            return Err(settings.refuse(table::RESET_FIRST_USER, advice));
        }
        Ok(Self {
            listeners: protections,
            peers,
            authorizer,
            first_user,
            resets_first_user,
            authentication_timeout: settings.get(table::AUTHENTICATION_TIMEOUT),
            max_unauthenticated_request_bytes: settings.get(table::UNAUTHENTICATED_REQUEST_MAX),
            failure_delay: settings.get(table::FAILURE_DELAY),
            quota_burst: Duration::from_secs(settings.get(table::QUOTA_WINDOW)) * windows_ahead,
        })
    }

    /// Of the listeners for clients.
    pub(crate) fn all_sasl(&self) -> impl Iterator<Item = &Sasl> {
        self.listeners.iter().filter_map(|protection| protection.sasl.as_deref())
    }

    /// Whether a user of the cluster can authenticate somewhere with a credential for `hash`.
    pub(crate) fn accepts(&self, hash: Hash) -> bool {
        self.all_sasl().any(|sasl| {
            sasl.mechanisms.contains(&Mechanism::Scram(hash))
                || (sasl.mechanisms.contains(&Mechanism::Plain) && sasl.accounts.is_empty())
        })
    }

    /// Of all listeners, the one for peers too.
    pub(crate) fn all_tls(&self) -> Vec<Arc<Tls>> {
        let of_clients = self.listeners.iter().map(|protection| &protection.tls);
        of_clients.chain([&self.peers.tls]).flatten().cloned().collect()
    }
}

/// The protections that both have.
pub(super) fn shared_protocol(a: Protocol, b: Protocol) -> Protocol {
    Protocol { has_tls: a.has_tls && b.has_tls, has_sasl: a.has_sasl && b.has_sasl }
}

pub(super) fn protocol_named(name: &str) -> Option<Protocol> {
    let all =
        [false, true].map(|has_tls| [false, true].map(|has_sasl| Protocol { has_tls, has_sasl }));
    all.into_iter().flatten().find(|protocol| protocol.to_string() == name)
}

impl Protection {
    fn read(node: &Layer, rest: &mut Rest, name: &str) -> Result<Self, ConfigError> {
        let protocol = listeners::protocol(node, name)?;
        let settings = of_listener(node, rest, name, protocol)?;
        let has_key = settings.is_set(table::KEY) || settings.is_set(table::KEYSTORE);
        if let Some(hint) = rest.get(environment::KEYSTORE_FILENAME)
            && protocol.has_tls
            && !has_key
        {
            return Err(hint.refuse(
                "only Kafka's images read this; name the store in KAFKA_SSL_KEYSTORE_LOCATION, as \
                 PEM. `openssl pkcs12 -in STORE -noenc -out node.pem` converts PKCS #12, and \
                 `keytool -importkeystore -deststoretype PKCS12` turns JKS into that",
            ));
        }
        let tls = protocol.has_tls.then(|| Tls::for_clients(name, settings.clone())).transpose()?;
        let sasl = protocol.has_sasl.then(|| Sasl::read(&settings, rest, name)).transpose()?;
        Ok(Self { tls: tls.map(Arc::new), sasl: sasl.map(Arc::new) })
    }

    fn authenticates_all(&self) -> bool {
        self.sasl.is_some() || self.tls.as_ref().is_some_and(|tls| tls.requires_certificate())
    }
}

impl Sasl {
    fn read(settings: &Layer, rest: &mut Rest, listener: &str) -> Result<Self, ConfigError> {
        let (mechanisms, mut accounts) = (mechanisms(settings)?, BTreeMap::new());
        let mut session_lifetimes = Vec::new();
        for &mechanism in &mechanisms {
            let settings = of_mechanism(settings, rest, listener, mechanism)?;
            let listed = jaas(&settings)?.accounts;
            accounts.extend(listed.into_iter().filter(|_| mechanism == Mechanism::Plain));
            session_lifetimes.push(settings.get(table::SESSION_LIFETIME));
        }
        if let Some(hint) = rest.get(environment::JAAS_FILE)
            && mechanisms.contains(&Mechanism::Plain)
            && accounts.is_empty()
        {
            return Err(hint.refuse(format_args!(
                "JAAS files are not read; put the line within KafkaServer {{ }} in \
                 listener.name.{}.plain.{}",
                listener.to_ascii_lowercase(),
                table::JAAS.name
            )));
        }
        Ok(Self { mechanisms, accounts, session_lifetimes })
    }

    /// How soon a client must re-authenticate, if at all.
    pub(crate) fn session_lifetime(&self, mechanism: Mechanism) -> Option<Duration> {
        let place = self.mechanisms.iter().position(|&it| it == mechanism)?;
        Some(self.session_lifetimes[place]).filter(|it| !it.is_zero())
    }
}

/// The node's settings, under those that begin with `listener.name.NAME.`.
fn of_listener(
    node: &Layer,
    rest: &mut Rest,
    name: &str,
    protocol: Protocol,
) -> Result<Layer, ConfigError> {
    let mut settings = node.clone();
    if protocol.has_sasl {
        settings.set(table::CLIENT_AUTH, Given::direct(table::CLIENT_AUTH.name, "none"))?;
    }
    if protocol != Protocol::default() {
        overlay(&mut settings, rest, name, table::LISTENER)?;
    }
    Ok(settings)
}

/// A listener's settings, under those that begin with `listener.name.NAME.MECHANISM.`.
fn of_mechanism(
    settings: &Layer,
    rest: &mut Rest,
    listener: &str,
    mechanism: Mechanism,
) -> Result<Layer, ConfigError> {
    let (mut settings, scope) = (settings.clone(), format!("{listener}.{}", mechanism.name()));
    let keys = [table::JAAS.spec(), table::PASSWORD_CHECK.spec(), table::SESSION_LIFETIME.spec()];
    overlay(&mut settings, rest, &scope, keys).map(|()| settings)
}

/// Kafka wants the scope in lower case. Passing over another spelling would drop a protection.
fn overlay(
    settings: &mut Layer,
    rest: &mut Rest,
    scope: &str,
    keys: impl IntoIterator<Item = &'static Spec>,
) -> Result<(), ConfigError> {
    for key in keys {
        let name = format!("listener.name.{scope}.{}", key.name);
        let mut found = rest.extract_if(.., |given, _| given.eq_ignore_ascii_case(&name));
        found.try_for_each(|(_, given)| settings.set(key, given))?;
    }
    Ok(())
}

fn mechanisms(settings: &Layer) -> Result<Vec<Mechanism>, ConfigError> {
    let names = settings.get(table::MECHANISMS);
    let known: Option<Vec<_>> =
        names.iter().map(|it| Mechanism::named(&it.to_ascii_uppercase())).collect();
    let advice = "use one or more of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512; Ottla has no others";
    known.filter(|all| !all.is_empty()).ok_or_else(|| settings.refuse(table::MECHANISMS, advice))
}

fn jaas(settings: &Layer) -> Result<Jaas, ConfigError> {
    let parsed = settings.get(table::JAAS).map(|line| Jaas::parse(line.expose())).transpose();
    let jaas = parsed.map_err(|advice| settings.refuse(table::JAAS, advice))?.unwrap_or_default();
    // Taken as it is, a placeholder would be a password that every reader of the template knows.
    let is_placeholder = |it: &Secret| it.expose().starts_with("${") && it.expose().ends_with('}');
    if jaas.accounts.values().chain(jaas.own.iter().map(|own| &own.1)).any(is_placeholder) {
        let advice = "a password is a ${...} placeholder, which is not filled in; write it out";
        return Err(settings.refuse(table::JAAS, advice));
    }
    Ok(jaas)
}

/// For settings that suggest ACLs which are not in force.
fn acl_warning(settings: &Layer) -> Option<String> {
    let (authorizer, allows) = (table::AUTHORIZER, table::ALLOW_BY_DEFAULT);
    let class = settings.get(authorizer);
    if class.starts_with("kafka.security.") && settings.get(allows) {
        Some(format!(
            "ACLs are not read from ZooKeeper, and with {} all is open until they are created again",
            allows.name
        ))
    } else if class.is_empty() && settings.is_set(allows) && !settings.get(allows) {
        Some(format!(
            "{} has no effect, and ACLs are off, without {}",
            allows.name, authorizer.name
        ))
    } else {
        None
    }
}

fn super_users(settings: &Layer) -> Result<BTreeSet<String>, ConfigError> {
    let text = settings.get(table::SUPER_USERS);
    let check = |user: &str| match user.contains(':') {
        true => Ok(user.to_owned()),
        false => {
            Err(settings.refuse(table::SUPER_USERS, format_args!("write User:{}", Shown(user))))
        }
    };
    text.split(';').map(trim).filter(|user| !user.is_empty()).map(check).collect()
}

fn first_user(settings: &Layer) -> Result<Option<(String, Secret)>, ConfigError> {
    let [name, path] = [table::FIRST_USER, table::FIRST_PASSWORD].map(|key| settings.get(key));
    match (name.len(), path.is_empty()) {
        (0, true) if settings.get(table::RESET_FIRST_USER) => {
            return Err(settings.refuse(table::RESET_FIRST_USER, "set first.user.name too"));
        }
        (0, true) => return Ok(None),
        (1..=1024, false) => {}
        (_, true) => {
            return Err(settings.refuse(table::FIRST_USER, "set first.user.password.file too"));
        }
        _ => return Err(settings.refuse(table::FIRST_USER, "give a name of 1 to 1,024 bytes")),
    }
    let password = read_password(path.as_ref());
    Ok(Some((name, password.map_err(|why| settings.refuse(table::FIRST_PASSWORD, why))?)))
}
