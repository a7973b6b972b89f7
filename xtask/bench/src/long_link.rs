//! A link with 50 ms of round trip, which needs no `netem`.
//!
//! In a network namespace of its own, [`FAR_HOST`] is routed to a TUN device. A thread holds each
//! packet for half the round trip, swaps its two addresses, and hands it back. A connection to
//! that host therefore arrives at 127.0.0.1, from that host, and TCP measures the delay.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use ottla_harness::{find_tool, output};

use crate::threads::join;

const FAR_HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
const DEVICE: &str = "far";
const ONE_WAY: Duration = Duration::from_millis(25);
const MTU: usize = 9000;
/// Far more than any TCP window. Further packets are dropped.
const MAX_PACKETS: usize = 16_384;

/// How `address`, on loopback, is reached over the link.
pub(crate) fn across(address: SocketAddr) -> SocketAddr {
    (FAR_HOST, address.port()).into()
}

/// Runs `work` in the namespace, with the threads and processes that it starts. Fails, without
/// running it, if there can be no such link here.
pub(crate) fn within(work: impl FnOnce() + Send) -> Result<()> {
    let inside = || {
        let device = open_device().context("a long link takes root on Linux, and /dev/net/tun")?;
        configure_device()?;
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let relay = scope.spawn(|| relay(&device, &is_over));
            let worked = join(scope.spawn(|| {
                work();
                Ok(())
            }));
            is_over.store(true, Ordering::Relaxed);
            worked.and(join(relay))
        })
    };
    thread::scope(|scope| join(scope.spawn(inside)))
}

/// Moves this thread to a new network namespace, and makes the device there.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn open_device() -> Result<File> {
    use std::os::fd::AsRawFd;

    use nix::errno::Errno;
    use nix::libc;

    // SAFETY: the call takes no pointer, and changes only which network this thread sees.
    Errno::result(unsafe { libc::unshare(libc::CLONE_NEWNET) })?;
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    // An `ifreq`: the name, and then the flags.
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..DEVICE.len()].copy_from_slice(DEVICE.as_bytes());
    let flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the kernel reads and writes one `ifreq`, which `request` has room for.
    Errno::result(unsafe {
        libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr())
    })?;
    Ok(device)
}

#[cfg(not(target_os = "linux"))]
fn open_device() -> Result<File> {
    anyhow::bail!("this is not Linux")
}

fn configure_device() -> Result<()> {
    let ip = find_tool("ip", "iproute2")?;
    fs::write(format!("/proc/sys/net/ipv4/conf/{DEVICE}/route_localnet"), "1")?;
    let commands = format!(
        "link set lo up
         link set {DEVICE} mtu {MTU} txqueuelen {MAX_PACKETS} up
         route add {FAR_HOST} dev {DEVICE} src 127.0.0.1\n"
    );
    output(Command::new(ip).args(["-batch", "-"]), commands.as_bytes()).map(drop)
}

fn relay(mut device: &File, is_over: &AtomicBool) -> Result<()> {
    let (mut held, mut packet) = (VecDeque::<(Instant, Vec<u8>)>::new(), [0; MTU]);
    while !is_over.load(Ordering::Relaxed) {
        if poll(&mut [PollFd::new(device.as_fd(), PollFlags::POLLIN)], 1_u8)? > 0 {
            let length = device.read(&mut packet)?;
            let is_ipv4 = packet[0] >> 4 == 4;
            if is_ipv4 && held.len() < MAX_PACKETS {
                // The checksums are sums, so the order of the addresses does not change them.
                packet[12..20].rotate_left(4);
                held.push_back((Instant::now() + ONE_WAY, packet[..length].to_vec()));
            }
        }
        while let Some((_, due)) = held.pop_front_if(|(at, _)| *at <= Instant::now()) {
            device.write_all(&due)?;
        }
    }
    Ok(())
}
