//! Who one is, and whom one believes.

use std::sync::Arc;

use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, RootCertStore};

use super::{Error, Pem, cryptography, subject};

/// A certificate, its issuers and its private key. Cheap to clone.
#[derive(Clone)]
pub struct Identity {
    pub(super) key: Arc<CertifiedKey>,
    subject: Arc<str>,
}

/// The authorities whose certificates are believed. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Roots(pub(super) Arc<RootCertStore>);

impl Identity {
    /// `chain` starts with the key's own certificate. It may be the same text as `key`.
    ///
    /// # Errors
    /// If either is missing or of no use, if they do not belong together, or if the key is encrypted
    /// with another `password`.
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
        let mut store = RootCertStore::empty();
        for certificate in pem.certificates()? {
            store.add(certificate).map_err(Error::new)?;
        }
        Ok(Self(Arc::new(store)))
    }

    /// Those of the operating system, or of `SSL_CERT_FILE` and `SSL_CERT_DIR`. Blocks.
    ///
    /// # Errors
    /// If it has none.
    pub fn system() -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if store.is_empty() {
            return Err(Error::new("this system trusts no authority; name one's certificate"));
        }
        Ok(Self(Arc::new(store)))
    }
}
