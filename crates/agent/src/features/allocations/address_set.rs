//! A set of addresses that takes no lock, so that neither a fork nor a signal can leave it held.

use crate::sys::memory;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

/// One cache line. An empty place holds 0.
type Bucket = [AtomicUsize; 8];

const FIRST_BITS: usize = 10;
/// Room for over 100 million addresses.
const TABLES: usize = 8;

/// An address lies in its bucket of the first table that had room there. Each table is four times as large as the one
/// before, and is mapped when it is first needed.
pub struct AddressSet([AtomicPtr<Bucket>; TABLES]);

const fn bits(table: usize) -> usize {
    FIRST_BITS + 2 * table
}

impl AddressSet {
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(null_mut()) }; TABLES])
    }

    fn bucket(&self, table: usize, address: usize) -> Option<&Bucket> {
        let start = Some(self.0.get(table)?.load(Acquire)).filter(|start| !start.is_null())?;
        let hash = (address ^ address >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // SAFETY: the table has that many buckets, and is never unmapped.
        Some(unsafe { &*start.add(hash >> (usize::BITS as usize - bits(table))) })
    }

    #[cold]
    fn grow(&self, table: usize, address: usize) -> Option<&Bucket> {
        let (place, bytes) = (self.0.get(table)?, size_of::<Bucket>() << bits(table));
        let new = memory::map_zeroed(bytes)?.as_ptr();
        if place.compare_exchange(null_mut(), new.cast(), AcqRel, Acquire).is_err() {
            // SAFETY: another thread was faster, so nothing knows of this mapping.
            unsafe { memory::unmap(new, bytes) };
        }
        self.bucket(table, address)
    }

    fn replace<'a>(buckets: impl Iterator<Item = &'a Bucket>, old: usize, new: usize) -> bool {
        let mut places = buckets.flatten().filter(|place| place.load(Relaxed) == old);
        places.any(|place| place.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
    }

    /// Returns false if there is no memory for it.
    pub fn insert(&self, address: usize) -> bool {
        let bucket = |table| self.bucket(table, address).or_else(|| self.grow(table, address));
        Self::replace((0..TABLES).map_while(bucket), 0, address)
    }

    /// Returns whether it was there.
    pub fn remove(&self, address: usize) -> bool {
        address != 0 && Self::replace((0..TABLES).map_while(|table| self.bucket(table, address)), address, 0)
    }
}
