//! The node that a test runs its scenario against.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ottla_broker::{Config, Node};
use ottla_conformance::EmbeddedNode;
use ottla_harness::wire::TIMEOUT;
use ottla_harness::{wait_for, write_certificates};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

const ANY_PORT: &str = "127.0.0.1:0";

#[derive(Debug)]
pub(crate) struct TestNode {
    /// `None` only after a start that failed.
    node: Option<Node>,
    config: Config,
    runtime: Runtime,
    directory: TempDir,
}

impl TestNode {
    /// Takes `settings` as [`ottla_harness::Broker::start`] does, and puts every listener on port
    /// 0.
    pub(crate) fn start(settings: &[&str]) -> Result<Self> {
        let directory = TempDir::with_prefix("ottla-conformance-")?;
        let mut text = settings.join("\n");
        for placeholder in ["{clients}", "{peers}", "{0}", "{1}", "{2}"] {
            text = text.replace(placeholder, ANY_PORT);
        }
        if text.contains("{tls}") {
            write_certificates(directory.path())?;
            text = text.replace("{tls}", &directory.path().to_string_lossy());
        }
        let properties = directory.path().join("server.properties");
        fs::write(&properties, text)?;
        let config = Config::builder().file(properties)?.listen(ANY_PORT);
        let config = config.data_dir(directory.path().join("data")).build()?;

        let runtime = Builder::new_current_thread().enable_all().build()?;
        let node = runtime.block_on(Node::start(config.clone()))?;
        Ok(Self { node: Some(node), config, runtime, directory })
    }

    /// Fails if the node had failed by itself, or does not stop cleanly.
    pub(crate) fn stop(mut self) -> Result<()> {
        let Some(node) = self.node.take() else { return Ok(()) };
        self.runtime.block_on(node.stop()).context("the node did not stop cleanly")
    }
}

impl EmbeddedNode for TestNode {
    fn addresses(&self) -> &[SocketAddr] {
        self.node.as_ref().map_or(&[], Node::addresses)
    }

    fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    fn crash(&mut self) -> Result<()> {
        // A node that is dropped leaves its files as a crash would. Its directory stays locked
        // until its threads have ended, so the first starts may be refused.
        self.node = None;
        let mut refusal = None;
        let started = wait_for("the node to start again", TIMEOUT, || {
            let started = self.runtime.block_on(Node::start(self.config.clone()));
            Ok(started.map_err(|error| refusal = Some(error)).ok())
        });
        self.node = Some(started.with_context(|| format!("the last refusal was {refusal:?}"))?);
        Ok(())
    }
}
