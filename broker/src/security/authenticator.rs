//! SASL authentication: the state of each connection, and what it may send until it has finished.

use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Context;
use std::time::Duration;

use ottla_network::{Host, Pool};
use ottla_protocol::api_versions::ApiVersionsRequest;
use ottla_protocol::sasl_authenticate::SaslAuthenticateRequest;
use ottla_protocol::sasl_handshake::SaslHandshakeRequest;
use ottla_protocol::{ApiKey, Request};
use ottla_sasl::scram::{Challenge, ScramServer};
use ottla_sasl::{Credential, Error, Hash, Mechanism, Secret, plain};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::client::ClientSecurity;
use super::revocations::{Revocation, Revocations};
use crate::config::{Sasl, Security};
use ottla_quorum::Quorum;

/// Checks passwords for all connections.
pub(crate) struct SaslAuthenticator {
    host: Host,
    quorum: Quorum,
    pool: Pool,
    revocations: Arc<Revocations>,
    authentication_timeout: Duration,
    failure_delay: Duration,
    /// Unauthenticated clients share one thread of the pool, so that a flood of them cannot hold up
    /// its other work.
    hashing: Semaphore,
}

/// The state of one connection to a listener with SASL.
pub(crate) struct SaslSession {
    pub(crate) settings: Arc<Sasl>,
    state: Mutex<SaslState>,
    /// Set if the client authenticated as one of the cluster's users, and not with an account of a
    /// JAAS line.
    revocation: Mutex<Option<Revocation>>,
}

enum SaslState {
    Unauthenticated,
    /// With `is_raw`, the tokens come as frames of their own and not in SaslAuthenticate requests,
    /// as before Kafka 1.0.
    InProgress {
        step: Step,
        is_raw: bool,
    },
    Authenticated {
        until: Option<Instant>,
    },
    Failed,
}

enum Step {
    First(Mechanism),
    /// SCRAM's challenge, with the credential that it was made from.
    Proof(Box<(Challenge, Credential)>),
}

/// Where a frame goes, given the state of its connection's authentication.
pub(crate) enum FrameRoute {
    Handler,
    /// To the authenticator: the frame is a token of the SASL mechanism.
    Authenticator,
    Refuse(&'static str),
}

/// The server's next message.
pub(crate) struct SaslReply {
    pub(crate) message: Vec<u8>,
    /// Set once the client has authenticated, if it must re-authenticate after this long (KIP-368).
    pub(crate) lifetime: Option<Duration>,
}

/// Why an authentication failed, and for which user, if the client had named one.
pub(crate) struct AuthenticationError {
    pub(crate) cause: Error,
    user: Option<String>,
}

impl SaslSession {
    pub(crate) fn new(settings: Arc<Sasl>) -> Self {
        Self {
            settings,
            state: Mutex::new(SaslState::Unauthenticated),
            revocation: Mutex::default(),
        }
    }

    /// `key` is that of the request, if the frame could be one.
    pub(crate) fn route(&self, key: Option<ApiKey>) -> FrameRoute {
        let is = |wanted| key == Some(wanted);
        match *self.state() {
            SaslState::InProgress { is_raw: true, .. } => FrameRoute::Authenticator,
            SaslState::InProgress { .. } if is(SaslAuthenticateRequest::KEY) => FrameRoute::Handler,
            SaslState::Unauthenticated if is(ApiVersionsRequest::KEY) => FrameRoute::Handler,
            SaslState::Unauthenticated | SaslState::Authenticated { .. }
                if is(SaslHandshakeRequest::KEY) =>
            {
                FrameRoute::Handler
            }
            SaslState::Authenticated { until: Some(until) } if until <= Instant::now() => {
                FrameRoute::Refuse("its SASL session has expired, and it has not re-authenticated")
            }
            SaslState::Authenticated { .. } => FrameRoute::Handler,
            _ => FrameRoute::Refuse(
                "it sent a request without authenticating; is it set up for SASL?",
            ),
        }
    }

    pub(crate) fn begin(&self, mechanism: Mechanism, is_raw: bool) {
        *self.state() = SaslState::InProgress { step: Step::First(mechanism), is_raw };
    }

    pub(crate) fn is_in_progress(&self) -> bool {
        matches!(*self.state(), SaslState::InProgress { .. })
    }

    pub(crate) fn is_of_cluster_user(&self) -> bool {
        self.revocation().is_some()
    }

    /// Whether the user has been deleted. If not, `cx` is woken when they are.
    pub(crate) fn is_revoked(&self, cx: &mut Context<'_>) -> bool {
        self.revocation().as_mut().is_some_and(|it| Pin::new(it).poll(cx).is_ready())
    }

    fn revocation(&self) -> MutexGuard<'_, Option<Revocation>> {
        self.revocation.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self) -> MutexGuard<'_, SaslState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SaslAuthenticator {
    pub(crate) fn new(
        host: Host,
        quorum: Quorum,
        pool: Pool,
        revocations: Arc<Revocations>,
        security: &Security,
    ) -> Self {
        let &Security { authentication_timeout, failure_delay, .. } = security;
        let hashing = Semaphore::new(1);
        Self { host, quorum, pool, revocations, authentication_timeout, failure_delay, hashing }
    }

    /// Takes the client's next message. After a failure the connection must be closed.
    pub(crate) async fn step(
        &self,
        client: &ClientSecurity,
        session: &SaslSession,
        message: &[u8],
    ) -> Result<SaslReply, AuthenticationError> {
        let outcome = self.try_step(client, session, message).await;
        if outcome.is_err() {
            sleep(self.failure_delay).await;
        }
        outcome
    }

    async fn try_step(
        &self,
        client: &ClientSecurity,
        session: &SaslSession,
        message: &[u8],
    ) -> Result<SaslReply, AuthenticationError> {
        let anonymous = |error| AuthenticationError { cause: error, user: None };
        let SaslState::InProgress { step, is_raw } =
            mem::replace(&mut *session.state(), SaslState::Failed)
        else {
            return Err(anonymous(Error::Malformed("no mechanism has been chosen")));
        };
        let (user, mechanism, verdict) = match step {
            Step::First(Mechanism::Plain) => {
                let (user, password) = plain::read(message).map_err(anonymous)?;
                let is_right = self.is_password_of(&user, password, &session.settings).await;
                (
                    user,
                    Mechanism::Plain,
                    if is_right { Ok(Vec::new()) } else { Err(Error::Credentials) },
                )
            }
            Step::First(Mechanism::Scram(hash)) => {
                let claim = ScramServer::read(message).map_err(anonymous)?;
                let credential = self.credential(claim.user(), Some(hash));
                let (challenge, message) =
                    claim.challenge(credential.clone(), self.host.random_bytes());
                *session.state() = SaslState::InProgress {
                    step: Step::Proof(Box::new((challenge, credential))),
                    is_raw,
                };
                return Ok(SaslReply { message, lifetime: None });
            }
            Step::Proof(pending) => {
                let (challenge, credential) = *pending;
                let user = challenge.user().to_owned();
                let is_current = self.credential(&user, Some(credential.hash)) == credential;
                let verdict =
                    if is_current { challenge.verify(message) } else { Err(Error::Credentials) };
                (user, Mechanism::Scram(credential.hash), verdict)
            }
        };
        let verdict = verdict.and_then(|message| match client.authenticate_as(&user) {
            true => Ok(message),
            false => Err(Error::Malformed("a connection cannot change its user")),
        });
        let message = verdict
            .map_err(|error| AuthenticationError { cause: error, user: Some(user.clone()) })?;
        *session.revocation() = match mechanism {
            Mechanism::Plain if !session.settings.accounts.is_empty() => None,
            Mechanism::Plain => Some(self.revocations.watch((user, None))),
            Mechanism::Scram(hash) => Some(self.revocations.watch((user, Some(hash)))),
        };
        let lifetime = session.settings.session_lifetime(mechanism);
        *session.state() =
            SaslState::Authenticated { until: lifetime.map(|it| Instant::now() + it) };
        Ok(SaslReply { message, lifetime })
    }

    async fn is_password_of(&self, user: &str, password: Secret, sasl: &Sasl) -> bool {
        if !sasl.accounts.is_empty() {
            // An unknown user's password is compared too, so that timing does not tell which users
            // exist. No password equals the default secret.
            return *sasl.accounts.get(user).unwrap_or(&Secret::default()) == password;
        }
        let credential = self.credential(user, None);
        let Ok(_turn) = timeout(self.authentication_timeout, self.hashing.acquire()).await else {
            return false;
        };
        self.pool.run(move || credential.fits(&password)).await
    }

    fn credential(&self, user: &str, hash: Option<Hash>) -> Credential {
        self.quorum.with_image(|image| image.credential_or_decoy(user, hash))
    }
}

/// For the log.
impl std::fmt::Display for AuthenticationError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self { cause, user: Some(user) } => {
                write!(
                    f,
                    "authentication as {:?} failed: {cause}",
                    &user[..user.floor_char_boundary(255)]
                )
            }
            Self { cause, user: None } => write!(f, "authentication failed: {cause}"),
        }
    }
}
