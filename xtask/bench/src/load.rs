//! The load generator: one thread that keeps prebuilt requests in flight on several connections.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use kafka_protocol::protocol::Request;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ottla_harness::wire::{self, TIMEOUT};
use socket2::{Domain, Socket, Type};

/// A blocking socket that sends at once.
pub(crate) fn connect(address: SocketAddr) -> Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    avoid_pacing(&socket)?;
    socket.set_tcp_nodelay(true)?;
    socket.connect_timeout(&address.into(), TIMEOUT)?;
    Ok(socket.into())
}

/// BBR paces its sends even on loopback, which triples their cost. Reno is always allowed.
#[cfg(target_os = "linux")]
pub(crate) fn avoid_pacing(socket: &impl AsFd) -> Result<()> {
    Ok(socket2::SockRef::from(socket).set_tcp_congestion(b"reno")?)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn avoid_pacing(_: &impl AsFd) -> Result<()> {
    Ok(())
}

/// When to stop sending: at whichever comes first.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) requests: usize,
    pub(crate) time: Duration,
}

/// A connection that sends a cycle of equally long requests over and over.
#[derive(Debug)]
pub(crate) struct Pipeline {
    stream: TcpStream,
    version: i16,
    in_flight: usize,
    /// The cycle, and as much of it again as makes the requests in flight always one slice.
    frames: Vec<u8>,
    frame_bytes: usize,
    cycle: usize,
    issued: usize,
    written_bytes: usize,
    answered: usize,
    input: Vec<u8>,
    filled: usize,
}

impl Pipeline {
    pub(crate) fn open<R: Request>(
        address: SocketAddr,
        version: i16,
        cycle: &[R],
        in_flight: usize,
    ) -> Result<Self> {
        ensure!(!cycle.is_empty(), "a connection has nothing to send");
        let numbered = cycle.iter().zip(0..).cycle().take(cycle.len() + in_flight);
        let frames = numbered.map(|(request, id)| wire::frame(version, id, request));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        let frame_bytes = frames[0].len();
        ensure!(frames.iter().all(|frame| frame.len() == frame_bytes), "requests differ in length");
        let stream = connect(address)?;
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            version,
            in_flight,
            frames: frames.concat(),
            frame_bytes,
            cycle: cycle.len(),
            issued: 0,
            written_bytes: 0,
            answered: 0,
            input: vec![0; 64 << 10],
            filled: 0,
        })
    }

    fn unwritten_bytes(&self) -> usize {
        self.issued * self.frame_bytes - self.written_bytes
    }

    /// Tops the window up from `budget`, and writes all that is owed in one call.
    fn refill(&mut self, budget: &mut usize) -> Result<()> {
        let more = (self.in_flight - (self.issued - self.answered)).min(*budget);
        self.issued += more;
        *budget -= more;
        if self.unwritten_bytes() > 0 {
            let start = self.written_bytes % (self.cycle * self.frame_bytes);
            match self.stream.write(&self.frames[start..][..self.unwritten_bytes()]) {
                Ok(written) => self.written_bytes += written,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Reads once, and gives each whole reply to `check` with its place in the cycle.
    fn drain<R: Request>(
        &mut self,
        check: &mut impl FnMut(usize, R::Response) -> Result<()>,
    ) -> Result<()> {
        match self.stream.read(&mut self.input[self.filled..]) {
            Ok(0) => bail!("the broker closed a connection"),
            Ok(read) => self.filled += read,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        let mut start = 0;
        while let Some(size) = self.input[start..self.filled].first_chunk() {
            let length = 4 + wire::reply_size(*size)?;
            if start + length > self.filled {
                self.input.resize(self.input.len().max(length), 0);
                break;
            }
            ensure!(self.answered < self.issued, "the broker sent a reply that nothing asked for");
            let place = self.answered % self.cycle;
            let reply = &self.input[start + 4..start + length];
            check(place, wire::decode::<R>(self.version, place as i32, reply)?)?;
            self.answered += 1;
            start += length;
        }
        if start > 0 {
            self.input.copy_within(start..self.filled, 0);
            self.filled -= start;
        }
        Ok(())
    }
}

/// Sends until `limit`, waits for the last reply, and returns how many there were.
pub(crate) fn drive<R: Request>(
    pipelines: &mut [Pipeline],
    limit: Limit,
    mut check: impl FnMut(usize, R::Response) -> Result<()>,
) -> Result<usize> {
    let deadline = Instant::now() + limit.time;
    let mut budget = limit.requests;
    pipelines.iter_mut().try_for_each(|pipeline| pipeline.refill(&mut budget))?;
    while pipelines.iter().any(|pipeline| pipeline.answered < pipeline.issued) {
        let events = wait(pipelines)?;
        if Instant::now() >= deadline {
            budget = 0;
        }
        for (pipeline, events) in pipelines.iter_mut().zip(events) {
            if !events.difference(PollFlags::POLLOUT).is_empty() {
                pipeline.drain::<R>(&mut check)?;
            }
            if !events.is_empty() {
                pipeline.refill(&mut budget)?;
            }
        }
    }
    Ok(pipelines.iter().map(|pipeline| pipeline.answered).sum())
}

fn wait(pipelines: &[Pipeline]) -> Result<Vec<PollFlags>> {
    let mut polled = Vec::from_iter(pipelines.iter().map(|pipeline| {
        let mut wanted = PollFlags::POLLIN;
        wanted.set(PollFlags::POLLOUT, pipeline.unwritten_bytes() > 0);
        PollFd::new(pipeline.stream.as_fd(), wanted)
    }));
    let ready = poll(&mut polled, PollTimeout::try_from(TIMEOUT)?)?;
    ensure!(ready > 0, "the broker answered nothing for {TIMEOUT:?}");
    Ok(polled.into_iter().map(|fd| fd.revents().unwrap_or(PollFlags::POLLERR)).collect())
}
