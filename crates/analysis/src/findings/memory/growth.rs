//! `memory_growth`: a line has more live with each step.
//!
//! A step's own blocks come and go, so the measure is the least that a line has live in each quarter of the steps.

use crate::add;
use crate::ending::exit_of;
use crate::findings::finding::{Finding, Kind};
use crate::memory::{History, Limit, Line, Lines, Pool, PoolKind, SiteUsage, Slices, Usage};
use crate::steps::{Source, Steps};
use crate::words::{bytes, count, long_time, ranks, time};
use std::collections::BTreeMap;
use taut_recording::{Error, Exit, Recording, Window};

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

/// The bytes a nanosecond, if the amount rises in each quarter.
fn rate(levels: [u64; QUARTERS + 1], window: Window) -> Option<f64> {
    let each = (levels[QUARTERS - 1] as f64 - levels[0] as f64) / (QUARTERS - 1) as f64;
    let is_steady = each > 0.0 && levels.windows(2).all(|pair| pair[1] as f64 - pair[0] as f64 >= each / 4.0);
    is_steady.then(|| each * QUARTERS as f64 / (window.to - window.from) as f64)
}

/// With no steps, the second half of the way to a peak that came just before the end.
fn window_of(pool: &Pool, steps: Option<&Steps>, recording: &Recording, usage: &Usage) -> Option<Window> {
    let end = pool.released.unwrap_or(recording.end().min(usage.window.to));
    let window = Window { from: pool.start.midpoint(pool.peak_time), to: pool.peak_time };
    let is_judged = pool.kind != PoolKind::Resident
        && window.to.saturating_sub(window.from) >= SHORTEST_NS
        && end.saturating_sub(window.to) <= (window.to - window.from) / 2;
    steps.map(|steps| steps.on_host).filter(|window| window.to > window.from).or(is_judged.then_some(window))
}

/// How a pool grows in a window. The rates are in bytes a nanosecond.
struct Growth {
    window: Window,
    first_bytes: u64,
    rate: f64,
    /// The line that grows fastest, its rate, and the ranks that have most of its memory if not all do.
    line: Line,
    line_rate: f64,
    ranks: Vec<u32>,
}

fn ranks_with_most(by_rank: &BTreeMap<u32, u64>, recording: &Recording) -> Vec<u32> {
    let most = by_rank.values().copied().max().unwrap_or(0);
    let ranks =
        Vec::from_iter(by_rank.iter().filter(|&(_, &bytes)| bytes >= most / 4).map(|(&rank, _)| rank));
    if ranks.len() < recording.ranks().len() { ranks } else { Vec::new() }
}

/// The least that each line of a pool has live in each quarter of a window, and what it has at the end.
struct Trend {
    lines: Lines,
    /// By line and rank: the bytes at the peak.
    by_rank: BTreeMap<usize, BTreeMap<u32, u64>>,
    history: History,
}

impl Trend {
    fn of(
        pool: usize,
        window: Window,
        steps: Option<&Steps>,
        recording: &Recording,
        usage: &Usage,
    ) -> Result<Self, Error> {
        let (mut lines, mut by_rank) = (Lines::default(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for own in usage.sites_in(pool).filter(|own| own.site.kind.is_in_use()) {
            let ranks = by_rank.entry(lines.number(own.part, own.site, recording)).or_default();
            let rank = recording.parts[own.part as usize].catalog[own.site.process].rank;
            rank.inspect(|&rank| add(ranks.entry(rank).or_default(), own.bytes.peak_bytes));
        }
        let line_of = |own: &SiteUsage| lines.number(own.part, own.site, recording);
        // One slow step may take a quarter of the time, in which nothing grows.
        let slices = match steps.and_then(|steps| steps.quarters).filter(|quarters| quarters.0 == window) {
            Some((_, cuts)) => Slices::cut_at(window, cuts.into()),
            None => Slices::equal(window, QUARTERS),
        };
        let history = History::of((recording, usage), pool, slices, by_rank.len(), line_of)?;
        Ok(Self { lines, by_rank, history })
    }

    fn levels(&self, of: impl Fn(&[u64]) -> u64) -> [u64; QUARTERS + 1] {
        std::array::from_fn(|quarter| of(self.history.lowest.get(quarter).unwrap_or(&self.history.last)))
    }

    fn totals(&self) -> [u64; QUARTERS + 1] {
        self.levels(|all| all.iter().fold(0, |sum, own| own.saturating_add(sum)))
    }

    /// As [`Self::totals`], less the steps' own blocks. Each snapshot of a quarter may fall where those are live, and
    /// the least of their line is then too high. Such a line does not grow, and is as high again at the last peak.
    fn lasting_totals(&self, window: Window) -> [u64; QUARTERS + 1] {
        let mut totals = [0; QUARTERS + 1];
        for line in 0..self.by_rank.len() {
            let mut levels = self.levels(|all| all[line]);
            let at_last_peak = self.history.at_highest.last().map_or(0, |all| all[line]);
            if rate(levels, window).is_none() && levels.iter().all(|&level| level <= at_last_peak) {
                levels = [levels.into_iter().min().unwrap_or(0); QUARTERS + 1];
            }
            totals.iter_mut().zip(levels).for_each(|(total, level)| add(total, level));
        }
        totals
    }

    fn line(mut self, line: usize, recording: &Recording) -> (Line, Vec<u32>) {
        (self.lines.all.swap_remove(line), ranks_with_most(&self.by_rank[&line], recording))
    }
}

/// What the heap says of resident memory that grows.
enum Explanation {
    /// A buffer is replaced by a larger one now and then, and filled in between.
    Buffer(Growth),
    /// Blocks that were allocated before are being filled.
    Filling,
    Unseen(Growth),
}

impl Growth {
    fn of(
        number: usize,
        steps: Option<&Steps>,
        recording: &Recording,
        usage: &Usage,
    ) -> Result<Option<Self>, Error> {
        let pool = &usage.pools[number];
        let Some(window) = window_of(pool, steps, recording, usage) else { return Ok(None) };
        let trend = Trend::of(number, window, steps, recording, usage)?;
        let totals = trend.lasting_totals(window);
        let growing = Vec::from_iter(
            (0..trend.by_rank.len())
                .filter_map(|line| Some((line, rate(trend.levels(|all| all[line]), window)?))),
        );
        let Some((&(line, line_rate), net_rate)) =
            growing.iter().max_by(|a, b| a.1.total_cmp(&b.1)).zip(rate(totals, window))
        else {
            return Ok(None);
        };
        // The net rate also has the noise of all other lines. It is far lower if memory only moves between lines.
        let rate: f64 = growing.iter().map(|&(_, rate)| rate).sum();
        let rate = if net_rate < rate / 2.0 { net_rate } else { rate };
        let is_marked = steps.is_some_and(|steps| steps.counted_by <= Source::Optimizer);
        let least = (totals[0] as f64 * if is_marked { LEAST_SHARE } else { LEAST_UNMARKED_SHARE })
            .max(if pool.kind == PoolKind::Resident { LEAST_RESIDENT_BYTES } else { LEAST_BYTES });
        let is_notable = rate * (window.to - window.from) as f64 >= least && line_rate >= rate / 20.0;
        let (line, ranks) = trend.line(line, recording);
        Ok(is_notable.then_some(Self { window, first_bytes: totals[0], rate, line, line_rate, ranks }))
    }

    /// For the growth of resident memory.
    fn explain(self, heap: Trend, recording: &Recording) -> Explanation {
        let half = (self.rate * (self.window.to - self.window.from) as f64 / 2.0) as u64;
        let rise = |line: usize| {
            let levels = heap.levels(|all| all[line]);
            (levels[QUARTERS - 1].max(levels[QUARTERS]).saturating_sub(levels[0]), line)
        };
        match (0..heap.by_rank.len()).map(rise).max() {
            Some((bytes, line)) if bytes >= half => {
                let (line, ranks) = heap.line(line, recording);
                Explanation::Buffer(Self { line, ranks, line_rate: self.rate, ..self })
            }
            _ if heap.totals()[1] >= self.first_bytes.saturating_add(half) => Explanation::Filling,
            _ => Explanation::Unseen(self),
        }
    }

    /// `goes_on` is false if it is pointless to say when the limit would be reached.
    fn finding(
        self,
        pool: &Pool,
        (steps, goes_on): (Option<&Steps>, bool),
        recording: &Recording,
        usage: &Usage,
    ) -> Finding {
        let length_ns = (self.window.to - self.window.from) as f64;
        let (unit_ns, unit) = steps.map_or((1e9, "second"), |steps| {
            (
                length_ns / steps.steady_count.max(1) as f64,
                if steps.counted_by == Source::Requests { "request" } else { "step" },
            )
        });
        let part = if steps.is_some() { "" } else { "the last " };
        let mut evidence =
            format!("It grew by {} in {part}{}", bytes(self.rate * length_ns), time(length_ns / 1e9));
        if !self.ranks.is_empty() {
            evidence += &format!(", in {}", ranks(self.ranks.iter().copied()));
        }
        if pool.kind != PoolKind::Resident {
            let (place, own) = (self.line.describe(), bytes(self.line_rate * unit_ns));
            evidence += &format!(". Of what {place} allocates, {own} a {unit} stays alive");
        }
        if let Some(limit) = Limit::of(pool, recording).filter(|_| goes_on) {
            let is_resident =
                |own: &&Pool| own.kind == PoolKind::Resident && own.host == pool.host && pool.gpu.is_none();
            let used =
                usage.pools.iter().find(is_resident).map_or(0, |own| own.peak_bytes).max(pool.peak_bytes);
            let units = limit.bytes.saturating_sub(used) as f64 / self.rate / unit_ns;
            let more =
                steps.map(|_| format!("{} more {unit}s, or ", count(units as u64))).unwrap_or_default();
            // A host cannot run ahead of its GPU for long.
            let ns =
                units * steps.map_or(unit_ns, |own| own.length_ns() as f64 / own.steady_count.max(1) as f64);
            evidence += &format!(". It would reach {} in {more}{}", limit.describe(), long_time(ns / 1e9));
        }
        let remedy = match pool.kind {
            PoolKind::Resident if usage.fullest(PoolKind::Heap).is_some() => {
                "It is not in the heap that Taut sees. Look at libraries with allocators of their own"
            }
            PoolKind::Resident => "Record with --memory to see which line holds it",
            PoolKind::Heap => {
                "If it is not needed later, free it, or bound the list or the cache that keeps it"
            }
            PoolKind::Gpu if pool.tensor_peak_bytes == 0 => "Free it, or allocate it once and use it again",
            PoolKind::Gpu => {
                "Drop what refers to those tensors. Keep a loss as loss.item(), and an output as output.detach().cpu()"
            }
        };
        let what = if pool.kind == PoolKind::Gpu { "GPU memory" } else { "Memory" };
        let title = format!("{what} grows by {} a {unit}.", bytes(self.rate * unit_ns));
        let finding =
            Finding { ranks: self.ranks, ..Finding::new(Kind::MemoryGrowth, title, evidence + ".", remedy) }
                .about(what);
        if pool.kind == PoolKind::Resident { finding } else { finding.at_line(&self.line) }
    }
}

/// At most one for the GPUs and one for the host, each with whether it comes before the faults of time. Growth with no
/// line does not, and nor does that of a run that has no steps and has come to its end.
pub fn growth(
    recording: &Recording,
    usage: &Usage,
    steps: Option<&Steps>,
    has_died: bool,
) -> Result<Vec<(Finding, bool)>, Error> {
    let could_go_on = steps.is_some() || exit_of(recording) != Some(Exit::Status(0));
    let of = |kind| -> Result<_, Error> {
        let Some(pool) = usage.fullest(kind) else { return Ok(None) };
        Ok(Growth::of(pool, steps, recording, usage)?.map(|growth| (pool, growth)))
    };
    let of_resident = || -> Result<_, Error> {
        let (resident, growth, heap) = match (of(PoolKind::Resident)?, usage.fullest(PoolKind::Heap)) {
            (Some((resident, growth)), Some(heap)) => (resident, growth, heap),
            (found, _) => return Ok(found),
        };
        let trend = Trend::of(heap, growth.window, steps, recording, usage)?;
        Ok(match growth.explain(trend, recording) {
            Explanation::Buffer(growth) => Some((heap, growth)),
            Explanation::Filling => None,
            Explanation::Unseen(growth) => Some((resident, growth)),
        })
    };
    let host = of(PoolKind::Heap)?.map_or_else(of_resident, |found| Ok(Some(found)))?;
    let finding = |(pool, growth): (usize, Growth)| {
        let pool = &usage.pools[pool];
        let finding = growth.finding(pool, (steps, could_go_on && !has_died), recording, usage);
        (finding, could_go_on && pool.kind != PoolKind::Resident)
    };
    Ok(of(PoolKind::Gpu)?.into_iter().chain(host).map(finding).collect())
}
