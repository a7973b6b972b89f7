//! Apache Kafka's jars, and the JVM that runs them.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{empty_directory, find_tool, output, target_dir, workspace_dir};

const OLDEST_JAVA: u32 = 17;
const CONNECT_VERSION: &str = "4.3.2";
const QUICK_START: [&str; 2] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

/// An Apache Kafka that is ready to run: broker, tools and Java client.
#[derive(Debug, Clone)]
pub struct Kafka {
    jvm: Jvm,
    jars: PathBuf,
    /// Our own Java programs, compiled.
    classes: PathBuf,
}

#[derive(Debug, Clone)]
pub(super) struct Jvm {
    pub(super) java: PathBuf,
    version: Vec<u32>,
}

impl Kafka {
    /// The release that Ottla is compared with.
    pub const VERSION: &str = "4.4.0";

    /// Fails, saying what to install, if Java or Maven is missing.
    pub fn check_tools() -> Result<()> {
        Jvm::newest()?;
        find_tool("mvn", "maven").map(drop)
    }

    /// Downloads the jars unless an earlier run did.
    pub fn fetch() -> Result<Self> {
        Self::check_tools()?;
        let jars = fetch_jars("kafka", "pom.xml", Self::VERSION)?;
        let kafka =
            Self { jvm: Jvm::newest()?, jars, classes: target_dir().join("external/classes") };
        kafka.compile_drivers()?;
        Ok(kafka)
    }

    /// Compiles the Java files in `xtask/clients`, unless an earlier run did and none has changed.
    fn compile_drivers(&self) -> Result<()> {
        let mut sources = Vec::new();
        for entry in fs::read_dir(workspace_dir().join("xtask/clients"))? {
            sources.push(entry?.path());
        }
        sources.retain(|path| path.extension().is_some_and(|extension| extension == "java"));
        sources.sort();
        let mut inputs = self.describe();
        for source in &sources {
            inputs += &fs::read_to_string(source)?;
        }
        let stamp = self.classes.join("inputs");
        if fs::read_to_string(&stamp).ok().as_ref() != Some(&inputs) {
            empty_directory(&self.classes)?;
            let mut javac = Command::new(self.jvm.java.with_file_name("javac"));
            javac.args(["-proc:none", "-cp"]).arg(self.jars.join("*"));
            output(javac.arg("-d").arg(&self.classes).args(sources), b"")?;
            fs::write(stamp, inputs)?;
        }
        Ok(())
    }

    /// `java` with Kafka and our drivers on its class path.
    pub fn java(&self) -> Command {
        let mut command = Command::new(&self.jvm.java);
        let mut class_path = self.jars.join("*").into_os_string();
        class_path.extend([":".as_ref(), self.classes.as_os_str()]);
        command.arg("-Dlog4j2.level=WARN").arg("-cp").arg(class_path);
        command
    }

    /// Runs a class on a JVM that is set to start quickly.
    pub fn tool(&self, main: &str) -> Command {
        let mut command = self.java();
        command.args(QUICK_START).arg(main);
        command
    }

    /// Runs a class of Kafka Connect or MirrorMaker, which are fetched on first use.
    pub fn connect(&self, main: &str) -> Result<Command> {
        let jars = fetch_jars("connect", "connect.xml", CONNECT_VERSION)?;
        let mut command = Command::new(&self.jvm.java);
        command.args(QUICK_START).args(["-Dlog4j2.level=INFO", "-cp"]).arg(jars.join("*"));
        command.arg(format!("org.apache.kafka.connect.{main}"));
        Ok(command)
    }

    /// The jar of the Java client, which holds the protocol's schemas.
    pub fn clients_jar(&self) -> PathBuf {
        self.jars.join(format!("kafka-clients-{}.jar", Self::VERSION))
    }

    /// For example "Apache Kafka 4.4.0 on Java 25.0.1".
    pub fn describe(&self) -> String {
        format!("Apache Kafka {} on {}", Self::VERSION, self.jvm.describe())
    }
}

/// The directory of the jars that `pom` asks for. They are downloaded unless an earlier run did
/// that.
pub(super) fn fetch_jars(name: &str, pom: &str, version: &str) -> Result<PathBuf> {
    let jars = target_dir().join(format!("external/{name}-{version}"));
    if !jars.is_dir() {
        eprintln!("Fetching {name} {version}");
        let partial = jars.with_file_name(format!("{name}.partial"));
        empty_directory(&partial)?;
        let mut maven = Command::new("mvn");
        maven.args(["--quiet", "--batch-mode", "dependency:copy-dependencies", "--file"]);
        maven.arg(workspace_dir().join("xtask/clients").join(pom));
        maven.arg(format!("-Drelease={version}"));
        maven.arg(format!("-DoutputDirectory={}", partial.display()));
        output(&mut maven, b"")?;
        fs::rename(&partial, &jars)?;
    }
    Ok(jars)
}

impl Jvm {
    /// For example "Java 25.0.1".
    pub(super) fn describe(&self) -> String {
        format!("Java {}", Vec::from_iter(self.version.iter().map(u32::to_string)).join("."))
    }

    pub(super) fn newest() -> Result<Self> {
        let installed =
            [("/usr/lib/jvm", ""), ("/Library/Java/JavaVirtualMachines", "Contents/Home")]
                .into_iter()
                .flat_map(|(directory, home)| {
                    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
                    entries.map(move |entry| entry.path().join(home))
                });
        let homes = installed.chain(env::var_os("JAVA_HOME").map(PathBuf::from));
        let mut candidates: Vec<_> = homes
            .map(|home| home.join("bin/java"))
            .chain(find_tool("java", "default-jdk").ok())
            .filter_map(|java| java.canonicalize().ok())
            .collect();
        candidates.sort();
        candidates.dedup();
        let advice = "install a JDK (on Debian: apt-get install default-jdk) or set JAVA_HOME";
        let newest = candidates
            .into_iter()
            .filter_map(Self::probe)
            .max_by(|a, b| a.version.cmp(&b.version))
            .with_context(|| format!("found no Java; {advice}"))?;
        ensure!(newest.version[0] >= OLDEST_JAVA, "Kafka needs Java {OLDEST_JAVA}; {advice}");
        Ok(newest)
    }

    fn probe(java: PathBuf) -> Option<Self> {
        let (_, banner) = output(Command::new(&java).arg("-version"), b"").ok()?;
        let quoted = banner.split('"').nth(1)?;
        let version: Vec<u32> = quoted.split(['.', '-']).map_while(|n| n.parse().ok()).collect();
        (!version.is_empty()).then_some(Self { java, version })
    }
}
