//! Completing a stack that was cut inside a large frame.
//!
//! One frame of cuBLAS, cuDNN or rustc can take most of the copy, and by the time that the rest is read from
//! the living process, the thread has moved on. But if every whole stack that had the same function at the
//! same address in the stack had the same callers, this one is taken to have them too.

use rustc_hash::FxHashMap;
use std::cell::RefCell;
use taut_recording::StackId;

pub const LARGE_FRAME_BYTES: u64 = 1024;
const MAX_PLACES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub function: u64,
    pub stack_pointer: u64,
}

/// None marks a place that has had different callers.
#[derive(Default)]
pub struct OuterFrames(RefCell<FxHashMap<Place, Option<StackId>>>);

/// A fork starts with none.
impl Clone for OuterFrames {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl OuterFrames {
    pub fn learn(&self, place: Place, callers: StackId) {
        let mut known = self.0.borrow_mut();
        if known.len() == MAX_PLACES {
            known.clear();
        }
        known.entry(place).or_insert(Some(callers)).take_if(|before| *before != callers);
    }

    pub fn callers(&self, place: Place) -> Option<StackId> {
        *self.0.borrow().get(&place)?
    }
}
