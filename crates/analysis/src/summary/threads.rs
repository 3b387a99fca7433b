//! How each process and thread spent its time, and where the threads that never ended were waiting.

use crate::build_jobs::BuildJobs;
use crate::filter::Selection;
use crate::seconds;
use serde::Serialize;
use taut_recording::{
    Activity, Catalog, Exit, FIRST_UNFOLLOWED_TID, MetricId, ProcessId, Sample, Span, StackId, StackQuality,
    State, StringId, ThreadId, TrackKind, marker,
};

/// From the scheduler, not from samples.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Times {
    pub cpu_seconds: f64,
    /// Ready to run, and waiting for a CPU.
    pub runnable_seconds: f64,
    pub blocked_seconds: f64,
}

impl std::ops::AddAssign for Times {
    fn add_assign(&mut self, more: Self) {
        self.cpu_seconds += more.cpu_seconds;
        self.runnable_seconds += more.runnable_seconds;
        self.blocked_seconds += more.blocked_seconds;
    }
}

#[derive(Debug, Serialize)]
pub struct ProcessRow {
    pub pid: u32,
    pub rank: Option<u32>,
    pub command: String,
    /// The file that it works on, if it is part of a build.
    pub build_job: Option<String>,
    pub threads: u32,
    pub host: String,
    pub parent: Option<u32>,
    pub start_seconds: f64,
    /// `None` if the process was still running when the recording stopped.
    pub end_seconds: Option<f64>,
    #[serde(flatten)]
    pub times: Times,
    /// When the process was alive, within the chosen window.
    #[serde(skip)]
    pub(crate) lifetime: (u64, u64),
}

#[derive(Debug, Serialize)]
pub struct ThreadRow {
    pub pid: u32,
    pub rank: Option<u32>,
    pub tid: u32,
    pub name: String,
    #[serde(flatten)]
    pub times: Times,
    /// Set if the thread was blocked when the recording stopped, or when a signal ended the program.
    pub waiting: Option<Waiting>,
}

#[derive(Debug, Serialize)]
pub struct Waiting {
    pub seconds: f64,
    /// Innermost first. Empty if no stack was caught.
    pub stack: Vec<String>,
    /// The MPI call that the thread is in. Such a thread usually spins, and is not blocked.
    pub call: Option<String>,
}

#[derive(Clone, Default)]
struct ThreadRecord {
    times: Times,
    /// The start and end of the last wait, or of the last long wait if only short waits came after it.
    wait: (u64, u64),
    is_blocked: bool,
    last_wait: Option<(u64, StackId)>,
    last_sample: Option<(u64, StackId)>,
    open_call: Option<(StringId, u64, u64)>,
}

/// A fatal signal wakes a waiting thread. A thread that woke within this time of the end counts as still waiting.
const KILL_GRACE_NS: u64 = 200_000_000;
/// `SIGILL`, `SIGBUS`, `SIGFPE` and `SIGSEGV` come from a thread that has woken by itself.
const CRASH_SIGNALS: [i32; 4] = [4, 7, 8, 11];

impl ThreadRecord {
    fn is_just_after_long_wait(&self, time: u64) -> bool {
        self.wait.1.saturating_sub(self.wait.0) > KILL_GRACE_NS
            && time.saturating_sub(self.wait.1) < KILL_GRACE_NS
    }
}

#[derive(Default)]
pub(crate) struct Threads {
    pub processes: Vec<ProcessRow>,
    pub threads: Vec<ThreadRow>,
    in_part: Vec<ThreadRecord>,
}

impl Threads {
    fn record(&mut self, thread: ThreadId, catalog: &Catalog) -> &mut ThreadRecord {
        self.in_part.resize(catalog.threads.len(), ThreadRecord::default());
        &mut self.in_part[thread.0 as usize]
    }

    pub fn add_state(&mut self, state: &State, selection: &Selection) {
        let Some((from, to)) = selection.window.clip(state.start, state.end) else { return };
        let record = self.record(state.thread, selection.catalog);
        *match state.activity {
            Activity::Running => &mut record.times.cpu_seconds,
            Activity::Runnable => &mut record.times.runnable_seconds,
            Activity::Blocked => &mut record.times.blocked_seconds,
        } += seconds(to.saturating_sub(from));
        if state.activity == Activity::Blocked {
            let is_same = record.is_blocked && record.wait.1 == from;
            if is_same || !record.is_just_after_long_wait(to) {
                record.wait = (if is_same { record.wait.0 } else { from }, to);
            }
        }
        record.is_blocked = state.activity == Activity::Blocked;
    }

    pub fn add_open_call(&mut self, span: &Span, catalog: &Catalog) {
        if let TrackKind::Thread(thread) = catalog[span.track].kind {
            self.record(thread, catalog).open_call = Some((span.name, span.start, span.end));
        }
    }

    pub fn add_sample(&mut self, sample: &Sample, catalog: &Catalog) {
        if matches!(sample.quality, StackQuality::Whole | StackQuality::Inferred) && catalog.job_size > 1 {
            let last = &mut self.record(sample.thread, catalog).last_sample;
            *last = (*last).max(Some((sample.time, sample.stack)));
        }
        if sample.metric == MetricId::BLOCKED && sample.quality != StackQuality::Absent {
            let record = self.record(sample.thread, catalog);
            if sample.time <= record.wait.1 {
                record.last_wait = record.last_wait.max(Some((sample.time, sample.stack)));
            }
        }
    }

    pub fn end_part(&mut self, selection: &Selection) {
        let catalog = selection.catalog;
        let was_alive =
            |start, end: Option<u64>| selection.window.clip(start, end.unwrap_or(u64::MAX)).is_some();
        let is_kill = |exit| matches!(exit, Exit::Signal(signal) if !CRASH_SIGNALS.contains(&signal));
        let was_killed = catalog.outcome.as_ref().is_some_and(|outcome| is_kill(outcome.exit));
        let mut sums = vec![(0, Times::default()); catalog.processes.len()];
        for (id, thread) in (0..).map(ThreadId).zip(&catalog.threads) {
            if !selection.has_thread(id) || !was_alive(thread.start, thread.end) {
                continue;
            }
            let record = std::mem::take(self.record(id, catalog));
            let (count, times) = &mut sums[thread.process.0 as usize];
            *count += u32::from(thread.tid < FIRST_UNFOLLOWED_TID);
            *times += record.times;
            let (since, until) = record.wait;
            let is_waiting = thread.end.is_none() && record.is_blocked
                || was_killed && record.is_just_after_long_wait(catalog.end());
            let in_call = record.open_call.map(|(name, start, end)| {
                let stack = record
                    .last_sample
                    .filter(|&(time, _)| time > start)
                    .map(|(_, stack)| describe(stack, catalog));
                let mut stack = stack.unwrap_or_default();
                // The frames inside the MPI call differ from one sample to the next.
                stack.drain(..stack.iter().rposition(|frame| frame.starts_with(&catalog[name])).unwrap_or(0));
                Waiting { seconds: seconds(end - start), stack, call: Some(catalog[name].into()) }
            });
            let waiting = is_waiting.then(|| Waiting {
                call: None,
                seconds: seconds(until.saturating_sub(since)),
                stack: record
                    .last_wait
                    .filter(|&(time, _)| time > since)
                    .map(|(_, stack)| describe(stack, catalog))
                    .unwrap_or_default(),
            });
            let (pid, name) = (catalog[thread.process].pid, catalog.text(thread.name).into());
            self.threads.push(ThreadRow {
                pid,
                rank: catalog[thread.process].rank,
                tid: thread.tid,
                name,
                times: record.times,
                waiting: in_call.or(waiting),
            });
        }
        let jobs = BuildJobs::of(catalog);
        for ((id, process), (threads, times)) in (0..).map(ProcessId).zip(&catalog.processes).zip(sums) {
            if selection.has_process(id) && was_alive(process.start, process.end) {
                self.processes.push(ProcessRow {
                    pid: process.pid,
                    rank: process.rank,
                    command: catalog.text(process.command).into(),
                    build_job: jobs.of_process(id).map(|job| job.name.clone()),
                    threads,
                    host: catalog.run.host.clone(),
                    parent: process.parent.map(|parent| catalog[parent].pid),
                    start_seconds: seconds(process.start),
                    end_seconds: process.end.map(seconds),
                    times,
                    lifetime: selection
                        .window
                        .clip(process.start, process.end.unwrap_or(catalog.end()))
                        .unwrap_or_default(),
                });
            }
        }
        self.in_part.clear();
    }
}

fn describe(stack: StackId, catalog: &Catalog) -> Vec<String> {
    let frames = catalog.unwind(stack).flat_map(|location| catalog[location].frames.iter().rev());
    let named =
        frames.filter(|frame| &catalog[frame.function] != marker::KERNEL).map(|frame| match frame.file {
            Some(file) => {
                format!(
                    "{} ({}:{})",
                    &catalog[frame.function],
                    catalog[file].rsplit('/').next().unwrap_or_default(),
                    frame.line
                )
            }
            None => catalog[frame.function].into(),
        });
    named.collect()
}
