//! The ids and limits of this process and thread, as the process itself sees them.

use super::syscall::syscall;
use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// The process in which the agent started, or 0 in a child that libc forked.
static FIRST_PID: AtomicU32 = AtomicU32::new(0);
/// The process that owns this memory. It also answers [`pid`] when a seccomp filter forbids asking.
static OWN_PID: AtomicU32 = AtomicU32::new(0);
static IS_IN_PID_NAMESPACE: AtomicBool = AtomicBool::new(false);

/// Call it in a forked child. The id of its only thread is also the id of the process.
pub fn note_new_process() {
    OWN_PID.store(tid(), Ordering::Relaxed);
    FIRST_PID.store(0, Ordering::Relaxed);
}

pub fn note_first_process() {
    OWN_PID.store(tid(), Ordering::Relaxed);
    [&OWN_PID, &FIRST_PID].iter().for_each(|known| known.store(pid(), Ordering::Relaxed));
}

/// False in every fork of the process in which the agent started.
fn is_first_process() -> bool {
    FIRST_PID.load(Ordering::Relaxed) == pid()
}

/// False in the child of a `vfork`, which runs in its parent's memory.
pub fn is_own_process() -> bool {
    OWN_PID.load(Ordering::Relaxed) == pid()
}

/// The id in the process's own pid namespace, as with [`tid`] and [`parent_pid`]. It may differ from the collector's.
pub fn pid() -> u32 {
    // SAFETY: the call only asks.
    u32::try_from(unsafe { syscall!(SYS_getpid) }).unwrap_or_else(|_| OWN_PID.load(Ordering::Relaxed))
}

pub fn tid() -> u32 {
    // SAFETY: the calls only ask. libc needs no system call for the id of a thread's clock, which encodes the
    // thread's id.
    unsafe {
        u32::try_from(syscall!(SYS_gettid)).unwrap_or_else(|_| {
            let mut clock = 0;
            libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock);
            !(clock >> 3) as u32
        })
    }
}

pub fn parent_pid() -> Option<u32> {
    // SAFETY: the call only asks.
    unsafe { syscall!(SYS_getppid) }.try_into().ok()
}

/// The soft limit. `u64::MAX` means unlimited.
pub fn limit(resource: libc::__rlimit_resource_t) -> Option<u64> {
    let mut limits = [0u64; 2];
    // SAFETY: `limits` is a valid place for the result.
    (unsafe { syscall!(SYS_prlimit64, 0, resource, 0, &raw mut limits) } == 0).then_some(limits[0])
}

/// Whether the process is in another pid namespace than the collector.
pub fn is_in_pid_namespace() -> bool {
    IS_IN_PID_NAMESPACE.load(Ordering::Relaxed)
}

pub fn note_pid_namespace() {
    IS_IN_PID_NAMESPACE.store(true, Ordering::Relaxed);
}

/// A forked child that cannot see its parent is in a new pid namespace. The child's own children can see their
/// parent, so this check also runs before each fork, and they inherit the result.
pub extern "C" fn detect_pid_namespace() {
    if !is_first_process() && parent_pid() == Some(0) {
        note_pid_namespace();
    }
}

pub fn thread_usage() -> libc::rusage {
    // SAFETY: all zero is a valid `rusage`, and a valid place for the result.
    unsafe {
        let mut usage = core::mem::zeroed();
        syscall!(SYS_getrusage, libc::RUSAGE_THREAD, &raw mut usage);
        usage
    }
}

/// Registers a handler for `exit`. Handlers run in reverse order of registration.
pub fn at_exit(handler: extern "C" fn(*mut c_void)) {
    unsafe extern "C" {
        fn __cxa_atexit(
            handler: extern "C" fn(*mut c_void),
            argument: *mut c_void,
            owner: *mut c_void,
        ) -> c_int;
    }
    // SAFETY: the agent is never unloaded.
    unsafe { __cxa_atexit(handler, null_mut(), null_mut()) };
}

type ForkHandler = Option<extern "C" fn()>;

pub fn at_fork(before: ForkHandler, in_parent: ForkHandler, in_child: ForkHandler) {
    type Register = unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler, usize) -> core::ffi::c_int;
    // SAFETY: glibc's `pthread_atfork` is a static stub around this function, which musl does not have.
    unsafe {
        if let Some(register) = taut_vendors::function::<Register>(libc::RTLD_DEFAULT, c"__register_atfork") {
            register(before, in_parent, in_child, 0);
        }
    }
}
