//! A broker's stand-in on the network, which loses or changes what a test tells it to.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use ottla_protocol::{ApiKey, Request, decode_response, encode_response};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

use super::Broker;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// The connection breaks before the broker has the request.
    LoseRequest,
    /// It breaks after the broker has answered.
    LoseReply,
    /// The handshake does not offer version 2 of the transaction protocol.
    HideTransactionVersion,
}

type Rule = Box<dyn FnMut(ApiKey) -> Option<Fault> + Send>;
/// Takes the version and a reply without its length, and gives another.
type Edit = Box<dyn Fn(i16, Bytes) -> Bytes + Send>;

pub(crate) struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    task: AbortHandle,
}

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    edit: Option<(ApiKey, Edit)>,
    accepted: usize,
    ended: usize,
    /// So many of the first connections get no answer any more.
    forgotten: usize,
    largest_request: usize,
}

impl Proxy {
    pub(crate) async fn start(broker: &Broker) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, target) =
            (listener.local_addr().unwrap(), broker.bootstrap().parse().unwrap());
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let state = shared.clone();
                relays.spawn(async move {
                    let _either_end_has_closed = relay(client, address, target, &state).await;
                    state.lock().unwrap().ended += 1;
                });
            }
        });
        Self { address, state, task: task.abort_handle() }
    }

    pub(crate) fn bootstrap(&self) -> String {
        self.address.to_string()
    }

    /// `rule` is asked about each request from now on.
    pub(crate) fn set(&self, rule: impl FnMut(ApiKey) -> Option<Fault> + Send + 'static) {
        self.state.lock().unwrap().rule = Some(Box::new(rule));
    }

    /// `edit` changes each reply to an `R` from now on.
    pub(crate) fn edit<R: Request>(&self, edit: impl Fn(&mut R::Response) + Send + 'static) {
        let edit = move |version, frame| {
            let (id, mut reply) = decode_response::<R>(version, frame).unwrap();
            edit(&mut reply);
            encode_response::<R>(id, version, &reply).unwrap().bytes
        };
        self.state.lock().unwrap().edit = Some((R::KEY, Box::new(edit)));
    }

    /// Swallows all that comes on the connections that are open now, and tells nobody.
    pub(crate) fn forget_connections(&self) {
        let mut state = self.state.lock().unwrap();
        state.forgotten = state.accepted;
    }

    pub(crate) fn open_connections(&self) -> usize {
        let state = self.state.lock().unwrap();
        state.accepted - state.ended
    }

    pub(crate) fn largest_request(&self) -> usize {
        self.state.lock().unwrap().largest_request
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// One request at a time, so it is no use for acks=0.
async fn relay(
    mut client: TcpStream,
    own: SocketAddr,
    target: SocketAddr,
    state: &Mutex<State>,
) -> io::Result<()> {
    let number = {
        let mut state = state.lock().unwrap();
        state.accepted += 1;
        state.accepted
    };
    let mut broker = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    let on_wire = |address: SocketAddr| {
        [&b"127.0.0.1"[..], &i32::from(address.port()).to_be_bytes()].concat()
    };
    let (real, ours) = (on_wire(target), on_wire(own));
    loop {
        let request = frame(&mut client).await?;
        let key = ApiKey(i16::from_be_bytes([request[4], request[5]]));
        let fault = {
            let mut state = state.lock().unwrap();
            if number <= state.forgotten {
                continue;
            }
            state.largest_request = state.largest_request.max(request.len());
            state.rule.as_mut().and_then(|rule| rule(key))
        };
        if fault == Some(Fault::LoseRequest) {
            return Ok(());
        }
        broker.write_all(&request).await?;
        let mut reply = frame(&mut broker).await?;
        if fault == Some(Fault::LoseReply) {
            return Ok(());
        }
        if let Some(at) = reply.windows(real.len()).position(|window| window == real) {
            reply[at..at + ours.len()].copy_from_slice(&ours);
        }
        let feature = b"transaction.version";
        while fault == Some(Fault::HideTransactionVersion)
            && let Some(at) = reply.windows(feature.len()).position(|window| window == feature)
        {
            reply[at] = b'_';
        }
        if let Some((_, edit)) = state.lock().unwrap().edit.as_ref().filter(|it| it.0 == key) {
            let version = i16::from_be_bytes([request[6], request[7]]);
            let edited = edit(version, reply.split_off(4).into());
            reply = [&(edited.len() as u32).to_be_bytes(), &edited[..]].concat();
        }
        client.write_all(&reply).await?;
    }
}

async fn frame(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let len = socket.read_u32().await?;
    let mut frame = len.to_be_bytes().to_vec();
    frame.resize(4 + len as usize, 0);
    socket.read_exact(&mut frame[4..]).await.map(|_| frame)
}
