//! Compact tables for what a recording can hold millions of: names, and the nodes of call trees.

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

/// Distinct values, numbered in the order in which they came. Each is kept once, with about ten bytes of index.
pub struct Numbering<T> {
    values: Vec<T>,
    numbers: HashTable<u32>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashTable::new() }
    }
}

impl<T> std::ops::Deref for Numbering<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T: Eq + Hash> Numbering<T> {
    #[inline]
    pub fn find(&self, value: &T) -> Option<usize> {
        let is_it = |&number: &u32| self.values[number as usize] == *value;
        self.numbers.find(FxBuildHasher.hash_one(value), is_it).map(|&number| number as usize)
    }

    #[inline]
    pub fn number(&mut self, value: T) -> usize {
        self.find(&value).unwrap_or_else(|| {
            let number = u32::try_from(self.values.len()).expect("memory runs out before the numbers do");
            self.values.push(value);
            let hash = |&number: &u32| FxBuildHasher.hash_one(&self.values[number as usize]);
            self.numbers.insert_unique(hash(&number), number, hash);
            number as usize
        })
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}

/// The children of each node of a forest whose nodes are numbered.
pub struct Children {
    /// The roots, and then the children of each node in turn.
    nodes: Vec<u32>,
    /// Where each of those groups starts, and where the last ends.
    starts: Vec<u32>,
}

impl Children {
    pub fn new(count: usize, parent: impl Fn(usize) -> Option<usize>) -> Self {
        let (mut nodes, mut starts) = (vec![0; count], vec![0; count + 2]);
        let group = |node| parent(node).map_or(0, |parent| parent + 1);
        (0..count).for_each(|node| starts[group(node)] += 1);
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        for node in (0..count).rev() {
            let start = &mut starts[group(node)];
            *start -= 1;
            nodes[*start as usize] = node as u32;
        }
        Self { nodes, starts }
    }

    /// In the order of their numbers. `None` has the roots.
    pub fn of(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        let group = parent.map_or(0, |parent| parent + 1);
        self.nodes[self.starts[group] as usize..self.starts[group + 1] as usize]
            .iter()
            .map(|&node| node as usize)
    }
}

/// Gives the memory back as it goes, so that what the values are turned into can take its place.
pub(crate) fn freeing<T>(mut values: Vec<T>) -> impl Iterator<Item = T> {
    const BATCH: usize = 1 << 15;
    values.reverse();
    std::iter::from_fn(move || {
        if values.len().is_multiple_of(BATCH) {
            values.shrink_to_fit();
        }
        values.pop()
    })
}
