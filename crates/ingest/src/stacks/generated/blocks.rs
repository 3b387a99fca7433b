//! Which generated code lay where, at the time of the sample that is being walked.

use super::super::region::Region;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use taut_symbols::jit::{Function, Origin};

/// For each process.
pub const MAX_BLOCKS: usize = 1 << 20;

#[derive(Clone)]
pub enum Block {
    /// It has symbols and unwind tables.
    Binary(Region),
    /// With its origin, unless its name tells that.
    Function(Rc<Function>, Option<Origin>),
}

impl Block {
    pub fn range(&self) -> Range<u64> {
        match self {
            Self::Binary(region) => region.start..region.end,
            Self::Function(function, _) => function.code.clone(),
        }
    }
}

#[derive(Default)]
pub struct Blocks {
    /// Each with the earliest time at which it can have been loaded.
    by_start: BTreeMap<u64, (u64, Block)>,
    /// The same of the blocks that a fork may still run, by their start and by when they were replaced.
    replaced: BTreeMap<(u64, u64), (u64, Block)>,
    pub last_fork: Option<u64>,
    /// Each with the earliest time at which it can have been loaded, in that order.
    upcoming: VecDeque<(u64, Block)>,
}

impl Blocks {
    pub fn is_full(&self) -> bool {
        self.by_start.len() + self.replaced.len() + self.upcoming.len() >= MAX_BLOCKS
    }

    pub fn add(&mut self, since: u64, block: Block) {
        if !block.range().is_empty() && !self.is_full() {
            self.upcoming.insert(self.upcoming.partition_point(|other| other.0 <= since), (since, block));
        }
    }

    /// Puts the blocks that may have been loaded by `time` in the place of those that they overlap.
    pub fn advance(&mut self, time: u64, mut on_load: impl FnMut(&Block)) {
        while let Some((since, block)) = self.upcoming.pop_front_if(|upcoming| upcoming.0 <= time) {
            let Range { start, end } = block.range();
            while let Some((&old, _)) =
                self.by_start.range(..end).next_back().filter(|(_, old)| old.1.range().end > start)
            {
                let is_in_fork = |old: &(u64, Block)| self.last_fork.is_some_and(|fork| old.0 <= fork);
                let kept = self.by_start.remove(&old).filter(is_in_fork);
                self.replaced.extend(kept.map(|kept| ((old, since), kept)));
            }
            on_load(&block);
            self.by_start.insert(start, (since, block));
        }
    }

    pub fn find(&self, address: u64) -> Option<&Block> {
        self.by_start
            .range(..=address)
            .next_back()
            .map(|(_, (_, block))| block)
            .filter(|block| address < block.range().end)
    }

    /// What lay there at the time of a fork.
    pub fn find_at(&self, address: u64, fork: u64) -> Option<&Block> {
        const SEARCHED: usize = 256;
        let replaced = self.replaced.range(..=(address, u64::MAX)).rev().take(SEARCHED);
        let replaced = replaced.filter(|((_, until), _)| *until > fork).map(|(_, old)| old);
        let mut all =
            self.by_start.range(..=address).next_back().map(|(_, own)| own).into_iter().chain(replaced);
        all.find(|(since, block)| *since <= fork && address < block.range().end).map(|(_, block)| block)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_keeps_its_name_until_other_code_can_have_taken_its_place() {
        let mut blocks = Blocks::default();
        for (since, start, name) in [(20, 108, "new"), (10, 100, "old"), (10, 200, "other")] {
            blocks
                .add(since, Block::Function(Function::new(start, 16, name.as_bytes()).unwrap().into(), None));
        }
        let mut names_at = |time| {
            blocks.advance(time, |_| ());
            [100, 110, 200, 216].map(|address| match blocks.find(address) {
                Some(Block::Function(function, _)) => function.name.clone(),
                _ => String::new(),
            })
        };
        assert_eq!(names_at(19), ["old", "old", "other", ""]);
        assert_eq!(names_at(20), ["", "new", "other", ""]);
    }

    #[test]
    fn a_fork_keeps_the_code_that_its_parent_replaces() {
        let mut blocks = Blocks { last_fork: Some(15), ..Blocks::default() };
        for (since, start, name) in [(10, 100, "old"), (20, 100, "new"), (20, 200, "later")] {
            blocks
                .add(since, Block::Function(Function::new(start, 16, name.as_bytes()).unwrap().into(), None));
        }
        blocks.advance(30, |_| ());
        assert!(
            matches!(blocks.find_at(104, 15), Some(Block::Function(function, _)) if function.name == "old")
        );
        assert!(blocks.find_at(204, 15).is_none());
    }
}
