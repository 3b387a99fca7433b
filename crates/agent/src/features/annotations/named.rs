//! Regions that are ended by their name, as those of ROCm Systems Profiler are.

use crate::features::regions;
use crate::ring::arena::records;
use crate::thread::{self, FeatureState, Name, Place, Thread, trace};
use core::cell::Cell;
use core::ffi::c_char;
use core::sync::atomic::{AtomicBool, Ordering};
use taut_wire::Features;
use taut_wire::record::family;

/// The names of a thread's open regions, outermost first.
struct OpenNames {
    /// Each name ends with a zero.
    text: [Cell<u8>; 8192],
    length: Cell<usize>,
    /// The innermost regions whose names did not fit. They end in turn, whatever name is given.
    unlisted: Cell<u32>,
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for OpenNames {
    const PLACE: Place = Place::NAMED_REGIONS;
}

static WAS_NOT_OPEN: AtomicBool = AtomicBool::new(false);
static WAS_SPLIT: AtomicBool = AtomicBool::new(false);

fn warn_once(has_warned: &AtomicBool, text: &[u8]) {
    if records(Features::REGIONS) && !has_warned.swap(true, Ordering::Relaxed) {
        trace::warn(text);
    }
}

pub fn on_thread_exit(thread: &Thread) {
    let open = thread.feature::<OpenNames>();
    open.length.set(0);
    open.unlisted.set(0);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_begin_named(name: *const c_char) {
    let Some(thread) = records(Features::REGIONS).then(thread::current_or_count_lost).flatten() else {
        return;
    };
    // SAFETY: the interface takes a string.
    let (name, open) = (unsafe { Name::new(name) }, thread.feature::<OpenNames>());
    let place = open.text.get(open.length.get()..=open.length.get() + name.bytes().len());
    match place.filter(|_| open.unlisted.get() == 0) {
        Some(place) => {
            place.iter().zip(name.bytes().iter().chain(&[0])).for_each(|(cell, &byte)| cell.set(byte));
            open.length.set(open.length.get() + place.len());
        }
        None => open.unlisted.set(open.unlisted.get().saturating_add(1)),
    }
    regions::begin(family::TAUT, name);
}

/// An empty name ends the innermost region. Regions must nest, so those inside the named one end with it and begin again.
#[unsafe(no_mangle)]
unsafe extern "C" fn taut_end_named(name: *const c_char) {
    let Some(thread) = thread::existing() else { return };
    // SAFETY: the interface takes a string.
    let (name, open) = (unsafe { taut_vendors::text(name) }.to_bytes(), thread.feature::<OpenNames>());
    if let Some(fewer) = open.unlisted.get().checked_sub(1) {
        open.unlisted.set(fewer);
        regions::end(family::TAUT);
        return;
    }
    let all = open.text.get(..open.length.get()).unwrap_or_default();
    let is_it =
        |own: &&[Cell<u8>]| name.is_empty() || own.iter().map(Cell::get).eq(name.iter().copied().chain([0]));
    let Some(found) = names(all).filter(is_it).last() else {
        return warn_once(
            &WAS_NOT_OPEN,
            b"a region was popped that was not open on its thread, and that was ignored",
        );
    };
    let start = found.as_ptr().addr() - all.as_ptr().addr();
    let (from_found, inner) =
        (all.get(start..).unwrap_or_default(), all.get(start + found.len()..).unwrap_or_default());
    names(from_found).for_each(|_| _ = regions::end(family::TAUT));
    // SAFETY: each name ends with a zero, and nothing changes it during the call.
    names(inner).for_each(|own| _ = regions::begin(family::TAUT, unsafe { Name::new(own.as_ptr().cast()) }));
    if !inner.is_empty() {
        warn_once(
            &WAS_SPLIT,
            b"a region was popped before those inside it, each of which is therefore split in two",
        );
    }
    from_found.iter().zip(inner).for_each(|(place, byte)| place.set(byte.get()));
    open.length.set(all.len() - found.len());
}

/// Each with its zero. `split_inclusive` could panic.
fn names(mut text: &[Cell<u8>]) -> impl Iterator<Item = &[Cell<u8>]> {
    core::iter::from_fn(move || {
        let length = text.iter().position(|byte| byte.get() == 0)? + 1;
        text.split_off(..length)
    })
}
