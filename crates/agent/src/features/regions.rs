//! Named regions, which nest on their thread, and ranges, which have ids. [`begin`] and [`end`] are the hot path.

use super::pauses;
use crate::ring::arena;
use crate::thread::{self, Name, Thread, trace};
use core::sync::atomic::{AtomicU64, Ordering};
use taut_wire::record::{CallKind, RangeStart, RangeStop, Tag, Word, family};

/// The id of a range whose start was dropped and counted as lost.
const DROPPED_RANGE: u64 = u64::MAX - 1;

/// Opens a region, and returns how many of its family were open already.
#[inline(always)]
pub fn begin(family: u8, name: Name) -> u32 {
    begin_fast(family, name).unwrap_or_else(|| begin_slow(family, name))
}

/// As [`begin`], but it does nothing and returns `None` unless the fast path applies.
#[inline(always)]
pub fn begin_fast(family: u8, name: Name) -> Option<u32> {
    thread::existing()?.trace.begin_fast(family, name)
}

#[inline(never)]
fn begin_slow(family: u8, name: Name) -> u32 {
    thread::current_or_count_lost().map_or(0, |thread| open(&thread, family, name, None))
}

pub fn begin_gpu_call(name: Name, kind: CallKind, correlation: u32) {
    let word = Word::with_value(Tag::Correlate, kind as u8, correlation.into());
    thread::current_or_count_lost().map(|thread| open(&thread, family::GPU_CALL, name, Some(word)));
}

fn open(thread: &Thread, family: u8, name: Name, correlation: Option<Word>) -> u32 {
    #[cfg(feature = "causal")]
    super::causal::note_span(name);
    pauses::on_region_begin(thread, family, name);
    let trace = &thread.trace;
    let prepare = || {
        trace
            .prepare(name, 3)
            .inspect(|_| correlation.into_iter().for_each(|word| trace.channel.put_word(word)))
    };
    trace.open(family, prepare, |slot, ticks| Word::new(Tag::Begin, family, slot, ticks))
}

/// Closes the family's innermost region, if there is one, and returns how many stay open.
#[inline(always)]
pub fn end(family: u8) -> Option<u32> {
    let thread = thread::existing()?;
    thread.trace.end_fast(family).or_else(|| end_slow(&thread, family))
}

#[inline(never)]
fn end_slow(thread: &Thread, family: u8) -> Option<u32> {
    thread.trace.close(family).inspect(|&depth| pauses::on_region_end(thread, family, depth))
}

/// Returns the id to stop the range with.
pub fn start_range(name: Name) -> u64 {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    #[cfg(feature = "causal")]
    super::causal::note_span(name);
    let id = LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
    if start_range_with_id(id, name) { id } else { DROPPED_RANGE }
}

/// Returns whether the start was written.
pub fn start_range_with_id(id: u64, name: Name) -> bool {
    pauses::on_range_start(id, name);
    let start = RangeStart { id, ticks: arena::ticks() };
    let is_written = trace::write_or_count_lost(|trace| trace.send(&start, name.bytes(), 0));
    if !is_written {
        pauses::on_range_stop(id);
    }
    is_written
}

pub fn stop_range(id: u64) {
    if id != DROPPED_RANGE {
        trace::message(&RangeStop { id, ticks: arena::ticks() }, &[]);
        pauses::on_range_stop(id);
    }
}
