//! The last stretch of a run in which nothing progressed, and where each thread was then.

use crate::findings::tally::location_of;
use crate::sites::{Site, Sites, WaitKind};
use crate::steps::paired_sockets;
use crate::system_code::is_mpi_poll;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use taut_recording::{
    Activity, Awaited, Catalog, Category, Error, Event, MetricId, Part, ProcessId, ProcessInfo, Recording,
    StackId, StackQuality, ThreadId, ThreadInfo, Window, program_name,
};

/// A thread that has waited this long is stuck.
pub const STUCK_NS: u64 = 1_000_000_000;
/// The same for a rank that waits for one that has ended.
pub const ABANDONED_NS: u64 = STUCK_NS / 2;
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
    pub awaited: Awaited,
    /// It has long waited, with no timeout, for something that only the job itself could do.
    pub is_endless: bool,
    /// It is none of a launcher, a shell and a library's own thread, which always wait.
    pub is_notable: bool,
    /// It is the only notable thread of its process.
    is_alone: bool,
}

pub struct Stall<'a> {
    pub recording: &'a Recording,
    pub time: u64,
    /// Nothing at all progressed for a while before that time.
    pub is_total: bool,
    /// Each thread that lived then.
    pub waiters: Vec<Waiter<'a>>,
}

fn is_synchronising(kind: WaitKind) -> bool {
    use WaitKind::*;
    matches!(kind, Gil | Lock | Signal | Collective | Poll | Sleep)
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
                    if sites[site].is_spinning || sites[site].wait.is_some_and(is_synchronising) {
                        0
                    } else {
                        sample.weight
                    },
                );
            }
            Event::Span(span) if !span.is_unfinished && span.end - span.start < STUCK_NS => {
                let name = &catalog[span.name];
                if span.category == Category::GpuKernel
                    || span.category == Category::Mpi && !is_mpi_poll(name)
                {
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

fn mark_notable(waiters: &mut [Waiter]) {
    let (has_users, has_ranks) = (
        waiters.iter().any(|waiter| waiter.site.is_users),
        waiters.iter().any(|waiter| waiter.rank().is_some()),
    );
    let mut counts = FxHashMap::<_, usize>::default();
    for waiter in &mut *waiters {
        let is_own = if has_users {
            waiter.site.is_users
        } else {
            !waiter.site.is_idle() && waiter.site.wait != Some(WaitKind::Child)
        };
        waiter.is_notable = waiter.call.is_some() || is_own && (waiter.rank().is_some() || !has_ranks);
        *counts.entry(waiter.process_key()).or_default() += usize::from(waiter.is_notable);
    }
    waiters
        .iter_mut()
        .for_each(|waiter| waiter.is_alone = counts[&waiter.process_key()] <= usize::from(waiter.is_notable));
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
        // A launcher ends a job about a second after a rank has died.
        let is_rank_gone = |process: &ProcessInfo| {
            process.rank.is_some()
                && process.end.is_some_and(|end| end < window.to.saturating_sub(ABANDONED_NS))
        };
        let catalogs = || recording.parts.iter().map(|part| &part.catalog);
        let least_ns = if catalogs().flat_map(|catalog| &catalog.processes).any(is_rank_gone) {
            ABANDONED_NS
        } else {
            STUCK_NS
        };
        // A job that still runs hangs only if it is stalled now.
        let ending_ns = if catalogs().any(|catalog| catalog.outcome.is_some()) { ENDING_NS } else { BIN_NS };
        let quiet = (0..ending_ns / BIN_NS)
            .find(|&first| (first..first + (least_ns + lag_ns) / BIN_NS).all(is_quiet));
        let time = window.to.saturating_sub(quiet.unwrap_or(0) * BIN_NS + lag_ns);
        let seen =
            recording.parts.par_iter().map(|part| last_seen(part, time)).collect::<Result<Vec<_>, _>>()?;
        let mut waiters = Vec::new();
        for ((part, catalog), mut seen) in
            (0..).zip(recording.parts.iter().map(|part| &part.catalog)).zip(seen)
        {
            let (paired, lag_of_part_ns) =
                (paired_sockets(catalog), if catalog.outcome.is_none() { ENDING_NS } else { 0 });
            let is_alive = |info: &ThreadInfo| {
                !info.is_helper
                    && info.start < time
                    && info.end.unwrap_or(catalog.end().saturating_add(lag_of_part_ns)) >= time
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
                let earlier = catalog
                    .long_waits
                    .get(&thread)
                    .into_iter()
                    .flatten()
                    .rfind(|&&(asked_at, _)| asked_at <= time);
                let awaited = earlier
                    .filter(|_| blocked_since.is_some())
                    .map_or(Awaited::Other, |&(_, awaited)| awaited);
                let is_endless = blocked_since.is_some_and(|since| time.saturating_sub(since) >= STUCK_NS)
                    && match awaited {
                        Awaited::Futex { has_timeout, .. } => !has_timeout,
                        Awaited::InnerPoll { socket } => socket.is_none_or(|inode| paired.contains(&inode)),
                        Awaited::Pipe { peer, .. } => peer.is_some(),
                        Awaited::Child(_) => true,
                        Awaited::Other | Awaited::Stopped => false,
                    };
                let is_running = !is_blocked && !site.is_spinning && call.is_none();
                waiters.push(Waiter {
                    part,
                    catalog,
                    thread,
                    site,
                    since,
                    call,
                    is_running,
                    awaited,
                    is_endless,
                    is_notable: false,
                    is_alone: false,
                });
            }
            sites.forget_part(part);
        }
        mark_notable(&mut waiters);
        Ok(Self { recording, time, is_total: quiet.is_some(), waiters })
    }

    pub fn waited_ns(&self, waiter: &Waiter) -> u64 {
        waiter.since.map_or(if self.is_total && !waiter.is_running { STUCK_NS } else { 0 }, |since| {
            self.time.saturating_sub(since)
        })
    }

    pub fn notable(&self) -> impl Iterator<Item = &Waiter<'a>> {
        self.waiters.iter().filter(|waiter| waiter.is_notable)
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

    pub fn process_key(&self) -> (u32, ProcessId) {
        (self.part, self.info().process)
    }

    pub fn process_name(&self) -> String {
        let program = || {
            format!(
                "`{}` (process {})",
                program_name(self.catalog.text(self.process().command)),
                self.process().pid
            )
        };
        self.rank().map_or_else(program, |rank| format!("rank {rank}"))
    }

    pub fn name(&self) -> String {
        match (self.rank(), self.info().index) {
            (Some(rank), _) if !self.is_alone && self.call.is_none() => {
                format!("thread {} of rank {rank}", self.info().tid)
            }
            (None, 0) if !self.is_alone => "the main thread".into(),
            (None, 1..) => format!("thread {}", self.info().tid),
            _ => self.process_name(),
        }
    }

    /// What it does, as far as its own stack tells.
    pub fn what(&self) -> String {
        match (self.call, self.site.wait) {
            _ if self.awaited == Awaited::Stopped => "stopped by a signal or a debugger".into(),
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
