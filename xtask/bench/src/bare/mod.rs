//! What the machine allows: loops that make only the system calls that a row needs.
//!
//! They meet the same load generator as the brokers, on threads of this process. They keep no
//! offsets or indexes, look at no record, and know the shape of each request beforehand.

mod reads;
mod writes;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceResponse, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use nix::time::ClockId;
use ottla_harness::empty_directory;
use ottla_harness::wire::Topic;
use uuid::Uuid;

use crate::disk;
use crate::figure::Sample;
use crate::plan::{Plan, Run};
use crate::results::BARE;
use crate::row::Row;
use crate::session::Session;
use crate::testbed::bench_dir;
use crate::topic::LedTopic;
use crate::workloads::{PRODUCE, Workload, Writes};

/// Where a request, less its size, has its correlation id, and where a whole reply has it.
const CORRELATION: std::ops::Range<usize> = 4..8;

pub(crate) fn has_loop(row: &Row) -> bool {
    use Workload::{CatchUp, Delivery, Sustained, Write, WriteToKept};
    matches!(row.workload, Write(_) | Sustained(_) | WriteToKept(_) | CatchUp | Delivery(_))
}

pub(crate) fn measure(rows: &[&Row], session: &mut Session) -> Result<()> {
    let directory = bench_dir().join("bare");
    empty_directory(&directory)?;
    for row in rows {
        let measured = session.record(row, BARE, |plan| run(&row.workload, &directory, plan));
        empty_directory(&directory)?;
        nix::unistd::sync();
        measured?;
    }
    Ok(())
}

fn run(workload: &Workload, directory: &Path, plan: Plan) -> Result<Vec<Sample>> {
    match workload {
        Workload::Write(writes) | Workload::Sustained(writes) => plan.repeat(|run| {
            empty_directory(directory)?;
            write(&writes::Logs::create(directory, writes)?, directory, writes, run)
        }),
        Workload::WriteToKept(writes) => {
            let logs = writes::Logs::create(directory, writes)?;
            plan.repeat(|run| write(&logs, directory, writes, run))
        }
        Workload::CatchUp => {
            let files = reads::backlog(directory)?;
            plan.repeat(|run| reads::catch_up(&files, run.time))
        }
        Workload::Delivery(durability) => {
            plan.repeat(|run| reads::deliver(directory, *durability, run.time))
        }
        _ => bail!("{workload:?} has no bare loop"),
    }
}

fn write(logs: &writes::Logs, directory: &Path, writes: &Writes, run: Run) -> Result<Sample> {
    if run.is_measured {
        disk::prepare_for(directory, writes.max_bytes)?;
    }
    disk::counting_writes(directory, 1, || logs.take(writes, run.time))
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
    let timed = || -> Result<Duration> {
        serve(&listener)?;
        Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
    };
    thread::scope(|scope| {
        let servers = Vec::from_iter((0..threads).map(|_| scope.spawn(timed)));
        let sample = load(address);
        // A load that failed early has left some of them waiting for a connection.
        (0..2 * threads).try_for_each(|_| TcpStream::connect(address).map(drop))?;
        let cpu =
            servers.into_iter().map(|it| it.join().map_err(|_| anyhow!("a loop panicked"))?);
        let cpu = cpu.sum::<Result<Duration>>()?;
        Ok(Sample { cpu_seconds: Some(cpu.as_secs_f64()), ..sample? })
    })
}

/// Reads the requests of one connection.
struct Requests {
    stream: TcpStream,
    buffer: Vec<u8>,
    taken: usize,
    filled: usize,
}

impl Requests {
    fn accept(listener: &TcpListener) -> Result<Self> {
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: vec![0; 1 << 20], taken: 0, filled: 0 })
    }

    /// Waits for one or more whole requests, which are all equally long. Gives them with their
    /// length, sizes included, or `None` once the load generator has closed it.
    fn receive(&mut self) -> Result<Option<(&[u8], usize)>> {
        self.buffer.copy_within(self.taken..self.filled, 0);
        self.filled -= std::mem::take(&mut self.taken);
        loop {
            match self.stream.read(&mut self.buffer[self.filled..]) {
                Ok(0) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(None),
                read => self.filled += read?,
            }
            let Some(size) = self.buffer[..self.filled].first_chunk() else { continue };
            let length = 4 + u32::from_be_bytes(*size) as usize;
            self.taken = self.filled - self.filled % length;
            if self.taken > 0 {
                return Ok(Some((&self.buffer[..self.taken], length)));
            }
        }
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

fn create(directory: &Path, name: impl ToString) -> Result<File> {
    Ok(File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(directory.join(name.to_string()))?)
}
