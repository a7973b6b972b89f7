//! Apache RocketMQ's jars, which the benchmark sets Ottla against.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::java::{Jvm, fetch_jars};

const VERSION: &str = "5.5.1";
/// It unmaps its files through these.
const OPENED_PACKAGES: [&str; 4] = ["java.lang", "java.nio", "jdk.internal.ref", "sun.nio.ch"];

/// A RocketMQ that is ready to run: broker, name server and Java client.
#[derive(Debug)]
pub struct RocketMq {
    jvm: Jvm,
    jars: PathBuf,
}

impl RocketMq {
    /// Downloads the jars unless an earlier run did.
    pub fn fetch() -> Result<Self> {
        Ok(Self { jvm: Jvm::newest()?, jars: fetch_jars("rocketmq", "rocketmq/pom.xml", VERSION)? })
    }

    /// `java` with RocketMQ on its class path. It keeps its `store` and `logs` in `home`.
    pub fn java(&self, home: &Path) -> Command {
        let mut command = Command::new(&self.jvm.java);
        command.args(OPENED_PACKAGES.map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED")));
        command.args(
            ["user.home", "rocketmq.home.dir"].map(|it| format!("-D{it}={}", home.display())),
        );
        command.arg("-cp").arg(self.jars.join("*"));
        command
    }

    /// For example "Apache RocketMQ 5.5.1 on Java 25.0.1".
    pub fn describe(&self) -> String {
        format!("Apache RocketMQ {VERSION} on {}", self.jvm.describe())
    }
}
