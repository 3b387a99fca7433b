//! The communication matrix. Neighbouring ranks share a cell if there are too many to show.

use super::Job;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Matrix {
    pub ranks: u32,
    /// A cell stands for this many senders, and as many receivers.
    pub ranks_per_cell: u32,
    pub side: u32,
    /// The sender, the receiver, the messages and the bytes.
    pub cells: Vec<(u32, u32, u64, u64)>,
}

impl Job {
    /// None if there is no message.
    pub fn matrix(&self, max_side: u32) -> Option<Matrix> {
        let highest = self.messages.iter().map(|row| row.from.max(row.to.unwrap_or(0))).max()?;
        let ranks = self.size.max(highest.saturating_add(1));
        let (ranks_per_cell, mut cells) = (ranks.div_ceil(max_side.max(1)), BTreeMap::<_, (u64, u64)>::new());
        let cell = |rank: u32| rank.min(ranks - 1) / ranks_per_cell;
        for (row, to) in self.messages.iter().filter_map(|row| Some((row, row.to?))) {
            let sums = cells.entry((cell(row.from), cell(to))).or_default();
            *sums = (sums.0.saturating_add(row.messages), sums.1.saturating_add(row.bytes));
        }
        let cells =
            cells.into_iter().map(|((from, to), (messages, bytes))| (from, to, messages, bytes)).collect();
        Some(Matrix { ranks, ranks_per_cell, side: ranks.div_ceil(ranks_per_cell), cells })
    }
}
