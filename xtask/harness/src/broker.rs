//! One broker process on loopback: Ottla or Apache Kafka.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;

use crate::ports::NodePorts;
use crate::wire::{Connection, request};
use crate::{
    Kafka, Process, build_release, certificates, empty_directory, output, tail, target_dir,
    wait_for, workspace_dir,
};

/// The heap and collector settings that Kafka's start script uses.
const KAFKA_JVM_FLAGS: [&str; 7] = [
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
];

/// Which implementation a broker is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum BrokerKind {
    /// Apache Kafka
    Kafka,
    /// Ottla
    Ottla,
}

impl fmt::Display for BrokerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kafka => "Kafka",
            Self::Ottla => "Ottla",
        })
    }
}

/// What to run to get a broker.
#[derive(Debug, Clone)]
pub enum Program {
    /// Apache Kafka's jars, on a JVM.
    Kafka(Kafka),
    /// An `ottla` binary.
    Ottla(PathBuf),
}

/// The `prebuilt` binary, or else a release build of this workspace.
pub fn ottla_binary(prebuilt: Option<&Path>) -> Result<PathBuf> {
    match prebuilt {
        Some(path) => path.canonicalize().with_context(|| format!("no {}", path.display())),
        None => build_release(&workspace_dir().join("broker-bin"), &target_dir(), "ottla"),
    }
}

impl Program {
    /// Runs [`ottla_binary`].
    pub fn ottla(prebuilt: Option<&Path>) -> Result<Self> {
        ottla_binary(prebuilt).map(Self::Ottla)
    }

    /// Which implementation it starts.
    pub fn kind(&self) -> BrokerKind {
        match self {
            Self::Kafka(_) => BrokerKind::Kafka,
            Self::Ottla(_) => BrokerKind::Ottla,
        }
    }
}

/// One node, alone or of a [`Cluster`](crate::Cluster). It keeps its address and data across
/// restarts.
#[derive(Debug)]
pub struct Broker {
    program: Program,
    directory: PathBuf,
    ports: NodePorts,
    settings: Vec<String>,
    spare: Vec<SocketAddr>,
    max_descriptors: Option<u32>,
    /// Where it listens for its peers, if they reach it through a proxy.
    behind_proxy: Option<SocketAddr>,
    process: Option<Process>,
}

impl Broker {
    /// Empties `directory` and starts a broker in it, with `settings` of the form `key=value`.
    ///
    /// In those, `{clients}` and `{peers}` stand for its two listeners, `{0}`, `{1}` and so on for
    /// [further ones](Self::spare_address), and `{tls}` for the directory of [`certificates()`].
    pub fn start(program: &Program, directory: &Path, settings: &[&str]) -> Result<Self> {
        empty_directory(directory)?;
        let mut broker =
            Self::prepare(program, directory, NodePorts::anywhere(1)?.remove(0), settings)?;
        broker.ensure_running()?;
        Ok(broker)
    }

    /// A broker that is ready to be launched, on whatever `directory` holds.
    pub(crate) fn prepare(
        program: &Program,
        directory: &Path,
        ports: NodePorts,
        settings: &[&str],
    ) -> Result<Self> {
        fs::create_dir_all(directory)?;
        let (mut text, mut taken) = (settings.join("\n"), vec![ports.address, ports.peer_address]);
        text = text
            .replace("{clients}", &taken[0].to_string())
            .replace("{peers}", &taken[1].to_string());
        while let mark = format!("{{{}}}", taken.len() - 2)
            && text.contains(&mark)
        {
            let address = NodePorts::spare(&taken)?;
            taken.push(address);
            text = text.replace(&mark, &address.to_string());
        }
        if text.contains("{tls}") {
            text = text.replace("{tls}", &certificates()?.to_string_lossy());
        }
        let broker = Self {
            program: program.clone(),
            directory: directory.to_owned(),
            ports,
            settings: text.lines().map(str::to_owned).collect(),
            spare: taken.split_off(2),
            max_descriptors: None,
            behind_proxy: None,
            process: None,
        };
        match program {
            Program::Kafka(kafka) => broker.format(kafka)?,
            Program::Ottla(_) => fs::write(broker.properties(), text)?,
        }
        Ok(broker)
    }

    fn format(&self, kafka: &Kafka) -> Result<()> {
        let NodePorts { id, address, peer_address, nodes, voters } = &self.ports;
        // Kafka is given the replication factors and minimum ISR that Ottla has by default.
        let (replicas, in_sync) = (nodes.min(&3), nodes.min(&2));
        let mut lines = vec![
            "process.roles=broker,controller".to_owned(),
            format!("node.id={id}"),
            format!("listeners=PLAINTEXT://{address},CONTROLLER://{peer_address}"),
            "controller.listener.names=CONTROLLER".to_owned(),
            format!("controller.quorum.voters={voters}"),
            format!("log.dirs={}", self.data().display()),
            format!("offsets.topic.replication.factor={replicas}"),
            format!("transaction.state.log.replication.factor={replicas}"),
            format!("transaction.state.log.min.isr={in_sync}"),
        ];
        if *nodes > 1 {
            lines.push(format!("default.replication.factor={replicas}"));
            lines.push(format!("min.insync.replicas={in_sync}"));
        }
        lines.extend_from_slice(&self.settings);
        fs::write(self.properties(), lines.join("\n"))?;
        let mut tool = kafka.tool("kafka.tools.StorageTool");
        tool.args(["format", "--cluster-id", "b3R0bGEteHRhc2stcGVlcg", "--config"]);
        output(tool.arg(self.properties()), b"").map(drop)
    }

    /// Starts the process if it was stopped, and waits until it lists itself in Metadata.
    pub fn ensure_running(&mut self) -> Result<()> {
        if self.process.is_none() {
            self.launch()?;
        }
        wait_for("the broker to answer", Duration::from_secs(180), || {
            self.check_alive()?;
            let answer = Connection::open(self.address())
                .and_then(|mut connection| connection.call(12, &request::metadata(&[])));
            let brokers = answer.map(|metadata| metadata.brokers).unwrap_or_default();
            Ok(brokers.iter().any(|broker| broker.node_id == self.id()).then_some(()))
        })
    }

    /// Has Ottla run under `ulimit -n` from its next start on.
    pub fn limit_descriptors(&mut self, most: u32) {
        self.max_descriptors = Some(most);
    }

    /// Has Ottla listen for its peers at `inner` from its next start on. Returns the address at
    /// which they look for it, where the caller must put a proxy.
    pub fn move_peer_listener(&mut self, inner: SocketAddr) -> SocketAddr {
        self.behind_proxy = Some(inner);
        self.ports.peer_address
    }

    /// Starts the process and returns without waiting for it.
    pub fn launch(&mut self) -> Result<()> {
        let mut command = match &self.program {
            Program::Kafka(kafka) => {
                let mut java = kafka.java();
                java.args(KAFKA_JVM_FLAGS).arg("kafka.Kafka").arg(self.properties());
                java
            }
            Program::Ottla(binary) => {
                let mut ottla = Command::new(binary);
                if let Some(most) = self.max_descriptors {
                    ottla = Command::new("sh");
                    ottla
                        .arg("-c")
                        .arg(format!(r#"ulimit -n {most} && exec "$0" "$@""#))
                        .arg(binary);
                }
                ottla.arg("serve").arg("--data-dir").arg(self.data());
                ottla.arg("--listen").arg(self.address().to_string());
                if self.ports.nodes > 1 {
                    ottla.args([
                        "--node-id",
                        &self.id().to_string(),
                        "--peers",
                        &self.ports.voters,
                    ]);
                }
                if let Some(inner) = self.behind_proxy {
                    ottla.arg("--cluster-listen").arg(inner.to_string());
                }
                ottla.arg("--config").arg(self.properties());
                ottla
            }
        };
        let log = fs::File::options().create(true).append(true).open(self.log())?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.process = Some(Process::spawn(&mut command)?);
        Ok(())
    }

    /// Fails, with the end of the log, if the process has ended without being told to.
    pub fn check_alive(&mut self) -> Result<()> {
        let Some(process) = &mut self.process else { return Ok(()) };
        let Some(status) = process.status()? else { return Ok(()) };
        self.process = None;
        let log = String::from_utf8_lossy(&fs::read(self.log())?).into_owned();
        bail!(
            "{} ended ({status}); from {}:\n{}",
            self.program.kind(),
            self.log().display(),
            tail(&log)
        )
    }

    /// `kill -9`.
    pub fn kill(&mut self) -> Result<()> {
        self.end(Signal::SIGKILL).map(drop)
    }

    /// A clean stop, by SIGTERM.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.end(Signal::SIGTERM)
    }

    /// Sends `signal`, and waits for nothing.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check_alive()?;
        self.process.as_mut().context("the broker is not running")?.signal(signal)
    }

    fn end(&mut self, signal: Signal) -> Result<ExitStatus> {
        self.process.take().context("the broker is not running")?.end(signal)
    }

    /// Ends the process and deletes its data. The log stays.
    pub fn discard(mut self) -> Result<()> {
        self.process = None;
        empty_directory(&self.data())
    }

    /// Fails if the broker has been stopped.
    pub fn process(&self) -> Result<&Process> {
        self.process.as_ref().context("the broker is not running")
    }

    /// Whether it has been launched, and not since been ended or seen to end.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Its `node.id`.
    pub fn id(&self) -> i32 {
        self.ports.id
    }

    /// Its first listener for clients.
    pub fn address(&self) -> SocketAddr {
        self.ports.address
    }

    /// The address that `{index}` stands for in its settings.
    pub fn spare_address(&self, index: usize) -> SocketAddr {
        self.spare[index]
    }

    /// The directory that holds a directory per partition.
    pub fn data(&self) -> PathBuf {
        self.directory.join("data")
    }

    fn properties(&self) -> PathBuf {
        self.directory.join("server.properties")
    }

    /// The file with all that it has printed.
    pub fn log(&self) -> PathBuf {
        self.directory.join("broker.log")
    }
}
