//! Real clients behind one interface.
//!
//! A library runs inside a driver from `xtask/clients/`, which does as told and judges nothing.
//! It reads commands from stdin, and ends each reply with a line that holds one dot.
//!
//! | Command | Reply |
//! |---|---|
//! | `write TOPIC KEY=VALUE..`, then a line per record, then a dot | The offset of each; -1 with acks=0. The drivers in Go and JavaScript send what they have at the dot, or at a line `flush` |
//! | `read TOPIC COUNT` | Offset, timestamp type and record, from the start of partition 0 |
//! | `lookup TOPIC TIME` | The offset, or -1 |
//! | `create TOPIC PARTITIONS KEY=VALUE..`, `delete TOPIC` | Nothing |
//! | `list PREFIX` | The topics whose names start so |
//! | `join GROUP NAME HISTORY SUBSCRIPTION KEY=VALUE..`, `leave GROUP NAME` | Nothing; see [`consumer_group`] |
//! | `transact ID TOPIC STEP..` | For each `commit` or `abort` among the steps: `committed`, `aborted` or `fenced`. A number is written, to partition 0 or 1 by its parity. `pause` ends the reply, and the next line resumes it |
//! | `copy GROUP INPUT OUTPUT COUNT` | Nothing, once that many records are copied. It aborts every third transaction |
//! | `visible TOPIC` | The committed values of partitions 0 and 1 |
//! | `login TOPIC ADDRESS KEY=VALUE..` | `written`, or `refused` if the broker would not have its credentials. The keys are librdkafka's |
//! | `tool CLASS ARGUMENT..`, then its input, then a dot | What one of Kafka's tools printed, then `exit=STATUS` |
//!
//! A record is its time (empty for now), key, value and headers (`a=1,b=2`), separated by tabs.
//! `NULL` stands for null.

pub(crate) mod consumer_group;
pub(crate) mod records;
pub(crate) mod rust;

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use ottla_harness::wire::Topic;
use ottla_harness::{Repl, find_tool, go_driver, output, tail, target_dir, workspace_dir};

use crate::run::Run;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Library {
    Java,
    Librdkafka,
    KafkaPython,
    Aiokafka,
    FranzGo,
    KafkaGo,
    KafkaJs,
    Sarama,
    /// Ottla's own. Its driver is [`rust`].
    Rust,
}

impl Library {
    /// Those that most scenarios use. The next five have theirs in [`crate::external::libraries`].
    pub(crate) const ALL: [Self; 3] = [Self::Java, Self::Librdkafka, Self::KafkaPython];
    /// Those that are run into each deliberate difference from Kafka, in
    /// [`crate::external::differences`].
    pub(crate) const SIX: [Self; 6] =
        [Self::Java, Self::Librdkafka, Self::FranzGo, Self::Sarama, Self::KafkaGo, Self::KafkaJs];
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Java => "java",
            Self::Librdkafka => "librdkafka",
            Self::KafkaPython => "kafka-python",
            Self::Aiokafka => "aiokafka",
            Self::FranzGo => "franz-go",
            Self::KafkaGo => "kafka-go",
            Self::KafkaJs => "kafkajs",
            Self::Sarama => "sarama",
            Self::Rust => "rust",
        })
    }
}

/// A running driver.
#[derive(Debug)]
pub(crate) struct Driver {
    pub(crate) library: Library,
    repl: Repl,
}

impl Driver {
    pub(crate) fn start(run: &Run, library: Library) -> Result<Self> {
        let drivers = workspace_dir().join("xtask/clients");
        let mut command;
        match library {
            Library::Java => command = run.kafka()?.tool("Driver"),
            Library::Librdkafka | Library::KafkaPython | Library::Aiokafka => {
                command = Command::new(ottla_harness::python()?);
                command
                    .args(["-B", "-X", "utf8"])
                    .arg(drivers.join("driver.py"))
                    .arg(library.to_string());
            }
            Library::FranzGo | Library::KafkaGo | Library::Sarama => {
                command = Command::new(go_driver()?);
                command.arg(library.to_string());
            }
            Library::KafkaJs => {
                command = ottla_harness::node()?;
                command.arg(drivers.join("node/driver.js"));
            }
            Library::Rust => {
                command = Command::new(env::current_exe()?);
                command.arg("--driver");
            }
        }
        command.arg(run.address().to_string());
        Ok(Self { library, repl: Repl::start(format!("the {library} driver"), &mut command)? })
    }

    /// Starts a driver for each library.
    pub(crate) fn start_all(run: &Run) -> Result<Vec<Self>> {
        Library::ALL.into_iter().map(|library| Self::start(run, library)).collect()
    }

    /// A file in the target directory as one word of a command. Drivers run in that directory.
    pub(crate) fn path(file: &Path) -> Result<String> {
        Ok(file.strip_prefix(target_dir())?.display().to_string())
    }

    /// Writes `records` with a new producer, and returns the offsets that it reported.
    pub(crate) fn write(
        &self,
        topic: &Topic,
        settings: &str,
        records: &[String],
    ) -> Result<Vec<String>> {
        self.begin_write(topic, settings)?;
        self.feed(records)?;
        self.end_write()
    }

    /// Makes a producer, which writes in the background whatever it is then fed.
    pub(crate) fn begin_write(&self, topic: &Topic, settings: &str) -> Result<()> {
        self.feed(&[format!("write {} {settings}", topic.name)])
    }

    pub(crate) fn feed(&self, lines: &[String]) -> Result<()> {
        self.repl.feed(lines)
    }

    /// Feeds `records`, and has them sent now, at most `size` in one call. The producer stays.
    pub(crate) fn feed_waves(&self, records: &[String], size: usize) -> Result<()> {
        use Library::{FranzGo, KafkaGo, KafkaJs, Sarama};
        if !matches!(self.library, FranzGo | KafkaGo | KafkaJs | Sarama) {
            return self.feed(records);
        }
        let waves = records.chunks(size).map(|wave| wave.join("\n") + "\nflush");
        self.feed(&Vec::from_iter(waves))
    }

    pub(crate) fn end_write(&self) -> Result<Vec<String>> {
        self.call(".".to_owned())
    }

    pub(crate) fn read(&self, topic: &Topic, count: usize) -> Result<Vec<String>> {
        self.call(format!("read {} {count}", topic.name))
    }

    pub(crate) fn call(&self, command: String) -> Result<Vec<String>> {
        self.repl.call(command)
    }
}

/// The `kcat` program.
#[derive(Debug)]
pub(crate) struct Kcat(pub(crate) SocketAddr);

impl Kcat {
    /// Writes the keys and values of `records`; kcat cannot set a record's own time or headers.
    pub(crate) fn write(&self, topic: &Topic, flags: &[&str], records: &[String]) -> Result<()> {
        let mut input = String::new();
        for record in records {
            let mut fields = record.split('\t').skip(1);
            let (key, value) = fields.next().zip(fields.next()).context("not a record")?;
            input.extend([key, "\t", value, "\n"]);
        }
        self.run(&[&["-P", "-t", &topic.name, "-K", "\t"], flags].concat(), &input).map(drop)
    }

    /// Reads partition 0 to its end. The lines are a driver's, with `?` as the timestamp type.
    pub(crate) fn read(&self, topic: &Topic) -> Result<Vec<String>> {
        let format = "%o\t?\t%T\t%k\t%s\t%h\n";
        let read = self.run(&["-C", "-t", &topic.name, "-p0", "-eqZ", "-f", format], "")?;
        Ok(read.lines().map(str::to_owned).collect())
    }

    /// The offset of the first record at or after `time`, or -1.
    pub(crate) fn lookup(&self, topic: &Topic, time: i64) -> Result<String> {
        let answer = self.run(&["-Q", "-t", &format!("{}:0:{time}", topic.name)], "")?;
        Ok(answer.split_whitespace().last().context("kcat printed nothing")?.to_owned())
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut kcat = Command::new(find_tool("kcat", "kcat")?);
        // The flag keeps a user's own kcat.conf out of it.
        kcat.args(["-F", "/dev/null", "-b", &self.0.to_string()]).args(arguments);
        let (stdout, stderr) = output(&mut kcat, input.as_bytes())?;
        // kcat can fail and still exit with 0.
        let failed = stderr.contains("ERROR") || stderr.contains("failed");
        ensure!(!failed, "kcat complained:\n{}", tail(&stderr));
        Ok(stdout)
    }
}
