//! Closes the connections of a user who has been deleted.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ottla_controller::Image;
use ottla_sasl::Hash;
use tokio::sync::oneshot;

use ottla_quorum::Quorum;

/// A user of the cluster, and the credential that they authenticated with. PLAIN takes any.
pub(crate) type Account = (String, Option<Hash>);

/// Resolves once the account is gone.
pub(crate) type Revocation = oneshot::Receiver<()>;

type Connected = BTreeMap<Account, Vec<oneshot::Sender<()>>>;

pub(crate) struct Revocations {
    quorum: Quorum,
    /// Dropping a sender closes its connection.
    connected: Mutex<Connected>,
}

impl Revocations {
    pub(crate) fn new(quorum: Quorum) -> Self {
        Self { quorum, connected: Mutex::default() }
    }

    /// For a connection that has just authenticated.
    pub(crate) fn watch(&self, account: Account) -> Revocation {
        let (sender, revocation) = oneshot::channel();
        let mut connected = self.connected();
        // Checked under the lock. Otherwise a user who was deleted since authenticating could be
        // missed by both this check and the sweep, and keep the connection.
        if self.quorum.with_image(|image| exists(image, &account)) {
            let senders = connected.entry(account).or_default();
            if senders.len() == senders.capacity() {
                senders.retain(|sender| !sender.is_closed());
            }
            senders.push(sender);
        }
        revocation
    }

    /// Sweeps after each change of the metadata, for ever.
    pub(crate) async fn run(&self) {
        loop {
            let position = self.quorum.position();
            self.sweep();
            self.quorum.reached(position + 1).await;
        }
    }

    fn sweep(&self) {
        let mut connected = self.connected();
        let image = self.quorum.image();
        connected.retain(|account, senders| {
            exists(&image, account) && senders.iter().any(|sender| !sender.is_closed())
        });
    }

    fn connected(&self) -> MutexGuard<'_, Connected> {
        self.connected.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn exists(image: &Image, (user, hash): &Account) -> bool {
    image.users().credentials(user).any(|it| hash.is_none_or(|hash| hash == it.hash))
}
