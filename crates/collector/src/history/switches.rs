//! Threads taking and leaving CPUs, as switch records or polled totals tell.

use super::History;
use crate::clock::MILLISECOND;
use crate::schedule::Totals;
use taut_recording::{Activity, EventEncoder};

/// A thread that takes a CPU this soon after another left it took over from that one directly.
const DIRECT_SWITCH_NS: u64 = MILLISECOND / 20;

impl History {
    pub(super) fn switch_in(&mut self, pid: u32, tid: u32, cpu: u32, time: u64, encoder: &mut EventEncoder) {
        let (left_tid, left_at) = self.ledger.cpu(cpu).last_switch;
        self.follow(pid, time, encoder);
        let not_before = self.tasks.thread(pid, tid, time, encoder).books.counted_until().max(left_at);
        let (mut lead_ns, mut stolen_ns) = (0, 0);
        if let Some(clock) = &mut self.tasks.process(pid, None, time, encoder).clock {
            (lead_ns, stolen_ns) =
                (clock.lead_ns.min(time.saturating_sub(not_before)), std::mem::take(&mut clock.stolen_ns));
            clock.count_switch(lead_ns);
        }
        let is_direct = left_tid != tid && time.saturating_sub(left_at) < DIRECT_SWITCH_NS;
        let [Some(thread), left] =
            self.tasks.threads.get_disjoint_mut([&tid, if is_direct { &left_tid } else { &0 }])
        else {
            return;
        };
        let (books, left) = (&mut thread.books, left.map(|left| &mut left.books.cpu_time));
        books.change(time - lead_ns, Some(Activity::Running), cpu, &mut self.ledger, encoder);
        books.stolen_ns += stolen_ns;
        books.cpu_time.begin_with_switch(lead_ns, time, &self.ledger);
        books.cpu_time.take_cpu(left, time, &self.ledger);
    }

    pub(super) fn switch_out(
        &mut self,
        tid: u32,
        cpu: u32,
        was_preempted: bool,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        self.ledger.cpu(cpu).last_switch = (tid, time);
        let Some(thread) = self.tasks.threads.get_mut(&tid).filter(|thread| !thread.books.is_polled()) else {
            return;
        };
        let activity = if was_preempted { Activity::Runnable } else { Activity::Blocked };
        thread.books.change(time, Some(activity), 0, &mut self.ledger, encoder);
        if !was_preempted && self.wants_wait_stacks {
            self.waits.note_blocked(tid);
        }
        self.tasks.processes.entry(thread.pid).and_modify(|process| process.context_switches += 1);
    }

    pub(super) fn take_totals(
        &mut self,
        tid: u32,
        time: u64,
        totals: Totals,
        is_blocked: bool,
        encoder: &mut EventEncoder,
    ) {
        let Some(thread) = self.tasks.threads.get_mut(&tid).filter(|thread| thread.books.is_polled()) else {
            return;
        };
        let switches = totals.switches.saturating_sub(thread.books.polled.totals.switches);
        self.tasks.processes.entry(thread.pid).and_modify(|process| process.context_switches += switches);
        thread.books.lay_out(time, totals, is_blocked, &mut self.ledger, encoder);
    }
}
