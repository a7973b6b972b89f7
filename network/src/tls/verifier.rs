//! Judges a peer's certificate as rustls does, and also takes one that is itself trusted.
//!
//! `openssl req -x509` marks a self-signed certificate as a CA's, and names the host only in its
//! subject. rustls refuses both. OpenSSL and Java take such a certificate if it is in the trust
//! store, byte for byte, and so does this. Its dates, purpose and name are checked all the same,
//! and the peer still has to prove that it holds the key.

use std::sync::Arc;

use rustls::CertificateError::{InvalidPurpose, NotValidForName, NotValidForNameContext, Other};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme};
use x509_cert::der::Decode;
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::ext::pkix::{ExtendedKeyUsage, SubjectAltName};

use super::Roots;
use super::subject::{self, Certificate};

const SERVER_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.1");
const CLIENT_AUTH: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.2");
const UNTRUSTED_CA: &str = "it is a CA's certificate (CA:TRUE), and is not itself a trusted one";

#[derive(Debug)]
pub(super) struct ServerVerifier {
    pub(super) inner: Arc<WebPkiServerVerifier>,
    pub(super) roots: Roots,
    pub(super) checks_name: bool,
}

#[derive(Debug)]
pub(super) struct ClientVerifier {
    pub(super) inner: Arc<dyn ClientCertVerifier>,
    pub(super) roots: Roots,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = self.inner.verify_server_cert(own, issuers, name, ocsp, now).map(drop);
        let verdict = verdict.or_else(|refusal| {
            accept_trusted_ca(refusal, own, &self.roots, SERVER_AUTH)?;
            verify_server_name(&ParsedCertificate::try_from(own)?, name)
        });
        match verdict {
            // The name is checked last, so this error means that all else was right.
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if !self.checks_name || (self.roots.has(own) && has_common_name(own, name)) => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.inner.verify_client_cert(own, issuers, now).or_else(|refusal| {
            accept_trusted_ca(refusal, own, &self.roots, CLIENT_AUTH)?;
            Ok(ClientCertVerified::assertion())
        })
    }

    fn offer_client_auth(&self) -> bool {
        self.inner.offer_client_auth()
    }

    fn client_auth_mandatory(&self) -> bool {
        self.inner.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.inner.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}

/// Passes if `own` was refused for being a CA's, and is itself trusted. webpki checks the dates
/// before that and the purpose after it, so the purpose is checked here.
fn accept_trusted_ca(
    refusal: Error,
    own: &CertificateDer<'_>,
    roots: &Roots,
    purpose: ObjectIdentifier,
) -> Result<(), Error> {
    let Error::InvalidCertificate(Other(OtherError(cause))) = &refusal else { return Err(refusal) };
    if !matches!(cause.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) {
        return Err(refusal);
    }
    if !roots.has(own) {
        let why = Box::<dyn std::error::Error + Send + Sync>::from(UNTRUSTED_CA);
        return Err(Other(OtherError(why.into())).into());
    }
    let is_allowed = Certificate::from_der(own).is_ok_and(|certificate| {
        let mut usages = certificate.tbs_certificate().filter_extensions::<ExtendedKeyUsage>();
        usages.all(|usage| usage.is_ok_and(|(_, usage)| usage.0.contains(&purpose)))
    });
    if is_allowed { Ok(()) } else { Err(InvalidPurpose.into()) }
}

/// As in RFC 6125, the common name counts only for a host name, and only with no subjectAltName.
fn has_common_name(own: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    let ServerName::DnsName(host) = name else { return false };
    let Ok(certificate) = Certificate::from_der(own) else { return false };
    let mut extensions = certificate.tbs_certificate().extensions().into_iter().flatten();
    extensions.all(|extension| extension.extn_id != SubjectAltName::OID)
        && subject::common_name(&certificate)
            .is_some_and(|it| it.eq_ignore_ascii_case(host.as_ref()))
}
