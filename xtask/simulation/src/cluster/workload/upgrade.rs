//! An operator who finalizes the upgrade, and often tries too soon.

use anyhow::{Result, ensure};
use ottla_client::Client;
use tokio::time::sleep;

use super::{POLL_INTERVAL, Shared};
use crate::cluster::events;

pub(super) const NAME: &str = "the upgrade";

/// What the nemesis has told the operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::cluster) enum Finalization {
    /// It could succeed, and a rollback is still to come.
    #[default]
    Forbidden,
    /// Some node has never run the next release, so it must be refused.
    Premature,
    /// The next release is installed everywhere.
    Due,
}

/// Returns once the upgrade is final. A node that met a record past its release would have failed.
pub(super) async fn run(shared: &Shared, client: &Client) -> Result<()> {
    let admin = client.admin();
    let level = ottla_broker::Build::next().release.levels.end().get().cast_signed();
    loop {
        sleep(POLL_INTERVAL).await;
        if shared.borrow().finalization == Finalization::Forbidden {
            continue;
        }
        match admin.finalize_upgrade(level).await {
            Ok(()) => break,
            Err(error) => {
                if !error.is_retriable() && !error.maybe_written() {
                    events::REFUSED_FINALIZATIONS.count();
                }
                shared.borrow_mut().last_error = error.to_string();
            }
        }
    }
    let is_due = shared.borrow().finalization == Finalization::Due;
    ensure!(is_due, "the upgrade was finalized while a node ran the earlier release");
    events::FINALIZATIONS.count();
    while !admin.upgrade_status().await.is_ok_and(|status| {
        status.format_level() == level && status.nodes_to_upgrade().next().is_none()
    }) {
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
