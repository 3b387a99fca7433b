//! Holding a process's switch records to the CPU time that the kernel charges it.
//!
//! The two differ. The kernel charges a thread from when it chooses it, and the record of the switch is written some
//! microseconds later, which in a storm of switches is most of the time. And it leaves out what a hypervisor or an
//! interrupt takes. So the process's CPU clock is read now and then, and the difference is spread over what follows.

use crate::time::MILLISECOND;

const MOST_PER_SWITCH_NS: u64 = MILLISECOND / 10;
const SHORTEST_GAP_NS: u64 = 10 * MILLISECOND;
/// Reading the clock visits every thread.
const GAP_PER_THREAD_NS: u64 = MILLISECOND / 20;
/// Less is not worth a state of its own.
const LEAST_STOLEN_NS: u64 = MILLISECOND / 2;

#[derive(Default)]
pub struct ProcessClock {
    /// The running time that no living thread counts: that of ended threads, and any from before Taut attached.
    pub closed_ns: u64,
    pub before_attaching_ns: u64,
    /// The latest reading.
    pub charged_ns: u64,
    last_read: u64,
    pub has_run: bool,
    /// From the first to the last record that was lost since the latest reading.
    pub gap: Option<std::ops::Range<u64>>,
    /// How much sooner than its record each switch to one of its threads is dated, or if it is polled, how much later
    /// each thread ends than the agent says.
    pub lead_ns: u64,
    /// For the next thread that runs, if none did when it was found.
    pub stolen_ns: u64,
    switches: u64,
    switches_before: u64,
    all_leads_ns: u64,
}

impl ProcessClock {
    pub fn new(start: u64) -> Self {
        Self { last_read: start, ..Self::default() }
    }

    /// If so, it counts as read.
    pub fn is_due(&mut self, now: u64, threads: usize) -> bool {
        let gap_ns = SHORTEST_GAP_NS.max(threads as u64 * GAP_PER_THREAD_NS);
        let is_due = self.has_run && now.saturating_sub(self.last_read) >= gap_ns;
        self.last_read = if is_due { now } else { self.last_read };
        is_due
    }

    pub fn count_switch(&mut self, lead_ns: u64) {
        (self.switches, self.all_leads_ns, self.has_run) =
            (self.switches + 1, self.all_leads_ns + lead_ns, true);
    }

    /// Takes a reading, the running time that was counted by then, and how far the reading may lag.
    pub fn compare(&mut self, charged_ns: u64, counted_ns: u64, lag_ns: u64) {
        let missing_ns = charged_ns as i64 - counted_ns as i64;
        let recent_switches = self.switches - std::mem::replace(&mut self.switches_before, self.switches);
        // The mean keeps the counted time from falling further behind, and the rest catches up.
        let mean_ns = (missing_ns + self.all_leads_ns as i64) / self.switches.max(1) as i64;
        let lead_ns = mean_ns + missing_ns / (2 * recent_switches.max(8)) as i64;
        self.lead_ns = (lead_ns.max(0) as u64).min(MOST_PER_SWITCH_NS);
        let stolen_ns = counted_ns.saturating_sub(charged_ns + lag_ns);
        self.stolen_ns = if stolen_ns >= LEAST_STOLEN_NS { stolen_ns } else { 0 };
        self.charged_ns = charged_ns;
    }
}
