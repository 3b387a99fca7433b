//! Laying out a thread's states from its totals, where there are no switch records.
//!
//! The kernel's totals of running and of waiting for a CPU are exact, and the rest of the time a thread was blocked.
//! Its own samples say when some of the running was. Only the order of the rest between two visits is a guess.

use super::accounting::{Accounting, Output};
use super::states::ThreadTimes;
use crate::input::SchedStat;
use crate::time::MILLISECOND;
use taut_recording::Activity;

/// The totals of a thread that is running or runnable lag by up to about this.
const LAG_NS: u64 = 12 * MILLISECOND;

impl ThreadTimes {
    /// Lays out the time up to `now`.
    pub fn apply_totals(
        &mut self,
        now: u64,
        totals: SchedStat,
        is_blocked: bool,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        if std::mem::take(&mut self.polled.needs_baseline) {
            self.polled.totals = totals;
        }
        let (was_blocked, known) = (self.activity() == Some(Activity::Blocked), self.polled.totals);
        let elapsed = now.saturating_sub(self.polled.until);
        let running = totals.running_ns.saturating_sub(known.running_ns).min(elapsed);
        let runnable = totals.runnable_ns.saturating_sub(known.runnable_ns).min(elapsed - running);
        let blocked = (elapsed - running - runnable).saturating_sub(if is_blocked { 0 } else { LAG_NS });
        let blocked_last = match (is_blocked, was_blocked) {
            (false, _) => 0,
            (true, true) => blocked / 2,
            (true, false) => blocked,
        };
        self.polled.totals = SchedStat {
            running_ns: known.running_ns + running,
            runnable_ns: known.runnable_ns + runnable,
            ..totals
        };
        let mut pieces = [
            (Activity::Blocked, blocked - blocked_last),
            (Activity::Runnable, runnable),
            (Activity::Running, running),
            (Activity::Blocked, blocked_last),
        ];
        let mut unused_ns = self.cpu_time.uncovered_ns();
        for (end, weight) in self.cpu_time.held_samples() {
            let before_ns = weight.min(unused_ns);
            unused_ns -= before_ns;
            let running_ns = (weight - before_ns).min(pieces[2].1);
            pieces[2].1 -= running_ns;
            for (activity, left_ns) in
                pieces.iter_mut().filter(|(activity, _)| *activity != Activity::Running)
            {
                let ns = (*left_ns).min(end.saturating_sub(self.polled.until + running_ns));
                *left_ns -= ns;
                self.append(*activity, ns, accounting, out);
            }
            self.append(Activity::Running, running_ns, accounting, out);
        }
        pieces.into_iter().for_each(|(activity, ns)| self.append(activity, ns, accounting, out));
        self.count_until(self.polled.until, accounting, out);
    }

    fn append(&mut self, activity: Activity, ns: u64, accounting: &mut Accounting, out: &mut impl Output) {
        if ns > 0 && self.activity() != Some(activity) {
            self.change(self.polled.until, Some(activity), 0, accounting, out);
        }
        self.polled.until += ns;
    }

    /// Lays out its last stretch. The agent gives its CPU time, unless it was killed. Then its samples tell some.
    pub fn apply_final_totals(
        &mut self,
        end: u64,
        cpu_ns: Option<u64>,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        let (unseen_ns, known, last) = (self.cpu_time.unseen_ns(), self.polled.totals, self.activity());
        if cpu_ns.is_none() && unseen_ns == 0 && last != Some(Activity::Blocked) {
            return;
        }
        let running_ns = cpu_ns.unwrap_or(known.running_ns + unseen_ns);
        // One that has spent most of its time so far waiting for a CPU is taken to have gone on so.
        let was_crowded = last != Some(Activity::Blocked) && known.runnable_ns > known.running_ns;
        let totals = SchedStat { running_ns, runnable_ns: if was_crowded { u64::MAX } else { 0 }, ..known };
        let has_waited = last == Some(Activity::Blocked)
            || cpu_ns.is_some() && end.saturating_sub(self.polled.until) > LAG_NS;
        self.apply_totals(end, totals, has_waited, accounting, out);
    }
}
