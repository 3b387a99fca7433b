//! Safe forms of what the agent needs from the kernel, libc and the dynamic loader.

mod environment;
mod errno;
mod file;
pub mod loader;
pub mod memory;
pub mod omissions;
mod once;
pub mod perf;
mod process;
pub mod pthread;
pub mod seccomp;
mod stack;
pub mod syscall;
mod text;
mod time;

pub use environment::Environment;
#[cfg(feature = "heap")]
pub use errno::errno;
pub use errno::{as_libc_returns, keeping_errno};
#[cfg(feature = "on-request")]
pub use file::path_of;
pub use file::{File, is_inaccessible, read_link};
pub use once::Once;
pub use process::{
    at_exit, at_fork, detect_pid_namespace, is_in_pid_namespace, is_own_process, note_first_process,
    note_new_process, note_pid_namespace, parent_pid, pid, thread_usage, tid,
};
pub use stack::{Stack, is_on_signal_stack};
pub use text::{Text, c_string, parse_decimal};
pub use time::{
    clock_ns, monotonic_ns, note_cycle_clock, realtime_ns, thread_cpu_ns, timespec, wait_while, wake_all,
};
