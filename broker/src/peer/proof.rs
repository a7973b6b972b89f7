//! How two nodes show each other that they are nodes, before either says anything else.
//!
//! Whichever mechanism the settings name, they log in by SCRAM: it keeps the password off the wire,
//! and proves the listening node as well. It cannot go by the cluster's users, whom a node learns
//! of only through these connections.

use std::collections::BTreeMap;
use std::io;

use ottla_ids::NodeId;
use ottla_network::{Host, Stream};
use ottla_sasl::scram::{Claim, Opening};
use ottla_sasl::{Credential, Hash, Secret};

use super::greeting::{self, Knock};
use super::{read_frame, write_frame};
use crate::config::PeerProtection;

const HASH: Hash = Hash::Sha256;
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Debug)]
pub(super) struct Proof {
    host: Host,
    protection: PeerProtection,
    credentials: BTreeMap<String, Credential>,
    /// Gives an unknown user the same salt at each try, as a known one has.
    decoy_secret: Secret,
}

impl Proof {
    /// Takes milliseconds for each account.
    pub(super) fn new(host: Host, protection: PeerProtection) -> Self {
        let salt = |(user, password): (&String, _)| {
            (user.clone(), Credential::new(HASH, password, host.random_bytes()))
        };
        let credentials = protection.accounts.iter().map(salt).collect();
        let decoy_secret = format!("{:x?}", host.random_bytes::<16>()).into();
        Self { host, protection, credentials, decoy_secret }
    }

    /// On a connection that node `from` has opened to `name`.
    pub(super) async fn offer(
        &self,
        mut stream: Stream,
        from: NodeId,
        name: &str,
    ) -> io::Result<Stream> {
        greeting::send(&mut stream, &Knock::new(from, self.protection.protocol())).await?;
        if let Some(client) = self.protection.tls.as_ref().and_then(|tls| tls.client()) {
            stream = Box::pin(client.connect(stream, name)).await?;
        }
        match &self.protection.login {
            Some((user, password)) => self.log_in(&mut stream, user, password).await?,
            None => self.check_certificate(&stream)?,
        }
        Ok(stream)
    }

    /// On a connection that somebody has opened to this node. [`io::ErrorKind::InvalidData`] says
    /// why they are turned away.
    pub(super) async fn demand(&self, mut stream: Stream) -> io::Result<Stream> {
        let Knock { from, protocol } = greeting::receive(&mut stream).await?;
        let ours = self.protection.protocol();
        if protocol != ours {
            return Err(refused(format_args!("node {from} uses {protocol}, and this one {ours}")));
        }
        if let Some(tls) = &self.protection.tls {
            stream = Box::pin(tls.server.accept(stream)).await?;
        }
        match self.protection.login {
            Some(_) => self.check_login(&mut stream).await?,
            None => self.check_certificate(&stream)?,
        }
        Ok(stream)
    }

    fn check_certificate(&self, stream: &Stream) -> io::Result<()> {
        let subject = stream.peer_subject().unwrap_or_default();
        if self.protection.tls.is_none() || self.protection.is_node(subject) {
            return Ok(());
        }
        Err(refused(format_args!("the certificate of {subject:?} is not that of a super user")))
    }

    async fn log_in(&self, stream: &mut Stream, user: &str, password: &Secret) -> io::Result<()> {
        let (opening, claim) = Opening::new(HASH, user, password, self.host.random_bytes());
        let (answer, proof) = opening.answer(&ask(stream, &claim).await?).map_err(refused)?;
        answer.confirm(&ask(stream, &proof).await?).map_err(refused)
    }

    async fn check_login(&self, stream: &mut Stream) -> io::Result<()> {
        let claim = Claim::read(&read_frame(stream, MAX_MESSAGE_BYTES).await?).map_err(refused)?;
        let user = claim.user().to_owned();
        let decoy = || {
            Credential::decoy(Some(HASH), &user, self.decoy_secret.expose().as_bytes(), [].iter())
        };
        let credential = self.credentials.get(&user).cloned().unwrap_or_else(decoy);
        let (challenge, message) = claim.challenge(credential, self.host.random_bytes());
        let verdict = challenge.verify(&ask(stream, &message).await?);
        write_frame(stream, verdict.as_deref().unwrap_or(b"e=invalid-proof")).await?;
        verdict
            .map(drop)
            .map_err(|why| refused(format_args!("{user:?} is not let in as a node: {why}")))
    }
}

async fn ask(stream: &mut Stream, message: &[u8]) -> io::Result<Vec<u8>> {
    write_frame(stream, message).await?;
    read_frame(stream, MAX_MESSAGE_BYTES).await
}

fn refused(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}
