//! A limit on the names that tables have rows for. A program may give each request a region with a name of its own.

use super::catalog::Catalog;
use crate::model::{Category, Id, StringId};

/// Of regions in one part.
pub const MAX_SUMMED_NAMES: usize = 100_000;
const OTHER_NAMES: &str = "[other regions]";

impl Catalog {
    /// For when all definitions are in.
    pub(crate) fn choose_summed_names(&mut self) {
        if self.calls.len() <= MAX_SUMMED_NAMES {
            return;
        }
        // One more than its nanoseconds, so that 0 is no region's name.
        let mut weights = vec![0u64; self.strings.len()];
        for (call, totals) in self.calls_with_totals().filter(|(call, _)| call.category == Category::Region) {
            let weight = &mut weights[call.name.index()];
            *weight = totals.total_ns.saturating_add((*weight).max(1));
        }
        let mut names = Vec::from_iter((0..weights.len() as u32).filter(|&name| weights[name as usize] > 0));
        if names.len() > MAX_SUMMED_NAMES {
            names.select_nth_unstable_by_key(MAX_SUMMED_NAMES, |&name| {
                std::cmp::Reverse(weights[name as usize])
            });
            self.is_light_name = vec![false; weights.len()];
            names[MAX_SUMMED_NAMES..].iter().for_each(|&name| self.is_light_name[name as usize] = true);
            self.strings.push(OTHER_NAMES);
        }
    }

    /// The name under which a table sums the span. The regions with least time share one, if there are too many names.
    #[inline]
    pub fn summed_name(&self, name: StringId, category: Category) -> StringId {
        match self.is_light_name.get(name.index()) {
            Some(true) if category == Category::Region => StringId(self.is_light_name.len() as u32),
            _ => name,
        }
    }
}
