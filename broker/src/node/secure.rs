//! What security takes beyond the requests: a first user, and certificates that are kept fresh.

use std::sync::Arc;
use std::time::Duration;

use ottla_controller::access::UserChange;
use ottla_network::Host;
use ottla_sasl::{Credential, Hash};

use super::error::Cause;
use crate::config::{Security, Tls};
use ottla_quorum::Quorum;

const RELOAD_EVERY: Duration = Duration::from_secs(2);

/// Creates the first user if there is none and the key of the decoys, and warns if nobody can
/// authenticate.
pub(super) async fn ensure_user(
    security: &Security,
    host: &Host,
    quorum: &Quorum,
) -> Result<(), Cause> {
    if security.all_sasl().next().is_some() {
        let random = host.random_bytes();
        quorum.submit_until_answered(move |image| image.ensure_decoy_secret(random)).await?;
    }
    if let Some((user, password)) = &security.first_user {
        let credentials =
            Hash::ALL.map(|hash| Credential::new(hash, password, host.random_bytes()));
        let (name, user) = (user.clone(), user.as_str());
        if security.resets_first_user {
            let changes = credentials.map(|it| (name.clone(), UserChange::Set(it)));
            let outcomes =
                quorum.submit_until_answered(move |image| image.alter_users(&changes)).await?;
            match outcomes.into_iter().collect() {
                Ok(()) => {
                    tracing::warn!(user, "reset this user's password; now remove first.user.reset")
                }
                Err(error) => tracing::error!(user, "cannot reset this user's password: {error}"),
            }
        } else if quorum
            .submit_until_answered(move |image| image.create_first_user(&name, &credentials))
            .await?
        {
            tracing::info!(user, "created the first user");
        }
    }
    let needs_users = security.all_sasl().any(|sasl| sasl.accounts.is_empty());
    if needs_users && quorum.image().users().names().next().is_none() {
        tracing::warn!(
            "the cluster has no user to authenticate as; set first.user.name and first.user.password.file"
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
