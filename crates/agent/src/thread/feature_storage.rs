//! Room in each thread's state for the features.
//!
//! A feature defines its own state and keeps its fields private. This module only reserves the bytes, at offsets
//! that are known at compile time, so reaching a feature's state costs no more than reaching a field. The build
//! fails if a state outgrows its place.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use taut_wire::wrapped::Source;

/// The bytes that are reserved for one type of state.
#[derive(Clone, Copy)]
pub struct Place {
    offset: usize,
    bytes: usize,
}

const ALIGNMENT: usize = 8;
const SOURCE_BYTES: usize = 64;

impl Place {
    pub const PAUSES: Self = Self { offset: 0, bytes: 8 };
    pub const SAMPLING: Self = Self::PAUSES.next(640);
    pub const CAUSAL: Self = Self::SAMPLING.next(192);
    pub const CALL_LABELS: Self = Self::CAUSAL.next(512);
    const SOURCES: Self = Self::CALL_LABELS.next(Source::ALL.len() * SOURCE_BYTES);
    pub const NVTX_DOMAINS: Self = Self::SOURCES.next(4352);
    pub const NAMED_REGIONS: Self = Self::NVTX_DOMAINS.next((8 << 10) + 16);
    pub const PYTHON: Self = Self::NAMED_REGIONS.next(108 << 10);
    pub const CUDA: Self = Self::PYTHON.next(8);
    pub const TORCH_NAMES: Self = Self::CUDA.next((64 << 10) + 8);
    pub const TORCH_REGIONS: Self = Self::TORCH_NAMES.next(520);
    pub const TORCH_MODEL: Self = Self::TORCH_REGIONS.next(8);
    pub const TRACED_CALLS: Self = Self::TORCH_MODEL.next((384 << 10) + 256);
    const END: Self = Self::TRACED_CALLS.next(0);

    /// Every wrapped source has a small place, so a new source needs no line in this file.
    pub const fn of_source(source: Source) -> Self {
        Self { offset: Self::SOURCES.offset + source as usize * SOURCE_BYTES, bytes: SOURCE_BYTES }
    }

    const fn next(self, bytes: usize) -> Self {
        Self { offset: (self.offset + self.bytes).next_multiple_of(ALIGNMENT), bytes }
    }
}

/// What a feature keeps for each thread. It is never dropped, and a later thread may inherit it.
///
/// # Safety
/// All zero is a valid value, every field that changes is in a `Cell`, and no other type has the same place.
/// The type holds no reference to a thread's state.
pub unsafe trait FeatureState {
    const PLACE: Place;
}

#[repr(C, align(8))]
pub struct FeatureStorage(UnsafeCell<MaybeUninit<[u8; Place::END.offset]>>);

impl FeatureStorage {
    pub const fn offset_of<T: FeatureState>() -> usize {
        const { assert!(size_of::<T>() <= T::PLACE.bytes, "the state has outgrown its place") };
        const { assert!(align_of::<T>() <= ALIGNMENT && align_of::<Self>() == ALIGNMENT) };
        T::PLACE.offset
    }

    #[inline(always)]
    pub fn get<T: FeatureState>(&self) -> &T {
        // SAFETY: the place lies within the storage, and fits `T`. The storage starts as zeros, and by the promise
        // of `FeatureState` these bytes are only ever used as a `T`.
        unsafe { &*self.0.get().byte_add(const { Self::offset_of::<T>() }).cast() }
    }
}
