//! Whether the threads of this process get sampling signals, and how often.

use crate::features::python;
use crate::ring::arena;
use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use taut_wire::Features;

/// glibc's `SIGSETXID`.
pub const SIGNAL: c_int = 33;
/// When samples are taken on a perf event, the timer only finds out which threads run Python.
const DISCOVERY_PERIOD_NS: u64 = 2_000_000;

/// The process in which timers run. A `vfork` child shares this memory but has another id.
pub static TIMED_PID: AtomicU32 = AtomicU32::new(0);

/// Whether threads get the signal: for samples, for Python's frames or for causal experiments.
pub fn has_timers() -> bool {
    TIMED_PID.load(Relaxed) != 0 && wants_timers()
}

pub fn wants_timers() -> bool {
    is_sampling()
        || python::is_present() && arena::is_known_to_record(Features::PYTHON)
        || cfg!(feature = "causal") && !arena::is_detached()
}

/// Whether the agent samples every thread, because perf events do not.
pub fn is_sampling() -> bool {
    arena::records(Features::TIMERS)
}

/// The CPU time between samples, or 0 if time is not sampled.
pub fn period_ns() -> u64 {
    arena::get().map_or(0, |arena| arena.control.timer_period_ns.load(Relaxed))
}

/// The CPU time between signals. None if nothing is sampled.
pub fn signal_period_ns() -> Option<u64> {
    let has_events = sampled_events().any(|[.., period]| period > 0);
    Some(period_ns()).filter(|&ns| ns > 0).or(has_events.then_some(DISCOVERY_PERIOD_NS))
}

/// The perf type, config and period of each event that samples are taken on. An unused entry has the period 0.
pub fn sampled_events() -> impl Iterator<Item = [u64; 3]> {
    let events = arena::get().into_iter().flat_map(|arena| &arena.control.sampled_events);
    events.map(|event| event.each_ref().map(|field| field.load(Relaxed)))
}
