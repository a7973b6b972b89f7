//! New connections, by TLS or with SCRAM. Each makes one request, and closes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ottla_harness::wire::{Connection, TIMEOUT, check, request};
use ottla_harness::{certificates, wait_for};
use ring::{digest, hmac, pbkdf2};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::figure::Sample;
use crate::load;
use crate::plan::Plan;
use crate::testbed::{Testbed, timed};
use crate::threads::on_threads;

/// For both brokers, to give them the [`Listener`]s.
pub(crate) const SECURE_LISTENERS: [&str; 8] = [
    "listeners=PLAINTEXT://{clients},CONTROLLER://{peers},TLS://{0},SCRAM://{1}",
    "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,SCRAM:SASL_PLAINTEXT",
    "controller.listener.names=CONTROLLER",
    "inter.broker.listener.name=PLAINTEXT",
    "ssl.keystore.type=PEM",
    "ssl.keystore.location={tls}/node.pem",
    "sasl.enabled.mechanisms=SCRAM-SHA-512",
    "listener.name.scram.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
];

const THREADS: usize = 4;
const USER: &str = "bench";
const PASSWORD: &str = "bench";

/// In the order of [`SECURE_LISTENERS`].
#[derive(Debug, Clone, Copy)]
pub(crate) enum Listener {
    Tls,
    /// Without TLS.
    Scram,
}

impl Listener {
    pub(crate) fn address(self, testbed: &Testbed) -> SocketAddr {
        testbed.node().spare_address(self as usize)
    }
}

pub(super) fn measure(testbed: &Testbed, listener: Listener, plan: Plan) -> Result<Vec<Sample>> {
    let (address, tls) = (listener.address(testbed), tls_config()?);
    if let Listener::Scram = listener {
        testbed.administer(async |admin| admin.set_password(USER, PASSWORD).await)?;
        // Kafka answers before it applies the change.
        thread::sleep(Duration::from_millis(500));
        wait_for("the user", TIMEOUT, || Ok(Scram::default().connect(address).ok()))?;
    }
    plan.repeat(|run| {
        timed(testbed.nodes(), || {
            let end = Instant::now() + run.time;
            let connects = on_threads(THREADS, |_| {
                let (mut connects, mut scram) = (0, Scram::default());
                while Instant::now() < end {
                    match listener {
                        Listener::Tls => connect_by_tls(address, &tls)?,
                        Listener::Scram => scram.connect(address)?,
                    }
                    connects += 1;
                }
                Ok(connects)
            })?;
            Ok(Sample { count: connects.into_iter().sum(), ..Sample::default() })
        })
    })
}

/// `ring` is the one provider that the workspace builds, though rustls deprecates it.
#[allow(deprecated)]
fn tls_config() -> Result<Arc<ClientConfig>> {
    use rustls::crypto::ring::{default_provider, kx_group};

    // What Java and OpenSSL offer first among the groups that both brokers have.
    let provider = CryptoProvider { kx_groups: vec![kx_group::X25519], ..default_provider() };
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificates()?.join("ca.pem"))?)?;
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    // A new client has no session to resume.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

fn connect_by_tls(address: SocketAddr, config: &Arc<ClientConfig>) -> Result<()> {
    let tls = ClientConnection::new(config.clone(), address.ip().into())?;
    let stream = load::connect(address)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    Connection::through(StreamOwned::new(tls, stream)).call(12, &request::metadata(&[])).map(drop)
}

/// A client of SCRAM-SHA-512. It keeps the salted password, as RFC 5802 allows: hashing it anew
/// would cost far more than all that the broker does.
#[derive(Default)]
struct Scram {
    salted_password: Option<hmac::Key>,
}

impl Scram {
    fn connect(&mut self, address: SocketAddr) -> Result<()> {
        let mut connection = Connection::over(load::connect(address)?)?;
        let handshake =
            SaslHandshakeRequest::default().with_mechanism(request::text("SCRAM-SHA-512"));
        check(connection.call(1, &handshake)?.error_code)?;
        let first = format!("n={USER},r={:x}", rand::random::<u128>());
        let challenge = authenticate(&mut connection, format!("n,,{first}"))?;
        let salted = match &mut self.salted_password {
            Some(salted) => salted,
            none => none.insert(salt_password(&challenge)?),
        };

        let last = format!("c=biws,r={}", attribute(&challenge, "r=")?);
        let transcript = format!("{first},{challenge},{last}");
        let sign =
            |key: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, key), transcript.as_bytes());
        let client_key = hmac::sign(salted, b"Client Key");
        let signature = sign(digest::digest(&digest::SHA512, client_key.as_ref()).as_ref());
        let proof = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b);
        let proof = BASE64_STANDARD.encode(Vec::from_iter(proof));
        let verifier = authenticate(&mut connection, format!("{last},p={proof}"))?;
        let expected = BASE64_STANDARD.encode(sign(hmac::sign(salted, b"Server Key").as_ref()));
        ensure!(attribute(&verifier, "v=")? == expected, "the broker's signature is wrong");
        connection.call(12, &request::metadata(&[])).map(drop)
    }
}

fn authenticate(connection: &mut Connection, message: String) -> Result<String> {
    let answer =
        connection.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()))?;
    check(answer.error_code)?;
    Ok(String::from_utf8(answer.auth_bytes.into())?)
}

fn attribute<'a>(message: &'a str, prefix: &str) -> Result<&'a str> {
    let found = message.split(',').find_map(|attribute| attribute.strip_prefix(prefix));
    found.with_context(|| format!("a SCRAM message has no {prefix}"))
}

fn salt_password(challenge: &str) -> Result<hmac::Key> {
    let salt = BASE64_STANDARD.decode(attribute(challenge, "s=")?)?;
    let (iterations, mut salted) = (attribute(challenge, "i=")?.parse()?, [0; 64]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, iterations, &salt, PASSWORD.as_bytes(), &mut salted);
    Ok(hmac::Key::new(hmac::HMAC_SHA512, &salted))
}
