//! Hardware counters for each kernel.

use super::cupti::{self, CallbackData, SUCCESS};
use crate::features::gpu::{MAX_DEVICES, counters};
use crate::sys::{self, Environment, memory};
use crate::thread::{Name, trace};
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use taut_vendors::cupti::{CounterSet, KernelCounters, Mode, Refusal};
use taut_wire::gpu::{CUDA_COUNTERS, choices_for};
use taut_wire::record::GpuCounted;

const COUNTING: u32 = 1 << 31;
const WAIT_STEP_NS: u64 = 100_000_000;

static HAS_REFUSED: [AtomicBool; MAX_DEVICES] = [const { AtomicBool::new(false) }; MAX_DEVICES];
/// Each device has its own lock. Otherwise a thread that counts would keep another thread from launching the
/// collective that its own device waits for.
static LOCKS: [LaunchLock; MAX_DEVICES] =
    [const { LaunchLock { launches: AtomicU32::new(0), set: Cell::new(None), current: Cell::new(None) } };
        MAX_DEVICES];

struct Counting {
    counters: KernelCounters<'static>,
    set: &'static CounterSet,
    device: u32,
}

struct LaunchLock {
    /// CUPTI would count any thread's launch, so a counted launch must be the only one under way. This word is the
    /// number of launches under way, or [`COUNTING`] and the id of the thread that counts.
    launches: AtomicU32,
    /// The device's counters, from its first counted launch on.
    set: Cell<Option<&'static CounterSet>>,
    current: Cell<Option<Counting>>,
}

// SAFETY: only the thread that `launches` names uses `set` and `current`.
unsafe impl Sync for LaunchLock {}

/// How a launch holds its device's lock. CUPTI keeps this value until the launch call returns.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub enum LaunchMode {
    /// The launch does not hold the lock, as when CUPTI itself makes the launch.
    Outside = 0,
    Shared = 1,
    Counted = 2,
}

fn lock_of(call: &CallbackData) -> Option<(&'static LaunchLock, u32)> {
    let mut device = 0;
    // SAFETY: the context is that of the call.
    (unsafe { (cupti::loaded()?.device_id)(call.context, &mut device) } == SUCCESS).then_some(())?;
    Some((LOCKS.get(device as usize)?, device))
}

pub fn before_launch(call: &CallbackData, runs_one_kernel: bool) -> LaunchMode {
    let Some((lock, device)) = lock_of(call) else { return LaunchMode::Outside };
    let own = COUNTING | sys::tid();
    loop {
        let present = lock.launches.load(Ordering::Acquire);
        let swap =
            |new| lock.launches.compare_exchange(present, new, Ordering::Acquire, Ordering::Relaxed).is_ok();
        // Once Taut has released CUPTI, the end of a counted launch never comes.
        if present == own
            || present & COUNTING != 0 && (super::active().is_none() || counters::give_up_if_overdue())
        {
            return LaunchMode::Outside;
        } else if present & COUNTING != 0 {
            sys::wait_while(&lock.launches, present, WAIT_STEP_NS);
        } else if present == 0 && runs_one_kernel && swap(own) {
            let counting = start(lock, call, device);
            if counting.is_some() {
                counters::note_begun();
                lock.current.set(counting);
                return LaunchMode::Counted;
            }
            lock.unlock(1);
            return LaunchMode::Shared;
        } else if swap(present + 1) {
            return LaunchMode::Shared;
        }
    }
}

impl LaunchLock {
    fn unlock(&self, under_way: u32) {
        self.launches.store(under_way, Ordering::Release);
        sys::wake_all(&self.launches);
    }
}

fn refuse(device: u32, refusal: Refusal) {
    if HAS_REFUSED.get(device as usize).is_some_and(|has| !has.swap(true, Ordering::Relaxed)) {
        counters::warn_unavailable(device, refusal.explain().as_bytes());
    }
}

/// The calling thread holds `lock` exclusively.
fn start(lock: &LaunchLock, call: &CallbackData, device: u32) -> Option<Counting> {
    let cupti = cupti::loaded()?;
    let environment = Environment::current();
    let choices = || choices_for(environment.bytes(CUDA_COUNTERS), device);
    // The first counter is the duration, which all devices have.
    choices()
        .nth(1)
        .filter(|_| HAS_REFUSED.get(device as usize).is_some_and(|has| !has.load(Ordering::Relaxed)))?;
    // SAFETY: for a launch, CUPTI gives null or the kernel's symbol.
    counters::take_launch(unsafe { Name::new(call.symbol_name) }.bytes(), device, 1)?;
    let make = || {
        let set = CounterSet::new((cupti.library, device, Mode::ByKernel), choices(), |name| {
            counters::warn_missing(device, name.to_bytes())
        });
        memory::leak(set.map_err(|refusal| refuse(device, refusal)).ok()?)
    };
    let set = lock.set.get().or_else(make)?;
    lock.set.set(Some(set));
    // SAFETY: the launch's context is the current one.
    let counters =
        unsafe { KernelCounters::start(set, call.context) }.map_err(|refusal| refuse(device, refusal));
    Some(Counting { counters: counters.ok()?, set, device })
}

pub fn after_launch(call: &CallbackData, mode: u64, has_failed: bool) {
    let Some((lock, _)) = lock_of(call) else { return };
    if mode == LaunchMode::Shared as u64 {
        lock.launches.fetch_sub(1, Ordering::Release);
    } else if mode == LaunchMode::Counted as u64 {
        if let Some(counting) = lock.current.take() {
            counting.send(call, has_failed);
            counters::note_ended();
        }
        lock.unlock(0);
    }
}

impl Counting {
    fn send(self, call: &CallbackData, has_failed: bool) {
        let (Self { counters, set, device }, reading, end) =
            (self, counters::new_reading(), sys::monotonic_ns());
        let values = counters.stop();
        let mut ns = 0;
        match values {
            _ if has_failed => return,
            Err(refusal) => refuse(device, refusal),
            Ok([duration, others @ ..]) => {
                ns = duration as u64;
                // Launches that no longer wait for this one may have been counted with it.
                for (name, value) in set.names().skip(1).zip(others).filter(|_| !counters::has_given_up()) {
                    let unit = set.metrics.describe(name).map_or(c"", |(_, unit)| unit);
                    counters::send_values(reading, name, unit, [value].into_iter());
                }
            }
        }
        let (correlation, passes, start) = (call.correlation, set.passes, end.saturating_sub(ns));
        // SAFETY: for a launch, CUPTI gives null or the kernel's symbol.
        let symbol = unsafe { Name::new(call.symbol_name) }.bytes();
        trace::message(&GpuCounted { reading, correlation, device, passes, start, end }, symbol);
    }
}
