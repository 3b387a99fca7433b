//! The regions of `torch.profiler.record_function`. PyTorch's own mark the optimizer's step and the loading of a batch.
//!
//! Python's code opens and closes them, so unlike operators they may end out of order, or on another thread.

use crate::features::regions;
use crate::thread::{FeatureState, Place, Thread};
use core::cell::Cell;
use core::ffi::CStr;
use taut_wire::record::family::TORCH_REGION;

/// The addresses of the open regions' records, outermost first.
struct OpenRegions([Cell<usize>; 64]);

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for OpenRegions {
    const PLACE: Place = Place::TORCH_REGIONS;
}

pub fn begin(thread: &Thread, record: usize, name: &CStr) {
    // An open region with the same record has ended on another thread.
    end(thread, record);
    match thread.feature::<OpenRegions>().0.get(thread.trace.depth(TORCH_REGION).get() as usize) {
        Some(place) => {
            place.set(record);
            regions::begin(TORCH_REGION, name.into());
        }
        None => thread.trace.channel.count_lost(),
    }
}

/// The regions that are still open inside it end with it.
pub fn end(thread: &Thread, record: usize) {
    let depth = thread.trace.depth(TORCH_REGION).get() as usize;
    let open = thread.feature::<OpenRegions>().0.get(..depth).unwrap_or_default();
    let place = open.iter().rposition(|own| own.get() == record).unwrap_or(depth);
    (place..depth).for_each(|_| _ = regions::end(TORCH_REGION));
}
