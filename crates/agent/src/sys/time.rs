//! Clocks, and waiting on a futex.

use super::seccomp;
use super::syscall::syscall;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

static HAS_CYCLE_CLOCK: AtomicBool = AtomicBool::new(false);

/// The kernel's clock source is the processor's cycle counter, so libc reads the time without a system call.
pub fn note_cycle_clock() {
    HAS_CYCLE_CLOCK.store(true, Ordering::Relaxed);
}

fn nanoseconds(time: libc::timespec) -> u64 {
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// Reads the clock with a system call, which a seccomp filter may forbid.
pub fn clock_ns(clock: libc::clockid_t) -> Option<u64> {
    let mut time = timespec(0);
    // SAFETY: `time` is a valid place for the result.
    (unsafe { syscall!(SYS_clock_gettime, clock, &raw mut time) } == 0).then(|| nanoseconds(time))
}

pub fn thread_cpu_ns() -> Option<u64> {
    clock_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn monotonic_ns() -> u64 {
    now_ns(libc::CLOCK_MONOTONIC, libc::CLOCK_MONOTONIC_COARSE)
}

pub fn realtime_ns() -> u64 {
    now_ns(libc::CLOCK_REALTIME, libc::CLOCK_REALTIME_COARSE)
}

#[inline(always)]
fn now_ns(clock: libc::clockid_t, coarse: libc::clockid_t) -> u64 {
    // Without the processor's own counter, libc may need a system call for any but the coarse clock.
    let is_safe = HAS_CYCLE_CLOCK.load(Ordering::Relaxed)
        || seccomp::allows(libc::SYS_clock_gettime, &[clock as usize, 0, 0, 0, 0, 0]);
    let mut now = timespec(0);
    // SAFETY: `now` is a valid place for the result.
    unsafe { libc::clock_gettime(if is_safe { clock } else { coarse }, &mut now) };
    nanoseconds(now)
}

pub fn timespec(ns: u64) -> libc::timespec {
    libc::timespec { tv_sec: (ns / 1_000_000_000) as _, tv_nsec: (ns % 1_000_000_000) as _ }
}

/// Sleeps while `word` holds `value`, for at most `ns`. Unlike libc's sleeps it cannot cancel the thread.
pub fn wait_while(word: &AtomicU32, value: u32, ns: u64) {
    let time = timespec(ns);
    // SAFETY: the call only reads the word and the time.
    unsafe { syscall!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, &raw const time) };
}

pub fn wake_all(word: &AtomicU32) {
    // SAFETY: the call touches no memory.
    unsafe { syscall!(SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}
