//! Hardware counters for each kernel. The SDK runs counted kernels one at a time, and never twice: counters that do
//! not fit the hardware together take turns over a kernel's launches.

use super::kernels::Dispatch;
use super::{TOOL, Tool, VERSION};
use crate::features::gpu::{MAX_DEVICES, counters, kfd};
use crate::ring::arena;
use crate::sys::{self, Environment, Once, Text};
use crate::thread::trace;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, Ordering};
use taut_vendors::rocprofiler::Gpu;
use taut_wire::gpu::{MAX_COUNTERS, ROCM_COUNTERS, choices_for};
use taut_wire::record::GpuCounted;

/// A device's sets of counters, each with as many counters as fit the hardware at once.
pub struct Sets {
    ids: [u64; MAX_COUNTERS],
    pub count: usize,
}

static SETS: [(AtomicBool, Once<Sets>); MAX_DEVICES] =
    [const { (AtomicBool::new(false), Once::new()) }; MAX_DEVICES];

impl Sets {
    /// Call it only once HSA is running. Returns `None` while another thread makes the sets.
    pub fn of(tool: &Tool, gpu: &Gpu) -> Option<&'static Self> {
        let (is_claimed, sets) = SETS.get(gpu.number as usize)?;
        let make = || sets.set(sys::keeping_errno(|| Self::make(tool, gpu)));
        sets.get().or_else(|| (!is_claimed.swap(true, Ordering::Relaxed)).then(make)?)
    }

    pub fn for_turn(&self, turn: u32) -> Option<u64> {
        self.ids.get((turn as usize).checked_rem(self.count)?).copied()
    }

    fn make(tool: &Tool, gpu: &Gpu) -> Self {
        let mut sets = Self { ids: [0; MAX_COUNTERS], count: 0 };
        let create = |counters: Option<&[u64]>| {
            let (counters, mut set) = (counters?, 0);
            // SAFETY: they are this agent's counters.
            unsafe { tool.sdk.create_counter_set(gpu.agent, counters.as_ptr(), counters.len(), &mut set) }
                .ok()?;
            Some(set)
        };
        let (mut members, mut first, mut next) = ([0; MAX_COUNTERS], 0, 0);
        let environment = Environment::current();
        let choices = || choices_for(environment.bytes(ROCM_COUNTERS), gpu.number);
        for choice in choices() {
            let mut found = None;
            let matches =
                |id| tool.sdk.counter(id).is_some_and(|counter| counter.name.to_bytes() == choice.name);
            let _ = tool.sdk.each_counter(gpu, |id| found = found.or_else(|| matches(id).then_some(id)));
            if members.iter().take(next).any(|&member| Some(member) == found) {
                continue;
            }
            let made = found.zip(members.get_mut(next)).map(|(id, place)| *place = id).and_then(|()| {
                let joined = create(members.get(first..next + 1)).map(|set| (first, set));
                joined.or_else(|| create(members.get(next..next + 1)).map(|set| (next, set)))
            });
            if let Some((start, set)) = made {
                sets.count += usize::from(start == next);
                sets.ids.get_mut(sets.count.wrapping_sub(1)).into_iter().for_each(|place| *place = set);
                (first, next) = (start, next + 1);
            } else if !choice.is_optional {
                counters::warn_missing(gpu.number, choice.name);
            }
        }
        if sets.count == 0 && choices().next().is_some() {
            counters::warn_unavailable(
                gpu.number,
                b"it has none of those named, or does not let this user read them",
            );
        }
        if sets.count > 0 && lacks_stable_power(gpu) {
            counters::warn_about(gpu.number, &[b", counters may read zero or too low, since its power state is not stable. An administrator can set it with `amd-smi set -l stable_std`"]);
        }
        sets
    }
}

/// From gfx11 on, a GPU counts properly only at one of the performance levels that are meant for profiling.
fn lacks_stable_power(gpu: &Gpu) -> bool {
    let mut path = Text::<96>::of(&[b"/sys/class/drm/renderD"]);
    path.push_decimal(gpu.render_minor);
    path.push(b"/device/power_dpm_force_performance_level");
    let is_stable = || {
        kfd::open(path.as_c_str(), libc::O_RDONLY)
            .is_some_and(|file| file.read(&mut [0; 32]).starts_with(b"profile_"))
    };
    matches!(gpu.target.to_bytes(), [b'g', b'f', b'x', b'1', b'1' | b'2', _, _, ..]) && !is_stable()
}

/// What both callbacks get by value. From version 0.5 it has the kernel's start and end.
#[repr(C)]
struct Counted<const TIMES: usize> {
    size: u64,
    correlation: [u64; 2],
    times: [u64; TIMES],
    dispatch: Dispatch,
    reserved: [u8; 56],
}

pub fn configure(tool: &Tool) {
    let (on_dispatch, on_values) = match VERSION.load(Ordering::Relaxed) {
        ..500 => (on_dispatch::<0> as *const (), on_values::<0> as *const ()),
        _ => (on_dispatch::<2> as *const (), on_values::<2> as *const ()),
    };
    let count_in = |context| {
        // SAFETY: the callbacks have this version's types.
        unsafe { tool.sdk.count_dispatches(context, on_dispatch, null_mut(), on_values, null_mut()) }
            .map(|()| context)
    };
    match super::new_context(&tool.sdk).and_then(count_in) {
        Ok(context) => _ = CONTEXT.set(context),
        Err(_) => {
            return trace::warn(
                b"GPU counters are unavailable: rocprofiler-sdk refused. Another profiler may hold them",
            );
        }
    }
    // While it counts, the SDK has a thread that it joins at exit. The child of a fork would wait for that for ever.
    sys::at_fork(Some(stop), Some(start), None);
}

/// Counting has a context of its own, so that it can stop while tracing goes on.
static CONTEXT: Once<u64> = Once::new();
static IS_COUNTING: AtomicBool = AtomicBool::new(false);

pub extern "C" fn start() {
    switch(!counters::has_given_up());
}

pub extern "C" fn stop() {
    switch(false);
}

fn switch(is_on: bool) {
    if let Some((tool, &context)) = super::running_tool().zip(CONTEXT.get())
        && IS_COUNTING.swap(is_on, Ordering::AcqRel) != is_on
    {
        // SAFETY: the context is configured, and the SDK is running.
        let _ = sys::keeping_errno(|| unsafe {
            if is_on { tool.sdk.start_context(context) } else { tool.sdk.stop_context(context) }
        });
    }
}

extern "C" fn on_dispatch<const TIMES: usize>(
    counted: Counted<TIMES>,
    set: &mut u64,
    _: *mut (),
    _: *mut (),
) {
    let choose = |tool: &Tool| {
        let gpu = tool.gpu(counted.dispatch.agent).filter(|_| !arena::is_detached())?;
        let sets = Sets::of(tool, gpu)?;
        sets.for_turn(counters::take_launch(counted.dispatch.symbol(), gpu.number, sets.count as u32)?)
    };
    if let Some(chosen) = TOOL.get().and_then(choose) {
        *set = chosen;
        counters::note_begun();
    }
}

unsafe extern "C" fn on_values<const TIMES: usize>(
    counted: Counted<TIMES>,
    words: *const u64,
    count: usize,
    _: u64,
    _: *mut (),
) {
    counters::note_ended();
    let Some((tool, gpu)) = TOOL.get().and_then(|tool| Some((tool, tool.gpu(counted.dispatch.agent)?)))
    else {
        return;
    };
    // Records grew by a word during version 0.5. The third word of each record is the dispatch's id.
    // SAFETY: the SDK passes that many records, of at least four words.
    let reading = unsafe {
        let step = if count > 1 && words.add(4 + 2).read() == counted.dispatch.id { 4 } else { 5 };
        send_values(tool, (0..count).map(|index| words.add(step * index).cast::<[u64; 2]>().read()))
    };
    let (clock, now) = (super::clock(), sys::monotonic_ns());
    let [start, end] = [0, 1].map(|place| counted.times.get(place).map_or(now, |&time| clock(time)));
    let correlation = counted.correlation[0] as u32;
    let counted_kernel = GpuCounted { reading, correlation, device: gpu.number, passes: 1, start, end };
    trace::message(&counted_kernel, counted.dispatch.symbol());
}

/// Each record is an instance's id and the bits of its value. Returns the id of the reading.
pub fn send_values(tool: &Tool, records: impl Iterator<Item = [u64; 2]>) -> u64 {
    let with_counter = |[instance, value]: [u64; 2]| {
        let mut counter = 0;
        // SAFETY: the id is the SDK's own.
        unsafe { tool.sdk.counter_of_record(instance, &mut counter) }
            .ok()
            .map(|()| (counter, f64::from_bits(value)))
    };
    let (reading, mut records) = (counters::new_reading(), records.filter_map(with_counter).peekable());
    while let Some((counter, first)) = records.next() {
        let more =
            core::iter::from_fn(|| records.next_if(|&(next, _)| next == counter).map(|(_, value)| value));
        let name = tool.sdk.counter(counter).map_or(c"(unnamed)", |counter| counter.name);
        counters::send_values(
            reading,
            name,
            c"",
            [first].into_iter().chain(more.take(counters::VALUES_AT_ONCE - 1)),
        );
    }
    reading
}
