//! A connection's way from a stranger to a user, and what it may send meanwhile.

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
use ottla_sasl::scram::{Challenge, Claim};
use ottla_sasl::{Credential, Error, Hash, Mechanism, Secret, plain};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::client::Client;
use super::revocations::{Revocation, Revocations};
use crate::config::{Sasl, Security};
use crate::quorum::Quorum;

/// Checks passwords for all connections.
pub(crate) struct Logins {
    host: Host,
    quorum: Quorum,
    pool: Pool,
    revocations: Arc<Revocations>,
    login_timeout: Duration,
    failure_delay: Duration,
    /// Strangers get one thread of the pool between them.
    hashing: Semaphore,
}

/// The state of one connection to a listener with SASL.
pub(super) struct Login {
    pub(super) sasl: Arc<Sasl>,
    stage: Mutex<Stage>,
    /// Set by a login as one of the cluster's users, as opposed to an account of a JAAS line.
    revocation: Mutex<Option<Revocation>>,
}

enum Stage {
    Stranger,
    /// `is_bare`: the messages come as frames of their own, as before Kafka 1.0.
    UnderWay {
        step: Step,
        is_bare: bool,
    },
    LoggedIn {
        until: Option<Instant>,
    },
    Refused,
}

enum Step {
    First(Mechanism),
    /// With the credential that it was made from.
    Proof(Box<(Challenge, Credential)>),
}

/// What a login says of a frame.
pub(super) enum Screening {
    Pass,
    /// It is a message of the mechanism.
    Bare,
    Refuse(&'static str),
}

/// The server's next message.
pub(super) struct Progress {
    pub(super) message: Vec<u8>,
    /// Set once the client is in, if it must log in again.
    pub(super) lifetime: Option<Duration>,
}

/// Why a login failed, and as whom, if it got so far.
pub(super) struct Failure(pub(super) Error, Option<String>);

impl Login {
    pub(super) fn new(sasl: Arc<Sasl>) -> Self {
        Self { sasl, stage: Mutex::new(Stage::Stranger), revocation: Mutex::default() }
    }

    /// `key` is that of the request, if the frame could be one.
    pub(super) fn screen(&self, key: Option<ApiKey>) -> Screening {
        let is = |wanted| key == Some(wanted);
        match *self.stage() {
            Stage::UnderWay { is_bare: true, .. } => Screening::Bare,
            Stage::UnderWay { .. } if is(SaslAuthenticateRequest::KEY) => Screening::Pass,
            Stage::Stranger if is(ApiVersionsRequest::KEY) => Screening::Pass,
            Stage::Stranger | Stage::LoggedIn { .. } if is(SaslHandshakeRequest::KEY) => {
                Screening::Pass
            }
            Stage::LoggedIn { until: Some(until) } if until <= Instant::now() => {
                Screening::Refuse("its login has run out, and it has not logged in again")
            }
            Stage::LoggedIn { .. } => Screening::Pass,
            _ => Screening::Refuse("it sent a request without logging in; is it set up for SASL?"),
        }
    }

    pub(super) fn begin(&self, mechanism: Mechanism, is_bare: bool) {
        *self.stage() = Stage::UnderWay { step: Step::First(mechanism), is_bare };
    }

    pub(super) fn is_under_way(&self) -> bool {
        matches!(*self.stage(), Stage::UnderWay { .. })
    }

    pub(super) fn is_of_cluster_user(&self) -> bool {
        self.revocation().is_some()
    }

    /// Whether the user has been deleted. If not, `cx` is woken when they are.
    pub(super) fn is_revoked(&self, cx: &mut Context<'_>) -> bool {
        self.revocation().as_mut().is_some_and(|it| Pin::new(it).poll(cx).is_ready())
    }

    fn revocation(&self) -> MutexGuard<'_, Option<Revocation>> {
        self.revocation.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Logins {
    pub(crate) fn new(
        host: Host,
        quorum: Quorum,
        pool: Pool,
        revocations: Arc<Revocations>,
        security: &Security,
    ) -> Self {
        let &Security { login_timeout, failure_delay, .. } = security;
        let hashing = Semaphore::new(1);
        Self { host, quorum, pool, revocations, login_timeout, failure_delay, hashing }
    }

    /// Takes the client's next message. After a failure the connection must be closed.
    pub(super) async fn step(
        &self,
        client: &Client,
        login: &Login,
        message: &[u8],
    ) -> Result<Progress, Failure> {
        let outcome = self.try_step(client, login, message).await;
        if outcome.is_err() {
            sleep(self.failure_delay).await;
        }
        outcome
    }

    async fn try_step(
        &self,
        client: &Client,
        login: &Login,
        message: &[u8],
    ) -> Result<Progress, Failure> {
        let nameless = |error| Failure(error, None);
        let Stage::UnderWay { step, is_bare } = mem::replace(&mut *login.stage(), Stage::Refused)
        else {
            return Err(nameless(Error::Malformed("no mechanism has been chosen")));
        };
        let (user, mechanism, verdict) = match step {
            Step::First(Mechanism::Plain) => {
                let (user, password) = plain::read(message).map_err(nameless)?;
                let is_right = self.is_password_of(&user, password, &login.sasl).await;
                (
                    user,
                    Mechanism::Plain,
                    if is_right { Ok(Vec::new()) } else { Err(Error::Credentials) },
                )
            }
            Step::First(Mechanism::Scram(hash)) => {
                let claim = Claim::read(message).map_err(nameless)?;
                let credential = self.credential(claim.user(), Some(hash));
                let (challenge, message) =
                    claim.challenge(credential.clone(), self.host.random_bytes());
                *login.stage() = Stage::UnderWay {
                    step: Step::Proof(Box::new((challenge, credential))),
                    is_bare,
                };
                return Ok(Progress { message, lifetime: None });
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
        let verdict = verdict.and_then(|message| match client.identify(&user) {
            true => Ok(message),
            false => Err(Error::Malformed("a connection cannot change its user")),
        });
        let message = verdict.map_err(|error| Failure(error, Some(user.clone())))?;
        *login.revocation() = match mechanism {
            Mechanism::Plain if !login.sasl.accounts.is_empty() => None,
            Mechanism::Plain => Some(self.revocations.watch((user, None))),
            Mechanism::Scram(hash) => Some(self.revocations.watch((user, Some(hash)))),
        };
        let lifetime = login.sasl.session_lifetime(mechanism);
        *login.stage() = Stage::LoggedIn { until: lifetime.map(|it| Instant::now() + it) };
        Ok(Progress { message, lifetime })
    }

    async fn is_password_of(&self, user: &str, password: Secret, sasl: &Sasl) -> bool {
        if !sasl.accounts.is_empty() {
            // A stranger's is compared too, and with what no password is.
            return *sasl.accounts.get(user).unwrap_or(&Secret::default()) == password;
        }
        let credential = self.credential(user, None);
        let Ok(_turn) = timeout(self.login_timeout, self.hashing.acquire()).await else {
            return false;
        };
        self.pool.run(move || credential.fits(&password)).await
    }

    fn credential(&self, user: &str, hash: Option<Hash>) -> Credential {
        self.quorum.with_image(|image| image.credential_or_decoy(user, hash))
    }
}

/// For the log.
impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self(why, Some(user)) => {
                write!(f, "a login as {:?} failed: {why}", &user[..user.floor_char_boundary(255)])
            }
            Self(why, None) => write!(f, "a login failed: {why}"),
        }
    }
}
