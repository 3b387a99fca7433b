//! The starts and ends of threads and processes, and which of them perf events follow.

use super::History;
use crate::schedule::{Exiting, LastThread, stat, totals};
use crate::tasks::{Process, is_alive};
use std::collections::BTreeSet;
use taut_recording::{Activity, EventEncoder};

const MAX_NAMED_PROGRAMS: usize = 8;

impl History {
    /// The program has just been started.
    pub fn launch(&mut self, pid: u32, time: u64, encoder: &mut EventEncoder) {
        let process = self.tasks.process(pid, None, time, encoder);
        process.is_followed = self.has_perf;
        self.program = Some((process.id, time));
        self.tasks.thread(pid, pid, time, encoder);
    }

    /// For a process of which a perf record tells. The record of its birth may have been lost.
    pub(super) fn follow(&mut self, pid: u32, time: u64, encoder: &mut EventEncoder) -> &mut Process {
        self.set_followed(pid, true, time, encoder);
        self.tasks.process(pid, None, time, encoder)
    }

    fn set_followed(&mut self, pid: u32, is_followed: bool, time: u64, encoder: &mut EventEncoder) {
        let process = self.tasks.process(pid, None, time, encoder);
        if std::mem::replace(&mut process.is_followed, is_followed) == is_followed {
            return;
        }
        for tid in Vec::from_iter(process.tids.iter().copied()) {
            let books = &mut self.tasks.thread(pid, tid, time, encoder).books;
            books.set_polled(!is_followed, time, &mut self.ledger, encoder);
            if self.is_attached {
                books.polled.totals = totals(pid, tid).unwrap_or_default();
            }
        }
    }

    /// From the kernel's record.
    pub(super) fn bear(
        &mut self,
        pid: u32,
        tid: u32,
        parent: (u32, u32),
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        if self.is_attached && (self.tasks.threads.contains_key(&tid) || self.tasks.has_just_ended(tid)) {
            return;
        }
        // The id is in use again, and the end of its last holder was lost.
        self.end_thread(tid, time, None, encoder);
        self.tasks.process(pid, Some(parent.0), time, encoder);
        self.follow(pid, time, encoder);
        let books = &mut self.tasks.thread(pid, tid, time, encoder).books;
        books.change(time, Some(Activity::Runnable), 0, &mut self.ledger, encoder);
        self.tasks.inherit_name(tid, parent.1, encoder);
    }

    /// From the agent, or with its parent from `/proc`. Either may come first.
    pub(super) fn find(
        &mut self,
        pid: u32,
        tid: u32,
        parent: Option<(u32, u32)>,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        if self.tasks.threads.contains_key(&tid) || parent.is_some() && self.tasks.has_just_ended(tid) {
            return;
        }
        let process = self.tasks.process(pid, parent.map(|(pid, _)| pid), time, encoder);
        if process.tids.is_empty() {
            // A fork that bypasses libc has the agent, and says nothing.
            const PF_FORKNOEXEC: u32 = 0x40;
            process.has_agent &= stat(pid, pid).is_some_and(|stat| stat.flags & PF_FORKNOEXEC != 0);
            self.wanting_commands.push(pid);
        }
        self.tasks.thread(pid, tid, time, encoder);
        self.tasks.inherit_name(tid, parent.map_or(pid, |(_, tid)| tid), encoder);
    }

    pub(super) fn welcome_agent(&mut self, pid: u32, parent: u32, time: u64, encoder: &mut EventEncoder) {
        self.tasks.process(pid, Some(parent), time, encoder).has_agent = true;
        self.tasks.thread(pid, pid, time, encoder);
    }

    pub(super) fn exec(&mut self, pid: u32, time: u64, encoder: &mut EventEncoder) {
        self.unpark(pid, encoder);
        self.leave_regions(pid, time, encoder);
        let others = self.tasks.exec(pid, time, encoder);
        let thread = self.tasks.thread(pid, pid, time, encoder);
        thread.own_events = 0;
        let books = &mut thread.books;
        books.cpu_time.exec(&mut self.ledger, encoder);
        if !books.is_polled() && books.activity() != Some(Activity::Running) {
            books.change(time, Some(Activity::Running), 0, &mut self.ledger, encoder);
        }
        others.into_iter().for_each(|tid| self.end_thread(tid, time, None, encoder));
    }

    /// The kernel takes perf events from a program that is set-user-id or cannot be read, and records that as an exit.
    /// It comes in the middle of the `exec`, before any of the new code is mapped.
    pub(super) fn end_or_detach(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        cpu_ns: Option<u64>,
        encoder: &mut EventEncoder,
    ) {
        let is_detached = |process: &&mut Process| process.is_in_exec && process.is_followed && tid == pid;
        let Some(process) = self.tasks.processes.get_mut(&pid).filter(is_detached) else {
            return self.end_thread(tid, time, cpu_ns, encoder);
        };
        process.is_in_exec = false;
        // Or it was killed just then.
        if stat(pid, pid).is_some() {
            remember(&mut self.detached, &process.name);
        }
        self.set_followed(pid, false, time, encoder);
    }

    /// Returns the thread's last state, as far as it is known.
    fn close_books(
        &mut self,
        tid: u32,
        time: u64,
        cpu_ns: Option<u64>,
        encoder: &mut EventEncoder,
    ) -> Option<LastThread> {
        let thread = self.tasks.threads.get_mut(&tid)?;
        let (books, process) = (&mut thread.books, self.tasks.processes.get_mut(&thread.pid)?);
        if books.is_polled() {
            // The agent tells of a thread's end before the kernel's work on it.
            let clock = process.clock.as_mut().filter(|_| cpu_ns.is_some());
            let exit_ns = clock.map_or(0, |clock| {
                clock.count_switch(clock.lead_ns);
                clock.lead_ns
            });
            let cpu_ns = cpu_ns.map(|ns| ns.saturating_add(exit_ns));
            books.lay_out_end(time.saturating_add(exit_ns), cpu_ns, &mut self.ledger, encoder);
        }
        let mut cpu_time = books.close(time, &mut self.ledger, encoder);
        cpu_time.may_run_python |= process.may_run_python();
        self.short_threads.take(cpu_time, thread.name, &mut self.ledger, encoder);
        process.clock.iter_mut().for_each(|clock| clock.closed_ns += books.running_ns_at(time));
        let (until, is_polled, is_paused) = (books.counted_until(), books.is_polled(), books.is_paused());
        Some(LastThread { thread: thread.id, until, is_polled, is_paused })
    }

    fn end_thread(&mut self, tid: u32, time: u64, cpu_ns: Option<u64>, encoder: &mut EventEncoder) {
        let Some(pid) = self.tasks.threads.get(&tid).map(|thread| thread.pid) else { return };
        let has_parked = |process: &Process| process.parked.iter().any(|parked| parked.tid == tid);
        if self
            .tasks
            .processes
            .get(&pid)
            .is_some_and(|process| process.tids.len() == 1 || has_parked(process))
        {
            self.unpark(pid, encoder);
        }
        let last = self.close_books(tid, time, cpu_ns, encoder);
        let Some(process) = self.tasks.end_thread(tid, time, encoder) else { return };
        self.stacks.python.backward_callers.remove(&tid);
        self.forget_wishes(pid, time, encoder);
        if let Some((clock, last)) = process.clock.zip(last) {
            self.unfollowed.begin_exit(Exiting {
                pid,
                process: process.id,
                life: process.start..time,
                last,
                booked_ns: clock.closed_ns,
                charged_ns: clock.charged_ns,
                charged_at: time,
            });
        }
    }

    /// Ends the threads whose end was not seen, and closes the books of those that live on.
    pub(super) fn end_all(&mut self, end: u64, encoder: &mut EventEncoder) {
        let dead = self.tasks.threads.iter().filter(|(_, thread)| !is_alive(thread.pid)).map(|(&tid, _)| tid);
        Vec::from_iter(dead).into_iter().for_each(|tid| self.end_thread(tid, end, None, encoder));
        Vec::from_iter(self.tasks.processes.keys().copied())
            .into_iter()
            .for_each(|pid| self.unpark(pid, encoder));
        for tid in Vec::from_iter(self.tasks.threads.keys().copied()) {
            self.close_books(tid, end, None, encoder);
        }
    }

    /// For a process whose agent has just spoken.
    pub(super) fn note_if_outsider(&mut self, pid: u32) {
        let is_outsider =
            |process: &&Process| self.has_perf && !process.is_followed && process.parent.is_none();
        if let Some(process) = self.tasks.processes.get(&pid).filter(is_outsider)
            && self.program.is_none_or(|(program, _)| program != process.id)
        {
            remember(&mut self.outsiders, &process.name);
        }
    }

    pub(super) fn warn_of_unfollowed(&self, encoder: &mut EventEncoder) {
        let causes = [
            (
                &self.detached,
                "the kernel takes perf events from a program that is set-user-id or cannot be read",
            ),
            (&self.outsiders, "perf events do not reach a program that is started by a daemon"),
        ];
        for (programs, cause) in causes.into_iter().filter(|(programs, _)| !programs.is_empty()) {
            let programs = Vec::from_iter(programs.iter().map(String::as_str)).join(", ");
            encoder.interner.warn(format!(
                "{cause}: {programs}. There and in its children CPU time is polled, and has stacks only where the agent's timers run"
            ));
        }
    }
}

fn remember(programs: &mut BTreeSet<String>, name: &str) {
    if programs.len() < MAX_NAMED_PROGRAMS {
        programs.insert(format!("`{name}`"));
    }
}
