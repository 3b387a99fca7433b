//! CPU time that the kernel charged, and that no thread was seen to use.
//!
//! Most is that of exits: the kernel ends a process's perf events before it frees its memory. That goes to the last
//! thread, after its end. The rest is of threads or processes that were never seen, or whose records were lost, and
//! gets threads of its own.

use super::ledger::{Ledger, Output};
use super::process_clock::read_cpu_clock;
use crate::clock::{self, MILLISECOND};
use rustc_hash::FxHashMap;
use std::ops::Range;
use taut_recording::{
    Activity, Definition, EventEncoder, FIRST_UNFOLLOWED_TID, MetricId, ProcessId, Sample, StackId,
    StackQuality, State, Thread, ThreadId,
};

const THREAD_NAME: &str = "[not followed]";
/// The most that an exit is taken to cost when it was over before the clock could be read.
const QUICK_EXIT_NS: u64 = MILLISECOND;
/// A polled thread's time since the last visit is missing too, unless the agent told of its end.
const POLLED_EXIT_NS: u64 = 20 * MILLISECOND;
/// Less is not worth a thread.
const LEAST_NS: u64 = 4 * MILLISECOND;
const SLICES: u64 = 100;
/// Beyond it every other exit stands for two.
const MAX_EXITS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub struct LastThread {
    pub thread: ThreadId,
    /// Up to when it has states.
    pub until: u64,
    pub is_polled: bool,
    pub is_paused: bool,
}

/// A process whose last thread has ended.
pub struct Exiting {
    pub pid: u32,
    pub process: ProcessId,
    pub life: Range<u64>,
    pub last: LastThread,
    pub booked_ns: u64,
    /// The latest reading of its clock, and when that was last seen to grow.
    pub charged_ns: u64,
    pub charged_at: u64,
}

#[derive(Default)]
pub struct Unfollowed {
    exiting: Vec<Exiting>,
    exits: Vec<LastThread>,
    exit_count: u64,
    halvings: u32,
    /// Of all processes that are done with.
    booked_ns: u64,
    written_ns: u64,
    /// Those made for each process, with their ends.
    threads: FxHashMap<ProcessId, Vec<(ThreadId, u64)>>,
    thread_count: u32,
}

fn write_running(thread: ThreadId, stretch: Range<u64>, stack: StackId, out: &mut impl Output) {
    let (Range { start, end }, quality) = (stretch, StackQuality::Absent);
    if end > start {
        out.state(&State { thread, start, end, activity: Activity::Running, cpu: 0, is_estimated: true });
        out.sample(&Sample { thread, time: end, stack, metric: MetricId::CPU, weight: end - start, quality });
    }
}

impl LastThread {
    fn extend(&mut self, ns: u64, ledger: &Ledger, out: &mut impl Output) {
        let stack = if self.is_polled { ledger.markers.unsampled } else { ledger.markers.kernel };
        if !self.is_paused {
            write_running(self.thread, self.until..self.until + ns, stack, out);
        }
        self.until += ns;
    }
}

impl Unfollowed {
    pub fn begin_exit(&mut self, exiting: Exiting) {
        self.exiting.push(exiting);
    }

    /// For a reading that was made before the process's end was known.
    pub fn note_charged(&mut self, pid: u32, time: u64, charged_ns: u64) {
        if let Some(exiting) =
            self.exiting.iter_mut().find(|exiting| exiting.pid == pid && exiting.charged_ns < charged_ns)
        {
            (exiting.charged_ns, exiting.charged_at) = (charged_ns, time);
        }
    }

    /// Reads the clocks of the processes that are exiting. `has_reused` tells whether a pid is another's now.
    pub fn follow_exits(
        &mut self,
        has_reused: impl Fn(u32) -> bool,
        ledger: &Ledger,
        encoder: &mut EventEncoder,
    ) {
        for mut exiting in std::mem::take(&mut self.exiting) {
            match read_cpu_clock(exiting.pid)
                .filter(|&ns| ns > exiting.charged_ns && !has_reused(exiting.pid))
            {
                Some(charged_ns) => {
                    self.exiting.push(Exiting { charged_ns, charged_at: clock::now(), ..exiting })
                }
                None => self.end_exit(&mut exiting, u64::MAX, ledger, encoder),
            }
        }
    }

    fn end_exit(&mut self, exiting: &mut Exiting, end: u64, ledger: &Ledger, encoder: &mut EventEncoder) {
        let missing_ns = exiting.charged_ns.saturating_sub(exiting.booked_ns);
        let exit_ns = missing_ns.min(exiting.charged_at.min(end).saturating_sub(exiting.last.until));
        exiting.last.extend(exit_ns, ledger, encoder);
        self.booked_ns += exiting.booked_ns + exit_ns;
        if missing_ns - exit_ns > exiting.booked_ns / 100 && !exiting.last.is_paused {
            self.booked_ns +=
                self.write(exiting.process, exiting.life.clone(), missing_ns - exit_ns, ledger, encoder);
        }
        self.threads.remove(&exiting.process);
        if self.exits.len() == MAX_EXITS {
            self.exits = self.exits.iter().copied().step_by(2).collect();
            self.halvings += 1;
        }
        self.exit_count += 1;
        self.exits.extend(self.exit_count.is_multiple_of(1 << self.halvings).then_some(exiting.last));
    }

    /// Spreads `ns` evenly over `stretch`, on as many new threads as that takes. Returns how much it wrote.
    pub fn write(
        &mut self,
        process: ProcessId,
        stretch: Range<u64>,
        ns: u64,
        ledger: &Ledger,
        encoder: &mut EventEncoder,
    ) -> u64 {
        let length = stretch.end.saturating_sub(stretch.start);
        let slices = SLICES.min(ns / LEAST_NS).min(length / MILLISECOND);
        let Some(slice_ns) = length.checked_div(slices) else { return 0 };
        let threads = ns.div_ceil(slice_ns * slices).min(rustix::thread::CpuSet::MAX_CPU as u64);
        let running_ns = slice_ns.min(ns / threads / slices);
        let made = self.threads.entry(process).or_default();
        for _ in 0..threads {
            let free =
                made.iter().position(|&(_, end)| end <= stretch.start).map(|place| made.remove(place).0);
            let thread = free.unwrap_or_else(|| {
                let (tid, index) = (FIRST_UNFOLLOWED_TID + self.thread_count, u32::MAX - self.thread_count);
                let (thread, name) = (
                    encoder.interner.define(Thread { process, tid, index, start: stretch.start }),
                    encoder.interner.string(THREAD_NAME),
                );
                self.thread_count += 1;
                encoder.interner.note(Definition::ThreadName { thread, name });
                thread
            });
            made.push((thread, stretch.end));
            encoder.interner.note(Definition::ThreadEnd { thread, time: stretch.end });
            for start in (0..slices).map(|slice| stretch.start + slice * slice_ns) {
                write_running(thread, start..start + running_ns, ledger.markers.unsampled, encoder);
            }
        }
        self.written_ns += threads * slices * running_ns;
        threads * slices * running_ns
    }

    /// `charged_ns` is the kernel's account of the program and all that it waited for, if it has ended.
    /// `program` is its first process, or none if a part of the run was not recorded.
    pub fn finish(
        &mut self,
        charged_ns: u64,
        program: Option<ProcessId>,
        run: Range<u64>,
        ledger: &Ledger,
        encoder: &mut EventEncoder,
    ) {
        for mut exiting in std::mem::take(&mut self.exiting) {
            self.end_exit(&mut exiting, run.end, ledger, encoder);
        }
        let (mut missing_ns, mut exits) =
            (charged_ns.saturating_sub(self.booked_ns), std::mem::take(&mut self.exits));
        let count = exits.len() as u64;
        for (done, last) in (0..).zip(&mut exits) {
            let most_ns = if last.is_polled { POLLED_EXIT_NS } else { QUICK_EXIT_NS } << self.halvings;
            // The last to end is the program, whose exit is known to be over when it is reaped.
            let share_ns =
                if done + 1 == count { missing_ns } else { most_ns.min(missing_ns / (count - done)) };
            let share_ns = share_ns.min(run.end.saturating_sub(last.until));
            last.extend(share_ns, ledger, encoder);
            missing_ns -= share_ns;
        }
        if let Some(program) = program.filter(|_| missing_ns > charged_ns / 200) {
            self.write(program, run, missing_ns, ledger, encoder);
        }
        if self.written_ns > self.booked_ns.max(charged_ns) / 20 && self.written_ns > 50 * MILLISECOND {
            encoder.interner.warn(format!(
                "{:.2} s of CPU time went to threads or processes that Taut could not follow, because they ended \
                 before they were found or their records were lost. It is shown as [unsampled], in threads named {THREAD_NAME}",
                self.written_ns as f64 / 1e9
            ));
        }
    }
}
