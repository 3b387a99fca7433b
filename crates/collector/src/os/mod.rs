//! The system calls and the files of `/proc` that several sources share.

pub mod clock;
mod host_leader;
mod limits;
mod other_process;
mod proc_files;
mod shared_file;
mod usage;

pub use host_leader::HostLeader;
pub use limits::{address_space_limit, raise_open_file_limit, tune_allocator};
pub use other_process::{is_alive, read_cpu_clock, read_process, task_id, tick_ns};
pub use proc_files::{
    blocked_call, blocked_registers, command_line_of, executable_mappings, sched_stat, thread_stat,
};
pub use shared_file::{FILE_SIZE_TOO_LOW, SharedFile, host_prefix};
pub use usage::{Usage, own_usage};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
