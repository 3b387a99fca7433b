//! Asking the collector over its socket. [`taut_wire::socket`] has the contract.

use crate::sys::syscall::syscall;
use crate::sys::{self, File, Text, loader};
use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_wire::socket::{Answer, Question, split_name};

const TIMEOUT_NS: u64 = 2_000_000_000;
/// A collector that did not answer may be stopped, so nobody waits for it again for this long.
const BACKOFF_NS: u64 = 10 * TIMEOUT_NS;

static SILENT_UNTIL: AtomicU64 = AtomicU64::new(0);

/// `struct cmsghdr`, with one descriptor.
#[repr(C)]
#[derive(Default)]
struct Rights {
    length: usize,
    level: c_int,
    kind: c_int,
    descriptor: c_int,
}

/// Returns the answer, and the file that came with it. This function is safe in a signal handler.
pub fn ask(arena_name: &[u8], topic: u64, value: u64) -> Option<(Answer, Option<File>)> {
    let (name, secret) = split_name(arena_name)?;
    (sys::monotonic_ns() >= SILENT_UNTIL.load(Relaxed)).then_some(())?;
    [b"\0", loader::agent_folder()].into_iter().find_map(|place| {
        exchange(&connect(place, name)?, Question { topic, value })
            .filter(|(answer, _)| answer.secret == secret)
    })
}

/// `place` is a folder, or a zero byte for the abstract namespace.
fn connect(place: &[u8], name: &[u8]) -> Option<File> {
    const KIND: c_int = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
    let address = Text::<{ size_of::<libc::sockaddr_un>() }>::of(&[&family, place, name]);
    let address = address.as_bytes();
    // SAFETY: the first call returns a new descriptor, and the second reads only the address.
    unsafe {
        File::adopt(syscall!(SYS_socket, libc::AF_UNIX, KIND))
            .filter(|socket| syscall!(SYS_connect, socket.descriptor(), address.as_ptr(), address.len()) == 0)
    }
}

fn exchange(socket: &File, question: Question) -> Option<(Answer, Option<File>)> {
    let (mut answer, mut rights, descriptor) = (Answer::default(), Rights::default(), socket.descriptor());
    let mut awaited = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    let mut body = libc::iovec { iov_base: (&raw mut answer).cast(), iov_len: size_of::<Answer>() };
    // The kernel counts this down, so a retry waits only for the rest.
    let mut time_left = sys::timespec(TIMEOUT_NS);
    // SAFETY: each call gets pointers to live values of its types, for which any bytes are valid. A descriptor
    // that comes with the answer is new.
    unsafe {
        let sent =
            syscall!(SYS_sendto, descriptor, &raw const question, size_of::<Question>(), libc::MSG_NOSIGNAL);
        (sent > 0).then_some(())?;
        let wait = || syscall!(SYS_ppoll, &raw mut awaited, 1, &raw mut time_left);
        if core::iter::repeat_with(wait).find(|&ready| ready != -i64::from(libc::EINTR)) == Some(0) {
            SILENT_UNTIL.store(sys::monotonic_ns() + BACKOFF_NS, Relaxed);
        }
        let mut message: libc::msghdr = core::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut body, 1);
        (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), size_of::<Rights>());
        let length = syscall!(SYS_recvmsg, descriptor, &raw mut message, libc::MSG_CMSG_CLOEXEC);
        let has_file = rights.level == libc::SOL_SOCKET && rights.kind == libc::SCM_RIGHTS;
        let file = has_file.then(|| File::adopt(rights.descriptor.into())).flatten();
        (length == size_of::<Answer>() as i64).then_some((answer, file))
    }
}
