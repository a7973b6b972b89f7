//! A program that takes commands on stdin, and ends each reply with a line that holds one dot.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{fs, mem, thread};

use anyhow::{Context, Result, anyhow};
use tempfile::NamedTempFile;

use super::{Process, tail, target};

/// Long enough for kafka-python to write a million records on a busy machine.
const REPLY_LIMIT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(crate) struct Dialogue {
    name: String,
    input: Sender<String>,
    replies: Receiver<Vec<String>>,
    log: NamedTempFile,
    pub(crate) process: Process,
}

impl Dialogue {
    /// Starts `command` in the target directory. Errors call it `name`.
    pub(crate) fn start(name: String, command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new_in(target())?;
        command.current_dir(target());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?);
        let mut process = Process::spawn(command)?;
        let (mut stdin, stdout) = process.pipes().context("the program has no pipes")?;

        // A thread for each pipe leaves one place to wait, and that has a deadline. Both threads
        // end with the process.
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
    pub(crate) fn feed(&self, lines: &[String]) -> Result<()> {
        self.input.send(lines.join("\n") + "\n").map_err(|_| self.failure("has ended"))
    }

    pub(crate) fn call(&self, command: String) -> Result<Vec<String>> {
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
