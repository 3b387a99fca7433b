//! Who woke a thread where no call was recorded: in a program that the agent cannot enter, in an older recording, or
//! through libc's own streams. Switch records do not say, so it is inferred from who ran at that moment.

use super::activity::Activity;
use super::gather::{Events, Role, WaitingCall};
use super::guesses::{Guess, GuessKind};
use super::pauses::{Cause, Pause};
use super::plan::{LaneId, Plan, Point, TimeKind};
use super::wait_reason::Reason;
use rustc_hash::FxHashMap;
use taut_recording::{ObjectKind, State, SyncOperation};

/// A thread's recorded end may come this long after its join has returned.
pub const EXIT_NS: u64 = 300_000;
/// About how long a woken thread takes to run.
const WAKING_NS: u64 = 10_000;
/// A thread often blocks or ends this soon after it has woken another.
const HANDOVER_NS: u64 = 200_000;
/// A wait that something outside could end too is not put down to a thread that stopped longer ago.
const STALE_NS: u64 = 1_000_000;
/// On a busy machine, a reader may get a CPU this long after its data came.
const LATE_READER_NS: u64 = 10_000_000;
const MILLISECOND: u64 = 1_000_000;
/// Of threads that may wake each other, for which a history is kept.
const MAX_PAIRS: usize = 1 << 18;
const MAX_JOINS: usize = 64;
/// A driver's thread hears of the end of GPU work within this time.
const GPU_NOTICE_NS: u64 = 500_000;
/// The likeliest waker is sure if it scores this much more than the next.
const CLEAR_LEAD: f64 = 2.0;

/// The whole milliseconds of a wait that is just over them, as one that times out is.
fn timeout(pause: &Pause) -> Option<u64> {
    let ns = pause.end - pause.start;
    (ns >= MILLISECOND && ns % MILLISECOND < 2 * HANDOVER_NS + ns / 1000).then_some(ns / MILLISECOND)
}

/// Whether the output of one thread's process is the input of the other's.
fn share_a_pipe(events: &Events, one: usize, other: usize) -> bool {
    let pipes = |thread: usize| events.catalog.standard_pipes.get(&events.catalog.threads[thread].process);
    let feeds =
        |[_, output]: &[Option<u64>; 2], [input, _]: &[Option<u64>; 2]| output.is_some() && output == input;
    pipes(one).zip(pipes(other)).is_some_and(|(one, other)| feeds(one, other) || feeds(other, one))
}

/// What each CPU runs or last ran, as time goes on.
pub struct Cpus<'a> {
    runs: std::iter::Peekable<std::slice::Iter<'a, State>>,
    latest: FxHashMap<u32, &'a State>,
}

impl<'a> Cpus<'a> {
    /// `runs` are in the order of their starts.
    pub fn new(runs: &'a [State]) -> Self {
        Self { runs: runs.iter().peekable(), latest: FxHashMap::default() }
    }

    pub fn just_before(&mut self, time: u64) -> impl Iterator<Item = &'a State> {
        while let Some(run) = self.runs.next_if(|run| run.start < time) {
            self.latest.insert(run.cpu, run);
        }
        self.latest.values().copied()
    }
}

/// `all` has the part's pauses by thread. The plan is settled, and has the waits of spans.
pub fn infer(plan: &Plan, events: &Events, activity: &Activity, all: &mut [Vec<Pause>]) {
    let lanes = &plan.lanes[events.first_lane as usize..];
    let (mut wakings, mut timeouts) = (Vec::new(), FxHashMap::<_, u32>::default());
    for (thread, pauses) in all.iter_mut().enumerate() {
        let is_open = |pause: &Pause| {
            pause.cause.is_none()
                && ![Reason::Timer, Reason::Device, Reason::Join, Reason::Spin].contains(&pause.reason)
                && pause
                    .call(&events.threads[thread])
                    .is_none_or(|call| call.operation != SyncOperation::Timeout)
        };
        for (place, pause) in pauses.iter_mut().enumerate().filter(|(_, pause)| is_open(pause)) {
            let near = (pause.end.saturating_sub(GPU_NOTICE_NS).max(pause.start), pause.end);
            let may_be_for_gpu = pause.call.is_none() || pause.reason == Reason::Poll;
            if let Some(end) =
                activity.last_gpu_end(events.first_lane + thread as LaneId, near).filter(|_| may_be_for_gpu)
            {
                pause.cause = Some(Cause { kind: TimeKind::LaunchLatency, ..Cause::inferred(end, None) });
                continue;
            }
            wakings.push((pause.end, thread, place));
            timeout(pause).inspect(|&ms| *timeouts.entry((thread, ms)).or_default() += 1);
        }
    }
    wakings.sort_unstable();
    // How often each thread has woken, and how often another could have been the cause.
    let (mut cpus, mut counts, mut chances) =
        (Cpus::new(&events.runs), vec![0.0; all.len()], FxHashMap::<(usize, LaneId), f64>::default());
    for &(end, thread, place) in &wakings {
        let pause = &mut all[thread][place];
        let call = pause.call(&events.threads[thread]);
        let has_timed_out = call.is_none()
            && matches!(pause.reason, Reason::Timed | Reason::Poll | Reason::Unknown)
            && timeout(pause).is_some_and(|ms| ms % 50 == 0 || timeouts[&(thread, ms)] >= 3);
        let is_stream = matches!(pause.reason, Reason::Stream | Reason::Poll);
        counts[thread] += 1.0;
        let weigh = |run: &State| {
            let (other, info) = (run.thread.0 as usize, &events.catalog[run.thread]);
            let point = Point {
                lane: events.lane(run.thread),
                time: run.end.min(end.saturating_sub(WAKING_NS)).max(run.start + 1).max(pause.start),
            };
            let late_ns =
                if pause.reason == Reason::Stream { LATE_READER_NS.min((end - pause.start) / 2) } else { 0 };
            let is_fresh =
                pause.reason == Reason::Thread || end.saturating_sub(run.end) < STALE_NS.max(late_ns);
            (other != thread && !info.is_helper && run.end > pause.start && is_fresh).then_some(())?;
            // The woken thread may take its core first, so it need not stop with this run.
            let blocked = &events.threads[other].blocked;
            let next_block = blocked.get(blocked.partition_point(|&(start, _)| start < run.end));
            let stop = next_block.map(|&(start, _)| start).or(info.end);
            let (hands_over, is_kin) = (
                stop.is_some_and(|stop| stop.abs_diff(end) < HANDOVER_NS),
                info.process == events.catalog.threads[thread].process,
            );
            // In a call that waits it only spins, unless it has just come in, to ask for something and then block.
            let call = lanes[other].waits_in(point.time, point.time).next();
            call.is_none_or(|call| hands_over && point.time - call.start < STALE_NS).then_some(())?;
            // A thread that merely runs meanwhile says nothing of a timeout, or of reading a file, unless it is the usual waker.
            let chance = chances.get(&(thread, point.lane)).copied().unwrap_or(0.0);
            (hands_over || !(has_timed_out || is_stream && is_kin && chance < counts[thread] / 2.0 + 1.0))
                .then_some(())?;
            if chance > 0.0 || chances.len() < MAX_PAIRS {
                chances.insert((thread, point.lane), chance + 1.0);
            }
            let is_other_end = pause.reason == Reason::Stream && share_a_pipe(events, thread, other);
            let signs = [
                (is_other_end, 5.0),
                (hands_over, 3.0),
                (is_kin != is_stream, 4.0),
                (run.end + HANDOVER_NS >= end, 2.0),
                (run.start + 2 * WAKING_NS < end, 1.0),
            ];
            Some((
                signs.iter().map(|&(holds, weight)| f64::from(holds) * weight).sum::<f64>()
                    + 3.0 * chance / counts[thread],
                point,
                hands_over,
                is_other_end,
            ))
        };
        let mut wakers = Vec::from_iter(cpus.just_before(end).filter_map(weigh));
        wakers.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.time.cmp(&a.1.time)));
        if let Some(&(score, point, hands_over, is_other_end)) = wakers.first() {
            // Only another thread can end these waits.
            let needs_thread = pause.reason == Reason::Thread
                || is_other_end
                || call.is_some_and(|call| call.object.kind == ObjectKind::Pipe);
            let is_clear =
                wakers.get(1).is_none_or(|next| next.0 + CLEAR_LEAD <= score || next.1.lane == point.lane);
            let is_sure =
                is_clear && (needs_thread || hands_over && !has_timed_out) || needs_thread && hands_over;
            pause.cause =
                Some(Cause::inferred(point, Guess::new(GuessKind::Waker, true).filter(|_| !is_sure)));
        }
        if has_timed_out || pause.reason == Reason::Poll && call.is_none() {
            pause.reason = Reason::Timed;
        }
    }
    if !events.runs.is_empty() {
        infer_stops(events, all);
    }
    // A wait that is still unexplained may have been for a thread that worked meanwhile.
    for (_, thread, place) in wakings {
        let (pause, lane) = (&mut all[thread][place], events.first_lane + thread as LaneId);
        let has_outside_peer = pause
            .call(&events.threads[thread])
            .is_some_and(|call| call.object.kind == ObjectKind::Connection);
        let is_timeout =
            pause.reason == Reason::Timed && timeout(pause).is_some() && events.threads[thread].has_switches;
        if pause.cause.is_none()
            && pause.length() >= MILLISECOND
            && !has_outside_peer
            && !is_timeout
            && pause.reason != Reason::Child
        {
            let guess =
                Guess::new(GuessKind::Waker, pause.reason == Reason::Thread && pause.end < plan.window.to);
            let worker =
                activity.last_work(lane, (pause.start, pause.end)).filter(|_| pause.end < lanes[thread].end);
            pause.cause =
                worker.map(|point| Cause { kind: TimeKind::IoAndSleep, ..Cause::inferred(point, guess) });
        }
    }
}

/// The long wait from which a thread woke just before its `end`, if nothing is known to have ended it.
fn unexplained_last_wait(pauses: &mut [Pause], end: u64) -> Option<&mut Pause> {
    let mut recent =
        pauses.iter_mut().rev().take_while(|pause| end.saturating_sub(pause.end) < LATE_READER_NS);
    recent.find(|pause| end.saturating_sub(pause.end) < near_ns(pause)).filter(|pause| {
        pause.cause.is_none()
            && pause.call.is_none()
            && matches!(pause.reason, Reason::Timed | Reason::Stream | Reason::Unknown)
    })
}

/// What happens this near to the end of a wait is hardly chance.
fn near_ns(pause: &Pause) -> u64 {
    LATE_READER_NS.min((pause.end - pause.start) / 10)
}

/// A thread that wakes from a long wait and ends, just as another comes to join it, was told to stop by that one.
/// Libraries end their event loops so, through a pipe.
fn infer_stops(events: &Events, all: &mut [Vec<Pause>]) {
    let mut joins = Vec::from_iter(events.calls.iter().filter(|call| call.role == Role::Join));
    joins.sort_by_key(|join| (events.process(join.lane), join.start));
    let threads = (events.first_lane..).zip(&events.catalog.threads).zip(all);
    let mut last_waits = Vec::from_iter(threads.filter_map(|((lane, info), pauses)| {
        Some((info.process, lane, info.end?, unexplained_last_wait(pauses, info.end?)?))
    }));
    last_waits.sort_by_key(|(process, _, _, pause)| (*process, pause.end));
    let mut woken_from_outside = None;
    for (process, lane, end, pause) in last_waits {
        let place =
            |time| joins.partition_point(|join| (events.process(join.lane), join.start) < (process, time));
        let near =
            place(pause.end - near_ns(pause).min(STALE_NS))..place(pause.end.saturating_add(near_ns(pause)));
        let told = |join: &&WaitingCall| Point {
            lane: join.lane,
            time: join.start.min(pause.end.saturating_sub(WAKING_NS)),
        };
        // One that still waited for another thread told it nothing.
        let is_awake = |point: &Point| {
            let blocked = &events.threads[events.thread(point.lane).0 as usize].blocked;
            blocked
                .get(blocked.partition_point(|&(_, end)| end <= point.time))
                .is_none_or(|&(start, _)| start >= point.time)
        };
        let outlasts_it = |join: &&&WaitingCall| join.lane != lane && join.end.saturating_add(EXIT_NS) >= end;
        // Workers that wait alike for something outside end together, and are then joined one after the other.
        let has_company =
            woken_from_outside.is_some_and(|(own, time)| own == process && pause.end - time < near_ns(pause));
        if !has_company {
            let teller = joins[near].iter().take(MAX_JOINS).filter(outlasts_it).map(told).find(is_awake);
            pause.cause = teller.map(|point| Cause::inferred(point, None));
        }
        if pause.cause.is_none() {
            woken_from_outside = Some((process, pause.end));
        }
    }
}
