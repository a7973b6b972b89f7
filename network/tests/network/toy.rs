//! A protocol whose first byte picks what the handler does, and a client for it.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_network::{
    FileRegion, Handler, Host, Listener, Outcome, Purgatory, Reply, Server, ServerOptions, Stream,
    WaitList, tls,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(crate) const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Toy {
    gate: WaitList,
    started: Arc<Mutex<Vec<Vec<u8>>>>,
    file: Arc<File>,
    purgatory: Purgatory,
    subject: Option<String>,
}

struct Region(Arc<File>, u64, usize);

impl FileRegion for Region {
    fn size(&self) -> usize {
        self.2
    }

    fn file(&self) -> Option<(BorrowedFd<'_>, u64)> {
        Some((self.0.as_fd(), self.1))
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        self.0.read_exact_at(buffer, self.1 + offset as u64)
    }
}

/// Lies in memory in pieces of 10,000 bytes.
struct Pieces(Vec<u8>);

impl FileRegion for Pieces {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn file(&self) -> Option<(BorrowedFd<'_>, u64)> {
        None
    }

    fn in_memory(&self, offset: usize) -> Option<&[u8]> {
        Some(&self.0[offset..self.0.len().min((offset + 1).next_multiple_of(10_000))])
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        buffer.copy_from_slice(&self.0[offset..][..buffer.len()]);
        Ok(())
    }
}

fn thread_name() -> Outcome {
    Outcome::reply(Bytes::from(std::thread::current().name().unwrap().to_owned()))
}

impl Handler for Toy {
    fn may_overlap(&self, request: &[u8]) -> bool {
        matches!(request.first(), Some(b'o' | b's' | b'h'))
    }

    async fn handle(&mut self, request: Bytes) -> Outcome {
        let name = Bytes::copy_from_slice(&request[..request.len().min(8)]);
        self.started.lock().unwrap().push(name.to_vec());
        let threshold = || i64::from(request[1] - b'0');
        let number = || str::from_utf8(&request[1..]).unwrap().parse().unwrap();
        match request.first() {
            // Names the thread that answers: at once, when the gate opens, and after opening it.
            Some(b'n') => thread_name(),
            Some(b't') => {
                let watch = self.gate.watch(number());
                Outcome::later(0, async { watch.await.map(|()| thread_name()).unwrap() })
            }
            Some(b'g') => {
                self.gate.advance(number());
                thread_name()
            }
            // Overlapping and barrier waits for the gate.
            Some(b'o' | b'b') => {
                let (watch, purgatory) = (self.gate.watch(threshold()), self.purgatory.clone());
                Outcome::later(0, async move {
                    purgatory.park(Instant::now() + 2 * DEADLINE, watch).await.unwrap().unwrap();
                    Outcome::reply(name)
                })
            }
            // Work that takes until the gate opens.
            Some(b'h') => {
                self.gate.watch(threshold()).await.unwrap();
                Outcome::reply(name)
            }
            // Blocks the whole processor until the gate opens.
            Some(b'x') => {
                let open = self.gate.watch(threshold());
                let runtime = || tokio::runtime::Builder::new_current_thread().build().unwrap();
                std::thread::spawn(move || runtime().block_on(open)).join().unwrap().unwrap();
                Outcome::reply(name)
            }
            Some(b's') => Outcome::silence(),
            Some(b'w') => Outcome::reply(Bytes::from(self.subject.clone().unwrap_or_default())),
            // More than a socket takes.
            Some(b'm') => Outcome::reply(Bytes::from(vec![0; 32 << 20])),
            Some(b'c') => Outcome::close("asked to"),
            // `f START LEN START LEN ..`: those regions, each followed by `|`. With `F` they
            // are held in memory.
            Some(kind @ (b'f' | b'F')) => {
                let text = str::from_utf8(&request[1..]).unwrap();
                let numbers: Vec<usize> =
                    text.split_whitespace().map(|n| n.parse().unwrap()).collect();
                let mut reply = Reply::from(Bytes::from_static(b"|"));
                for pair in numbers.chunks(2) {
                    let region = Region(self.file.clone(), pair[0] as u64, pair[1]);
                    if *kind == b'f' {
                        reply.push_region(region, Bytes::from_static(b"|"));
                    } else {
                        let mut bytes = vec![0; region.size()];
                        region.read_exact_at(&mut bytes, 0).unwrap();
                        reply.push_region(Pieces(bytes), Bytes::from_static(b"|"));
                    }
                }
                Outcome::reply(reply)
            }
            _ => Outcome::reply(Bytes::copy_from_slice(&request)),
        }
    }
}

pub(crate) struct Fixture {
    pub(crate) gate: WaitList,
    pub(crate) file: Arc<File>,
    pub(crate) server: Server,
    pub(crate) address: SocketAddr,
    pub(crate) started: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Fixture {
    pub(crate) async fn start(options: ServerOptions) -> Self {
        Self::start_with(options, None).await
    }

    pub(crate) async fn start_with(options: ServerOptions, tls: Option<tls::Server>) -> Self {
        let host = Host::real();
        let listener = Listener::bind(&host, "127.0.0.1", 0).await.unwrap();
        let listener = tls.into_iter().fold(listener, Listener::with_tls);
        let address = listener.local_addr();
        let toy = Toy {
            gate: WaitList::new(0),
            started: Arc::default(),
            file: Arc::new(tempfile::tempfile().unwrap()),
            purgatory: Purgatory::new(),
            subject: None,
        };
        let Toy { gate, started, file, .. } = toy.clone();
        let new_handler = move |peer: ottla_network::Peer| Toy {
            purgatory: peer.purgatory().clone(),
            subject: peer.subject().map(str::to_owned),
            ..toy.clone()
        };
        let server = Server::start(&host, vec![listener], options, new_handler).await.unwrap();
        Self { gate, file, server, address, started }
    }

    pub(crate) async fn connect(&self) -> Client {
        Client(Host::real().connect("127.0.0.1", self.address.port()).await.unwrap())
    }

    /// The requests that have reached the handler, once there are `count` of them and the
    /// processor has since served another connection, so that it has had its chance to start more.
    pub(crate) async fn started(&self, count: usize) -> Vec<String> {
        let started = || -> Vec<String> {
            let all = self.started.lock().unwrap();
            let names = all.iter().map(|name| String::from_utf8_lossy(name).into_owned());
            names.filter(|name| name != "ping").collect()
        };
        let deadline = Instant::now() + DEADLINE;
        while started().len() < count {
            assert!(Instant::now() < deadline, "only {:?} started", started());
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.connect().await.ping().await;
        started()
    }
}

pub(crate) struct Client(pub(crate) Stream);

pub(crate) fn frames<T: AsRef<[u8]>>(requests: impl IntoIterator<Item = T>) -> Vec<u8> {
    let frame = |r: T| [&(r.as_ref().len() as i32).to_be_bytes()[..], r.as_ref()].concat();
    requests.into_iter().flat_map(frame).collect()
}

impl Client {
    /// Sends all of `requests` in one write.
    pub(crate) async fn send<T: AsRef<[u8]>>(&mut self, requests: impl IntoIterator<Item = T>) {
        self.0.write_all(&frames(requests)).await.unwrap();
        self.0.flush().await.unwrap();
    }

    /// The next reply, or `None` once the server has closed the connection.
    pub(crate) async fn receive(&mut self) -> Option<Vec<u8>> {
        let read = async {
            let mut reply = vec![0; self.0.read_i32().await.ok()? as usize];
            self.0.read_exact(&mut reply).await.ok().map(|_| reply)
        };
        tokio::time::timeout(DEADLINE, read).await.expect("neither a reply nor a close")
    }

    pub(crate) async fn expect(&mut self, replies: &[&str]) {
        for reply in replies {
            assert_eq!(String::from_utf8(self.receive().await.unwrap()).unwrap(), *reply);
        }
    }

    pub(crate) async fn ping(&mut self) {
        self.send(["ping"]).await;
        self.expect(&["ping"]).await;
    }
}
