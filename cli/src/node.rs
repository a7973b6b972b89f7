//! The flags that describe a node, for the commands that work on its own files.

use std::path::PathBuf;

// Clap would show a doc comment as the help of each command that takes them.
#[allow(missing_docs, reason = "see above")]
#[derive(Clone, Debug, Default, clap::Args)]
pub struct NodeArgs {
    /// A server.properties file, as for Kafka; KAFKA_* variables and flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Where to keep data [default: ./data]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// Where to accept clients [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,

    /// The address that clients are told to use [default: that of --listen]
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise: Option<String>,

    /// Where to serve /livez, /readyz and /metrics [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    pub http: Option<String>,

    /// This node's number [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub node_id: Option<i32>,

    /// The voters of the cluster, the same on every node [default: none, so the node is alone]
    #[arg(long, value_name = "ID@HOST:PORT,...")]
    pub peers: Option<String>,

    /// Where to accept the other nodes [default: this node's address in --peers]
    #[arg(long, value_name = "HOST:PORT")]
    pub cluster_listen: Option<String>,

    /// The address at which they reach a node that is no voter [default: that of --cluster-listen]
    #[arg(long, value_name = "HOST:PORT")]
    pub cluster_advertise: Option<String>,

    /// Any setting, by Kafka's name for it, but for a secret; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}
