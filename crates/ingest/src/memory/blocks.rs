//! The live blocks of one program image, by address.

use super::pool::Site;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use taut_recording::MemoryKind;

#[derive(Clone, Copy)]
pub struct Block {
    /// None for a mapping that was not sampled.
    pub site: Option<Site>,
    pub bytes: u64,
    /// The bytes that it stands for.
    pub weight: u64,
    pub since: u64,
}

/// Blocks that are freed whole.
pub type Blocks = FxHashMap<u64, Block>;

/// Blocks of which any part can be freed.
#[derive(Default)]
pub struct Ranges(BTreeMap<u64, Block>);

impl Ranges {
    pub fn containing(&self, address: u64) -> Option<&Block> {
        self.0
            .range(..=address)
            .next_back()
            .filter(|(start, block)| address - *start < block.bytes)
            .map(|(_, block)| block)
    }

    /// The caller has cut out what was there.
    pub fn insert(&mut self, address: u64, block: Block) {
        self.0.insert(address, block);
    }

    pub fn remove_all(&mut self, kind: MemoryKind) -> impl Iterator<Item = Block> {
        self.0
            .extract_if(.., move |_, block| block.site.is_some_and(|site| site.kind == kind))
            .map(|(_, block)| block)
    }

    /// Returns the parts that were in the range at `time`. With `bytes` at 0, the range is the block that starts there.
    pub fn cut(&mut self, from: u64, bytes: u64, time: u64) -> Vec<Block> {
        let bytes = if bytes == 0 { self.0.get(&from).map_or(0, |block| block.bytes) } else { bytes };
        let (to, end_of) =
            (from.saturating_add(bytes), |start: u64, block: &Block| start.saturating_add(block.bytes));
        let met =
            self.0.range(..to).rev().take_while(|&(&start, block)| end_of(start, block) > from && bytes > 0);
        let met = Vec::from_iter(
            met.filter(|(_, block)| block.since <= time).map(|(&start, &block)| (start, block)),
        );
        let cut = |(start, block): (u64, Block)| {
            self.0.remove(&start);
            let mut weight = block.weight;
            for (start, end) in
                [(start, from), (to, end_of(start, &block))].into_iter().filter(|(start, end)| start < end)
            {
                let share =
                    (u128::from(block.weight) * u128::from(end - start) / u128::from(block.bytes)) as u64;
                self.0.insert(start, Block { bytes: end - start, weight: share, ..block });
                weight -= share;
            }
            Block { weight, ..block }
        };
        met.into_iter().map(cut).collect()
    }
}
