//! Work that one collector does for all those of its job on a host.
//!
//! The first collector to bind an abstract socket is the leader. The socket is freed when that process ends, and leaves
//! no file behind. Any user can reach such a socket, so both ends check who the other is.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

#[derive(Clone)]
pub struct HostLeader(SocketAddr);

impl HostLeader {
    pub fn new(name: &str) -> Self {
        let name = format!("taut-{}-{name}", rustix::process::geteuid().as_raw());
        Self(SocketAddr::from_abstract_name(name).expect("the name is short"))
    }

    /// It is ours for as long as the result is kept.
    pub fn claim(&self) -> Option<UnixListener> {
        UnixListener::bind_addr(&self.0).ok()
    }

    /// A connection to the collector that has it, and that one's pid.
    pub fn reach(&self) -> Option<(UnixStream, u32)> {
        let stream = UnixStream::connect_addr(&self.0).ok()?;
        Self::own_peer(&stream).map(|pid| (stream, pid))
    }

    /// The pid at the other end, if that process is this user's.
    pub fn own_peer(stream: &UnixStream) -> Option<u32> {
        let peer = rustix::net::sockopt::socket_peercred(stream).ok()?;
        (peer.uid == rustix::process::geteuid()).then_some(peer.pid.as_raw_pid() as u32)
    }
}
