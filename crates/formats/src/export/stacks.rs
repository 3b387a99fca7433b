//! The weights of a part's stacks, for the formats that hold a tree of them.

use super::{Error, Request};
use rustc_hash::FxHashMap;
use taut_analysis::NoMatch;
use taut_recording::{Catalog, Event, Frame, Metric, MetricId, Part, StackId, ThreadId};

/// For each thread, stack and metric: the weight, and the number of samples.
pub type Weights = Vec<((ThreadId, StackId, MetricId), (u64, u64))>;

pub fn is_time(metric: MetricId, catalog: &Catalog) -> bool {
    catalog[metric].unit == "ns"
}

/// A branch with less time than the cut's minimum counts as its caller's self time.
pub fn weights(request: &Request, part: &Part) -> Result<Weights, Error> {
    let (catalog, mut weights) = (&part.catalog, FxHashMap::<_, (u64, u64)>::default());
    let add = |weights: &mut FxHashMap<_, (u64, u64)>, key, (weight, count): (u64, u64)| {
        let sums = weights.entry(key).or_default();
        *sums = (sums.0.saturating_add(weight), sums.1 + count);
    };
    request.read(part, |event| {
        if let Event::Sample(sample) = event {
            add(&mut weights, (sample.thread, sample.stack, sample.metric), (sample.weight, 1));
        }
    })?;
    if request.cut.min_ns > 0 {
        let mut totals = vec![0u64; catalog.stacks.len()];
        for (&(_, stack, _), &(ns, _)) in weights.iter().filter(|((.., metric), _)| is_time(*metric, catalog))
        {
            totals[stack.0 as usize] = totals[stack.0 as usize].saturating_add(ns);
        }
        for (stack, callers) in
            catalog.stacks.iter().enumerate().rev().filter_map(|(index, stack)| Some((index, stack.callers?)))
        {
            totals[callers.0 as usize] = totals[callers.0 as usize].saturating_add(totals[stack]);
        }
        let mut kept = Vec::<StackId>::new();
        for (index, stack) in (0..).zip(&catalog.stacks) {
            let caller = stack.callers.filter(|_| totals[index as usize] < request.cut.min_ns);
            kept.push(caller.map_or(StackId(index), |caller| kept[caller.0 as usize]));
        }
        for ((thread, stack, metric), sums) in std::mem::take(&mut weights) {
            add(&mut weights, (thread, kept[stack.0 as usize], metric), sums);
        }
    }
    let mut weights = Vec::from_iter(weights);
    weights.sort_unstable();
    Ok(weights)
}

/// Innermost first, each with its module's file name.
pub fn frames(stack: StackId, catalog: &Catalog) -> impl Iterator<Item = (&Frame, &str)> {
    catalog.unwind(stack).flat_map(|location| {
        let module = catalog[location].module.map_or("", |module| catalog[module].file_name());
        catalog[location].frames.iter().rev().map(move |frame| (frame, module))
    })
}

/// The metrics of samples, each name once.
pub fn metrics<'a>(request: &Request<'a>) -> Vec<&'a Metric> {
    let mut known = Vec::<&Metric>::new();
    for metric in request.parts().flat_map(|(_, part)| &part.catalog.metrics) {
        known.extend(known.iter().all(|own| own.name != metric.name).then_some(metric));
    }
    known
}

/// The name of the `wanted` metric, as the recording spells it.
pub fn chosen_metric<'a>(known: &[&'a str], wanted: &str) -> Result<&'a str, Error> {
    let missing = || {
        taut_analysis::Error::from(NoMatch::Metric { name: wanted.into(), known: known.join(", ") }).into()
    };
    known.iter().copied().find(|name| name.eq_ignore_ascii_case(wanted)).ok_or_else(missing)
}
