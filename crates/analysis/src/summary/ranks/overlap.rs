//! The time that counts more than once in a rank's MPI time, because several of its threads were in MPI together.

use crate::add;
use crate::filter::Selection;
use crate::intervals::{covered_ns, total_ns};
use rustc_hash::FxHashMap;
use taut_recording::{Category, Error, Event, Part, Window};

/// The spans of different threads must be sorted together, so a part is read in windows of about this many events.
const EVENTS_AT_ONCE: u64 = 1 << 22;

/// The overlapping time of each rank in the part.
pub fn overlaps_ns(part: &Part, selection: &Selection, end: u64) -> Result<FxHashMap<u32, u64>, Error> {
    let (catalog, mut overlaps) = (&part.catalog, FxHashMap::default());
    let mut windows = vec![Window { to: selection.window.to.min(end), ..selection.window }];
    while let Some(window) = windows.pop().filter(|window| window.from < window.to) {
        let middle = window.from.midpoint(window.to);
        let halves = [Window { to: middle, ..window }, Window { from: middle, ..window }];
        let events = part.events_in(window);
        if events > EVENTS_AT_ONCE && halves.iter().any(|&half| part.events_in(half) < events / 4 * 3) {
            windows.extend(halves.into_iter().filter(|half| half.from < half.to));
            continue;
        }
        let mut calls = FxHashMap::<u32, Vec<(u64, u64)>>::default();
        part.read(window, &|_| (), |event| {
            if let Event::Span(span) = event
                && [Category::Mpi, Category::Gloo].contains(&span.category)
                && selection.has_work(span.track, None)
                && let Some(rank) = catalog[catalog[span.track].process].rank
            {
                calls.entry(rank).or_default().extend(window.clip(span.start, span.end));
            }
        })?;
        for (rank, calls) in calls {
            add(overlaps.entry(rank).or_default(), total_ns(&calls).saturating_sub(covered_ns(calls)));
        }
    }
    Ok(overlaps)
}
