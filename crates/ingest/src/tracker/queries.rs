//! What the collector asks of the tracker in order to poll the right things.

use super::ProcessTracker;
use crate::stacks::WaitWalk;
use rustc_hash::FxHashMap;
use taut_recording::{EventEncoder, LocationId};
use taut_symbols::Registers;

/// What the tracker wants read from the system. The answers come back as observations.
pub struct ProcRequests {
    /// The processes with no agent to send their command lines.
    pub commands: Vec<u32>,
    /// The processes in which a sample met code that is not known.
    pub maps: Vec<u32>,
    /// The threads that have blocked since the last requests.
    pub newly_blocked: Vec<u32>,
    /// Records were lost, so any thread may have ended unseen.
    pub may_have_missed_ends: bool,
}

impl ProcessTracker {
    pub fn take_proc_requests(&mut self, now: u64) -> ProcRequests {
        let processes = &self.tasks.processes;
        let lacks_agent = |pid: &u32| processes.get(pid).is_some_and(|process| !process.has_agent);
        let is_due =
            |pid: &u32| processes.get(pid).is_none_or(|process| process.space.may_be_out_of_date(now));
        ProcRequests {
            commands: self.lifecycle.wanting_commands.drain(..).filter(lacks_agent).collect(),
            maps: self.samples.wanting_maps.extract_if(is_due).collect(),
            newly_blocked: self.scheduler.newly_blocked.as_mut().map(std::mem::take).unwrap_or_default(),
            may_have_missed_ends: std::mem::take(&mut self.lifecycle.may_have_missed_ends),
        }
    }

    /// The processes whose CPU clocks are due to be read. Each counts as read once it has been returned.
    pub fn take_clocks_to_read(&mut self, now: u64) -> impl Iterator<Item = u32> {
        self.tasks.processes.iter_mut().filter_map(move |(&pid, process)| {
            let clock = process.clock.as_mut()?;
            clock.has_run |= !process.is_followed;
            clock.is_due(now, process.tids.len()).then_some(pid)
        })
    }

    /// The exiting processes whose CPU clocks are due to be read.
    pub fn take_exits_to_read(&mut self) -> Vec<u32> {
        self.scheduler.take_exits_to_read()
    }

    pub fn wants_blocked_stacks(&self) -> bool {
        self.scheduler.newly_blocked.is_some()
    }

    /// The collector is about to poll blocked threads, `gap_ns` after the last time.
    pub fn note_poll_gap(&mut self, gap_ns: u64) {
        let mean_ns = &mut self.scheduler.accounting.poll_gap_ns;
        *mean_ns = (7 * *mean_ns + gap_ns.min(4 * *mean_ns)) / 8;
    }

    /// The thread's process, if catching the thread in a wait now would tell something new.
    pub fn process_if_worth_polling(&self, tid: u32) -> Option<u32> {
        let thread = self.tasks.threads.get(&tid)?;
        thread.times.is_worth_polling(&self.scheduler.accounting).then_some(thread.pid)
    }

    /// Unwinds a blocked thread through the live memory of its process.
    pub fn unwind_blocked(
        &mut self,
        pid: u32,
        registers: Registers,
        encoder: &mut EventEncoder,
    ) -> Option<WaitWalk> {
        Some(self.stacks.walk_waiting(pid, &self.tasks.processes.get(&pid)?.space, registers, encoder))
    }

    /// Samples by their innermost location. The caller clears it between experiments.
    pub fn sample_counts(&mut self) -> &mut FxHashMap<LocationId, u32> {
        self.samples.counts_by_address.get_or_insert_default()
    }
}
