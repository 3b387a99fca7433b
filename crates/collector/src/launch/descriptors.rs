//! The descriptors that Taut inherits and passes on. The other end of a pipe must see it close when the
//! program closes it, so Taut keeps none of them but standard error.

use rustix::io::FdFlags;
use std::fs;
use std::os::fd::{BorrowedFd, RawFd};

/// Rust's runtime opens `/dev/null` in the place of a standard stream that is closed, and the program would inherit
/// that. This does so first, with descriptors that its `exec` closes again.
#[used]
#[unsafe(link_section = ".init_array")]
static FILL_CLOSED_STREAMS: extern "C" fn() = {
    extern "C" fn fill() {
        for number in 0..=2 {
            // SAFETY: the first call only asks, and the second takes the lowest free number, which is this one.
            unsafe {
                if libc::fcntl(number, libc::F_GETFD) == -1 {
                    libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
                }
            }
        }
    }
    fill
};

pub struct Descriptors(Vec<RawFd>);

impl Descriptors {
    /// Rust opens everything with close-on-exec, so whatever lacks it was inherited.
    pub fn inherited() -> Self {
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        // SAFETY: each was open a moment ago, and there is no other thread to close it.
        let flags = |number| rustix::io::fcntl_getfd(unsafe { BorrowedFd::borrow_raw(number) });
        Self(numbers.filter(|&number| number > 2 && flags(number) == Ok(FdFlags::empty())).collect())
    }

    /// Call it once in each process.
    pub fn let_go(&self) {
        if let Ok(null) = fs::File::options().read(true).write(true).open("/dev/null") {
            let _ = (rustix::stdio::dup2_stdin(&null), rustix::stdio::dup2_stdout(&null));
        }
        // MPICH's launcher kills all ranks when this one closes early, and would leave no time to record why.
        let to_launcher = std::env::var("PMI_FD").ok().and_then(|number| number.parse().ok());
        for &number in self.0.iter().filter(|&&number| Some(number) != to_launcher) {
            // SAFETY: nothing in this process owns it.
            unsafe { libc::close(number) };
        }
    }
}
