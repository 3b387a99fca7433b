//! Hardware counters for each kernel.

use super::calls::Call;
use super::cupti::{self, SUCCESS};
use crate::gpu::{MAX_DEVICES, counters};
use crate::system::{self, Once};
use crate::trace::{self, Name};
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use taut_vendors::cupti::{CounterSet, KernelCounters, Mode, Refusal};
use taut_wire::gpu::{CUDA_COUNTERS, choices_for};
use taut_wire::record::GpuCounted;

const COUNTING: u32 = 1 << 31;
const WAIT_STEP_NS: u64 = 100_000_000;

static SETS: [Once<CounterSet>; MAX_DEVICES] = [const { Once::new() }; MAX_DEVICES];
static HAS_REFUSED: [AtomicBool; MAX_DEVICES] = [const { AtomicBool::new(false) }; MAX_DEVICES];
/// One for each device, or a thread that counts would keep another from launching the collective that its own
/// device waits for.
static GATES: [Gate; MAX_DEVICES] =
    [const { Gate { launches: AtomicU32::new(0), current: Cell::new(None) } }; MAX_DEVICES];

struct Counting {
    counters: KernelCounters<'static>,
    set: &'static CounterSet,
    device: u32,
}

struct Gate {
    /// CUPTI would count any thread's launch, so a counted one must be the only one under way. This is how many are
    /// under way, or [`COUNTING`] and the id of the thread that counts.
    launches: AtomicU32,
    current: Cell<Option<Counting>>,
}

// SAFETY: only the thread that `launches` names uses `current`.
unsafe impl Sync for Gate {}

/// How a launch was let in, which CUPTI keeps until its end.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub enum Turn {
    /// It takes no part, as when CUPTI itself makes it.
    Outside = 0,
    Shared = 1,
    Counted = 2,
}

fn gate_of(call: &Call) -> Option<(&'static Gate, u32)> {
    let mut device = 0;
    // SAFETY: the context is that of the call.
    (unsafe { (cupti::loaded()?.device_id)(call.context, &mut device) } == SUCCESS).then_some(())?;
    Some((GATES.get(device as usize)?, device))
}

pub fn before_launch(call: &Call, runs_one_kernel: bool) -> Turn {
    let Some((gate, device)) = gate_of(call) else { return Turn::Outside };
    let own = COUNTING | system::tid();
    loop {
        let present = gate.launches.load(Ordering::Acquire);
        let swap =
            |new| gate.launches.compare_exchange(present, new, Ordering::Acquire, Ordering::Relaxed).is_ok();
        // Once Taut has let go of CUPTI, the end of a counted launch never comes.
        if present == own || present & COUNTING != 0 && super::active().is_none() {
            return Turn::Outside;
        } else if present & COUNTING != 0 {
            system::wait_while(&gate.launches, present, WAIT_STEP_NS);
        } else if present == 0 && runs_one_kernel && swap(own) {
            let counting = start(call, device);
            if counting.is_some() {
                gate.current.set(counting);
                return Turn::Counted;
            }
            gate.let_others_in(1);
            return Turn::Shared;
        } else if swap(present + 1) {
            return Turn::Shared;
        }
    }
}

impl Gate {
    fn let_others_in(&self, under_way: u32) {
        self.launches.store(under_way, Ordering::Release);
        system::wake_all(&self.launches);
    }
}

fn refuse(device: u32, refusal: Refusal) {
    if HAS_REFUSED.get(device as usize).is_some_and(|has| !has.swap(true, Ordering::Relaxed)) {
        counters::tell_unavailable(device, refusal.explain().as_bytes());
    }
}

fn start(call: &Call, device: u32) -> Option<Counting> {
    let cupti = cupti::loaded()?;
    let choices = || choices_for(counters::list(CUDA_COUNTERS), device);
    // The first is the duration, which all devices have.
    choices()
        .nth(1)
        .filter(|_| HAS_REFUSED.get(device as usize).is_some_and(|has| !has.load(Ordering::Relaxed)))?;
    // SAFETY: for a launch, CUPTI gives null or the kernel's symbol.
    counters::take_launch(unsafe { Name::new(call.symbol_name) }.bytes(), device, 1)?;
    let place = SETS.get(device as usize)?;
    let make = || {
        let set = CounterSet::new((cupti.library, device, Mode::ByKernel), choices(), |name| {
            counters::tell_missing(device, name.to_bytes())
        });
        place.set(set.map_err(|refusal| refuse(device, refusal)).ok()?)
    };
    let set = place.get().or_else(make)?;
    // SAFETY: the launch's context is the current one.
    let counters =
        unsafe { KernelCounters::start(set, call.context) }.map_err(|refusal| refuse(device, refusal));
    Some(Counting { counters: counters.ok()?, set, device })
}

pub fn after_launch(call: &Call, turn: u64, has_failed: bool) {
    let Some((gate, _)) = gate_of(call) else { return };
    if turn == Turn::Shared as u64 {
        gate.launches.fetch_sub(1, Ordering::Release);
    } else if turn == Turn::Counted as u64 {
        if let Some(counting) = gate.current.take() {
            counting.send(call, has_failed);
        }
        gate.let_others_in(0);
    }
}

impl Counting {
    fn send(self, call: &Call, has_failed: bool) {
        let (Self { counters, set, device }, reading, end) =
            (self, counters::new_reading(), system::monotonic_ns());
        let values = counters.stop();
        let mut ns = 0;
        match values {
            _ if has_failed => return,
            Err(refusal) => refuse(device, refusal),
            Ok([duration, others @ ..]) => {
                ns = duration as u64;
                for (name, value) in set.names().skip(1).zip(others) {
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
