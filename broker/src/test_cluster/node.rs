//! One node of a test cluster, with the ports and the directory that outlast its runs.

use std::net::{Ipv4Addr, SocketAddr};
use std::{fs, io};

use ottla_network::{Host, Thread};
use ottla_quorum::Build;
use ottla_storage::FaultyDisk;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::sync::Mutex;

use super::Cause;
use super::proxy::PeerProxy;
use crate::{Config, Node};

pub(super) struct TestNode {
    pub(super) config: Config,
    /// For clients.
    pub(super) address: SocketAddr,
    /// Unless the node is alone.
    pub(super) proxy: Option<PeerProxy>,
    /// `None` while it is down.
    pub(super) run: Mutex<Option<RunningNode>>,
    pub(super) disk: FaultyDisk,
    pub(super) data_dir: TempDir,
}

pub(super) struct RunningNode {
    pub(super) node: Node,
    proxy: Option<Thread>,
}

/// Ports that stay the cluster's own while their nodes are down. They are bound but not listening,
/// which keeps the system from handing them out. Only Linux lets a node bind them as well.
#[derive(Default)]
pub(super) struct Ports(Vec<TcpSocket>);

impl Ports {
    pub(super) fn claim(&mut self) -> io::Result<SocketAddr> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = socket.local_addr()?;
        self.0.push(socket);
        Ok(address)
    }

    /// Once all have been claimed.
    pub(super) fn share(self) -> Self {
        if cfg!(target_os = "linux") { self } else { Self::default() }
    }
}

/// Its disk does not wait while the node ends or starts, or a hung one would keep it from that.
impl TestNode {
    pub(super) async fn kill(&self) -> Result<(), Cause> {
        let _no_waiting = self.disk.without_waiting();
        kill(&mut *self.run.lock().await).await
    }

    pub(super) async fn stop(&self) -> Result<(), Cause> {
        let _no_waiting = self.disk.without_waiting();
        stop(&mut *self.run.lock().await).await
    }

    pub(super) async fn wipe(&self) -> Result<(), Cause> {
        let _no_waiting = self.disk.without_waiting();
        let mut slot = self.run.lock().await;
        kill(&mut slot).await?;
        fs::remove_dir_all(self.data_dir.path())?;
        Ok(fs::create_dir(self.data_dir.path())?)
    }

    pub(super) async fn restart(&self) -> Result<(), Cause> {
        let _no_waiting = self.disk.without_waiting();
        let mut slot = self.run.lock().await;
        stop(&mut slot).await?;
        let proxy = match self.proxy.clone() {
            Some(proxy) => Some(proxy.start().await?),
            None => None,
        };
        let (config, disk) = (self.config.clone(), self.disk.disk());
        let node = Node::start_on(config, Host::real(), disk, Build::current()).await?;
        *slot = Some(RunningNode { node, proxy });
        Ok(())
    }
}

async fn kill(slot: &mut Option<RunningNode>) -> Result<(), Cause> {
    let Some(RunningNode { node, proxy }) = slot.take() else { return Ok(()) };
    if let Some(proxy) = proxy {
        proxy.stop().await;
    }
    Ok(node.kill().await?)
}

async fn stop(slot: &mut Option<RunningNode>) -> Result<(), Cause> {
    let Some(RunningNode { node, proxy }) = slot.take() else { return Ok(()) };
    let stopped = node.stop().await;
    if let Some(proxy) = proxy {
        proxy.stop().await;
    }
    Ok(stopped?)
}

/// A node that is still writing would keep its directory from being removed.
impl Drop for TestNode {
    fn drop(&mut self) {
        self.disk.heal();
        let slot = self.run.get_mut();
        // On a thread of its own, since the caller's may be inside a runtime.
        let end = || -> Result<(), Cause> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
            runtime.block_on(kill(slot))
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(end).join()) {
            tracing::warn!("a node of a test cluster ended badly: {error}");
        }
    }
}
