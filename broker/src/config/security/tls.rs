//! A listener's certificates, which can be read again while it serves.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ottla_network::tls::{self, ClientAuth, Identity, Pem, Policy, Roots};
use ottla_sasl::Secret;

use super::PrincipalMappingRules;
use crate::config::key::Key;
use crate::config::layer::Layer;
use crate::config::{ConfigError, table};

#[derive(Debug)]
pub(crate) struct Tls {
    pub(crate) listener: String,
    pub(crate) names: PrincipalMappingRules,
    /// Always shows the certificate of `current`.
    pub(crate) server: tls::Server,
    settings: Layer,
    role: Role,
    current: Mutex<Loaded>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Clients,
    /// Nodes authenticate by their certificates (mTLS).
    Peers,
    /// Nodes authenticate by SASL, and TLS only encrypts.
    PeersWithSasl,
}

#[derive(Debug)]
struct Loaded {
    stores: Stores,
    server: tls::Server,
    /// For the other nodes' listeners.
    client: Option<tls::Client>,
    subject: String,
}

#[derive(Debug, PartialEq)]
struct Stores {
    key: Pem,
    chain: Pem,
    trusted: Option<Pem>,
}

impl Tls {
    pub(super) fn for_clients(listener: &str, settings: Layer) -> Result<Self, ConfigError> {
        Self::new(listener, settings, Role::Clients)
    }

    pub(super) fn new(listener: &str, settings: Layer, role: Role) -> Result<Self, ConfigError> {
        let names = PrincipalMappingRules::parse(&settings.get(table::PRINCIPAL_MAPPING_RULES));
        let names =
            names.map_err(|advice| settings.refuse(table::PRINCIPAL_MAPPING_RULES, advice))?;
        let loaded = Stores::read(listener, &settings, role)?.load(&settings, role)?;
        let (listener, server) = (listener.to_owned(), loaded.server.clone());
        Ok(Self { listener, names, server, settings, role, current: Mutex::new(loaded) })
    }

    /// Takes up what the files hold now, and says whether that is new. After an error the listener
    /// goes on as before. Blocks.
    pub(crate) fn reload(&self) -> Result<bool, ConfigError> {
        let stores = Stores::read(&self.listener, &self.settings, self.role)?;
        if stores == self.current().stores {
            return Ok(false);
        }
        let loaded = stores.load(&self.settings, self.role)?;
        self.server.replace(&loaded.server);
        *self.current() = loaded;
        Ok(true)
    }

    /// `None` on a listener for clients.
    pub(crate) fn client(&self) -> Option<tls::Client> {
        self.current().client.clone()
    }

    /// Of this node's own certificate.
    pub(crate) fn subject(&self) -> String {
        self.current().subject.clone()
    }

    /// Whether the setting `name` is this listener's own for a store, and `path` is that store.
    pub(crate) fn is_store(&self, name: &str, path: &str) -> bool {
        [table::KEYSTORE, table::TRUSTSTORE].iter().any(|key| {
            name.eq_ignore_ascii_case(&format!("listener.name.{}.{}", self.listener, key.name))
                && self.settings.get(key) == path
        })
    }

    pub(super) fn requires_certificate(&self) -> bool {
        self.settings.get(table::CLIENT_AUTH) == "required"
    }

    fn current(&self) -> MutexGuard<'_, Loaded> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stores {
    fn read(listener: &str, settings: &Layer, role: Role) -> Result<Self, ConfigError> {
        let lacks = |key: &Key<String>, what| {
            settings.refuse(
                key,
                format_args!("listener {listener} uses TLS; name a PEM file with {what}"),
            )
        };
        let (key, chain) =
            match (pem(settings, table::KEY, table::KEYSTORE)?, inline(settings, table::CHAIN)?) {
                (Some(key), chain) => (key.clone(), chain.unwrap_or(key)),
                (None, _) => return Err(lacks(table::KEYSTORE, "its key and its certificate")),
            };
        let mut trusted = None;
        if role != Role::Clients || settings.get(table::CLIENT_AUTH) != "none" {
            // Java would fall back on the public CAs, which issue certificates to anyone.
            let found = pem(settings, table::TRUSTED, table::TRUSTSTORE)?;
            trusted = Some(found.ok_or_else(|| lacks(table::TRUSTSTORE, "the CAs to trust"))?);
        }
        Ok(Self { key, chain, trusted })
    }

    fn load(self, settings: &Layer, role: Role) -> Result<Loaded, ConfigError> {
        let blame = |text: &'static Key<Option<Secret>>, file: &'static Key<String>| {
            move |error| {
                let key = if settings.get(text).is_some() { text.spec() } else { file.spec() };
                settings.refuse(key, error)
            }
        };
        let password = settings.get(table::KEY_PASSWORD);
        let identity = Identity::new(&self.chain, &self.key, password.as_ref().map(Secret::expose));
        let identity = identity.map_err(blame(table::KEY, table::KEYSTORE))?;
        if role == Role::Peers && identity.subject().is_empty() {
            let advice = "nodes know each other by subject, so give the certificate a common name";
            return Err(settings.refuse(table::KEYSTORE, advice));
        }
        let roots = self.trusted.as_ref().map(Roots::new).transpose();
        let roots = roots.map_err(blame(table::TRUSTED, table::TRUSTSTORE))?;

        let clients = match (roots.clone(), role, settings.get(table::CLIENT_AUTH).as_str()) {
            (Some(roots), Role::Peers, _) | (Some(roots), _, "required") => {
                ClientAuth::Required(roots)
            }
            (Some(roots), _, "requested") => ClientAuth::Requested(roots),
            _ => ClientAuth::None,
        };
        let (policy, narrowest) = policy(settings);
        let refuse = |error| settings.refuse(narrowest, error);
        let client =
            roots.filter(|_| role != Role::Clients).map(|it| policy.client(&it, Some(&identity)));
        Ok(Loaded {
            server: policy.server(&identity, clients).map_err(refuse)?,
            client: client.transpose().map_err(refuse)?,
            subject: identity.subject().to_owned(),
            stores: self,
        })
    }
}

/// Also gives the key to blame if it allows nothing.
fn policy(settings: &Layer) -> (Policy, &'static Key<Vec<String>>) {
    let policy = Policy::default()
        .versions(&settings.get(table::TLS_VERSIONS))
        .checks_name(!settings.get(table::NAME_CHECK).is_empty());
    match &settings.get(table::CIPHERS)[..] {
        [] => (policy, table::TLS_VERSIONS),
        names => (policy.cipher_suites(names), table::CIPHERS),
    }
}

/// What `text` holds, or else the file that `file` names.
fn pem(
    settings: &Layer,
    text: &Key<Option<Secret>>,
    file: &Key<String>,
) -> Result<Option<Pem>, ConfigError> {
    match (inline(settings, text)?, settings.get(file).as_str()) {
        (found, "") => Ok(found),
        (None, path) => {
            Pem::read(Path::new(path)).map(Some).map_err(|why| settings.refuse(file, why))
        }
        (Some(_), _) => {
            Err(settings.refuse(file, format_args!("{} is set too; remove one", text.name)))
        }
    }
}

fn inline(settings: &Layer, key: &Key<Option<Secret>>) -> Result<Option<Pem>, ConfigError> {
    let parsed = settings.get(key).map(|text| Pem::parse(text.expose().as_bytes()));
    parsed.transpose().map_err(|why| settings.refuse(key, why))
}
