//! The handle from which everything else is made.

use std::fmt;
use std::sync::Arc;

use ottla_network::Host;

use crate::cluster::Cluster;
use crate::options::Options;
use crate::{ClientBuilder, Endpoint, Result};

/// A Kafka cluster, as far as this process knows it. Cheap to clone.
///
/// Producers, consumers and administration made from one client share its options and what it has
/// learned about the cluster. It runs on the tokio runtime of its caller, which may have a single
/// thread, and needs that runtime's I/O and time drivers: without them its async calls panic, as
/// tokio's own do. Its connections close when the last handle is dropped.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    host: Host,
    options: Arc<Options>,
    cluster: Cluster,
}

impl Client {
    /// Connects with the default options. `bootstrap` lists one or more brokers, as in
    /// `"k1:9092,k2:9092"`. See [`ClientBuilder::connect`].
    ///
    /// Cancelling it leaves nothing behind.
    ///
    /// # Errors
    /// If the list is malformed, or no broker in it answers within 10 s.
    pub async fn connect(bootstrap: impl AsRef<str>) -> Result<Self> {
        Self::builder(bootstrap).connect().await
    }

    /// Starts from the default options. An address without a port means port 9092.
    pub fn builder(bootstrap: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::new(bootstrap.as_ref())
    }

    pub(crate) fn new(host: Host, bootstrap: Vec<Endpoint>, options: Options) -> Self {
        let cluster = Cluster::new(bootstrap, &host);
        Self(Arc::new(Shared { host, options: Arc::new(options), cluster }))
    }

    pub(crate) fn host(&self) -> &Host {
        &self.0.host
    }

    pub(crate) fn options(&self) -> &Arc<Options> {
        &self.0.options
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("options", &self.0.options).finish_non_exhaustive()
    }
}
