//! Answers the other nodes' calls about transactions.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use ottla_network::{Handler, Host, Listener, Outcome, Server, ServerOptions};
use ottla_protocol::ErrorCode;
use tokio::time::timeout;

use super::TransactionCoordinator;
use super::wire::{self, Call};

/// An enlistment waits for its producer's last markers. If one of those is stuck, it must not keep
/// a connection from the other producers for long.
const ENLISTING: Duration = Duration::from_secs(1);

struct Session(TransactionCoordinator);

impl TransactionCoordinator {
    pub(crate) async fn serve_peers(&self, host: &Host, listener: Listener) -> io::Result<Server> {
        let options = ServerOptions::default().name("markers").processors(1);
        let (options, this) = (options.max_frame_bytes(wire::MAX_FRAME_BYTES), self.clone());
        Server::start(host, vec![listener], options, move |_| Session(this.clone())).await
    }
}

impl Handler for Session {
    async fn handle(&mut self, frame: Bytes) -> Outcome {
        let answer = match postcard::from_bytes(&frame) {
            Ok(Call::Enlist(enlistment)) => {
                let verdict = timeout(ENLISTING, self.0.vouch(enlistment)).await;
                wire::encode(&verdict.unwrap_or(Err(ErrorCode::CONCURRENT_TRANSACTIONS.0)))
            }
            Ok(Call::Mark(markers)) => wire::encode(&self.0.0.scribe.write_all(&markers).await),
            Err(error) => return Outcome::close(error),
        };
        Outcome::reply(Bytes::from(answer))
    }
}
