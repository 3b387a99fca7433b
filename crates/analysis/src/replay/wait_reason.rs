//! What a thread waits for, going by its stack.

use crate::system_code::{is_system_function, is_system_library};
use taut_recording::{Catalog, LocationId, StackId, marker};

const SYSTEM_FRAMES: usize = 6;

/// What can end a wait, going by its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Timer,
    Child,
    /// A thread or a timer.
    Timed,
    /// Several streams, or a timer.
    Poll,
    Thread,
    /// A pipe, a socket or a file.
    Stream,
    Device,
    Unknown,
    Join,
    /// The thread was not blocked, but spun.
    Spin,
}

impl Reason {
    pub fn of(stack: StackId, catalog: &Catalog) -> Self {
        const WORDS: [(Reason, &[&str]); 7] = [
            (Reason::Timer, &["nanosleep", "usleep", marker::SLEEP]),
            (Reason::Child, &["wait4", "waitpid", "waitid", "sigsuspend"]),
            (Reason::Poll, &["poll", "select"]),
            (Reason::Timed, &["timedwait", "clockwait", "timeout"]),
            (Reason::Thread, &["futex", "_lock", "pthread_", "sem_", "vfork", "spawn"]),
            (Reason::Device, &["pread", "pwrite", "sync", "ioctl"]),
            (Reason::Stream, &["read", "write", "recv", "send", "accept", "connect", "splice"]),
        ];
        let is_system = |&location: &LocationId| {
            let location = &catalog[location];
            location.module.is_none_or(|module| is_system_library(catalog[module].file_name()))
                || is_system_function(&catalog[location.frames[0].function])
        };
        let inner = catalog
            .unwind(stack)
            .take(1)
            .chain(catalog.unwind(stack).take(SYSTEM_FRAMES).take_while(is_system));
        let names = Vec::from_iter(
            inner.flat_map(|location| &catalog[location].frames).map(|frame| &catalog[frame.function]),
        );
        let fits = |words: &[&str]| names.iter().any(|name| words.iter().any(|word| name.contains(word)));
        // Locks that call the kernel themselves go through libc's `syscall`.
        let otherwise = if names.contains(&"syscall") { Self::Thread } else { Self::Unknown };
        WORDS.iter().find(|(_, words)| fits(words)).map_or(otherwise, |&(reason, _)| reason)
    }
}
