//! An operator's time without that of the operators inside it. Its launches and its parallel regions stay its own.

use taut_recording::{Catalog, Category, Span};

/// By track and depth: the time in operators of the spans that have ended there, since their parent began.
#[derive(Default)]
pub struct ExclusiveTimes(Vec<Vec<u64>>);

impl ExclusiveTimes {
    /// Takes all spans, each after those inside it. Returns 0 for a span that is no operator.
    #[inline]
    pub fn end(&mut self, span: &Span, ns: u64, catalog: &Catalog) -> u64 {
        let is_operator = span.category == Category::Operator;
        if is_operator && self.0.is_empty() {
            self.0.resize(catalog.tracks.len(), Vec::new());
        }
        let Some(depths) = self.0.get_mut(span.track.0 as usize).filter(|own| is_operator || !own.is_empty())
        else {
            return 0;
        };
        let depth = span.depth as usize;
        depths.resize(depths.len().max(depth + 1), 0);
        let inside_ns = depths.drain(depth + 1..).fold(0, u64::saturating_add);
        crate::add(&mut depths[depth], if is_operator { ns } else { inside_ns });
        if is_operator { ns.saturating_sub(inside_ns) } else { 0 }
    }
}

/// The same from the collector's totals, by call.
pub fn of_calls(catalog: &Catalog) -> Vec<u64> {
    let mut all = vec![0; catalog.calls.len()];
    for (place, (call, totals)) in catalog.calls_with_totals().enumerate().rev() {
        let (inside_ns, is_operator) = (all[place], call.category == Category::Operator);
        all[place] = if is_operator { totals.total_ns.saturating_sub(inside_ns) } else { 0 };
        if let Some(caller) = call.caller {
            crate::add(&mut all[caller.0 as usize], if is_operator { totals.total_ns } else { inside_ns });
        }
    }
    all
}
