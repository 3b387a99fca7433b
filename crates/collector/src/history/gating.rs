//! Pausing and resuming the books of the processes that the gate hides.

use super::History;
use crate::observation::{Observation, What};
use rustc_hash::FxHashSet;
use taut_recording::{Definition, EventEncoder};
use taut_wire::Ticks;
use taut_wire::record::{PauseRequest, pause_request};

impl History {
    /// The delay and the duration count from `start`.
    pub fn set_alarms(&mut self, start: u64) {
        let window = &self.tasks.gate.window;
        let opening = (window.delay_ns > 0).then(|| start.saturating_add(window.delay_ns));
        let alarm = |(time, shuts): (Option<u64>, _)| {
            Some(Observation { time: time?, pid: 0, tid: 0, what: What::Alarm { shuts } })
        };
        self.pending.extend([(opening, false), (window.deadline(start), true)].into_iter().filter_map(alarm));
    }

    pub(super) fn sound_alarm(&mut self, shuts: bool, time: u64, encoder: &mut EventEncoder) {
        self.tasks.gate.is_shut = shuts;
        self.review_all(time, self.tasks.gate.ticks_at(time), encoder);
    }

    pub(super) fn switch(
        &mut self,
        pid: u32,
        PauseRequest { time, ticks, kind }: PauseRequest,
        encoder: &mut EventEncoder,
    ) {
        let (gate, Some(process)) = (&mut self.tasks.gate, self.tasks.processes.get_mut(&pid)) else {
            return;
        };
        let moves_gate = match kind {
            pause_request::ENTER => !process.wish.is_unchosen_rank && gate.enter(pid),
            pause_request::LEAVE => gate.leave(pid),
            _ if gate.window.ignores_pauses => false,
            _ => {
                process.follows = None;
                self.pause_family(pid, kind == pause_request::PAUSE);
                true
            }
        };
        if moves_gate {
            self.review_all(time, ticks, encoder);
        }
    }

    fn pause_family(&mut self, pid: u32, is_paused: bool) {
        let (resumed, processes) = (&mut self.tasks.gate.resumed, &mut self.tasks.processes);
        _ = if is_paused { resumed.remove(&pid) } else { resumed.insert(pid) };
        // Parents come before their children.
        let mut by_age = Vec::from_iter(processes.iter_mut());
        by_age.sort_unstable_by_key(|(_, process)| process.id.0);
        let mut family = FxHashSet::default();
        for (&own_pid, process) in by_age {
            if own_pid == pid || process.follows.is_some_and(|parent| family.contains(&parent)) {
                process.wish.is_paused = Some(is_paused);
                family.insert(process.id);
            }
        }
    }

    pub(super) fn forget_wishes(&mut self, pid: u32, time: u64, encoder: &mut EventEncoder) {
        self.leave_regions(pid, time, encoder);
        if self.tasks.gate.resumed.remove(&pid) {
            self.review_all(time, self.tasks.gate.ticks_at(time), encoder);
        }
    }

    /// For when a process has ended, or begun another program.
    pub(super) fn leave_regions(&mut self, pid: u32, time: u64, encoder: &mut EventEncoder) {
        if self.tasks.gate.leave_all(pid) {
            self.review_all(time, self.tasks.gate.ticks_at(time), encoder);
        }
    }

    pub(super) fn choose_rank(&mut self, pid: u32, rank: u32, time: u64, encoder: &mut EventEncoder) {
        self.tasks.gate.has_chosen_rank |= self.tasks.gate.window.has_rank(rank);
        if let Some(process) =
            self.tasks.processes.get_mut(&pid).filter(|_| !self.tasks.gate.window.has_rank(rank))
        {
            process.wish.is_unchosen_rank = true;
            encoder.interner.note(Definition::LeftOut(process.id));
            self.review(pid, time, Ticks::ZERO, encoder);
        }
    }

    fn review_all(&mut self, time: u64, ticks: Ticks, encoder: &mut EventEncoder) {
        Vec::from_iter(self.tasks.processes.keys().copied())
            .into_iter()
            .for_each(|pid| self.review(pid, time, ticks, encoder));
    }

    fn review(&mut self, pid: u32, time: u64, ticks: Ticks, encoder: &mut EventEncoder) {
        let Some(process) = self.tasks.processes.get(&pid) else { return };
        let is_paused = self.tasks.gate.hides(process.wish);
        if is_paused == self.tasks.pauses.of(process.id).goes_on() {
            return;
        }
        self.tasks.gate.note_change(process.wish, time);
        self.tasks.pauses.set(process.id, is_paused, ticks);
        for tid in &process.tids {
            if let Some(books) = self.tasks.threads.get_mut(tid).map(|thread| &mut thread.books) {
                books.set_paused(is_paused, time, &mut self.ledger, encoder);
            }
        }
    }
}
