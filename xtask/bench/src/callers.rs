//! Many connections that each wait for a reply before they ask again, all on one thread.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use kafka_protocol::protocol::Request;
use ottla_harness::wire::{self, TIMEOUT};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use crate::load;

pub(crate) struct Callers {
    callers: Vec<Caller>,
    runtime: Runtime,
}

pub(crate) struct Caller {
    /// Its place among the callers.
    pub(crate) index: usize,
    stream: TcpStream,
    input: Vec<u8>,
}

impl Callers {
    pub(crate) fn connect(address: SocketAddr, count: usize) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connect = |index| {
            let (stream, _entered) = (load::connect(address)?, runtime.enter());
            stream.set_nonblocking(true)?;
            let input = Vec::with_capacity(4096);
            Ok(Caller { index, stream: TcpStream::from_std(stream)?, input })
        };
        Ok(Self { callers: (0..count).map(connect).collect::<Result<_>>()?, runtime })
    }

    /// Has all do `work` at once, and returns what each came to, in their order.
    pub(crate) fn each<T>(
        &mut self,
        work: impl AsyncFn(&mut Caller) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.runtime.block_on(try_join_all(self.callers.iter_mut().map(|caller| work(caller))))
    }
}

impl Caller {
    pub(crate) async fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<R::Response> {
        wire::decode::<R>(version, 0, self.exchange(&wire::frame(version, 0, request)?).await?)
    }

    /// Sends a whole `frame`, and returns the reply less its size.
    pub(crate) async fn exchange(&mut self, frame: &[u8]) -> Result<&[u8]> {
        let exchange = async {
            self.stream.write_all(frame).await?;
            self.input.clear();
            loop {
                ensure!(self.stream.read_buf(&mut self.input).await? > 0, "the broker hung up");
                if let Some((size, reply)) = self.input.split_first_chunk()
                    && reply.len() >= wire::reply_size(*size)?
                {
                    return Ok(());
                }
            }
        };
        tokio::time::timeout(TIMEOUT, exchange).await.context("the broker did not answer")??;
        Ok(&self.input[4..])
    }
}
