//! What the machine allows: loops that make only the system calls that a row needs.
//!
//! They meet the same load generator as the brokers, on threads of this process. They keep no
//! offsets or indexes, look at no record, and know the shape of each request beforehand.

mod journal;
mod reads;
mod segments;
mod writes;

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceResponse, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use memmap2::MmapMut;
use nix::time::ClockId;
use ottla_harness::empty_directory;
use ottla_harness::wire::Topic;
use uuid::Uuid;

use crate::disk;
use crate::figure::{MIB, Sample};
use crate::plan::Plan;
use crate::results::BARE;
use crate::row::Row;
use crate::session::Session;
use crate::testbed::bench_dir;
use crate::threads::join;
use crate::topic::LedTopic;
use crate::workloads::{BACKLOG, PRODUCE, Workload, Writes};

/// Where a request, less its size, has its correlation id, and where a whole reply has it.
const CORRELATION: std::ops::Range<usize> = 4..8;

pub(crate) fn has_loop(row: &Row) -> bool {
    use Workload::{CatchUp, Delivery, Sustained, Write, WriteToKept};
    matches!(row.workload, Write(_) | Sustained(_) | WriteToKept(_) | CatchUp(_) | Delivery(_))
}

pub(crate) fn measure(rows: &[&Row], session: &mut Session) -> Result<()> {
    let directory = bench_dir().join("bare");
    empty_directory(&directory)?;
    for row in rows {
        let measured = session.record(row, BARE, |plan| run(&row.workload, &directory, plan));
        disk::clear(&directory)?;
        measured?;
    }
    Ok(())
}

fn run(workload: &Workload, directory: &Path, plan: Plan) -> Result<Vec<Sample>> {
    match workload {
        Workload::Write(writes) | Workload::Sustained(writes) | Workload::WriteToKept(writes) => {
            write(directory, writes, matches!(workload, Workload::WriteToKept(_)), plan)
        }
        Workload::CatchUp(link) => {
            let files = reads::backlog(directory)?;
            plan.repeat(|run| reads::catch_up(&files, *link, run.time))
        }
        Workload::Delivery(durability) => reads::deliver(directory, *durability, plan),
        _ => bail!("{workload:?} has no bare loop"),
    }
}

/// Each run has new files, unless they `are_kept`.
fn write(directory: &Path, writes: &Writes, are_kept: bool, plan: Plan) -> Result<Vec<Sample>> {
    let mut logs = writes::Logs::create(directory, writes)?;
    let threads = logs.fastest_threads()?;
    plan.cold().repeat(|run| {
        if !are_kept {
            logs = writes::Logs::create(directory, writes)?;
        }
        disk::prepare_for(directory, writes.max_bytes)?;
        disk::counting_writes(directory, 1, || logs.take(threads, run.time))
    })
}

fn topic(address: SocketAddr, partitions: i32) -> LedTopic {
    LedTopic::at(address, Topic { name: "bare".to_owned(), id: Uuid::from_u128(1), partitions })
}

/// Runs `load` against `threads` threads that each `serve` a listener, and charges it their CPU
/// time.
fn with_servers(
    threads: usize,
    serve: impl Fn(&TcpListener) -> Result<()> + Sync,
    load: impl FnOnce(SocketAddr) -> Result<Sample>,
) -> Result<Sample> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::scope(|scope| {
        let servers = (0..threads).map(|_| scope.spawn(|| cpu_of(|| serve(&listener))));
        let servers = Vec::from_iter(servers);
        let sample = load(address);
        // A load that failed early has left some of them waiting for a connection.
        (0..BACKLOG.connections).try_for_each(|_| TcpStream::connect(address).map(drop))?;
        let cpu_seconds = servers.into_iter().map(join).sum::<Result<f64>>()?;
        Ok(Sample { cpu_seconds: Some(cpu_seconds), ..sample? })
    })
}

/// Runs `work`, and returns the CPU seconds that this thread has used by its end.
fn cpu_of(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    work()?;
    Ok(Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?).as_secs_f64())
}

/// Reads the requests of one connection, which are all equally long.
struct Requests {
    stream: TcpStream,
    buffer: MmapMut,
    /// Of one request, with its size.
    length: usize,
    /// The bytes of the whole requests in the buffer.
    taken: usize,
    filled: usize,
}

impl Requests {
    fn accept(listener: &TcpListener) -> Result<Self> {
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            buffer: journal::aligned_buffer(2 * MIB)?,
            length: 0,
            taken: 0,
            filled: 0,
        })
    }

    /// Waits for one or more whole requests. `false` once the load generator has closed it.
    fn receive(&mut self) -> Result<bool> {
        self.buffer.copy_within(self.taken..self.filled, 0);
        self.filled -= std::mem::take(&mut self.taken);
        while self.taken == 0 {
            match self.stream.read(&mut self.buffer[self.filled..]) {
                Ok(0) => return Ok(false),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(false),
                read => self.filled += read?,
            }
            let Some(size) = self.buffer[..self.filled].first_chunk() else { continue };
            self.length = 4 + u32::from_be_bytes(*size) as usize;
            self.taken = self.filled - self.filled % self.length;
        }
        Ok(true)
    }

    /// What [`Self::receive`] has got.
    fn received(&self) -> impl Iterator<Item = &[u8]> {
        self.buffer[..self.taken].chunks(self.length)
    }
}

/// A whole reply, with 0 for its correlation id.
fn reply<R: Encodable + HeaderVersion>(version: i16, response: &R) -> Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    ResponseHeader::default().encode(&mut frame, R::header_version(version))?;
    response.encode(&mut frame, version)?;
    let size = u32::try_from(frame.len() - 4)?;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    Ok(frame)
}

/// Makes `reply` the one to `request`.
fn address_to(reply: &mut [u8], request: &[u8]) {
    reply[CORRELATION].copy_from_slice(&request[4..][CORRELATION]);
}

fn acknowledgement(partitions: usize) -> Result<Vec<u8>> {
    let partitions = vec![PartitionProduceResponse::default(); partitions];
    let topic = TopicProduceResponse::default().with_partition_responses(partitions);
    reply(PRODUCE, &ProduceResponse::default().with_responses(vec![topic]))
}
