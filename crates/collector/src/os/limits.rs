//! The collector's own limits on resources.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Perf events take descriptors for each CPU. Returns the limit that the program is to have.
pub fn raise_open_file_limit() -> Rlimit {
    let original = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
    original
}

/// Taut's own `ulimit -v`, if it is low enough to matter.
pub fn address_space_limit() -> Option<usize> {
    getrlimit(Resource::As).current.map(|bytes| bytes as usize).filter(|&bytes| bytes < 16 << 30)
}

/// Call it before starting any thread.
pub fn tune_allocator() {
    // SAFETY: each call only sets a number in the allocator.
    let set = |option, value| unsafe { libc::mallopt(option, value) };
    // Growing a heap takes the lock on the process's memory map. The thread that reads DWARF may hold that lock, and on
    // a busy machine get no CPU for longer than the kernel's rings last. So each heap starts with room for many rounds.
    set(libc::M_TOP_PAD, 16 << 20);
    // The allocator sets 64 MiB of address space aside for each thread, unless all threads share one heap.
    if address_space_limit().is_some() {
        set(libc::M_ARENA_MAX, 1);
    }
}
