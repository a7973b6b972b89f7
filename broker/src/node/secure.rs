//! What security takes beyond the requests: a first user, and certificates that are kept fresh.

use std::sync::Arc;
use std::time::Duration;

use ottla_network::Host;
use ottla_sasl::{Credential, Hash, Mechanism};

use super::error::Cause;
use crate::config::{Security, Tls};
use crate::quorum::Quorum;

const RELOAD_EVERY: Duration = Duration::from_secs(2);

/// Creates the first user if there is none, and warns if nobody can log in.
pub(super) async fn ensure_user(
    security: &Security,
    host: &Host,
    quorum: &Quorum,
) -> Result<(), Cause> {
    if let Some((user, password)) = security.first_user.clone() {
        let credentials =
            Hash::ALL.map(|hash| Credential::new(hash, &password, host.random_bytes()));
        let name = user.clone();
        if quorum.insist(move |image| image.create_first_user(&name, &credentials)).await? {
            tracing::info!(user = user.as_str(), "created the first user");
        }
    }
    let mut logins = security.listeners.iter().filter_map(|protection| protection.sasl.as_ref());
    let needs_users =
        logins.any(|it| it.accounts.is_empty() || !it.mechanisms.contains(&Mechanism::Plain));
    if needs_users && quorum.image().users().names().next().is_none() {
        tracing::warn!(
            "the cluster has no user to log in as; set first.user.name and first.user.password.file"
        );
    }
    Ok(())
}

/// Reads the files again and again, on a thread that does nothing else. Comparing what they hold
/// works whether they are rewritten, renamed or linked anew.
pub(super) async fn reload_certificates(all: Vec<Arc<Tls>>) {
    let mut complaints = vec![None; all.len()];
    loop {
        tokio::time::sleep(RELOAD_EVERY).await;
        for (tls, complaint) in all.iter().zip(&mut complaints) {
            let (outcome, listener) = (tls.reload(), &tls.listener);
            match &outcome {
                Ok(true) => tracing::info!("{listener} has taken up new certificates"),
                Err(error) if complaint.as_ref() != Some(error) => {
                    tracing::warn!("{listener} keeps its old certificates: {error}");
                }
                _ => {}
            }
            *complaint = outcome.err();
        }
    }
}
