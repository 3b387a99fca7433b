//! The ways in which a program says that it has got something done.

use super::experiment_thread::{date_coz_visits, virtual_now};
use crate::ring::arena;
use crate::sys;
use crate::thread::Name;
use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicU64;
use taut_wire::causal::{PointKind, ProgressPoint};

fn with_point(kind: PointKind, name: &[u8], record: fn(&ProgressPoint, u64, u64)) {
    if let Some((experiment, Some(point))) =
        arena::experiment().map(|experiment| (experiment, experiment.point(kind, name)))
    {
        record(point, 1, virtual_now(experiment));
    }
}

pub fn visit(name: Name) {
    with_point(PointKind::Throughput, name.bytes(), ProgressPoint::visit);
}

/// The start of each span that `--progress` names is a visit.
pub fn note_span(name: Name) {
    if arena::experiment()
        .is_some_and(|experiment| experiment.progress_span.bytes().eq(name.bytes().iter().copied()))
    {
        visit(name);
    }
}

/// The launch of a kernel that `--progress` names is a visit too. In a C++ symbol, the name follows its length.
pub fn note_launch(symbol: Name) {
    let Some(wanted) = arena::experiment().map(|experiment| experiment.progress_span.bytes()) else { return };
    let (symbol, length) = (symbol.bytes(), wanted.clone().count());
    let is_at = |at: usize| {
        let before = symbol.get(..at).unwrap_or_default();
        let digits = before.rsplit(|byte| !byte.is_ascii_digit()).next().unwrap_or_default();
        let is_whole = symbol.len() == length || sys::parse_decimal(digits) == Some(length as u32);
        symbol.get(at..at + length).filter(|found| is_whole && wanted.clone().eq(found.iter().copied()))
    };
    if let Some(name) = (0..symbol.len()).filter(|_| length > 0).find_map(is_at) {
        with_point(PointKind::Throughput, name, ProgressPoint::visit);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_latency_begin(name: *const c_char) {
    // SAFETY: the interface takes a string.
    with_point(PointKind::Latency, unsafe { Name::new(name) }.bytes(), ProgressPoint::arrive);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_latency_end(name: *const c_char) {
    // SAFETY: the interface takes a string.
    with_point(PointKind::Latency, unsafe { Name::new(name) }.bytes(), ProgressPoint::visit);
}

/// `coz.h` adds to the counter by itself, so a visit is dated only at some thread's next tick.
#[unsafe(no_mangle)]
unsafe extern "C" fn _coz_get_counter(role: c_int, name: *const c_char) -> Option<&'static [AtomicU64; 2]> {
    const THROUGHPUT: c_int = 1;
    const BEGIN: c_int = 2;
    let kind = if role == THROUGHPUT { PointKind::Throughput } else { PointKind::Latency };
    // SAFETY: the interface takes a string.
    let [arrivals, visits] =
        &arena::experiment()?.point(kind, unsafe { Name::new(name) }.bytes())?.coz_counters;
    Some(if role == BEGIN { arrivals } else { visits })
}

/// Later versions of `coz.h` call this after each count.
#[unsafe(no_mangle)]
extern "C" fn _coz_add_delays() {
    catch_up();
}

/// Brings this thread's virtual time up to date, and uses that time for the visits that `coz.h` has counted.
pub fn catch_up() {
    arena::experiment().inspect(|experiment| date_coz_visits(experiment, virtual_now(experiment)));
}
