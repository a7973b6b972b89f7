//! Child processes that cannot outlive this one.

use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait_for;

/// A running program, killed on drop.
#[derive(Debug)]
pub struct Process {
    child: Child,
    name: String,
}

impl Process {
    /// Starts `command`. On Linux the child dies with the thread that calls this.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        die_with_parent(command);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Self { child, name })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Takes the ends of stdin and stdout, if both were piped.
    pub fn pipes(&mut self) -> Option<(ChildStdin, ChildStdout)> {
        self.child.stdin.take().zip(self.child.stdout.take())
    }

    /// How the program ended, if it has.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Waits for the program to end, and fails after `limit`.
    pub fn wait(&mut self, limit: Duration) -> Result<ExitStatus> {
        wait_for(&format!("{} to end", self.name), limit, || self.status())
    }

    /// Sends `signal`, unless the program has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once a child has been reaped, its id may be another process's.
        if self.status()?.is_none() {
            kill(Pid::from_raw(self.id().try_into()?), signal)?;
        }
        Ok(())
    }

    /// Sends `signal` and waits for the end.
    pub fn end(mut self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.wait(Duration::from_secs(60))
    }

    /// User and system time used so far, by all threads.
    #[cfg(target_os = "linux")]
    pub fn cpu_time(&self) -> Option<Duration> {
        let clock = nix::time::clock_getcpuclockid(Pid::from_raw(self.id().try_into().ok()?));
        Some(clock.ok()?.now().ok()?.into())
    }

    /// Only Linux tells the CPU time of another process.
    #[cfg(not(target_os = "linux"))]
    pub fn cpu_time(&self) -> Option<Duration> {
        None
    }

    /// The memory that is resident now, in bytes. `None` where there is no `/proc`.
    pub fn resident_memory(&self) -> Option<u64> {
        self.status_bytes("VmRSS:")
    }

    /// The most memory that has been resident at once, in bytes. `None` where there is no `/proc`.
    pub fn peak_memory(&self) -> Option<u64> {
        self.status_bytes("VmHWM:")
    }

    fn status_bytes(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("warning: cannot end {}: {error}", self.name);
        }
    }
}

/// Has the kernel kill the child if this process ends without running destructors, as on a signal.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: between fork and exec the closure makes one system call; it neither allocates nor
    // takes a lock.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
}

/// Children share the terminal's process group, so Ctrl-C reaches them without help.
#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}

/// Runs `command` on `input` and returns its stdout and stderr. Any exit code but 0 is an error.
pub fn output(command: &mut Command, input: &[u8]) -> Result<(String, String)> {
    // Files, unlike pipes, never fill up, so the only wait is the one with a deadline.
    let scratch = || tempfile::tempfile_in(crate::target_dir());
    let (mut stdin, stdout, stderr) = (scratch()?, scratch()?, scratch()?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut process = Process::spawn(command)?;
    let status = process.wait(Duration::from_secs(300))?;
    let (stdout, stderr) = (text_of(stdout)?, text_of(stderr)?);
    ensure!(
        status.success(),
        "{} failed ({status}):\n{}{}",
        process.name,
        tail(&stdout),
        tail(&stderr)
    );
    Ok((stdout, stderr))
}

fn text_of(mut file: fs::File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The last lines of a program's output, for an error message.
pub fn tail(text: &str) -> String {
    let skipped = text.lines().count().saturating_sub(12);
    text.lines().skip(skipped).map(|line| format!("  | {line:.300}\n")).collect()
}

/// Looks for `tool` on the PATH. The error names the `package` that provides it.
pub fn find_tool(tool: &str, package: &str) -> Result<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|directory| directory.join(tool))
        .find(|path| path.is_file())
        .with_context(|| {
            format!("{tool} is not on the PATH; install it (on Debian: apt-get install {package})")
        })
}
