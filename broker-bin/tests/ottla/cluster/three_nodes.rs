//! A cluster of real processes, which a test can freeze.

use std::net::TcpStream;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use crate::harness::{Running, ottla};

pub(super) struct ThreeNodes {
    pub(super) addresses: [String; 3],
    pub(super) processes: Vec<Running>,
    _directory: TempDir,
}

impl ThreeNodes {
    /// Returns at once, while the nodes are still starting.
    pub(super) fn start(flags: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let [addresses, peers] = [[(); 3]; 2].map(|nodes| nodes.map(|()| free_address()));
        let flags = format!("--peers 1@{},2@{},3@{} {flags}", peers[0], peers[1], peers[2]);
        let start = |(id, address)| {
            let line =
                format!("serve -q --data-dir {id} --listen {address} --node-id {id} {flags}");
            Running::start(ottla(&line).current_dir(&directory))
        };
        let processes = (1..).zip(&addresses).map(start).collect();
        Self { addresses, processes, _directory: directory }
    }
}

/// Voters must know each other's ports beforehand. These lie below the ports that the system hands
/// out, so that no other test's connection takes one before its node has bound it.
fn free_address() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let number = std::process::id() * 64 + TAKEN.fetch_add(1, Ordering::Relaxed);
        let address = format!("127.0.0.1:{}", 10_000 + number % 9_000);
        if TcpStream::connect(&address).is_err() {
            return address;
        }
    }
}
