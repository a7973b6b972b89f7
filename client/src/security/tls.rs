//! The CAs that a client trusts, and the certificate that it presents.

use std::fmt;
use std::path::PathBuf;

use ottla_network::tls::{self, Identity, Pem, Policy, Roots};
use ottla_sasl::Secret;

use crate::error::quoted;
use crate::{Error, Result};

/// How a client encrypts its connections. Files are PEM, and are read once, as the client is made.
///
/// ```no_run
/// use ottla_client::{Client, Tls};
///
/// # async fn example() -> ottla_client::Result<()> {
/// let tls = Tls::ca_file("ca.pem").identity_files("app.pem", "app.key");
/// let client = Client::builder("k1:9093").tls(tls).connect().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Tls {
    /// `None` is the system's.
    pub(super) roots: Option<PemSource>,
    pub(super) certificate: Option<PemSource>,
    pub(super) key: Option<PemSource>,
    pub(super) key_password: Option<Secret>,
    pub(super) checks_name: bool,
}

#[derive(Clone, Debug)]
pub(super) enum PemSource {
    File(PathBuf),
    Text(Secret),
}

impl Tls {
    /// Trusts the operating system's CAs.
    pub fn system_roots() -> Self {
        Self { roots: None, certificate: None, key: None, key_password: None, checks_name: true }
    }

    /// `ssl.ca.location`: trusts the CAs in this file, or in every file of this directory,
    /// and no others. A broker's own self-signed certificate may be among them.
    pub fn ca_file(path: impl Into<PathBuf>) -> Self {
        Self { roots: Some(PemSource::File(path.into())), ..Self::system_roots() }
    }

    /// Trusts the CAs in this text, and no others.
    pub fn ca_pem(pem: impl Into<String>) -> Self {
        Self { roots: Some(PemSource::Text(pem.into().into())), ..Self::system_roots() }
    }

    /// `ssl.certificate.location` and `ssl.key.location`: presents this certificate to a broker
    /// that asks for one. Both may be one file.
    pub fn identity_files(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        let [certificate, key] =
            [certificate.into(), key.into()].map(|it| Some(PemSource::File(it)));
        Self { certificate, key, ..self }
    }

    /// Like [`Self::identity_files`], for texts that are at hand.
    pub fn identity_pem(self, certificate: impl Into<String>, key: impl Into<String>) -> Self {
        let [certificate, key] =
            [certificate.into(), key.into()].map(|it| Some(PemSource::Text(it.into())));
        Self { certificate, key, ..self }
    }

    /// `ssl.key.password`: for a key that is encrypted.
    pub fn key_password(self, password: impl Into<String>) -> Self {
        Self { key_password: Some(password.into().into()), ..self }
    }

    /// Blocks.
    pub(super) fn load(&self) -> Result<tls::Client> {
        let roots = match &self.roots {
            Some(source @ PemSource::File(path)) if path.is_dir() => {
                Roots::in_directory(path).map_err(|why| source.error(why))?
            }
            Some(source) => Roots::new(&source.read()?).map_err(|why| source.error(why))?,
            None => Roots::system().map_err(|why| Error::config(why.to_string()))?,
        };
        let identity =
            match (&self.certificate, &self.key) {
                (Some(certificate), key) => {
                    let key = key.as_ref().unwrap_or(certificate);
                    let password = self.key_password.as_ref().map(Secret::expose);
                    let identity = Identity::new(&certificate.read()?, &key.read()?, password);
                    Some(identity.map_err(|why| {
                        key.error(why).context("the client's certificate and key")
                    })?)
                }
                (None, Some(key)) => return Err(key.error("the key has no certificate; name one")),
                (None, None) => None,
            };
        let client =
            Policy::default().checks_name(self.checks_name).client(&roots, identity.as_ref());
        client.map_err(|why| Error::config(why.to_string()))
    }
}

impl PemSource {
    fn read(&self) -> Result<Pem> {
        let pem = match self {
            Self::File(path) => Pem::read(path),
            Self::Text(text) => Pem::parse(text.expose().as_bytes()),
        };
        pem.map_err(|why| self.error(why))
    }

    fn error(&self, why: impl fmt::Display) -> Error {
        match self {
            Self::File(path) => {
                Error::config(format!("{}: {why}", quoted(&path.to_string_lossy())))
            }
            Self::Text(_) => Error::config(format!("a PEM text: {why}")),
        }
    }
}
