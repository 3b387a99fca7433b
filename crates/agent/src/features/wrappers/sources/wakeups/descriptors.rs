//! What each descriptor leads to, in terms that the process at the other end shares. The kernel is asked once.

use super::budget::Object;
use crate::features::wrappers::hash;
use crate::sys::syscall::syscall;
use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_wire::wrapped::ObjectKind;

const KIND_BITS: u32 = 3;
const UNKNOWN: u64 = 0;
/// Neither a pipe nor a connected socket.
const IGNORED: u64 = 1 << KIND_BITS;

/// By descriptor: an object's number, above its kind. Only the pages in use take memory.
static KNOWN: [AtomicU64; 1 << 16] = [const { AtomicU64::new(UNKNOWN) }; 1 << 16];

#[inline(always)]
pub fn is_ignored(descriptor: c_int) -> bool {
    KNOWN.get(descriptor as usize).is_none_or(|known| known.load(Relaxed) == IGNORED)
}

/// A program may close every possible descriptor, so entries that were never used are not written.
#[inline(always)]
pub fn forget(descriptor: c_int) {
    let known = KNOWN.get(descriptor as usize).filter(|known| known.load(Relaxed) != UNKNOWN);
    known.inspect(|known| known.store(UNKNOWN, Relaxed));
}

/// Call it once the descriptor has worked, so that a socket is connected.
#[inline]
pub fn identify(descriptor: c_int) -> Option<Object> {
    let slot = KNOWN.get(descriptor as usize)?;
    if slot.load(Relaxed) == UNKNOWN {
        // The child of a `vfork` shares this table, but not the descriptors.
        crate::sys::is_own_process().then_some(())?;
        let entry =
            ask_kernel(descriptor).map_or(IGNORED, |(kind, number)| number << KIND_BITS | kind as u64);
        slot.store(entry, Relaxed);
    }
    known(descriptor)
}

/// What an earlier [`identify`] found.
#[inline(always)]
pub fn known(descriptor: c_int) -> Option<Object> {
    let entry = KNOWN.get(descriptor as usize)?.load(Relaxed);
    (entry != IGNORED && entry != UNKNOWN)
        .then(|| (ObjectKind::from_number(entry % (1 << KIND_BITS)), entry >> KIND_BITS))
}

fn status(descriptor: c_int) -> Option<libc::stat> {
    // SAFETY: all zero is a valid `stat`, and a valid place for the result.
    unsafe {
        let mut file: libc::stat = core::mem::zeroed();
        (syscall!(SYS_fstat, descriptor, &raw mut file) == 0).then_some(file)
    }
}

pub fn listener(descriptor: c_int) -> Option<Object> {
    Some((ObjectKind::Descriptor, status(descriptor)?.st_ino))
}

#[cold]
fn ask_kernel(descriptor: c_int) -> Option<Object> {
    let file = status(descriptor)?;
    match file.st_mode & libc::S_IFMT {
        libc::S_IFIFO => Some((ObjectKind::Pipe, file.st_ino)),
        libc::S_IFSOCK => {
            let own = Address::of(descriptor, false)?;
            if own.family() == libc::AF_UNIX {
                return Some((ObjectKind::LocalSocket, file.st_ino));
            }
            let (own, peer) = (own.endpoint()?, Address::of(descriptor, true)?.endpoint()?);
            let both = hash(0, [own.min(peer), own.max(peer)]) >> 24;
            Some((ObjectKind::Connection, both << 1 | u64::from(own < peer)))
        }
        // All event counters share one inode, which has no type.
        0 => Some((ObjectKind::EventCounter, descriptor as u64)),
        _ => None,
    }
}

/// A hash of the path that a local socket, or its peer, is bound to.
pub fn local_name(descriptor: c_int, of_peer: bool) -> Option<u64> {
    let address = Address::of(descriptor, of_peer).filter(|address| address.family() == libc::AF_UNIX)?;
    Some(hash(0, address.0.map(u64::from)))
}

/// A `sockaddr`, padded with zeros.
struct Address([u8; size_of::<libc::sockaddr_un>()]);

impl Address {
    fn of(descriptor: c_int, of_peer: bool) -> Option<Self> {
        let mut address = Self([0; _]);
        let (bytes, mut length) = (address.0.as_mut_ptr(), size_of::<Self>() as libc::socklen_t);
        // SAFETY: the call writes at most `length` bytes.
        let result = unsafe {
            match of_peer {
                true => syscall!(SYS_getpeername, descriptor, bytes, &raw mut length),
                false => syscall!(SYS_getsockname, descriptor, bytes, &raw mut length),
            }
        };
        (result == 0).then_some(address)
    }

    fn family(&self) -> c_int {
        let [low, high, ..] = self.0;
        u16::from_ne_bytes([low, high]).into()
    }

    /// The port and the last four bytes of the host, which an IPv6 socket shares with its IPv4 peer.
    fn endpoint(&self) -> Option<u64> {
        let host = match self.family() {
            libc::AF_INET => 4..8,
            libc::AF_INET6 => 20..24,
            _ => return None,
        };
        Some(
            self.0
                .get(2..4)?
                .iter()
                .chain(self.0.get(host)?)
                .fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        )
    }
}
