//! Locks and the GIL, as resources that a replay may hand out in another order.
//!
//! Only contended locks are recorded. So a critical section is known if its thread had to wait for the lock, and
//! otherwise from the moment when another thread began to wait.

use super::gather::Events;
use super::pauses::Pause;
use super::plan::{LaneId, Plan, Point, Section};
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{ObjectKind, ProcessId, SyncCall, SyncOperation};

/// A woken thread that finds the lock taken again waits again within this time.
const RETRY_NS: u64 = 30_000;

pub type Address = (ProcessId, u64);

#[derive(Default)]
struct Use {
    has_plain_waits: bool,
    has_lock_waits: bool,
    /// Up to two threads that released it after waiting for it.
    unlockers: [Option<LaneId>; 2],
}

fn address_of(call: &SyncCall, events: &Events, lane: LaneId) -> Option<Address> {
    (call.object.kind == ObjectKind::Address).then(|| (events.process(lane), call.object.number))
}

/// A mutex is a lock. So is a semaphore that several threads wait for and then post themselves.
pub fn find(events: &Events) -> FxHashSet<Address> {
    let mut uses = FxHashMap::<Address, Use>::default();
    for (lane, call) in
        events.lanes().flat_map(|lane| events.of_lane(lane).sync_calls.iter().map(move |call| (lane, call)))
    {
        let Some(address) = address_of(call, events, lane) else { continue };
        match call.operation {
            SyncOperation::Wait => uses.entry(address).or_default().has_plain_waits = true,
            SyncOperation::Lock => uses.entry(address).or_default().has_lock_waits = true,
            SyncOperation::Unlock => {
                let [first, second] = &mut uses.entry(address).or_default().unlockers;
                *second = second.or((*first.get_or_insert(lane) != lane).then_some(lane));
            }
            _ => {}
        }
    }
    let is_lock = |own: &Use| own.has_lock_waits && !own.has_plain_waits || own.unlockers[1].is_some();
    uses.into_iter().filter(|(_, own)| is_lock(own)).map(|(address, _)| address).collect()
}

/// Makes one pause of a wait for a lock, its timeouts and its retries.
fn join_retries(
    pauses: &mut Vec<Pause>,
    lock_of: impl Fn(&Pause) -> Option<Address>,
    has_released: impl Fn(u32, u32) -> bool,
) {
    pauses.dedup_by(|next, before| {
        let is_retry = lock_of(before).is_some()
            && lock_of(before) == lock_of(next)
            && next.start.saturating_sub(before.end) < RETRY_NS
            && before.call.zip(next.call).is_some_and(|(before, next)| !has_released(before, next));
        if is_retry {
            *before = Pause { start: before.start, ..*next };
        }
        is_retry
    });
}

enum Change {
    /// The place of the thread's pause.
    Acquired(usize),
    Released,
}

/// Gives each wait for a lock its critical section, and adds the sections of the holders. `first_lock` counts the locks.
pub fn connect(
    plan: &mut Plan,
    events: &Events,
    locks: &FxHashSet<Address>,
    pauses: &mut [Vec<Pause>],
    first_lock: &mut u32,
) {
    let mut changes = FxHashMap::<Address, Vec<(Point, Change)>>::default();
    for lane in events.lanes() {
        let thread = events.of_lane(lane);
        let lock_in =
            |call: &SyncCall| address_of(call, events, lane).filter(|address| locks.contains(address));
        let is_release =
            |call: &&SyncCall| matches!(call.operation, SyncOperation::Wake | SyncOperation::Unlock);
        let has_released = |from: u32, to: u32| {
            thread
                .sync_calls
                .get(from as usize..to as usize)
                .unwrap_or_default()
                .iter()
                .any(|call| is_release(&call))
        };
        join_retries(&mut pauses[lane as usize], |pause| lock_in(pause.call(thread)?), has_released);
        for (place, pause) in pauses[lane as usize].iter().enumerate() {
            let call = pause.call(thread).filter(|call| call.operation != SyncOperation::Timeout);
            if let Some(lock) = call.and_then(lock_in) {
                changes
                    .entry(lock)
                    .or_default()
                    .push((Point { lane, time: pause.end }, Change::Acquired(place)));
            }
        }
        for (lock, call) in
            thread.sync_calls.iter().filter(is_release).filter_map(|call| Some((lock_in(call)?, call)))
        {
            changes.entry(lock).or_default().push((Point { lane, time: call.start }, Change::Released));
        }
    }
    for mut changes in changes.into_values() {
        changes.sort_by_key(|(point, _)| point.time);
        add_sections(plan, *first_lock, &changes, pauses);
        *first_lock += 1;
    }
}

fn add_sections(plan: &mut Plan, lock: u32, changes: &[(Point, Change)], pauses: &mut [Vec<Pause>]) {
    let (from, to, mut first_waiter) = (plan.window.from, plan.window.to, u64::MAX);
    for (place, (point, change)) in changes.iter().enumerate().rev() {
        let own = |other: Option<&'_ (Point, Change)>| {
            other
                .filter(|(other, _)| other.lane == point.lane)
                .map(|(point, change)| (*point, matches!(change, Change::Released)))
        };
        let before = place.checked_sub(1).map(|before| &changes[before]);
        match *change {
            Change::Acquired(pause) => {
                let release =
                    own(changes.get(place + 1)).filter(|&(point, is_release)| is_release && point.time <= to);
                let pause = &mut pauses[point.lane as usize][pause];
                pause.section =
                    Some(plan.add_section(Section { lock, release: release.map(|(point, _)| point) }));
                first_waiter = first_waiter.min(pause.start);
            }
            Change::Released if own(before).is_some_and(|(_, is_release)| !is_release) => {}
            Change::Released => {
                let start = first_waiter.max(before.map_or(0, |(before, _)| before.time)).max(from);
                if start < point.time && point.time <= to {
                    let section = plan.add_section(Section { lock, release: Some(*point) });
                    plan.instant(Point { time: start, ..*point }, None)
                        .into_iter()
                        .for_each(|wait| wait.section = Some(section));
                }
            }
        }
    }
}
