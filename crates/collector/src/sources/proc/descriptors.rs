//! What another process's descriptors lead to.

use procfs::process::{FDInfo, FDPermissions, FDTarget, Process};
use taut_ingest::process::Tasks;

/// Of each process, and of the job's processes. The searches take a bounded time.
const SEARCHED_DESCRIPTORS: usize = 128;
const SEARCHED_PROCESSES: usize = 16;

pub fn descriptor(pid: u32, number: i32) -> Option<FDInfo> {
    Process::new(pid as i32).ok()?.fd_from_fd(number).ok()
}

/// The lowest few.
pub fn descriptors(pid: u32) -> impl Iterator<Item = FDInfo> {
    Process::new(pid as i32)
        .and_then(|process| process.fd())
        .into_iter()
        .flatten()
        .flatten()
        .take(SEARCHED_DESCRIPTORS)
}

/// A process of the job that has the other end of a pipe open.
pub fn pipe_peer(pid: u32, inode: u64, is_writing: bool, tasks: &Tasks) -> Option<u32> {
    let wanted = if is_writing { FDPermissions::READ } else { FDPermissions::WRITE };
    let is_other_end = |open: FDInfo| {
        matches!(open.target, FDTarget::Pipe(own) if own == inode) && open.mode().contains(wanted)
    };
    // Relatives have the nearest pids. A process that has both ends comes last, since it often only forgot to close one.
    let mut pids = Vec::from_iter(tasks.processes.keys().copied());
    pids.sort_by_key(|&other| other.abs_diff(pid));
    pids.truncate(SEARCHED_PROCESSES);
    pids.sort_by_key(|&other| other == pid);
    pids.into_iter().find(|&other| descriptors(other).any(is_other_end))
}
