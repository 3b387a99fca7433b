//! Numbering distinct values, each of which is stored once.

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

pub struct Distinct<T> {
    /// By number.
    pub all: Vec<T>,
    numbers: HashTable<u32>,
}

impl<T> Default for Distinct<T> {
    fn default() -> Self {
        Self { all: Vec::new(), numbers: HashTable::new() }
    }
}

impl<T: Hash + Eq> Distinct<T> {
    pub fn number(&mut self, value: T) -> u32 {
        let (all, hash) = (&mut self.all, FxBuildHasher.hash_one(&value));
        let entry = self.numbers.entry(
            hash,
            |&number| all[number as usize] == value,
            |&number| FxBuildHasher.hash_one(&all[number as usize]),
        );
        let add = || {
            all.push(value);
            all.len() as u32 - 1
        };
        *entry.or_insert_with(add).get()
    }
}
