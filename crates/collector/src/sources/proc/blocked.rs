//! Catching the stacks of blocked threads.
//!
//! A stack at each context switch needs root. But `/proc` gives any user the stack and instruction
//! pointers of a waiting child, and its memory stands still, so it is unwound from outside with no signal
//! and no stop. Each wait is looked at once, so idle threads cost nothing.

use super::POLL_BUDGET_NS;
use crate::os::{blocked_registers, clock};
use std::collections::VecDeque;
use std::io;
use taut_ingest::input::{Observation, Observed};
use taut_ingest::tracker::ProcessTracker;
use taut_recording::EventEncoder;

#[derive(Default)]
pub struct BlockedStackPoller {
    /// Threads that have blocked and whose stacks may still be needed, oldest first.
    queue: VecDeque<u32>,
    queued: rustc_hash::FxHashSet<u32>,

    has_warned: bool,
}

impl BlockedStackPoller {
    pub fn note_blocked(&mut self, tid: u32) {
        if self.queued.insert(tid) {
            self.queue.push_back(tid);
        }
    }

    /// A stack counts only once later switch records show that the thread did not wake while it was read.
    pub fn poll(&mut self, tracker: &mut ProcessTracker, encoder: &mut EventEncoder) {
        let deadline = clock::now() + POLL_BUDGET_NS;
        for _ in 0..self.queue.len() {
            let since = clock::now();
            let Some(tid) = self.queue.pop_front_if(|_| since < deadline) else { break };
            let found = tracker.process_if_worth_polling(tid).and_then(|pid| {
                Some((pid, blocked_registers(pid, tid).map_err(|error| self.warn_of(&error, encoder)).ok()?))
            });
            let Some((pid, registers)) = found else {
                self.queued.remove(&tid);
                continue;
            };
            self.queue.push_back(tid);
            if let Some(walk) =
                registers.and_then(|registers| tracker.unwind_blocked(pid, registers, encoder))
            {
                let what = Observed::CaughtWaiting { since, stacks: walk.stacks, quality: walk.quality };
                tracker.observe([Observation { time: clock::now(), pid, tid, what }]);
            }
        }
    }
    fn warn_of(&mut self, error: &io::Error, encoder: &mut EventEncoder) {
        // A thread that is just ending can refuse too, but with EACCES.
        if error.raw_os_error() == Some(libc::EPERM) && !std::mem::replace(&mut self.has_warned, true) {
            encoder.interner.warn(
                "the kernel hides the stacks of some blocked threads (ptrace_scope, or a process that changed its \
                 user), so their blocked time is shown as [unknown]",
            );
        }
    }
}
