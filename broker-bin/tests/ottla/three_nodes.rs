//! A cluster of real processes, which a test can freeze.

use std::net::TcpStream;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use crate::harness::{Ended, Running, ottla, run};

pub(crate) struct ThreeNodes {
    pub(crate) addresses: [String; 3],
    /// Of the controller listeners.
    pub(crate) peers: [String; 3],
    pub(crate) processes: Vec<Running>,
    flags: String,
    directory: TempDir,
}

impl ThreeNodes {
    /// No node runs yet.
    pub(crate) fn new(flags: &str) -> Self {
        let [addresses, peers] = [[(); 3]; 2].map(|nodes| nodes.map(|()| free_address()));
        let flags = format!("--peers 1@{},2@{},3@{} {flags}", peers[0], peers[1], peers[2]);
        Self { addresses, peers, processes: Vec::new(), flags, directory: TempDir::new().unwrap() }
    }

    /// Returns at once, while the nodes are still starting.
    pub(crate) fn start(flags: &str) -> Self {
        let mut nodes = Self::new(flags);
        (1..=3).for_each(|id| nodes.start_node(id));
        nodes
    }

    pub(crate) fn start_node(&mut self, id: usize) {
        self.start_as("serve -q", id);
    }

    /// `serve` is that command, with any flags of its own.
    pub(crate) fn start_as(&mut self, serve: &str, id: usize) {
        let (address, flags) = (&self.addresses[id - 1], &self.flags);
        let line = format!("{serve} --data-dir {id} --listen {address} --node-id {id} {flags}");
        self.processes.push(Running::start(ottla(&line).current_dir(&self.directory)));
    }

    /// Runs `ottla cluster recover` with the flags of that node, and `more`.
    pub(crate) fn recover(&self, id: usize, more: &str) -> Ended {
        let line = format!("cluster recover --data-dir {id} --node-id {id} {} {more}", self.flags);
        run(ottla(&line).current_dir(&self.directory), b"")
    }

    /// Holds the data directories `1` to `3`.
    pub(crate) fn directory(&self) -> &Path {
        self.directory.path()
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
