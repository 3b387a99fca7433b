//! Catching the stacks of blocked threads.
//!
//! A stack at each context switch needs root. But `/proc` gives any user the stack and instruction
//! pointers of a waiting child, and its memory stands still, so it is unwound from outside with no signal
//! and no stop. Each wait is looked at once, so idle threads cost nothing.

use super::Ledger;
use crate::clock::{self, MILLISECOND};
use crate::component::{Component, Measure};
use crate::observation::{Observation, What};
use crate::stacks::Stacks;
use crate::tasks::Tasks;
use std::collections::VecDeque;
use std::io::{self, Read};
use taut_recording::EventEncoder;
use taut_symbols::Registers;

pub const BLOCKED_STACKS: Component = Component {
    name: "blocked-stacks",
    summary: "The call stacks in which threads block, sampled from outside",
    metrics: &[Measure::new("blocked", "ns", "Time off the CPU, other than by preemption")],
    probe: |_| match std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").as_deref().map(str::trim) {
        Ok(scope @ "3") => Err(refusal(scope)),
        Ok(scope @ "2") if !rustix::process::geteuid().is_root() => Err(refusal(scope)),
        _ => std::fs::metadata("/proc/self/syscall")
            .map(|_| String::new())
            .map_err(|_| "this kernel has no /proc/PID/syscall".into()),
    },
    unfit: |run| run.keeps_no_events(),
    ..Component::BLANK
};

fn refusal(scope: &str) -> String {
    format!("kernel.yama.ptrace_scope is {scope}, which forbids reading a child's memory")
}

/// Rounds can come much faster than looks are worth their cost.
const SHORTEST_GAP_NS: u64 = 4 * MILLISECOND;
pub const LOOK_BUDGET_NS: u64 = MILLISECOND;

#[derive(Default)]
pub struct Waits {
    /// Threads that have blocked since they were last found not worth a look, oldest first.
    queue: VecDeque<u32>,
    queued: rustc_hash::FxHashSet<u32>,
    last_look: u64,
    has_warned: bool,
}

/// Where a thread waits, or none if it is running or about to.
pub fn waiting_at(pid: u32, tid: u32) -> io::Result<Option<Registers>> {
    let mut line = [0; 256];
    let length = std::fs::File::open(format!("/proc/{pid}/task/{tid}/syscall"))?.read(&mut line)?;
    let line = String::from_utf8_lossy(&line[..length]);
    let mut last =
        line.split_whitespace().rev().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let pointers =
        last.next().flatten().zip(last.next().flatten()).filter(|&(instruction, _)| instruction != 0);
    Ok(pointers.map(|(instruction, stack)| Registers::from_pointers(instruction, stack)))
}

impl Waits {
    pub fn note_blocked(&mut self, tid: u32) {
        if self.queued.insert(tid) {
            self.queue.push_back(tid);
        }
    }

    /// Whether it is time to look again.
    pub fn is_due(&mut self, now: u64, ledger: &mut Ledger) -> bool {
        let gap = now - self.last_look;
        if gap >= SHORTEST_GAP_NS {
            ledger.look_gap_ns = (7 * ledger.look_gap_ns + gap.min(4 * ledger.look_gap_ns)) / 8;
            self.last_look = now;
        }
        gap >= SHORTEST_GAP_NS
    }

    /// What it catches counts only once later switch records show that the thread did not wake meanwhile.
    pub fn look(
        &mut self,
        tasks: &Tasks,
        ledger: &Ledger,
        stacks: &mut Stacks,
        encoder: &mut EventEncoder,
    ) -> Vec<Observation> {
        let (mut caught, deadline) = (Vec::new(), clock::now() + LOOK_BUDGET_NS);
        for _ in 0..self.queue.len() {
            let since = clock::now();
            let Some(tid) = self.queue.pop_front_if(|_| since < deadline) else { break };
            let thread = tasks.threads.get(&tid).filter(|thread| thread.books.is_worth_a_look(ledger));
            let found = thread.and_then(|thread| {
                let registers =
                    waiting_at(thread.pid, tid).map_err(|error| self.warn_of(&error, encoder)).ok()?;
                Some((thread.pid, tasks.processes.get(&thread.pid)?, registers))
            });
            let Some((pid, process, registers)) = found else {
                self.queued.remove(&tid);
                continue;
            };
            self.queue.push_back(tid);
            if let Some(registers) = registers {
                let walk = stacks.walk_waiting(pid, &process.space, registers, encoder);
                let what = What::CaughtWaiting { since, stack: walk.stack, quality: walk.quality };
                caught.push(Observation { time: clock::now(), pid, tid, what });
            }
        }
        caught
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
