//! The small files in which upkeep keeps its progress across restarts. Losing one only costs work.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::DirectoryUpkeep;
use crate::partitions::IoClass;

const VERSION: u16 = 1;

/// A file in a data directory that holds one `T`, in postcard.
pub(super) struct StateFile<T> {
    name: &'static str,
    magic: [u8; 4],
    holds: PhantomData<fn() -> T>,
}

impl<T> StateFile<T> {
    pub(super) const fn new(name: &'static str, magic: [u8; 4]) -> Self {
        Self { name, magic, holds: PhantomData }
    }
}

impl DirectoryUpkeep {
    /// `None` if the file is missing, or cannot be read or decoded. Those two are logged.
    pub(super) async fn load<T: DeserializeOwned>(&self, file: StateFile<T>) -> Option<T> {
        let (storage, StateFile { name, magic, .. }) = (self.data_dir.storage.clone(), file);
        let warn = |error: &dyn std::error::Error| {
            let path = self.data_dir.storage.path().join(name);
            tracing::warn!(?path, "going on without this file: {error}");
        };
        let read = move || storage.read_state(name, magic, VERSION);
        let bytes = self.data_dir.run(IoClass::Background, read).await;
        let bytes = bytes.inspect_err(|error| warn(error)).ok()??;
        postcard::from_bytes(&bytes).inspect_err(|error| warn(error)).ok()
    }

    /// Replaces the file durably, or logs why it could not.
    pub(super) async fn store<T: Serialize>(&self, file: StateFile<T>, value: &T) {
        let bytes = postcard::to_stdvec(value).expect("plain values always encode");
        let (storage, StateFile { name, magic, .. }) = (self.data_dir.storage.clone(), file);
        let write = move || storage.write_state(name, magic, VERSION, &bytes);
        self.report(self.data_dir.run(IoClass::Background, write).await);
    }
}
