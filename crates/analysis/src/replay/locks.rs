//! Locks and the GIL, as resources that a replay may hand out in another order.
//!
//! A critical section is known if its thread had to wait for the lock, or if the agent happened to record that the lock
//! was free. Otherwise it is known only from the moment when another thread began to wait.

use super::gather::{Events, ThreadEvents};
use super::pauses::Pause;
use super::plan::{LaneId, Plan, Point, Section, SectionId};
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{ObjectKind, ProcessId, SyncCall, SyncOperation};

/// A woken thread that finds the lock taken again waits again within this time.
const RETRY_NS: u64 = 30_000;
/// A thread whose wait has timed out waits again within this time, if it does nothing else.
const RENEWAL_NS: u64 = 300_000;

/// A section that nobody waited for is left out if it is shorter.
const SHORTEST_SECTION_NS: u64 = 20_000;

pub type Address = (ProcessId, u64);

/// How threads use one address.
#[derive(Default)]
struct Use {
    has_plain_waits: bool,
    has_lock_waits: bool,
    /// The threads that released it while they held it.
    unlockers: FxHashSet<LaneId>,
    unlocks: usize,
    /// How often each thread woke a waiter without holding it.
    wakes: FxHashMap<LaneId, usize>,
}

impl Use {
    /// A mutex is a lock. So is anything that several threads take and then release themselves, as Python does with
    /// semaphores, unless other threads often post it. Then it is a queue's.
    fn is_lock(&self) -> bool {
        let posts: usize = self
            .wakes
            .iter()
            .filter(|(lane, _)| !self.unlockers.contains(lane))
            .map(|(_, count)| count)
            .sum();
        match self.has_plain_waits {
            true => self.unlockers.len() > 1 && 4 * posts < self.unlocks,
            false => self.has_lock_waits || self.unlockers.len() > 1,
        }
    }
}

fn address_of(call: &SyncCall, events: &Events, lane: LaneId) -> Option<Address> {
    (call.object.kind == ObjectKind::Address).then(|| (events.process(lane), call.object.number))
}

pub fn find(events: &Events) -> FxHashSet<Address> {
    let mut uses = FxHashMap::<Address, Use>::default();
    for (lane, call) in
        events.lanes().flat_map(|lane| events.of_lane(lane).sync_calls.iter().map(move |call| (lane, call)))
    {
        let Some(address) = address_of(call, events, lane) else { continue };
        match call.operation {
            SyncOperation::Wait => uses.entry(address).or_default().has_plain_waits = true,
            SyncOperation::Lock => uses.entry(address).or_default().has_lock_waits = true,
            SyncOperation::Wake => *uses.entry(address).or_default().wakes.entry(lane).or_default() += 1,
            SyncOperation::Unlock => {
                let own = uses.entry(address).or_default();
                own.unlockers.insert(lane);
                own.unlocks += 1;
            }
            _ => {}
        }
    }
    uses.into_iter().filter(|(_, own)| own.is_lock()).map(|(address, _)| address).collect()
}

fn is_release(call: &SyncCall) -> bool {
    matches!(call.operation, SyncOperation::Wake | SyncOperation::Unlock)
}

/// Makes one pause of a wait for a lock, its timeouts and its retries.
fn join_retries(
    pauses: &mut Vec<Pause>,
    thread: &ThreadEvents,
    lock_in: impl Fn(&SyncCall) -> Option<Address>,
) {
    pauses.dedup_by(|next, before| {
        let Some((from, to)) = before.call.zip(next.call) else { return false };
        let Some([first, between @ .., second]) = thread.sync_calls.get(from as usize..=to as usize) else {
            return false;
        };
        let is_retry = lock_in(first).is_some()
            && lock_in(first) == lock_in(second)
            && !between.iter().any(is_release)
            && second.start.saturating_sub(first.end)
                < if first.operation == SyncOperation::Timeout { RENEWAL_NS } else { RETRY_NS };
        if is_retry {
            *before = Pause { start: before.start, ..*next };
        }
        is_retry
    });
}

#[derive(Clone, Copy)]
enum Change {
    /// With the place of the thread's pause if it waited, and the time of the release if that is known.
    Acquired { pause: Option<usize>, release: Option<u64> },
    /// `is_paired`: an `Acquired` has this release.
    Released { is_paired: bool },
}

/// Gives each wait for a lock its critical section, and adds the sections of the holders.
pub fn connect(
    plan: &mut Plan,
    events: &Events,
    locks: &FxHashSet<Address>,
    pauses: &mut [Vec<Pause>],
    lock_count: &mut u32,
) {
    let mut changes = FxHashMap::<Address, Vec<(Point, Change)>>::default();
    for lane in events.lanes() {
        let (thread, own) = (events.of_lane(lane), &mut pauses[lane as usize]);
        let lock_in =
            |call: &SyncCall| address_of(call, events, lane).filter(|address| locks.contains(address));
        join_retries(own, thread, lock_in);
        let of_calls = FxHashMap::from_iter(
            own.iter().enumerate().filter_map(|(place, pause)| Some((pause.call?, place))),
        );
        // By lock: the place of this thread's latest acquisition among the lock's changes.
        let mut held = FxHashMap::default();
        for (place, call, lock) in
            (0..).zip(&thread.sync_calls).filter_map(|(place, call)| Some((place, call, lock_in(call)?)))
        {
            let (all, pause) = (changes.entry(lock).or_default(), of_calls.get(&place).copied());
            if is_release(call) {
                let acquired =
                    held.remove(&lock).filter(|_| call.amount == 1).map(|place: usize| &mut all[place].1);
                let is_paired = acquired.is_some();
                if let Some(Change::Acquired { release, .. }) = acquired {
                    *release = Some(call.start);
                }
                all.push((Point { lane, time: call.start }, Change::Released { is_paired }));
            } else if pause.is_some() || call.operation != SyncOperation::Timeout {
                held.insert(lock, all.len());
                let time = pause.map_or(call.end, |pause| own[pause].end);
                all.push((Point { lane, time }, Change::Acquired { pause, release: None }));
            }
        }
    }
    for mut changes in changes.into_values() {
        changes.sort_by_key(|(point, _)| point.time);
        add_sections(plan, *lock_count, &changes, pauses);
        *lock_count += 1;
    }
}

fn add_sections(plan: &mut Plan, lock: u32, changes: &[(Point, Change)], pauses: &mut [Vec<Pause>]) {
    let (window, mut first_waiter) = (plan.window, u64::MAX);
    for (place, &(point, change)) in changes.iter().enumerate().rev() {
        let until = |time: u64| Point { time: time.clamp(window.from, window.to), ..point };
        let (start, end) = match change {
            Change::Acquired { pause: Some(pause), release } => {
                let pause = &mut pauses[point.lane as usize][pause];
                pause.section = Some(plan.add_section(Section { lock, release: release.map(until) }));
                first_waiter = first_waiter.min(pause.start);
                continue;
            }
            Change::Acquired { release: Some(end), .. }
                if first_waiter < end || end.saturating_sub(point.time) >= SHORTEST_SECTION_NS =>
            {
                (point.time, end)
            }
            Change::Released { is_paired: false } => {
                (first_waiter.max(changes[..place].last().map_or(0, |(before, _)| before.time)), point.time)
            }
            _ => continue,
        };
        if until(start).time < until(end).time {
            let section = plan.add_section(Section { lock, release: Some(until(end)) });
            plan.instant(until(start), None).into_iter().for_each(|wait| wait.section = Some(section));
        }
    }
}

/// The ends of the sections in which a holder slept, of the locks that threads wait for. Others need such a sleep to be
/// over, so it is no part of a loop that polls.
pub fn releases_after_sleeps(plan: &Plan, pauses: &[Vec<Pause>]) -> Vec<Point> {
    let section = |id: SectionId| plan.sections[id.get() as usize - 1];
    let contended =
        FxHashSet::from_iter(pauses.iter().flatten().filter_map(|pause| Some(section(pause.section?).lock)));
    let mut releases = Vec::new();
    for (own, lane) in pauses.iter().zip(&plan.lanes) {
        let sleeps = Vec::from_iter(own.iter().filter(|pause| pause.is_timeout()));
        let starts = own.iter().map(|pause| (pause.end, pause.section));
        for (start, id) in starts.chain(lane.waits.iter().map(|wait| (wait.end, wait.section))) {
            let release =
                id.map(section).filter(|own| contended.contains(&own.lock)).and_then(|own| own.release);
            let next = sleeps.get(sleeps.partition_point(|sleep| sleep.end <= start));
            releases.extend(release.filter(|release| next.is_some_and(|sleep| sleep.end <= release.time)));
        }
    }
    releases
}
