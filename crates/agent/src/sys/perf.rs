//! Perf events that a thread opens on itself. The constants are from `linux/perf_event.h` and `linux/fcntl.h`.

use super::file::File;
use super::syscall::syscall;
use super::{memory, process};
use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use taut_wire::arch::PAGE_BYTES;

pub const SOFTWARE: u64 = 1;
const TASK_CLOCK: u64 = 1;
const SAMPLE_TIME: u64 = 1 << 2;
pub const EXCLUDE_KERNEL_AND_HV: u64 = 0b11 << 5;
const USE_CLOCKID: u64 = 1 << 25;
const REMOVE_ON_EXEC: u64 = 1 << 36;
const CLOSE_ON_EXEC: u64 = 8;
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: u32 = 0;

pub const PAGE_WORDS: usize = PAGE_BYTES / 8;

pub fn open(kind: u64, config: u64, period: u64, flags: u64) -> Option<File> {
    let clock = (libc::CLOCK_MONOTONIC as u64) << 32;
    let attributes: [u64; 12] =
        [kind | 96 << 32, config, period, SAMPLE_TIME, 0, flags | USE_CLOCKID, 0, 0, 0, 0, 0, clock];
    // SAFETY: the attributes are the first 96 bytes of the kernel's structure, and a result is a new descriptor.
    unsafe {
        File::adopt(syscall!(SYS_perf_event_open, &raw const attributes, 0, -1i32, -1i32, CLOSE_ON_EXEC))
    }
}

/// An event whose descriptor is closed. Its mapping keeps it alive, out of the program's sight.
pub struct Mapped<const WORDS: usize>(Cell<Option<&'static [AtomicU64; WORDS]>>);

impl<const WORDS: usize> Mapped<WORDS> {
    pub fn keep(&self, event: Option<File>) {
        let mapping = event.and_then(|event| event.map_shared(0, 8 * WORDS, libc::PROT_READ));
        // SAFETY: the mapping is that long, holds only atomics, and stays until `close`.
        self.0.set(mapping.and_then(|mapping| unsafe { mapping.cast::<[AtomicU64; WORDS]>().as_ref() }));
    }

    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }

    /// A word of the mapping, or 0. No reference is handed out, since [`Self::close`] would leave it dangling.
    #[cfg(feature = "causal")]
    pub fn word(&self, index: usize) -> u64 {
        let word = self.0.get().and_then(|words| words.get(index));
        word.map_or(0, |word| word.load(core::sync::atomic::Ordering::Acquire))
    }

    pub fn close(&self) {
        if let Some(words) = self.0.take() {
            // SAFETY: `keep` mapped them, and the cell held the only reference.
            unsafe { memory::unmap(words.as_ptr().cast(), 8 * WORDS) };
        }
    }
}

/// An event that only sends signals. It has no page for records: a filling ring also sends the signal, even to a
/// thread that is about to sleep.
pub type Clock = Mapped<PAGE_WORDS>;

/// Sends this thread `signal` for each `period_ns` that it runs, except in the kernel.
pub fn clock(period_ns: u64, signal: i32) -> Option<File> {
    signalling(SOFTWARE, TASK_CLOCK, period_ns, signal)
}

/// Sends this thread `signal` for each `period` of an event, except in the kernel.
pub fn signalling(kind: u64, config: u64, period: u64, signal: i32) -> Option<File> {
    // A signal that cannot be queued becomes SIGIO, which kills.
    (process::limit(libc::RLIMIT_SIGPENDING)? >= 256).then_some(())?;
    // `REMOVE_ON_EXEC` needs Linux 5.13. Without that flag, a fork at the wrong moment can keep the event past an
    // `exec`.
    let open = |flags| open(kind, config, period, flags | EXCLUDE_KERNEL_AND_HV);
    let (event, owner) = (open(REMOVE_ON_EXEC).or_else(|| open(0))?, [F_OWNER_TID, process::tid()]);
    // SAFETY: the descriptor is open, and the owner is the kernel's `f_owner_ex`.
    let is_set = unsafe {
        syscall!(SYS_fcntl, event.descriptor(), F_SETOWN_EX, &raw const owner) == 0
            && syscall!(SYS_fcntl, event.descriptor(), F_SETSIG, signal) == 0
            && syscall!(SYS_fcntl, event.descriptor(), libc::F_SETFL, libc::O_ASYNC) == 0
    };
    is_set.then_some(event)
}
