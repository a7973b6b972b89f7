//! TLS 1.2 and 1.3, by rustls, for both ends of a connection.
//!
//! Read an [`Identity`] and some [`Roots`] from [`Pem`], and have a [`Policy`] make a [`Server`] or
//! a [`Client`] of them. Either turns a plain [`Stream`] into an encrypted one.

mod credentials;
mod pem;
mod session;
mod subject;
mod verifier;

use std::sync::Arc;
use std::{fmt, io};

pub use credentials::{Identity, Roots};
pub use pem::Pem;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::ServerName;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{
    ClientConfig, ClientConnection, ServerConfig, ServerConnection, SupportedCipherSuite,
};
pub(crate) use session::Session;
#[cfg(feature = "server")]
pub(crate) use session::WRITE_BYTES;

use self::verifier::{ClientVerifier, ServerVerifier};
use crate::Stream;
use crate::lock::Lock;

/// Why certificates, keys or options cannot be used. One line, with no secret in it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(why: impl fmt::Display) -> Self {
        Self(why.to_string())
    }
}

/// Which versions and ciphers may be used. The default is all that rustls has, which are all sound.
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    provider: CryptoProvider,
    checks_name: bool,
}

/// What a [`Server`] asks of its clients.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ClientAuth {
    /// No certificate.
    None,
    /// One from these CAs, or none.
    Requested(Roots),
    /// One from these CAs.
    Required(Roots),
}

/// The accepting end. Clones share their certificates, also across [`Self::replace`].
#[derive(Clone, Debug)]
pub struct Server(Arc<Lock<Arc<ServerConfig>>>);

/// The connecting end. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Client(Arc<ClientConfig>);

impl Default for Policy {
    fn default() -> Self {
        Self { provider: cryptography(), checks_name: true }
    }
}

impl Policy {
    /// Leaves out the versions that are not among `names`, which are `TLSv1.2` and `TLSv1.3`.
    /// Unknown names are ignored, and what an earlier call left out does not come back.
    pub fn versions(mut self, names: &[impl AsRef<str>]) -> Self {
        let is_allowed = |suite: &SupportedCipherSuite| {
            let name = match suite {
                SupportedCipherSuite::Tls12(_) => "TLSv1.2",
                SupportedCipherSuite::Tls13(_) => "TLSv1.3",
            };
            names.iter().any(|allowed| allowed.as_ref() == name)
        };
        self.provider.cipher_suites.retain(is_allowed);
        self
    }

    /// Leaves out the cipher suites whose IANA names are not among `names`. Unknown names are
    /// ignored.
    pub fn cipher_suites(mut self, names: &[impl AsRef<str>]) -> Self {
        self.provider.cipher_suites.retain(|suite| {
            let name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
            names.iter().any(|allowed| allowed.as_ref() == name)
        });
        self
    }

    /// Whether a client insists that the server's certificate is for the name that it dialled. If
    /// not, any holder of a trusted certificate can pose as the server. Default: it does.
    pub fn checks_name(self, checks_name: bool) -> Self {
        Self { checks_name, ..self }
    }

    /// A server that shows `identity`.
    ///
    /// # Errors
    /// If no cipher suite is left.
    pub fn server(&self, identity: &Identity, clients: ClientAuth) -> Result<Server, Error> {
        let provider = self.provider()?;
        let is_required = matches!(clients, ClientAuth::Required(_));
        let verifier = match clients {
            ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
            ClientAuth::Requested(roots) | ClientAuth::Required(roots) => {
                let inner = WebPkiClientVerifier::builder_with_provider(
                    roots.store.clone(),
                    provider.clone(),
                );
                let inner = if is_required { inner } else { inner.allow_unauthenticated() };
                Arc::new(ClientVerifier { inner: inner.build().map_err(Error::new)?, roots })
            }
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::new)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key.clone())));
        // Connections are long-lived, so resuming would save little.
        (config.session_storage, config.send_tls13_tickets) =
            (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Server(Arc::new(Lock::new(Arc::new(config)))))
    }

    /// A client that trusts `roots`, and shows `identity` when it is asked for one.
    ///
    /// # Errors
    /// If no cipher suite is left.
    pub fn client(&self, roots: &Roots, identity: Option<&Identity>) -> Result<Client, Error> {
        let provider = self.provider()?;
        let inner =
            WebPkiServerVerifier::builder_with_provider(roots.store.clone(), provider.clone());
        let inner = inner.build().map_err(Error::new)?;
        let verifier =
            ServerVerifier { inner, roots: roots.clone(), checks_name: self.checks_name };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::new)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(it) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it.key.clone())))
            }
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(Client(Arc::new(config)))
    }

    fn provider(&self) -> Result<Arc<CryptoProvider>, Error> {
        if self.provider.cipher_suites.is_empty() {
            return Err(Error::new(
                "no cipher suite is left; allow TLS 1.3, or 1.2 with ECDHE and AES-GCM or ChaCha20",
            ));
        }
        Ok(Arc::new(self.provider.clone()))
    }
}

impl Server {
    /// Shakes hands. The deadline is the caller's to set.
    ///
    /// # Errors
    /// [`io::ErrorKind::InvalidData`] if either end refuses the other, or else the socket's. A
    /// stream that is encrypted already is refused too.
    pub async fn accept(&self, stream: Stream) -> io::Result<Stream> {
        let config = self.0.lock().clone();
        secure(stream, ServerConnection::new(config).map_err(io::Error::other)?.into()).await
    }

    /// Has later handshakes go as `newer`'s would. Connections that are open stay so.
    pub fn replace(&self, newer: &Self) {
        let config = newer.0.lock().clone();
        *self.0.lock() = config;
    }
}

impl Client {
    /// Shakes hands with the server that was dialled as `name`. The deadline is the caller's to
    /// set.
    ///
    /// # Errors
    /// As for [`Server::accept`]. Under TLS 1.3, a server's refusal of the client's certificate
    /// shows only at the first read.
    pub async fn connect(&self, stream: Stream, name: &str) -> io::Result<Stream> {
        let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
        let name = ServerName::try_from(name.to_owned()).map_err(invalid)?;
        let tls = ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?;
        secure(stream, tls.into()).await
    }
}

/// `ring` builds in seconds with any C compiler. It lacks post-quantum key exchange, for which
/// rustls deprecates it.
#[allow(deprecated)]
fn cryptography() -> CryptoProvider {
    let mut provider = ring::default_provider();
    // A client sends a key for its first group, and `ring`'s P-384 is by far the slowest.
    provider.kx_groups.sort_by_key(|group| group.name() == rustls::NamedGroup::secp384r1);
    provider
}

async fn secure(mut stream: Stream, tls: rustls::Connection) -> io::Result<Stream> {
    if stream.session.is_some() {
        return Err(io::Error::other("the stream is encrypted already"));
    }
    stream.session = Some(Session::negotiate(tls, &mut stream.socket).await?);
    Ok(stream)
}
