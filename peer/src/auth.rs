//! How two nodes authenticate each other, before either says anything else.
//!
//! Whichever SASL mechanism the settings name, nodes use SCRAM: it keeps the password off the wire,
//! and authenticates the listening node as well. They cannot use the cluster's SCRAM users, whom a
//! node learns of only through these connections.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use ottla_ids::NodeId;
use ottla_network::{Host, Stream, tls};
use ottla_sasl::scram::{ScramClient, ScramServer};
use ottla_sasl::{Credential, Hash, Secret};
use serde::{Deserialize, Serialize};

use crate::frame::{read_frame, write_frame};
use crate::greeting::{self, Preface};

const HASH: Hash = Hash::Sha256;
const MAX_MESSAGE_BYTES: usize = 4096;

/// How nodes know each other. The default lets anyone in.
#[derive(Clone, Debug, Default)]
pub struct Security {
    /// Encrypts the connections. Without `sasl`, its certificates also authenticate the nodes.
    pub tls: Option<Arc<dyn Certificates>>,
    /// Authenticates the nodes by password.
    pub sasl: Option<Credentials>,
}

impl Security {
    /// What Kafka would call it.
    pub fn protocol(&self) -> SecurityProtocol {
        SecurityProtocol { has_tls: self.tls.is_some(), has_sasl: self.sasl.is_some() }
    }
}

/// A node's certificates, which may be replaced while it runs.
pub trait Certificates: fmt::Debug + Send + Sync {
    /// For connections to this node.
    fn server(&self) -> tls::Server;
    /// For connections to other nodes.
    fn client(&self) -> tls::Client;
    /// Whether the holder of a trusted certificate is a node, and not merely a client.
    fn is_node(&self, subject: &str) -> bool;
}

/// Users and passwords.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// Whom this node authenticates as.
    pub user: String,
    /// That user's.
    pub password: Secret,
    /// The users that count as nodes, with their passwords.
    pub accounts: BTreeMap<String, Secret>,
}

/// Kafka's security protocol, from `PLAINTEXT` to `SASL_SSL`. Its fields are sent in the greeting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecurityProtocol {
    /// Whether connections are encrypted.
    pub has_tls: bool,
    /// Whether they begin with SASL.
    pub has_sasl: bool,
}

impl fmt::Display for SecurityProtocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.has_sasl { "SASL_" } else { "" })?;
        f.write_str(if self.has_tls { "SSL" } else { "PLAINTEXT" })
    }
}

#[derive(Debug)]
pub(crate) struct Authenticator {
    host: Host,
    security: Security,
    salted: BTreeMap<String, Credential>,
    /// Gives an unknown user the same salt at each try, as a known one has.
    decoy_secret: Secret,
}

impl Authenticator {
    /// Takes milliseconds for each account.
    pub(crate) fn new(host: Host, security: Security) -> Self {
        let salt = |(user, password): (&String, _)| {
            (user.clone(), Credential::new(HASH, password, host.random_bytes()))
        };
        let salted = security.sasl.iter().flat_map(|sasl| &sasl.accounts).map(salt).collect();
        let decoy_secret = format!("{:x?}", host.random_bytes::<16>()).into();
        Self { host, security, salted, decoy_secret }
    }

    /// On a connection that node `from` has opened to the host `name`.
    pub(crate) async fn connect(
        &self,
        mut stream: Stream,
        from: NodeId,
        name: &str,
    ) -> io::Result<Stream> {
        greeting::send(&mut stream, &Preface { from, security: self.security.protocol() }).await?;
        if let Some(tls) = &self.security.tls {
            stream = Box::pin(tls.client().connect(stream, name)).await?;
        }
        match &self.security.sasl {
            Some(own) => self.prove_password(&mut stream, own).await?,
            None => self.check_certificate(&stream)?,
        }
        Ok(stream)
    }

    /// On a connection that somebody has opened to this node. [`io::ErrorKind::InvalidData`] says
    /// why they are turned away.
    pub(crate) async fn accept(&self, mut stream: Stream) -> io::Result<Stream> {
        let Preface { from, security } = greeting::receive(&mut stream).await?;
        let ours = self.security.protocol();
        if security != ours {
            return Err(refused(format_args!("node {from} uses {security}, and this one {ours}")));
        }
        if let Some(tls) = &self.security.tls {
            stream = Box::pin(tls.server().accept(stream)).await?;
        }
        match self.security.sasl {
            Some(_) => self.check_password(&mut stream).await?,
            None => self.check_certificate(&stream)?,
        }
        Ok(stream)
    }

    fn check_certificate(&self, stream: &Stream) -> io::Result<()> {
        let subject = stream.peer_subject().unwrap_or_default();
        if self.security.tls.as_ref().is_none_or(|tls| tls.is_node(subject)) {
            return Ok(());
        }
        Err(refused(format_args!("the certificate of {subject:?} is not that of a super user")))
    }

    async fn prove_password(&self, stream: &mut Stream, own: &Credentials) -> io::Result<()> {
        let (opening, claim) =
            ScramClient::new(HASH, &own.user, &own.password, self.host.random_bytes());
        let (answer, proof) = opening.answer(&exchange(stream, &claim).await?).map_err(refused)?;
        answer.confirm(&exchange(stream, &proof).await?).map_err(refused)
    }

    async fn check_password(&self, stream: &mut Stream) -> io::Result<()> {
        let claim =
            ScramServer::read(&read_frame(stream, MAX_MESSAGE_BYTES).await?).map_err(refused)?;
        let user = claim.user().to_owned();
        let decoy = || {
            Credential::decoy(Some(HASH), &user, self.decoy_secret.expose().as_bytes(), [].iter())
        };
        let credential = self.salted.get(&user).cloned().unwrap_or_else(decoy);
        let (challenge, message) = claim.challenge(credential, self.host.random_bytes());
        let outcome = challenge.verify(&exchange(stream, &message).await?);
        write_frame(stream, outcome.as_deref().unwrap_or(b"e=invalid-proof")).await?;
        outcome
            .map(drop)
            .map_err(|why| refused(format_args!("{user:?} did not authenticate as a node: {why}")))
    }
}

async fn exchange(stream: &mut Stream, message: &[u8]) -> io::Result<Vec<u8>> {
    write_frame(stream, message).await?;
    read_frame(stream, MAX_MESSAGE_BYTES).await
}

fn refused(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}
