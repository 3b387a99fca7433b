//! The last stretch of a run in which nothing progressed, and where each thread was then.

use crate::findings::tally::location_of;
use crate::sites::{Site, Sites, WaitKind};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use taut_recording::{
    Activity, Awaited, Catalog, Category, Error, Event, MetricId, Part, ProcessInfo, Recording, StackId,
    StackQuality, ThreadId, ThreadInfo, Window, program_name,
};

/// A thread that has waited this long is stuck.
pub const STUCK_NS: u64 = 1_000_000_000;
const BIN_NS: u64 = 100_000_000;
/// A job that is killed or gives up may take this long to end.
const ENDING_NS: u64 = 5_000_000_000;
/// The parts of a running job are written this far apart.
const LAG_NS: u64 = 500_000_000;
const SEARCHED_BINS: u64 = (ENDING_NS + 2 * STUCK_NS) / BIN_NS;

pub struct Waiter<'a> {
    pub part: u32,
    pub catalog: &'a Catalog,
    pub thread: ThreadId,
    pub site: Site,
    /// When its wait began. None if it runs, or wakes again and again.
    pub since: Option<u64>,
    /// The call of MPI, NCCL or a GPU that it is in.
    pub call: Option<(&'a str, Category)>,
    pub is_running: bool,
}

pub struct Stall<'a> {
    pub recording: &'a Recording,
    pub time: u64,
    /// Nothing at all progressed for a while before that time.
    pub is_total: bool,
    /// Each thread that lived then.
    pub waiters: Vec<Waiter<'a>>,
}

/// For each of the last bins of time, the latest first: whether the part got anything done. Spinning and polling do not
/// count, nor does a heartbeat.
fn progress(part: &Part, end: u64) -> Result<Vec<bool>, Error> {
    let (catalog, mut sites, mut work_ns) =
        (&part.catalog, Sites::default(), vec![0; SEARCHED_BINS as usize]);
    let mut add = |time: u64, ns: u64| {
        work_ns
            .get_mut((end.saturating_sub(time) / BIN_NS) as usize)
            .into_iter()
            .for_each(|sum| crate::add(sum, ns))
    };
    part.read(Window { from: end.saturating_sub(SEARCHED_BINS * BIN_NS), to: end }, &|_| (), |event| {
        match event {
            Event::Sample(sample)
                if sample.metric == MetricId::CPU && sample.quality != StackQuality::Absent =>
            {
                let site = sites.add(0, sample.stack, catalog);
                add(
                    sample.time,
                    if sites[site].is_spinning || sites[site].wait.is_some() { 0 } else { sample.weight },
                );
            }
            Event::Span(span) if !span.is_unfinished && span.end - span.start < STUCK_NS => {
                let name = &catalog[span.name];
                let is_polling =
                    name.starts_with("MPI_Test") || name.ends_with("probe") || name == "MPI_Wtime";
                if span.category == Category::GpuKernel || span.category == Category::Mpi && !is_polling {
                    add(span.end, BIN_NS);
                }
            }
            _ => {}
        }
    })?;
    Ok(work_ns.into_iter().map(|ns| ns > BIN_NS / 5).collect())
}

#[derive(Default)]
struct Seen<'a> {
    /// By whether it was blocked.
    stacks: FxHashMap<(StackId, bool), u64>,
    blocked_since: Option<u64>,
    call: Option<(&'a str, Category, u64)>,
}

/// What each thread did in the moments before `time`.
fn last_seen(part: &Part, time: u64) -> Result<FxHashMap<ThreadId, Seen<'_>>, Error> {
    let (catalog, mut all) = (&part.catalog, FxHashMap::<_, Seen>::default());
    let recent = Window { from: time.saturating_sub(STUCK_NS / 2), to: time };
    let covers = |start: u64, end: u64| start <= recent.from && end >= time;
    part.read(Window { to: u64::MAX, ..recent }, &|_| (), |event| match event {
        Event::Sample(sample)
            if [MetricId::CPU, MetricId::BLOCKED].contains(&sample.metric)
                && sample.quality != StackQuality::Absent =>
        {
            if let Some((start, end)) = recent.clip(sample.time.saturating_sub(sample.weight), sample.time) {
                let key = (sample.stack, sample.metric == MetricId::BLOCKED);
                crate::add(all.entry(sample.thread).or_default().stacks.entry(key).or_default(), end - start);
            }
        }
        Event::State(state) if state.activity == Activity::Blocked && covers(state.start, state.end) => {
            all.entry(state.thread).or_default().blocked_since = Some(state.start)
        }
        Event::Span(span)
            if matches!(span.category, Category::Mpi | Category::Nccl | Category::GpuApi)
                && covers(span.start, span.end) =>
        {
            if let Some(thread) = catalog[span.track].kind.thread() {
                all.entry(thread).or_default().call = Some((&catalog[span.name], span.category, span.start));
            }
        }
        _ => {}
    })?;
    Ok(all)
}

impl<'a> Stall<'a> {
    pub fn of(recording: &'a Recording, window: Window, sites: &mut Sites) -> Result<Self, Error> {
        let each = recording
            .parts
            .par_iter()
            .map(|part| progress(part, window.to))
            .collect::<Result<Vec<_>, _>>()?;
        let is_quiet = |bin: u64| {
            window.to.saturating_sub(bin * BIN_NS) > window.from && each.iter().all(|own| !own[bin as usize])
        };
        let lag_ns = if recording.is_complete() { 2 * BIN_NS } else { LAG_NS };
        let quiet = (0..ENDING_NS / BIN_NS)
            .find(|&first| (first..first + (STUCK_NS + lag_ns) / BIN_NS).all(is_quiet));
        let time = window.to.saturating_sub(quiet.unwrap_or(0) * BIN_NS + lag_ns);
        let seen =
            recording.parts.par_iter().map(|part| last_seen(part, time)).collect::<Result<Vec<_>, _>>()?;
        let mut waiters = Vec::new();
        for ((part, catalog), mut seen) in
            (0..).zip(recording.parts.iter().map(|part| &part.catalog)).zip(seen)
        {
            let is_alive = |info: &ThreadInfo| {
                !info.is_helper && info.start < time && info.end.unwrap_or(catalog.end()) >= time
            };
            for (thread, _) in (0..).map(ThreadId).zip(&catalog.threads).filter(|(_, info)| is_alive(info)) {
                let Seen { stacks, blocked_since, call } = seen.remove(&thread).unwrap_or_default();
                let by_site = stacks.iter().map(|(&(stack, is_blocked), &ns)| {
                    ((sites.add(part, stack, catalog), is_blocked), ns as f64)
                });
                let top = crate::findings::tally::heaviest(Vec::from_iter(by_site))
                    .map(|((site, is_blocked), _)| (sites[site], is_blocked));
                let (site, is_blocked) = top.unwrap_or((Site::default(), true));
                let since = call.map(|(.., start)| start).or(blocked_since);
                let call = call.map(|(name, category, _)| (name, category));
                waiters.push(Waiter {
                    part,
                    catalog,
                    thread,
                    site,
                    since,
                    call,
                    is_running: !is_blocked && !site.is_spinning && call.is_none(),
                });
            }
            sites.forget_part(part);
        }
        Ok(Self { recording, time, is_total: quiet.is_some(), waiters })
    }

    pub fn waited_ns(&self, waiter: &Waiter) -> u64 {
        waiter.since.map_or(if self.is_total && !waiter.is_running { STUCK_NS } else { 0 }, |since| {
            self.time.saturating_sub(since)
        })
    }

    /// Whether it has been in one wait for long.
    pub fn is_stuck(&self, waiter: &Waiter) -> bool {
        waiter.since.is_some() && self.waited_ns(waiter) >= STUCK_NS
    }

    /// Without launchers, shells and the libraries' own threads, which always wait.
    pub fn notable(&self) -> impl Iterator<Item = &Waiter<'a>> {
        let has_users = self.waiters.iter().any(|waiter| waiter.site.is_users);
        let has_ranks = self.waiters.iter().any(|waiter| waiter.rank().is_some());
        self.waiters.iter().filter(move |waiter| {
            let is_own = if has_users {
                waiter.site.is_users
            } else {
                !waiter.site.is_idle() && waiter.site.wait != Some(WaitKind::Child)
            };
            waiter.call.is_some() || is_own && (waiter.rank().is_some() || !has_ranks)
        })
    }
}

impl Waiter<'_> {
    pub fn info(&self) -> &ThreadInfo {
        &self.catalog[self.thread]
    }

    pub fn process(&self) -> &ProcessInfo {
        &self.catalog[self.info().process]
    }

    pub fn rank(&self) -> Option<u32> {
        self.process().rank
    }

    pub fn is_kin(&self, other: &Self) -> bool {
        self.part == other.part && self.info().process == other.info().process
    }

    pub fn awaited(&self) -> Awaited {
        self.catalog.long_waits.get(&self.thread).copied().unwrap_or(Awaited::Other)
    }

    pub fn name(&self, stall: &Stall) -> String {
        let program = program_name(self.catalog.text(self.process().command));
        let is_alone = !stall.notable().any(|other| other.is_kin(self) && other.thread != self.thread);
        match (self.rank(), self.info().index) {
            (Some(rank), _) if is_alone || self.call.is_some() => format!("rank {rank}"),
            (Some(rank), _) => format!("thread {} of rank {rank}", self.info().tid),
            (None, 0) if is_alone => format!("`{program}` (process {})", self.process().pid),
            (None, 0) => "the main thread".into(),
            (None, _) => format!("thread {}", self.info().tid),
        }
    }

    /// What it does, as far as its own stack tells.
    pub fn what(&self) -> String {
        match (self.call, self.site.wait) {
            (Some((name, _)), _) => format!("waiting in `{name}`"),
            _ if self.is_running => "running".into(),
            (_, Some(kind)) => format!("waiting for {}", kind.name()),
            _ => "waiting".into(),
        }
    }

    pub fn sentence(&self, who: &str, what: &str, sites: &Sites) -> String {
        let place =
            self.site.place.map(|_| format!(", in {}", location_of(&self.site, sites))).unwrap_or_default();
        format!("{}: {what}{place}", crate::words::capitalised(who))
    }
}
