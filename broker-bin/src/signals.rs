//! SIGTERM, SIGHUP and Ctrl-C, which every command takes alike.

use std::{io, mem, ptr};

use nix::libc;
use ottla_cli::{Exit, Interrupter};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// `None` under `nohup`, whose purpose a handler would defeat.
    hangup: Option<Signal>,
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        let hangup = (!ignores_hangup()?).then(|| signal(SignalKind::hangup())).transpose()?;
        let (terminate, interrupt) = (SignalKind::terminate(), SignalKind::interrupt());
        Ok(Self { terminate: signal(terminate)?, interrupt: signal(interrupt)?, hangup })
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
    }

    /// Ends the process at the first signal, once the subcommand has had its grace period. A second
    /// signal cuts that short.
    pub(crate) async fn interrupt(mut self, subcommand: Interrupter) {
        self.next().await;
        let _either_way = tokio::time::timeout(subcommand.interrupt(), self.next()).await;
        std::process::exit(Exit::Interrupted as i32);
    }
}

#[allow(unsafe_code)]
fn ignores_hangup() -> io::Result<bool> {
    // SAFETY: all zeros are a valid `sigaction`, and with a null new action the call changes
    // nothing and only fills in `current`.
    let (status, current) = unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        (libc::sigaction(libc::SIGHUP, ptr::null(), &raw mut current), current)
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(current.sa_sigaction == libc::SIG_IGN)
}
