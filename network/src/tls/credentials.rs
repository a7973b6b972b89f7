//! One end's own certificate and key, and the CAs that it trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, RootCertStore};

use super::{Error, Pem, cryptography, subject};

/// A certificate, its issuers and its private key. Cheap to clone.
#[derive(Clone)]
#[doc(alias = "keystore")]
pub struct Identity {
    pub(super) key: Arc<CertifiedKey>,
    subject: Arc<str>,
}

/// The trusted certificates. A peer may show one that they issued, or a self-signed one of them.
/// Cheap to clone.
#[derive(Clone, Debug)]
#[doc(alias("CA", "truststore"))]
pub struct Roots {
    pub(super) store: Arc<RootCertStore>,
    certificates: Arc<[CertificateDer<'static>]>,
}

impl Identity {
    /// `chain` starts with the key's own certificate. It may be the same text as `key`.
    ///
    /// # Errors
    /// If either is missing or of no use, if they do not belong together, or if the key is
    /// encrypted with another `password`.
    pub fn new(chain: &Pem, key: &Pem, password: Option<&str>) -> Result<Self, Error> {
        let chain = chain.certificates()?;
        let subject =
            subject::of(&chain[0]).ok_or_else(|| Error::new("the certificate is damaged"))?;
        let key = CertifiedKey::from_der(chain, key.key(password)?, &cryptography());
        let key = key.map_err(|error| match error {
            rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                Error::new("the private key does not belong to the first certificate")
            }
            rustls::Error::InvalidCertificate(why) => Error::new(format_args!(
                "the certificate must be X.509 version 3, as one with a subjectAltName is ({why})"
            )),
            _ => Error::new("the key must be RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"),
        })?;
        Ok(Self { key: Arc::new(key), subject: subject.into() })
    }

    /// What peers see as [`Stream::peer_subject`](crate::Stream::peer_subject).
    pub fn subject(&self) -> &str {
        &self.subject
    }
}

impl std::fmt::Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Identity").field(&self.subject).finish()
    }
}

impl Roots {
    /// Every certificate of `pem`.
    ///
    /// # Errors
    /// If there is none, or a damaged one.
    pub fn new(pem: &Pem) -> Result<Self, Error> {
        let (mut store, certificates) = (RootCertStore::empty(), pem.certificates()?);
        for certificate in &certificates {
            store.add(certificate.clone()).map_err(Error::new)?;
        }
        Ok(Self { store: Arc::new(store), certificates: certificates.into() })
    }

    /// Those of the operating system, or of `SSL_CERT_FILE` and `SSL_CERT_DIR`. Blocks.
    ///
    /// # Errors
    /// If it has none.
    pub fn system() -> Result<Self, Error> {
        Self::usable_among(rustls_native_certs::load_native_certs().certs)
            .ok_or_else(|| Error::new("this system trusts no CA; name a CA's certificate"))
    }

    /// Those of every PEM file in a directory, such as `/etc/ssl/certs`. Blocks.
    ///
    /// # Errors
    /// If it has none.
    pub fn in_directory(path: &Path) -> Result<Self, Error> {
        let found = rustls_native_certs::load_certs_from_paths(None, Some(path));
        Self::usable_among(found.certs).ok_or_else(|| match found.errors.first() {
            Some(cause) => Error::new(format_args!("cannot read the directory: {}", cause.context)),
            None => Error::new("there is no certificate in this directory"),
        })
    }

    pub(super) fn has(&self, certificate: &CertificateDer<'_>) -> bool {
        self.certificates.iter().any(|trusted| trusted == certificate)
    }

    fn usable_among(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        (!store.is_empty())
            .then(|| Self { store: Arc::new(store), certificates: certificates.into() })
    }
}
