//! A small machine that runs made-up programs one tick at a time, and can record them as Taut would.

use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;
use taut_recording::*;

pub const TICK_NS: u64 = 100_000;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// A region with this name, of so many ticks of CPU time.
    Work(&'static str, u64),
    Lock(usize),
    Unlock(usize),
    /// One byte through a pipe.
    Send(usize),
    Receive(usize),
    Sleep(u64),
    /// Until that tick.
    SleepUntil(u64),
    /// An event loop's wait, which times out at that tick.
    PollUntil(u64),
}

/// The first thread outlives the others, and ends the run.
#[derive(Clone, Debug)]
pub struct Program {
    pub threads: Vec<Vec<Step>>,
    pub cores: usize,
}

#[derive(Default)]
struct ThreadState {
    next: usize,
    done_ticks: u64,
    /// The start of the region or call that is under way.
    since: Option<u64>,
    is_blocked: bool,
    wakes_at: Option<u64>,
    /// From when it blocks until it runs again.
    is_off: bool,
    end: Option<u64>,
}

#[derive(Default)]
struct Object {
    /// Bytes in a pipe, or 1 for a lock that is held.
    count: u64,
    waiters: VecDeque<usize>,
}

/// The thread, what it did to which object, the amount, and the start and the end.
type Call = (usize, SyncOperation, SyncObject, u64, (u64, u64));

/// What a run did, by thread.
#[derive(Default)]
pub struct Trace {
    pub ticks: u64,
    states: Vec<(usize, u64, Activity, u32)>,
    regions: Vec<(usize, &'static str, u64, u64)>,
    calls: Vec<Call>,
    ends: Vec<u64>,
}

struct Machine {
    threads: Vec<ThreadState>,
    locks: [Object; 4],
    pipes: [Object; 16],
    runnable: VecDeque<usize>,
    trace: Trace,
}

impl Program {
    pub fn with_faster(&self, name: &str, percent: u64) -> Self {
        let faster = |&step| match step {
            Step::Work(own, ticks) if own == name => Step::Work(own, ticks * (100 - percent) / 100),
            other => other,
        };
        Self {
            threads: self.threads.iter().map(|steps| steps.iter().map(faster).collect()).collect(),
            ..*self
        }
    }

    pub fn run(&self) -> Trace {
        let threads = self.threads.iter().map(|_| ThreadState::default()).collect();
        let (locks, pipes, trace) = Default::default();
        let mut machine =
            Machine { threads, locks, pipes, runnable: (0..self.threads.len()).collect(), trace };
        while machine.threads.iter().any(|thread| thread.end.is_none()) {
            machine.tick(self);
            assert!(machine.trace.ticks < 1_000_000, "deadlock");
        }
        Trace { ends: machine.threads.iter().filter_map(|thread| thread.end).collect(), ..machine.trace }
    }
}

impl Machine {
    fn tick(&mut self, program: &Program) {
        let tick = self.trace.ticks;
        for id in 0..self.threads.len() {
            if self.threads[id].wakes_at.take_if(|&mut at| at <= tick).is_some() {
                self.wake(id);
            }
        }
        let running = Vec::from_iter(self.runnable.drain(..self.runnable.len().min(program.cores)));
        for (id, thread) in self.threads.iter_mut().enumerate().filter(|(_, thread)| thread.end.is_none()) {
            let cpu = running.iter().position(|&other| other == id);
            thread.is_off &= cpu.is_none();
            let waiting = if thread.is_off { Activity::Blocked } else { Activity::Runnable };
            self.trace.states.push((
                id,
                tick,
                cpu.map_or(waiting, |_| Activity::Running),
                cpu.unwrap_or(0) as u32,
            ));
        }
        for (cpu, id) in (1..).zip(running) {
            self.step(id, &program.threads[id], tick * TICK_NS + 10 * cpu);
            let thread = &mut self.threads[id];
            thread.is_off = thread.is_blocked;
            if !thread.is_blocked && thread.end.is_none() {
                self.runnable.push_back(id);
            }
        }
        self.trace.ticks += 1;
    }

    fn wake(&mut self, id: usize) {
        self.threads[id].is_blocked = false;
        self.runnable.push_back(id);
    }

    fn step(&mut self, id: usize, steps: &[Step], now: u64) {
        use SyncOperation::{Lock, Read, Take, Timeout, Unlock, Write};
        let (tick, thread) = (self.trace.ticks, &mut self.threads[id]);
        let Some(&step) = steps.get(thread.next) else { return thread.end = Some((tick + 1) * TICK_NS) };
        let (has_waited, start) = (thread.since.is_some(), *thread.since.get_or_insert(now));
        let object = |kind, number: usize| SyncObject { kind, number: number as u64 + 1 };
        let (operation, object, amount) = match step {
            Step::Work(name, ticks) => {
                thread.done_ticks += 1;
                if thread.done_ticks >= ticks {
                    self.trace.regions.push((id, name, start, (tick + 1) * TICK_NS));
                    (thread.next, thread.done_ticks, thread.since) = (thread.next + 1, 0, None);
                }
                return;
            }
            Step::Sleep(ticks) | Step::SleepUntil(ticks) | Step::PollUntil(ticks) => {
                let due = if matches!(step, Step::Sleep(_)) { start / TICK_NS + ticks } else { ticks };
                if !has_waited {
                    return (thread.is_blocked, thread.wakes_at) = (true, Some(due));
                }
                let kind =
                    if matches!(step, Step::PollUntil(_)) { ObjectKind::Pipe } else { ObjectKind::None };
                (Timeout, SyncObject { kind, number: 0 }, (due * TICK_NS).saturating_sub(start))
            }
            Step::Lock(lock) if !has_waited && self.locks[lock].count == 1 => {
                thread.is_blocked = true;
                return self.locks[lock].waiters.push_back(id);
            }
            Step::Lock(lock) => {
                self.locks[lock].count = 1;
                (if has_waited { Lock } else { Take }, object(ObjectKind::Address, lock), 0)
            }
            Step::Unlock(lock) => {
                match self.locks[lock].waiters.pop_front() {
                    Some(waiter) => self.wake(waiter),
                    None => self.locks[lock].count = 0,
                }
                (Unlock, object(ObjectKind::Address, lock), 1)
            }
            Step::Receive(pipe) if !has_waited && self.pipes[pipe].count == 0 => {
                thread.is_blocked = true;
                return self.pipes[pipe].waiters.push_back(id);
            }
            Step::Receive(pipe) => {
                self.pipes[pipe].count -= u64::from(!has_waited);
                (Read, object(ObjectKind::Pipe, pipe), 1)
            }
            Step::Send(pipe) => {
                match self.pipes[pipe].waiters.pop_front() {
                    Some(waiter) => self.wake(waiter),
                    None => self.pipes[pipe].count += 1,
                }
                (Write, object(ObjectKind::Pipe, pipe), 1)
            }
        };
        self.trace.calls.push((id, operation, object, amount, (start, now + 1)));
        (self.threads[id].next, self.threads[id].since) = (self.threads[id].next + 1, None);
    }
}

impl Trace {
    pub fn write(&self, cores: usize, folder: &Path) {
        let sync = |time| SyncPoint { ticks: time, monotonic: time, boot: 0, realtime: time };
        let run = Run { cpu_count: cores as u32, ..Run::default() };
        let mut writer = Writer::new(File::create(folder.join("made-up.taut")).unwrap(), run).unwrap();
        let names = writer.interner.clone();
        names.note(Definition::Affinity { thread: None, cpus: (0..cores as u32).collect() });
        let process = names.define(Process { pid: 1, parent: None, start: 0 });
        for (index, &time) in (0..).zip(&self.ends) {
            let thread = names.define(Thread { process, tid: index + 1, index, start: 0 });
            names.define(Track { process, kind: TrackKind::Thread(thread), clock: Clock::Ticks });
            names.note(Definition::ThreadEnd { thread, time });
        }
        let mut states = self.states.clone();
        states.sort_by_key(|&(id, tick, ..)| (id, tick));
        for same in states.chunk_by(|a, b| (a.0, a.2, a.3) == (b.0, b.2, b.3)) {
            let (id, tick, activity, cpu) = same[0];
            let (start, end) = (tick * TICK_NS, (tick + same.len() as u64) * TICK_NS);
            writer.events.state(&State {
                thread: ThreadId(id as u32),
                start,
                end,
                activity,
                cpu,
                is_estimated: false,
            });
        }
        for &(id, name, start, end) in &self.regions {
            let (track, name, category) = (TrackId(id as u32), names.string(name), Category::Region);
            writer.events.span(&Span {
                track,
                name,
                category,
                start,
                end,
                depth: 0,
                is_unfinished: false,
                detail: None,
            });
        }
        for &(id, operation, object, amount, (start, end)) in &self.calls {
            writer.events.sync_call(&SyncCall {
                track: TrackId(id as u32),
                operation,
                object,
                amount,
                start,
                end,
            });
        }
        let end = self.ticks * TICK_NS;
        names.note(Definition::Outcome(Outcome { end, ..Outcome::default() }));
        writer.finish(sync(end)).unwrap();
    }
}
