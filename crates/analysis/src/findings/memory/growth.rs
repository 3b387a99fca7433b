//! `memory_growth`: a line has more live with each step.
//!
//! A step's own blocks come and go, so the measure is the least that a line has live in each quarter of the steps.

use crate::findings::finding::{Finding, Kind};
use crate::memory::{Bytes, History, Limit, Lines, Pool, PoolKind, SiteUsage, Slices, Usage};
use crate::steps::{Source, Steps};
use crate::words::{bytes, count, long_time, time};
use taut_recording::{Error, Recording, Window};

const QUARTERS: usize = 4;
/// Less growth is not worth a word. An allocator's own growth blurs resident memory.
const LEAST_BYTES: f64 = 16e6;
const LEAST_RESIDENT_BYTES: f64 = 100e6;
/// Of what was live at the first step. Steps that the program does not mark may be those of one task, as the tokens of
/// one answer are, whose cache grows by design.
const LEAST_SHARE: f64 = 0.01;
const LEAST_UNMARKED_SHARE: f64 = 0.1;
/// A run with no steps must grow for this long.
const SHORTEST_NS: u64 = 500_000_000;
/// Growth whose line is not known comes first only if the limit is within this many times the steps' length.
const NEAR: f64 = 10.0;

/// The bytes a nanosecond, if the amount rises in each quarter.
fn rate(levels: [u64; QUARTERS + 1], window: Window) -> Option<f64> {
    let each = (levels[QUARTERS - 1] as f64 - levels[0] as f64) / (QUARTERS - 1) as f64;
    let is_steady = each > 0.0 && levels.windows(2).all(|pair| pair[1] as f64 - pair[0] as f64 >= each / 4.0);
    is_steady.then(|| each * QUARTERS as f64 / (window.to - window.from) as f64)
}

/// With no steps, the second half of the way to a peak at the run's end.
fn window_of(pool: &Pool, steps: Option<&Steps>, recording: &Recording, usage: &Usage) -> Option<Window> {
    let end = recording.end().min(usage.window.to);
    let window = Window { from: pool.start.midpoint(pool.peak_time), to: pool.peak_time };
    let is_judged = pool.kind != PoolKind::Resident
        && window.to.saturating_sub(window.from) >= SHORTEST_NS
        && end.saturating_sub(window.to) <= (window.to - window.from) / 2;
    steps.map(|steps| steps.window).filter(|window| window.to > window.from).or(is_judged.then_some(window))
}

/// The finding, and whether it comes before those about time.
fn in_pool(
    number: usize,
    (steps, has_died): (Option<&Steps>, bool),
    recording: &Recording,
    usage: &Usage,
) -> Result<Option<(Finding, bool)>, Error> {
    let (pool, mut lines, mut sums) = (&usage.pools[number], Lines::default(), Vec::<Bytes>::new());
    let Some(window) = window_of(pool, steps, recording, usage) else { return Ok(None) };
    for own in usage.sites_in(number).filter(|own| own.site.kind.is_in_use()) {
        let line = lines.number(own.part, own.site, recording);
        sums.resize(lines.all.len(), Bytes::default());
        sums[line] += own.bytes;
    }
    let line_of = |own: &SiteUsage| lines.number(own.part, own.site, recording);
    let history =
        History::of((recording, usage), number, Slices { window, count: QUARTERS }, sums.len(), line_of)?;
    let levels = |of: &dyn Fn(&[u64]) -> u64| {
        std::array::from_fn(|quarter| of(history.lowest.get(quarter).unwrap_or(&history.last)))
    };
    let totals: [u64; QUARTERS + 1] = levels(&|all| all.iter().fold(0, |sum, own| own.saturating_add(sum)));
    // What a run with no steps builds up and then frees is no leak.
    let stays = |&line: &usize| steps.is_some() || sums[line].end_bytes >= sums[line].peak_bytes / 2;
    let growing = (0..sums.len())
        .filter(stays)
        .filter_map(|line| Some((line, rate(levels(&|all| all[line]), window)?)));
    let (growing, net_rate) = (Vec::from_iter(growing), rate(totals, window));
    let Some((&(line, own_rate), net_rate)) = growing.iter().max_by(|a, b| a.1.total_cmp(&b.1)).zip(net_rate)
    else {
        return Ok(None);
    };
    // The net rate also has the noise of all other lines. It is far lower if memory only moves between lines.
    let total_rate: f64 = growing.iter().map(|&(_, rate)| rate).sum();
    let total_rate = if net_rate < total_rate / 2.0 { net_rate } else { total_rate };
    let (is_resident, length_ns) = (pool.kind == PoolKind::Resident, (window.to - window.from) as f64);
    let is_marked = steps.is_some_and(|steps| steps.counted_by <= Source::Optimizer);
    let least = (totals[0] as f64 * if is_marked { LEAST_SHARE } else { LEAST_UNMARKED_SHARE })
        .max(if is_resident { LEAST_RESIDENT_BYTES } else { LEAST_BYTES });
    if total_rate * length_ns < least || own_rate < total_rate / 20.0 {
        return Ok(None);
    }

    let (unit_ns, unit) = match steps {
        Some(steps) if steps.counted_by == Source::Requests => {
            (length_ns / steps.steady_count.max(1) as f64, "request")
        }
        Some(steps) => (length_ns / steps.steady_count.max(1) as f64, "step"),
        None => (1e9, "second"),
    };
    let used = |own: &&Pool| own.kind == PoolKind::Resident && own.host == pool.host && pool.gpu.is_none();
    let used = usage.pools.iter().find(used).map_or(0, |own| own.peak_bytes).max(pool.peak_bytes);
    let left =
        Limit::of(pool, recording).map(|limit| (limit, limit.bytes.saturating_sub(used) as f64 / total_rate));
    let mut evidence = format!("It grew by {} in {}", bytes(total_rate * length_ns), time(length_ns / 1e9));
    if !is_resident {
        let (place, own) = (lines.all[line].describe(), bytes(own_rate * unit_ns));
        evidence += &format!(". Of what {place} allocates, {own} a {unit} stays alive");
    }
    if let Some((limit, ns)) = left.filter(|_| !has_died) {
        let more =
            steps.map(|_| format!("{} more {unit}s, or ", count((ns / unit_ns) as u64))).unwrap_or_default();
        evidence += &format!(". It would reach {} in {more}{}", limit.describe(), long_time(ns / 1e9));
    }
    let (what, remedy) = match pool.kind {
        PoolKind::Resident => ("Memory", "Record with --memory to see which line holds it"),
        PoolKind::Heap => ("Memory", "Free it, or bound the list or the cache that keeps it"),
        PoolKind::Gpu if pool.tensor_peak_bytes == 0 => {
            ("GPU memory", "Free it, or allocate it once and use it again")
        }
        PoolKind::Gpu => (
            "GPU memory",
            "Drop what refers to those tensors. Keep a loss as loss.item(), and an output as output.detach().cpu()",
        ),
    };
    let title = format!("{what} grows by {} a {unit}.", bytes(total_rate * unit_ns));
    let finding = Finding::new(Kind::MemoryGrowth, title, evidence + ".", remedy);
    let rank = pool.gpu.and_then(|(part, process, _)| recording.parts[part as usize].catalog[process].rank);
    let finding = Finding { ranks: Vec::from_iter(rank), ..finding };
    Ok(Some(match is_resident {
        true => (finding, left.is_some_and(|(_, ns)| ns < NEAR * length_ns)),
        false => (finding.at_line(&lines.all[line], what), true),
    }))
}

/// At most one for the GPUs and one for the host, each with whether it comes before the findings about time.
pub fn growth(
    recording: &Recording,
    usage: &Usage,
    steps: Option<&Steps>,
    has_died: bool,
) -> Result<Vec<(Finding, bool)>, Error> {
    let of = |kind| {
        usage.fullest(kind).map_or(Ok(None), |pool| in_pool(pool, (steps, has_died), recording, usage))
    };
    let host = match usage.fullest(PoolKind::Heap) {
        Some(_) => of(PoolKind::Heap)?,
        None => of(PoolKind::Resident)?,
    };
    Ok(of(PoolKind::Gpu)?.into_iter().chain(host).collect())
}
