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
    by_start: BTreeMap<u64, Block>,
    /// Each with the earliest time at which it can have been loaded, in that order.
    upcoming: VecDeque<(u64, Block)>,
}

impl Blocks {
    pub fn is_full(&self) -> bool {
        self.by_start.len() + self.upcoming.len() >= MAX_BLOCKS
    }

    pub fn add(&mut self, since: u64, block: Block) {
        if !block.range().is_empty() && !self.is_full() {
            self.upcoming.insert(self.upcoming.partition_point(|other| other.0 <= since), (since, block));
        }
    }

    /// Puts the blocks that may have been loaded by `time` in the place of those that they overlap.
    pub fn advance(&mut self, time: u64, mut on_load: impl FnMut(&Block)) {
        while let Some((_, block)) = self.upcoming.pop_front_if(|upcoming| upcoming.0 <= time) {
            let Range { start, end } = block.range();
            while let Some((&old, _)) =
                self.by_start.range(..end).next_back().filter(|(_, old)| old.range().end > start)
            {
                self.by_start.remove(&old);
            }
            on_load(&block);
            self.by_start.insert(start, block);
        }
    }

    pub fn find(&self, address: u64) -> Option<&Block> {
        self.by_start
            .range(..=address)
            .next_back()
            .map(|(_, block)| block)
            .filter(|block| address < block.range().end)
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
}
