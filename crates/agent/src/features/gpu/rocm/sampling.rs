//! A whole device's counters over time. They count from the start of their context, so the context is
//! restarted for each sample. That restarts them for every process, so only one process samples each device.

use super::counters::{Sets, send_values};
use super::{TOOL, Tool, is_major_one, new_context, records};
use crate::features::gpu::{MAX_DEVICES, counters};
use crate::ring::arena;
use crate::sys::{self, Environment};
use crate::thread::helper::HelperThread;
use crate::thread::trace;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use rustix::thread::{CapabilitySet, capabilities};
use taut_vendors::rocprofiler::{Data, Gpu, Header, Status};
use taut_wire::gpu::{INTERVAL_US, ROCM_COUNTERS, choices_for};
use taut_wire::record::GpuSampled;

const COUNTERS: u32 = 3;
/// Starting and reading a context each take a round trip to the device.
const SHORTEST_INTERVAL_NS: u64 = 10_000_000;
/// If a process is this late with a sample, as when it was killed, another takes over.
const LEASE_NS: u64 = 2_000_000_000;

struct Device {
    is_on: AtomicBool,
    /// Whether this process is known to see the GPU. The SDK lists hidden ones too.
    is_visible: AtomicBool,
    /// What this process last wrote to the GPU's lease, or 0.
    lease: AtomicU64,
    context: AtomicU64,
    buffer: AtomicU64,
    turn: AtomicU32,
    has_set: AtomicBool,
    /// The start of the sample under way, or 0.
    start: AtomicU64,
    end: AtomicU64,
}

static DEVICES: [Device; MAX_DEVICES] = [const {
    let [lease, context, buffer, start, end] = [const { AtomicU64::new(0) }; 5];
    Device {
        is_on: AtomicBool::new(false),
        is_visible: AtomicBool::new(false),
        lease,
        context,
        buffer,
        turn: AtomicU32::new(0),
        has_set: AtomicBool::new(false),
        start,
        end,
    }
}; MAX_DEVICES];

static IS_WAITING: AtomicBool = AtomicBool::new(false);

pub static SAMPLER: HelperThread = HelperThread::new(c"taut-counters", |helper| {
    let Some(tool) = TOOL.get() else { return };
    let interval_us = sys::parse_decimal(Environment::current().bytes(INTERVAL_US)).unwrap_or(0);
    let interval_ns = SHORTEST_INTERVAL_NS.max(1000 * u64::from(interval_us));
    let usable = || {
        tool.gpus()
            .zip(&DEVICES)
            .filter(|(_, device)| device.is_on.load(Relaxed) && device.is_visible.load(Relaxed))
    };
    let held = || usable().filter(|(_, device)| device.lease.load(Relaxed) != 0);
    let check = |gpu, device: &Device, result: Result<(), Status>| {
        if result.is_err() && !tool.sdk.is_ending() {
            device.is_on.store(false, Relaxed);
            refuse(gpu);
        }
    };
    let mut is_first = true;
    loop {
        for (gpu, device) in usable()
            .filter(|(gpu, device)| device.hold_until(gpu, sys::monotonic_ns() + interval_ns + LEASE_NS))
        {
            if core::mem::take(&mut is_first) {
                warn_without_capability();
            }
            check(gpu, device, device.begin(tool));
        }
        let goes_on = helper.sleep_while_running(interval_ns);
        held().for_each(|(gpu, device)| check(gpu, device, device.read(tool)));
        if !goes_on {
            return held().for_each(|(gpu, device)| _ = device.hold_until(gpu, 0));
        }
    }
});

/// The SDK only logs that the driver has refused to lock the device.
fn warn_without_capability() {
    let is_allowed = capabilities(None)
        .is_ok_and(|own| own.effective.intersects(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN));
    if !is_allowed {
        trace::warn(b"sampled counters of AMD's GPUs may be too low: the driver counts a whole device only for a process with CAP_PERFMON");
    }
}

fn refuse(gpu: &Gpu) {
    counters::warn_unavailable(
        gpu.number,
        b"rocprofiler-sdk refused to sample. Another profiler may hold them",
    );
}

pub fn configure(tool: &Tool) {
    let environment = Environment::current();
    let is_chosen =
        |(gpu, _): &(&Gpu, _)| choices_for(environment.bytes(ROCM_COUNTERS), gpu.number).next().is_some();
    for (gpu, device) in
        tool.gpus().zip(&DEVICES).filter(is_chosen).filter(|(gpu, _)| gpu.is_visible || !is_major_one())
    {
        if device.configure(tool, gpu).is_err() {
            refuse(gpu);
        }
    }
    IS_WAITING.store(true, Relaxed);
}

/// A process that runs a kernel on a GPU sees it.
pub fn note_use(agent: u64) {
    let device = TOOL.get().and_then(|tool| DEVICES.get(tool.gpu(agent)?.number as usize));
    device
        .filter(|device| !device.is_visible.load(Relaxed))
        .inspect(|device| device.is_visible.store(true, Relaxed));
    start_now_that_hsa_runs();
}

/// Before HSA runs, the SDK takes a context as started and later starts it by itself, from another thread.
pub fn start_now_that_hsa_runs() {
    if IS_WAITING.load(Relaxed) && IS_WAITING.swap(false, Relaxed) {
        SAMPLER.start();
    }
}

impl Device {
    fn configure(&self, tool: &Tool, gpu: &Gpu) -> Result<(), Status> {
        let (context, number) = (new_context(&tool.sdk)?, gpu.number as usize as Data);
        let buffer = records::new_buffer(tool, context, on_buffer, number)?;
        // SAFETY: the SDK is starting its tools.
        unsafe { tool.sdk.count_device(context, buffer, gpu.agent, on_start, number) }?;
        self.context.store(context, Relaxed);
        self.buffer.store(buffer, Relaxed);
        self.is_visible.store(is_major_one(), Relaxed);
        self.is_on.store(true, Relaxed);
        Ok(())
    }

    /// Takes or renews the GPU's lease, unless another process holds it. Returns whether this process does.
    fn hold_until(&self, gpu: &Gpu, end: u64) -> bool {
        let leases = arena::get().map_or(&[][..], |arena| &arena.control.sampling_leases);
        let is_free =
            |present| (present == self.lease.load(Relaxed) || present < sys::monotonic_ns()).then_some(end);
        let is_held = leases
            .get(gpu.number as usize)
            .is_none_or(|lease| lease.fetch_update(Relaxed, Relaxed, is_free).is_ok());
        self.lease.store(if is_held { end } else { 0 }, Relaxed);
        is_held
    }

    fn begin(&self, tool: &Tool) -> Result<(), Status> {
        // SAFETY: the context is configured, and the SDK ends only after this thread.
        unsafe { tool.sdk.start_context(self.context.load(Relaxed)) }?;
        // Early versions crash on reading a context that was given no counters.
        self.start.store(if self.has_set.swap(false, Relaxed) { sys::monotonic_ns() } else { 0 }, Relaxed);
        Ok(())
    }

    fn read(&self, tool: &Tool) -> Result<(), Status> {
        let context = self.context.load(Relaxed);
        self.end.store(sys::monotonic_ns(), Relaxed);
        // SAFETY: as in `begin`. With no place for the records, they go to the buffer, and flushing waits for them.
        let read = unsafe {
            let read = match self.start.load(Relaxed) {
                0 => Ok(()),
                _ => tool.sdk.sample_device(context, 0, 0, null_mut(), null_mut()),
            };
            let _ = (tool.sdk.stop_context(context), tool.sdk.flush_buffer(self.buffer.load(Relaxed)));
            read
        };
        self.start.store(0, Relaxed);
        read
    }
}

unsafe extern "C" fn on_start(
    context: u64,
    agent: u64,
    choose: unsafe extern "C" fn(u64, u64) -> Status,
    number: Data,
) {
    let Some((tool, device)) = TOOL.get().zip(DEVICES.get(number as usize)) else { return };
    let set =
        tool.gpu(agent).and_then(|gpu| Sets::of(tool, gpu)?.for_turn(device.turn.fetch_add(1, Relaxed)));
    // SAFETY: the SDK's own function, during the start of the context.
    device.has_set.store(set.is_some_and(|set| unsafe { choose(context, set) } == 0), Relaxed);
}

unsafe extern "C" fn on_buffer(_: u64, _: u64, headers: *const &Header, count: usize, number: Data, _: u64) {
    let Some((tool, device)) = TOOL.get().zip(DEVICES.get(number as usize)) else { return };
    // SAFETY: the SDK passes that many, and a counter's record starts with its id and its value.
    let reading = unsafe {
        let headers =
            (0..count).map(|index| headers.add(index).read()).filter(|header| header.category == COUNTERS);
        send_values(tool, headers.map(|header| header.payload.cast::<[u64; 2]>().read()))
    };
    let (start, end) = (device.start.load(Relaxed), device.end.load(Relaxed));
    trace::message(&GpuSampled { reading, device: number as u32, start, end }, &[]);
}
