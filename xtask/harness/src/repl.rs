//! A program that takes commands on stdin, and ends each reply with a line that holds one dot.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{fs, mem, thread};

use anyhow::{Context, Result, anyhow};
use tempfile::NamedTempFile;

use crate::{Process, tail, target_dir};

/// Long enough for kafka-python to write a million records on a busy machine.
const REPLY_LIMIT: Duration = Duration::from_secs(300);

/// A running program of that kind. It is killed on drop.
#[derive(Debug)]
pub struct Repl {
    name: String,
    input: Sender<String>,
    replies: Receiver<Vec<String>>,
    log: NamedTempFile,
    /// The program itself.
    pub process: Process,
}

impl Repl {
    /// Starts `command` in the target directory. Errors call it `name`.
    pub fn start(name: String, command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new_in(target_dir())?;
        command.current_dir(target_dir());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?);
        let mut process = Process::spawn(command)?;
        let (mut stdin, stdout) = process.pipes().context("the program has no pipes")?;

        // Pipes have no timeouts, so each gets a thread, and the caller waits only on a channel,
        // which has one. Both threads end with the process.
        let (input, queued) = mpsc::channel::<String>();
        thread::spawn(move || queued.iter().try_for_each(|text| stdin.write_all(text.as_bytes())));
        let (replied, replies) = mpsc::channel();
        thread::spawn(move || -> Result<()> {
            let mut reply = Vec::new();
            for line in BufReader::new(stdout).lines() {
                match line? {
                    end if end == "." => replied.send(mem::take(&mut reply))?,
                    line => reply.push(line),
                }
            }
            Ok(())
        });
        Ok(Self { name, input, replies, log, process })
    }

    /// Sends `lines`, and waits for nothing.
    pub fn feed(&self, lines: &[String]) -> Result<()> {
        self.input.send(lines.join("\n") + "\n").map_err(|_| self.failure("has ended"))
    }

    /// Sends `command`, and returns the lines of the next reply.
    pub fn call(&self, command: String) -> Result<Vec<String>> {
        self.feed(&[command])?;
        self.replies.recv_timeout(REPLY_LIMIT).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => self.failure("did not finish in time"),
            mpsc::RecvTimeoutError::Disconnected => self.failure("has ended"),
        })
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_else(|error| error.to_string());
        anyhow!("{} {what}:\n{}", self.name, tail(&log))
    }
}
