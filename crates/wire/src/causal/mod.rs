//! What the processes of a job share during causal experiments: the target, the delays and the progress.

mod delay;
mod point;

pub use delay::{Account, Delays};
pub use point::{PointKind, ProgressPoint, ProgressReading};

use crate::hash::fingerprint;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

pub const MAX_RANGES: usize = 256;
pub const MAX_POINTS: usize = 64;
/// The CPU time between a thread's checks. It is not round, so that it keeps step with no program.
pub const SAMPLE_PERIOD_NS: u64 = 993_820;

#[repr(C)]
pub struct SharedExperiment {
    pub speedup_percent: AtomicU32,
    pub range_count: AtomicU32,
    /// No delay is added after this time, so that a job whose collector was killed runs at full speed.
    pub expires_ns: AtomicU64,
    /// The name of the spans that count as progress, if any.
    pub progress_span: SharedText,
    pub ranges: [CodeRange; MAX_RANGES],
    pub totals: ExperimentTotals,
    pub points: [ProgressPoint; MAX_POINTS],
    pub delays: Delays,
}

/// In place of a binary's fingerprint: `start` is the [`crate::python::name_key`] of a Python function.
pub const PYTHON_FUNCTION: u64 = 0;

/// Addresses of the target, as its binary's file numbers them.
#[repr(C)]
pub struct CodeRange {
    pub fingerprint: AtomicU64,
    pub start: AtomicU64,
    /// 0 stands for the whole function around `start`.
    pub end: AtomicU64,
}

/// Sums over all threads since the start.
#[repr(C, align(64))]
pub struct ExperimentTotals {
    pub samples: AtomicU64,
    pub target_ns: AtomicU64,
    /// Ticks before which the thread had been woken.
    pub wakes: AtomicU64,
    pub busy_ns: AtomicU64,
    /// The part of that spent waiting for a CPU.
    pub preempted_ns: AtomicU64,
}

/// Longer text is cut.
#[repr(C)]
pub struct SharedText([AtomicU8; 192]);

impl SharedText {
    pub fn set(&self, text: &[u8]) {
        self.0.iter().zip(text).for_each(|(place, &byte)| place.store(byte, Ordering::Relaxed));
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> + Clone {
        self.0.iter().map(|byte| byte.load(Ordering::Relaxed)).take_while(|&byte| byte != 0)
    }
}

impl SharedExperiment {
    /// Finds or claims the point. None if all are taken.
    pub fn point(&self, kind: PointKind, name: &[u8]) -> Option<&ProgressPoint> {
        let key = fingerprint(name) << 2 | kind as u64;
        self.points.iter().find(|point| point.claim(key, name))
    }
}
