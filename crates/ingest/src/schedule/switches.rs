//! Threads taking and leaving CPUs, as switch records or polled totals tell.

use super::Scheduler;
use crate::input::SchedStat;
use crate::process::Tasks;
use crate::thread_times::ThreadTimes;
use crate::time::MILLISECOND;
use taut_recording::{Activity, EventEncoder};

/// A thread that takes a CPU this soon after another left it took over from that one directly.
const DIRECT_SWITCH_NS: u64 = MILLISECOND / 20;

impl Scheduler {
    pub fn switch_in(
        &mut self,
        tasks: &mut Tasks,
        pid: u32,
        tid: u32,
        cpu: u32,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        let (left_tid, left_at) = self.accounting.cpu(cpu).last_switch;
        self.set_followed(tasks, pid, true, time, encoder);
        let not_before = tasks.thread(pid, tid, time, encoder).times.counted_until().max(left_at);
        let (mut lead_ns, mut stolen_ns) = (0, 0);
        if let Some(clock) = &mut tasks.process(pid, None, time, encoder).clock {
            (lead_ns, stolen_ns) =
                (clock.lead_ns.min(time.saturating_sub(not_before)), std::mem::take(&mut clock.stolen_ns));
            clock.count_switch(lead_ns);
        }
        let is_direct = left_tid != tid && time.saturating_sub(left_at) < DIRECT_SWITCH_NS;
        let [Some(thread), left] =
            tasks.threads.get_disjoint_mut([&tid, if is_direct { &left_tid } else { &0 }])
        else {
            return;
        };
        let (times, left) = (&mut thread.times, left.map(|left| &mut left.times.cpu_time));
        times.change(time - lead_ns, Some(Activity::Running), cpu, &mut self.accounting, encoder);
        times.stolen_ns += stolen_ns;
        times.cpu_time.begin_with_switch(lead_ns, time, &self.accounting);
        times.cpu_time.take_cpu(left, time, &self.accounting);
    }

    pub fn switch_out(
        &mut self,
        tasks: &mut Tasks,
        tid: u32,
        cpu: u32,
        was_preempted: bool,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        self.accounting.cpu(cpu).last_switch = (tid, time);
        let Some(thread) = tasks.threads.get_mut(&tid).filter(|thread| !thread.times.is_polled()) else {
            return;
        };
        let activity = if was_preempted { Activity::Runnable } else { Activity::Blocked };
        thread.times.change(time, Some(activity), 0, &mut self.accounting, encoder);
        if !was_preempted {
            self.note_blocked(tid);
        }
        tasks.processes.entry(thread.pid).and_modify(|process| process.context_switches += 1);
    }

    /// The kernel has sampled the thread, so it is running, even if the record of the switch to it was lost.
    pub fn note_running(&mut self, times: &mut ThreadTimes, time: u64, encoder: &mut EventEncoder) {
        if times.activity() != Some(Activity::Running) && time > self.switches_lost_until {
            times.change(time, Some(Activity::Running), 0, &mut self.accounting, encoder);
        }
    }

    pub fn take_totals(
        &mut self,
        tasks: &mut Tasks,
        tid: u32,
        time: u64,
        totals: SchedStat,
        is_blocked: bool,
        encoder: &mut EventEncoder,
    ) {
        let Some(thread) = tasks.threads.get_mut(&tid).filter(|thread| thread.times.is_polled()) else {
            return;
        };
        let switches = totals.switches.saturating_sub(thread.times.polled.totals.switches);
        tasks.processes.entry(thread.pid).and_modify(|process| process.context_switches += switches);
        thread.times.apply_totals(time, totals, is_blocked, &mut self.accounting, encoder);
    }
}
