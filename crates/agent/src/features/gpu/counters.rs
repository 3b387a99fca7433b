//! Which launches to count, and sending their values.

use crate::features::wrappers;
use crate::sys::{self, Environment, Text};
use crate::thread::trace;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use taut_wire::gpu::{self, KERNELS, LAUNCHES, PATIENCE_S};
use taut_wire::record::GpuValues;

/// With a name and a unit, this many values fit the smallest ring.
pub const VALUES_AT_ONCE: usize = 64;
const PROBES: usize = 64;

/// How many launches of each kernel were counted, keyed by a hash of the device and the symbol.
static TAKEN: [(AtomicU64, AtomicU32); 1 << 14] = [const { (AtomicU64::new(0), AtomicU32::new(0)) }; 1 << 14];

static UNDER_WAY: AtomicU32 = AtomicU32::new(0);
/// When a counted launch last ended, or began with none under way.
static PROGRESS_NS: AtomicU64 = AtomicU64::new(0);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

pub fn note_begun() {
    if UNDER_WAY.load(Ordering::Acquire) == 0 {
        PROGRESS_NS.store(sys::monotonic_ns(), Ordering::Release);
    }
    UNDER_WAY.fetch_add(1, Ordering::AcqRel);
}

pub fn note_ended() {
    PROGRESS_NS.store(sys::monotonic_ns(), Ordering::Release);
    UNDER_WAY.fetch_sub(1, Ordering::AcqRel);
}

/// Gives up counting if a counted kernel is overdue, since it may wait for a kernel that is held back. Returns whether
/// counting has been given up.
pub fn give_up_if_overdue() -> bool {
    let is_overdue = || {
        let patience_s = sys::parse_decimal(Environment::current().bytes(PATIENCE_S)).unwrap_or(u32::MAX);
        sys::monotonic_ns().saturating_sub(PROGRESS_NS.load(Ordering::Acquire)) / 1_000_000_000
            >= patience_s.into()
    };
    if UNDER_WAY.load(Ordering::Acquire) > 0 && is_overdue() && !HAS_GIVEN_UP.swap(true, Ordering::AcqRel) {
        trace::warn(
            b"a counted kernel did not end in time, so no more are counted. If the program hangs, that kernel waits for \
              another: record without --gpu-counters. If it is only long, raise gpu-counters.patience-s",
        );
    }
    has_given_up()
}

pub fn has_given_up() -> bool {
    HAS_GIVEN_UP.load(Ordering::Acquire)
}

/// How many launches of the kernel were counted before, or `None` if this launch is not to be counted.
/// It takes `turns` launches to count everything once.
pub fn take_launch(symbol: &[u8], device: u32, turns: u32) -> Option<u32> {
    let environment = Environment::current();
    // A collective's kernel waits for those of other ranks, so it cannot run alone or twice.
    let is_collective =
        [&b"nccl"[..], b"rccl", b"nvshmem"].iter().any(|word| gpu::after(symbol, word).is_some());
    (!is_collective && !has_given_up() && gpu::takes_kernel(environment.bytes(KERNELS), symbol))
        .then_some(())?;
    let key = wrappers::hash(device.into(), symbol.iter().map(|&byte| byte.into())) | 1;
    let is_match = |(own, _): &&(AtomicU64, AtomicU32)| {
        own.compare_exchange(0, key, Ordering::Relaxed, Ordering::Relaxed)
            .err()
            .is_none_or(|other| other == key)
    };
    let mut slots = (0..PROBES).filter_map(|probe| TAKEN.get(((key >> 32) as usize + probe) % TAKEN.len()));
    let (_, taken) = slots.find(is_match)?;
    let most = sys::parse_decimal(environment.bytes(LAUNCHES)).filter(|&most| most > 0).unwrap_or(u32::MAX);
    let one_more = |count| (count < most.saturating_mul(turns)).then(|| count + 1);
    taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()
}

/// An id for values that belong together.
pub fn new_reading() -> u64 {
    static READINGS: AtomicU64 = AtomicU64::new(0);
    READINGS.fetch_add(1, Ordering::Relaxed)
}

/// `values` has at most [`VALUES_AT_ONCE`].
pub fn send_values(reading: u64, name: &CStr, unit: &CStr, values: impl Iterator<Item = f64>) {
    let mut text = Text::<1024>::of(&[name.to_bytes_with_nul(), unit.to_bytes_with_nul()]);
    values.for_each(|value| text.push(&value.to_le_bytes()));
    trace::message(&GpuValues { reading }, text.as_bytes());
}

pub fn warn_about(device: u32, what: &[&[u8]]) {
    let mut text = Text::<768>::of(&[b"on GPU "]);
    text.push_decimal(device);
    what.iter().for_each(|part| text.push(part));
    trace::warn(text.as_bytes());
}

pub fn warn_unavailable(device: u32, why: &[u8]) {
    warn_about(device, &[b", counters are unavailable: ", why]);
}

pub fn warn_missing(device: u32, name: &[u8]) {
    warn_about(
        device,
        &[b", the counter `", name, b"` is unavailable. `taut avail --gpu-counters` lists those that it has"],
    );
}
