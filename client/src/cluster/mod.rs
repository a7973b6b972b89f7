//! What a client knows of its cluster, and the connections that its handles share.
//!
//! Nothing here runs by itself. Each call makes one attempt, and its caller decides on retries.

mod lookup;
mod metadata;
mod offsets;
mod pool;

use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use lookup::CoordinatorKind;
pub(crate) use metadata::{Broker, Metadata, Partition, Topic};
use ottla_network::Host;

use self::pool::Pool;
use crate::Endpoint;

#[derive(Debug)]
pub(crate) struct Cluster {
    metadata: Mutex<Arc<Metadata>>,
    pool: Pool,
}

impl Cluster {
    pub(crate) fn new(mut bootstrap: Vec<Endpoint>, host: &Host) -> Self {
        // Otherwise every client of a fleet would ask the first broker in the list.
        let first = usize::from(u16::from_le_bytes(host.random_bytes())) % bootstrap.len();
        bootstrap.rotate_left(first);
        Self { metadata: Mutex::default(), pool: Pool::new(bootstrap) }
    }

    fn metadata(&self) -> MutexGuard<'_, Arc<Metadata>> {
        self.metadata.lock().expect("a thread panicked while it updated the metadata")
    }
}
