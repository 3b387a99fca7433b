//! The states of all threads, from context switches or polled totals, held to the kernel's account of CPU time.

mod losses;
mod reconcile;
mod switches;
mod unfollowed;

use crate::input::{AttachedThread, RunEnd};
use crate::process::{PauseCause, PauseChange, Process, Tasks};
use crate::settings::{SchedulerSource, Settings};
use crate::thread_times::{Accounting, MarkerStacks, PolledProgress, ShortThreads, ThreadTimes};
use taut_recording::{Activity, Event, EventEncoder};
use unfollowed::{Exiting, LastThread, Unfollowed};

pub struct Scheduler {
    pub accounting: Accounting,
    short_threads: ShortThreads,
    unfollowed: Unfollowed,
    is_attached: bool,
    kernel_tick_ns: u64,
    /// Up to when records of switches have been lost.
    switches_lost_until: u64,
    was_throttled: bool,
    skipped_samples: u64,
    /// The threads that have blocked since the collector last took this list. None if it wants no blocked stacks.
    pub newly_blocked: Option<Vec<u32>>,
}

impl Scheduler {
    pub fn new(settings: &Settings, markers: MarkerStacks) -> Self {
        let is_blind_to_kernel = settings.scheduler_source == SchedulerSource::PerfUserOnly;
        Self {
            accounting: Accounting::new(markers, settings.sample_period_ns, is_blind_to_kernel),
            short_threads: ShortThreads::default(),
            unfollowed: Unfollowed::default(),
            is_attached: settings.is_attached,
            kernel_tick_ns: settings.kernel_tick_ns,
            switches_lost_until: 0,
            was_throttled: false,
            skipped_samples: 0,
            newly_blocked: settings.wants_blocked_stacks.then(Vec::new),
        }
    }

    /// Says whether perf events report the process's switches from `time` on. If not, its threads are polled.
    pub fn set_followed(
        &mut self,
        tasks: &mut Tasks,
        pid: u32,
        is_followed: bool,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        let process = tasks.process(pid, None, time, encoder);
        if std::mem::replace(&mut process.is_followed, is_followed) == is_followed {
            return;
        }
        for tid in Vec::from_iter(process.tids.iter().copied()) {
            let times = &mut tasks.thread(pid, tid, time, encoder).times;
            times.set_polled(!is_followed, time, &mut self.accounting, encoder);
            times.polled.needs_baseline = self.is_attached;
        }
    }

    /// Sets the first state of a thread that was running before Taut attached.
    pub fn attach(
        &mut self,
        times: &mut ThreadTimes,
        tid: u32,
        found: &AttachedThread,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        if times.is_polled() {
            times.polled = PolledProgress { until: time, totals: found.totals, needs_baseline: false };
            return;
        }
        let activity = if found.is_running { Activity::Running } else { Activity::Blocked };
        times.change(time, Some(activity), found.cpu, &mut self.accounting, encoder);
        if !found.is_running {
            self.note_blocked(tid);
        }
    }

    fn note_blocked(&mut self, tid: u32) {
        self.newly_blocked.iter_mut().for_each(|tids| tids.push(tid));
    }

    /// Pauses or resumes the threads of the processes that `cause` affects.
    pub fn pause_or_resume(
        &mut self,
        tasks: &mut Tasks,
        cause: PauseCause,
        time: u64,
        ticks: taut_wire::Ticks,
        encoder: &mut EventEncoder,
    ) {
        for PauseChange { pid, is_paused } in tasks.pauses.apply(cause, time, ticks, &encoder.interner) {
            for tid in tasks.processes.get(&pid).iter().flat_map(|process| &process.tids) {
                if let Some(thread) = tasks.threads.get_mut(tid) {
                    thread.times.set_paused(is_paused, time, &mut self.accounting, encoder);
                }
            }
        }
    }

    /// Writes the thread's last states. `cpu_ns` is its CPU time, if the agent sent that.
    pub fn close_thread(
        &mut self,
        tasks: &mut Tasks,
        tid: u32,
        time: u64,
        cpu_ns: Option<u64>,
        encoder: &mut EventEncoder,
    ) -> Option<LastThread> {
        let thread = tasks.threads.get_mut(&tid)?;
        let (times, process) = (&mut thread.times, tasks.processes.get_mut(&thread.pid)?);
        if times.is_polled() {
            // The agent tells of a thread's end before the kernel's work on it.
            let clock = process.clock.as_mut().filter(|_| cpu_ns.is_some());
            let exit_ns = clock.map_or(0, |clock| {
                clock.count_switch(clock.lead_ns);
                clock.lead_ns
            });
            let cpu_ns = cpu_ns.map(|ns| ns.saturating_add(exit_ns));
            times.apply_final_totals(time.saturating_add(exit_ns), cpu_ns, &mut self.accounting, encoder);
        }
        let mut cpu_time = times.close(time, &mut self.accounting, encoder);
        cpu_time.may_run_python |= process.may_run_python();
        self.short_threads.take(cpu_time, thread.name, &mut self.accounting, encoder);
        process.clock.iter_mut().for_each(|clock| clock.closed_ns += times.running_ns_at(time));
        let (until, is_polled, is_paused) = (times.counted_until(), times.is_polled(), times.is_paused());
        Some(LastThread { thread: thread.id, until, is_polled, is_paused })
    }

    /// The last thread of `process` has ended. The kernel goes on charging it while it frees its memory.
    pub fn begin_exit(&mut self, pid: u32, process: &Process, last: LastThread, time: u64) {
        if let Some(clock) = &process.clock {
            self.unfollowed.begin_exit(Exiting {
                pid,
                process: process.id,
                life: process.start..time,
                last,
                counted_ns: clock.closed_ns,
                charged_ns: clock.charged_ns,
                charged_at: time,
                is_being_read: false,
            });
        }
    }

    /// Writes what is known up to `time`.
    pub fn checkpoint(&mut self, tasks: &mut Tasks, time: u64, encoder: &mut EventEncoder) {
        let cuts_waits = !encoder.keeps_events();
        for thread in tasks.threads.values_mut() {
            thread.times.checkpoint(time, cuts_waits, &mut self.accounting, encoder);
        }
        self.short_threads.settle(&mut self.accounting, encoder);
        self.note_skipped_samples(encoder);
    }

    /// The waits that go on at `time`, for a recording that stops there.
    pub fn open_waits(&self, tasks: &Tasks, time: u64) -> impl Iterator<Item = Event> {
        tasks.threads.values().flat_map(move |thread| thread.times.open_wait(time, &self.accounting))
    }

    /// Call it once every thread has been closed. `program` is the first process and its start, unless Taut attached.
    pub fn finish(
        &mut self,
        tasks: &Tasks,
        program: Option<(taut_recording::ProcessId, u64)>,
        end: RunEnd,
        encoder: &mut EventEncoder,
    ) {
        self.short_threads.settle(&mut self.accounting, encoder);
        self.note_skipped_samples(encoder);
        self.reconcile_run(tasks, program, end, encoder);
    }
}
