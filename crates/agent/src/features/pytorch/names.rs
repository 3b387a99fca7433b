//! Opening the span of an operator or a layer. A thread sends each name once, and then refers to it by a slot.

use crate::thread::{FeatureState, Place, Thread};
use core::cell::Cell;
use taut_wire::pytorch::NAME_SLOTS;
use taut_wire::record::{Tag, TorchName, Word};

/// A key may lie in any of this many slots in a row.
const WAYS: usize = 4;

#[derive(Clone, Copy)]
pub struct Name<'a> {
    /// A hash of the other fields that is not 0.
    pub key: u64,
    /// These two are as in [`TorchName`].
    pub model: u64,
    pub text: &'a [u8],
}

struct SentNames {
    keys: [Cell<u64>; NAME_SLOTS],
    evictions: Cell<usize>,
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for SentNames {
    const PLACE: Place = Place::TORCH_NAMES;
}

impl SentNames {
    #[inline(always)]
    fn ways(&self, key: u64) -> impl Iterator<Item = (u32, &Cell<u64>)> + Clone {
        let first = (key >> 40) as usize % NAME_SLOTS / WAYS * WAYS;
        (first as u32..).zip(self.keys.get(first..first + WAYS).unwrap_or_default())
    }

    #[inline(always)]
    fn slot(&self, key: u64) -> Option<u32> {
        self.ways(key).find(|(_, known)| known.get() == key).map(|(slot, _)| slot)
    }

    #[cold]
    fn introduce(&self, thread: &Thread, name: Name) -> Option<u32> {
        let mut ways = self.ways(name.key);
        let oldest = self.evictions.replace(self.evictions.get().wrapping_add(1)) % WAYS;
        let (slot, known) = ways.clone().find(|(_, known)| known.get() == 0).or_else(|| ways.nth(oldest))?;
        thread
            .trace
            .send(&TorchName { slot, model: name.model }, name.text, 0)
            .then(|| known.set(name.key))?;
        Some(slot)
    }
}

#[inline(always)]
pub fn begin(thread: &Thread, family: u8, name: Name) {
    let slot = || thread.feature::<SentNames>().slot(name.key);
    if thread.trace.open_fast(family, slot, |slot, ticks| Word::wide_at(Tag::Torch, slot, ticks)).is_none() {
        begin_with(thread, family, name, &|| ());
    }
}

/// `describe` writes what belongs just before the start.
#[inline(never)]
pub fn begin_with(thread: &Thread, family: u8, name: Name, describe: &dyn Fn()) {
    let sent = thread.feature::<SentNames>();
    let prepare = || sent.slot(name.key).or_else(|| sent.introduce(thread, name)).inspect(|_| describe());
    thread.trace.open(family, prepare, |slot, ticks| Word::wide_at(Tag::Torch, slot, ticks));
}
