//! System calls that inspect another process without stopping it.

use rustix::process::{Pid, test_kill_process};
use std::sync::LazyLock;
use taut_ingest::time::SECOND;

/// The clock has a running thread's time only up to its CPU's last tick.
static TICK_NS: LazyLock<u64> = LazyLock::new(|| {
    let tickless = std::fs::read_to_string("/sys/devices/system/cpu/nohz_full").unwrap_or_default();
    match tickless.contains(|character: char| character.is_ascii_digit()) {
        true => SECOND,
        false => rustix::time::clock_getres(rustix::time::ClockId::MonotonicCoarse).tv_nsec as u64,
    }
});

pub fn tick_ns() -> u64 {
    *TICK_NS
}

/// The CPU time of all of a process's threads, ended ones too. Any user may read it, until the process is reaped.
pub fn read_cpu_clock(pid: u32) -> Option<u64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call gets a valid place for its result.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| time.tv_sec as u64 * SECOND + time.tv_nsec as u64)
}

/// Returns how many bytes could be read.
pub fn read_process(pid: u32, address: u64, into: &mut [u8]) -> usize {
    let here = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let there = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the call writes at most the buffer's length, and only reads the other process.
    unsafe { libc::process_vm_readv(pid as i32, &here, 1, &there, 1, 0) }.max(0) as usize
}

/// None for a number that no process or thread can have. The program can write any number into its rings.
pub fn task_id(number: u32) -> Option<Pid> {
    Pid::from_raw(number.try_into().ok()?)
}

pub fn is_alive(pid: u32) -> bool {
    task_id(pid).is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_beyond_the_kernels_range_is_no_task() {
        let own = std::process::id();
        assert_eq!([own, own | 1 << 31, u32::MAX, 0].map(is_alive), [true, false, false, false]);
    }
}
