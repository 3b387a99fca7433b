//! Sleeps, polls and waits for children, and the time limits of all waits.

use super::budget::{self, Object, record};
use super::call::Call;
use crate::ring::arena;
use crate::sys;
use core::ffi::c_int;
use taut_wire::Ticks;
use taut_wire::wrapped::{ObjectKind, SyncOperation};

/// A call that takes less than this, a microsecond or two, has not blocked.
const BRIEF: Ticks = Ticks::from_raw(4096);
/// A deadline before this second is on a clock that counts from the boot, and not from 1970.
const LONGEST_UPTIME_SECONDS: i64 = 1_000_000_000;
const SLEEP: Object = (ObjectKind::None, 0);
const POLL: Object = (ObjectKind::Descriptor, 0);

/// How a call gives its time limit. Each `u8` is the place of an argument.
#[derive(Clone, Copy)]
pub enum Limit {
    None,
    /// An integer, and the nanoseconds in its unit.
    Count(u8, u64),
    /// A relative `timespec`.
    Length(u8),
    /// An absolute `timespec`.
    Deadline(u8),
    Nanoseconds(u64),
    At(libc::timespec),
}

/// How a call says that it timed out.
pub enum Outcome {
    /// It returns 0.
    Count,
    Errno,
}

pub fn is_brief(start: Ticks) -> bool {
    arena::ticks().since(start) < BRIEF
}

pub fn failed_with(result: usize, error: c_int) -> bool {
    // SAFETY: libc gives each thread a valid `errno`.
    result as c_int == -1 && unsafe { *libc::__errno_location() } == error
}

fn nanoseconds(seconds: i64, rest_ns: i64) -> u64 {
    (seconds as u64).wrapping_mul(1_000_000_000).wrapping_add(rest_ns as u64)
}

impl Limit {
    pub fn of_sleep(flags: c_int, place: u8) -> Self {
        if flags & libc::TIMER_ABSTIME == 0 { Self::Length(place) } else { Self::Deadline(place) }
    }

    /// `select` overwrites its limit, so that is read before the call, as libc reads it too.
    ///
    /// # Safety
    /// `time` is null or points to a `timeval`.
    pub unsafe fn of_select(time: usize) -> Self {
        // SAFETY: the caller's promise.
        let time = unsafe { (time as *const libc::timeval).as_ref() };
        time.map_or(Self::None, |time| {
            Self::Nanoseconds(nanoseconds(time.tv_sec, time.tv_usec.wrapping_mul(1000)))
        })
    }

    /// Another thread may free a deadline while the call waits.
    ///
    /// # Safety
    /// The limit describes the call's arguments, and a deadline is null or can be read.
    pub unsafe fn copied(self, call: &Call) -> Self {
        let Self::Deadline(place) = self else { return self };
        // SAFETY: the caller's promise.
        unsafe { (call.word(place) as *const libc::timespec).as_ref() }
            .map_or(Self::None, |&time| Self::At(time))
    }

    /// # Safety
    /// The limit describes the call's arguments. The call has timed out, so any pointer was good.
    pub unsafe fn record_timeout(self, call: &Call, object: Object, start: Ticks) {
        let ns = match self {
            Self::None => return,
            Self::Count(place, unit_ns) => u64::from(call.int(place) as u32) * unit_ns,
            Self::Nanoseconds(ns) => ns,
            Self::At(time) => {
                // SAFETY: the time is a local copy.
                return unsafe { record_timeout_at(&raw const time as usize, true, object, start) };
            }
            Self::Length(place) | Self::Deadline(place) => {
                let is_absolute = matches!(self, Self::Deadline(_));
                // SAFETY: the caller's promise.
                return unsafe { record_timeout_at(call.word(place), is_absolute, object, start) };
            }
        };
        if ns > 0 {
            record(SyncOperation::Timeout, object, ns, start);
        }
    }
}

/// # Safety
/// `time` is null or points to a `timespec`.
pub unsafe fn record_timeout_at(time: usize, is_absolute: bool, object: Object, start: Ticks) {
    if time == 0 || is_brief(start) {
        return;
    }
    // SAFETY: the caller's promise.
    let time = unsafe { (time as *const libc::timespec).read_unaligned() };
    let ns = nanoseconds(time.tv_sec, time.tv_nsec);
    if !is_absolute {
        return record(SyncOperation::Timeout, object, ns, start);
    }
    let now = if time.tv_sec < LONGEST_UPTIME_SECONDS { sys::monotonic_ns() } else { sys::realtime_ns() };
    record(SyncOperation::Deadline, object, now.saturating_sub(ns), start);
}

/// # Safety
/// `limit` describes the call's arguments.
pub unsafe fn sleep(call: Call, limit: Limit) -> usize {
    let (start, result) = (budget::start(), call.pass_on());
    match start {
        // SAFETY: the caller's promise, and the sleep was whole.
        Some(start) if result as c_int == 0 => unsafe { limit.record_timeout(&call, SLEEP, start) },
        Some(start) => record(SyncOperation::Poll, SLEEP, 0, start),
        None => {}
    }
    result
}

/// # Safety
/// `limit` describes the call's arguments.
pub unsafe fn poll(call: Call, limit: Limit, outcome: Outcome) -> usize {
    if matches!(limit, Limit::Count(place, _) if call.int(place) == 0) {
        return call.pass_on();
    }
    let (start, result) = (budget::start(), call.pass_on());
    let has_timed_out = match outcome {
        Outcome::Count => result as c_int == 0,
        Outcome::Errno => failed_with(result, libc::EAGAIN),
    };
    match start.filter(|&start| !is_brief(start)) {
        // SAFETY: the caller's promise.
        Some(start) if has_timed_out => unsafe { limit.record_timeout(&call, POLL, start) },
        Some(start) => record(SyncOperation::Poll, POLL, 0, start),
        None => {}
    }
    result
}

fn record_reaped(pid: c_int, start: Option<Ticks>) {
    if let Some(start) = start.filter(|_| pid > 0) {
        record(SyncOperation::Reap, (ObjectKind::Process, pid as u64), 0, start);
    }
}

pub fn reap(call: Call) -> usize {
    let (start, result) = (budget::start(), call.pass_on());
    record_reaped(result as c_int, start);
    result
}

/// # Safety
/// The call is `waitid`.
pub unsafe fn reap_with_information(call: Call) -> usize {
    let (start, result) = (budget::start(), call.pass_on());
    if result as c_int == 0 && call.word(2) != 0 {
        // SAFETY: the kernel has filled the structure in.
        record_reaped(unsafe { (*(call.word(2) as *const libc::siginfo_t)).si_pid() }, start);
    }
    result
}
