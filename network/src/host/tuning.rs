//! The options of a TCP connection, which depend on where its peer is.
//!
//! No size of send buffer is set, since that would turn off the system's tuning of it, and cap a
//! link at one buffer for each round trip.

use std::io;
use std::net::IpAddr;

use socket2::SockRef;

/// For both ends of every connection.
pub(crate) fn tune(socket: SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    let ip = |address: socket2::SockAddr| address.as_socket().map(|it| it.ip());
    if let (Some(own), Some(peer)) = (ip(socket.local_addr()?), ip(socket.peer_addr()?))
        && is_same_host(own, peer)
    {
        let _slower_in_a_sandbox_that_lacks_them = tune_for_same_host(&socket);
    }
    Ok(())
}

fn is_same_host(own: IpAddr, peer: IpAddr) -> bool {
    own == peer || peer.to_canonical().is_loopback()
}

/// Within one host no network can be congested, and whoever sends a packet also delivers it.
#[cfg(target_os = "linux")]
fn tune_for_same_host(socket: &SockRef<'_>) -> io::Result<()> {
    /// What may wait in the socket, beyond what is in flight. With megabytes there, it is the
    /// reader's acknowledgements that send them, so the reader does the work of both ends.
    const UNSENT_BYTES: u32 = 256 << 10;
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
    // BBR would pace the packets with a timer, which doubles their cost. Any process may choose Reno.
    socket.set_tcp_congestion(b"reno")
}

#[cfg(not(target_os = "linux"))]
fn tune_for_same_host(_: &SockRef<'_>) -> io::Result<()> {
    Ok(())
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use super::*;

    #[test]
    fn only_a_peer_at_a_loopback_address_or_at_our_own_is_on_this_host() {
        let same =
            |own: &str, peer: &str| is_same_host(own.parse().unwrap(), peer.parse().unwrap());
        assert!(same("127.0.0.2", "127.0.0.1") && same("::ffff:127.0.0.2", "::ffff:127.0.0.1"));
        assert!(same("10.0.0.1", "10.0.0.1"));
        assert!(!same("10.0.0.1", "10.0.0.2") && !same("fd00::1", "fd00::2"));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_connection_within_the_host_is_not_paced_and_keeps_its_send_buffer() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let socket = || SockRef::from(&stream);
        let send_buffer = socket().send_buffer_size().unwrap();
        tune(socket()).unwrap();
        assert!(socket().tcp_congestion().unwrap().starts_with(b"reno"));
        assert_eq!(socket().tcp_notsent_lowat().unwrap(), 256 << 10);
        assert_eq!(socket().send_buffer_size().unwrap(), send_buffer);
    }
}
