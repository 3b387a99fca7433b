//! The starts and ends of threads and processes, and which of them perf events follow.

use super::ProcessTracker;
use crate::memory::MemoryChange;
use crate::process::{PauseCause, Process};
use crate::settings::{SchedulerSource, Settings};
use std::collections::BTreeSet;
use taut_recording::{Activity, EventEncoder, ProcessId};

const MAX_NAMED_PROGRAMS: usize = 8;

#[derive(Default)]
pub struct Lifecycle {
    pub has_perf: bool,
    is_attached: bool,
    /// The first process and its launch, unless Taut attached.
    pub program: Option<(ProcessId, u64)>,
    /// The processes whose command lines are to be read from `/proc`.
    pub wanting_commands: Vec<u32>,
    pub may_have_missed_ends: bool,
    /// The programs from which the kernel took perf events away.
    detached: BTreeSet<String>,
    /// The programs that have the agent, and never had perf events.
    outsiders: BTreeSet<String>,
}

impl Lifecycle {
    pub fn new(settings: &Settings) -> Self {
        let has_perf = settings.scheduler_source != SchedulerSource::Polling;
        Self { has_perf, is_attached: settings.is_attached, ..Self::default() }
    }

    pub fn warn_of_unfollowed(&self, encoder: &mut EventEncoder) {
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

impl ProcessTracker {
    /// For the kernel's record of a new thread.
    pub(super) fn on_thread_start(
        &mut self,
        pid: u32,
        tid: u32,
        parent: (u32, u32),
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        if self.lifecycle.is_attached
            && (self.tasks.threads.contains_key(&tid) || self.tasks.has_just_ended(tid))
        {
            return;
        }
        // If the id is in use, the end of its last holder was lost.
        self.end_thread(tid, time, None, encoder);
        self.tasks.process(pid, Some(parent.0), time, encoder);
        self.scheduler.set_followed(&mut self.tasks, pid, true, time, encoder);
        let times = &mut self.tasks.thread(pid, tid, time, encoder).times;
        times.change(time, Some(Activity::Runnable), 0, &mut self.scheduler.accounting, encoder);
        self.tasks.inherit_name(tid, parent.1, encoder);
    }

    /// For a thread that the agent announces, or that is found in `/proc` with its parent. Either may come first.
    pub(super) fn on_thread_found(
        &mut self,
        pid: u32,
        tid: u32,
        parent: Option<(u32, u32)>,
        has_called_exec: bool,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        if self.tasks.threads.contains_key(&tid) || parent.is_some() && self.tasks.has_just_ended(tid) {
            return;
        }
        let process = self.tasks.process(pid, parent.map(|(pid, _)| pid), time, encoder);
        if process.tids.is_empty() {
            // A fork that bypasses libc has its parent's agent, which then does not announce it.
            process.has_agent &= !has_called_exec;
            self.lifecycle.wanting_commands.push(pid);
        }
        self.tasks.thread(pid, tid, time, encoder);
        self.tasks.inherit_name(tid, parent.map_or(pid, |(_, tid)| tid), encoder);
    }

    pub(super) fn on_agent_start(&mut self, pid: u32, parent: u32, time: u64, encoder: &mut EventEncoder) {
        self.tasks.process(pid, Some(parent), time, encoder).has_agent = true;
        self.tasks.thread(pid, pid, time, encoder);
    }

    pub(super) fn on_agent_loaded(
        &mut self,
        pid: u32,
        parent: u32,
        command: &[u8],
        rank: Option<u32>,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        // Without perf events, a second agent in one process is the only sign of an `exec`.
        if self.tasks.processes.get(&pid).is_some_and(|process| process.has_agent && !process.is_followed) {
            self.replace_image(pid, time, encoder);
        }
        self.on_agent_start(pid, parent, time, encoder);
        self.tasks.set_command(pid, command, rank, encoder);
        let (process, lifecycle) = (&self.tasks.processes[&pid], &mut self.lifecycle);
        let is_program = lifecycle.program.is_some_and(|(program, _)| program == process.id);
        if lifecycle.has_perf && !process.is_followed && process.parent.is_none() && !is_program {
            remember(&mut lifecycle.outsiders, &process.name);
        }
        self.note_rank(pid, rank, time, encoder);
    }

    pub(super) fn note_rank(&mut self, pid: u32, rank: Option<u32>, time: u64, encoder: &mut EventEncoder) {
        if let Some((process, rank)) = self.tasks.processes.get(&pid).zip(rank) {
            self.pause_or_resume(PauseCause::Rank { process: process.id, rank }, time, encoder);
        }
    }

    /// For the kernel's record of an `exec`.
    pub(super) fn on_exec(&mut self, pid: u32, name: &[u8], time: u64, encoder: &mut EventEncoder) {
        self.scheduler.set_followed(&mut self.tasks, pid, true, time, encoder);
        self.tasks.process(pid, None, time, encoder).is_in_exec = true;
        self.replace_image(pid, time, encoder);
        self.tasks.set_command(pid, name, None, encoder);
        self.tasks.rename(pid, encoder.interner.string_from_bytes(name), encoder);
        self.lifecycle.wanting_commands.push(pid);
    }

    fn replace_image(&mut self, pid: u32, time: u64, encoder: &mut EventEncoder) {
        self.sample_writer().write_deferred(pid, encoder);
        let process = self.tasks.process(pid, None, time, encoder);
        self.stacks.end_image(&process.space, &process.name, &encoder.interner);
        let process = process.id;
        self.pause_or_resume(PauseCause::Exec(process), time, encoder);
        self.memory.add(time, process, MemoryChange::ImageEnd);
        let others = self.tasks.exec(pid, time, encoder);
        let thread = self.tasks.thread(pid, pid, time, encoder);
        thread.own_events = 0;
        let (times, accounting) = (&mut thread.times, &mut self.scheduler.accounting);
        times.cpu_time.exec(accounting, encoder);
        if !times.is_polled() && times.activity() != Some(Activity::Running) {
            times.change(time, Some(Activity::Running), 0, accounting, encoder);
        }
        others.into_iter().for_each(|tid| self.end_thread(tid, time, None, encoder));
    }

    /// The kernel takes perf events from a program that is set-user-id or cannot be read, and records that as an exit.
    /// Such a record comes in the middle of the `exec`, before any of the new code is mapped.
    pub(super) fn on_thread_end(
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
        (process.is_in_exec, process.may_be_detached) = (false, true);
        self.scheduler.set_followed(&mut self.tasks, pid, false, time, encoder);
    }

    /// For a process that has just been polled, and so was not killed in its `exec`.
    pub(super) fn note_if_detached(&mut self, pid: u32) {
        if let Some(process) = self.tasks.processes.get_mut(&pid)
            && std::mem::take(&mut process.may_be_detached)
        {
            remember(&mut self.lifecycle.detached, &process.name);
        }
    }

    fn end_thread(&mut self, tid: u32, time: u64, cpu_ns: Option<u64>, encoder: &mut EventEncoder) {
        let Some(pid) = self.tasks.threads.get(&tid).map(|thread| thread.pid) else { return };
        let cannot_wait = |process: &Process| {
            process.tids.len() == 1 || process.deferred.iter().any(|deferred| deferred.tid == tid)
        };
        if self.tasks.processes.get(&pid).is_some_and(cannot_wait) {
            self.sample_writer().write_deferred(pid, encoder);
        }
        let last = self.scheduler.close_thread(&mut self.tasks, tid, time, cpu_ns, encoder);
        let Some(process) = self.tasks.end_thread(tid, time, encoder) else { return };
        self.stacks.python.backward_callers.remove(&pid);
        self.stacks.end_image(&process.space, &process.name, &encoder.interner);
        self.memory.add(time, process.id, MemoryChange::ImageEnd);
        self.pause_or_resume(PauseCause::Exit(process.id), time, encoder);
        if let Some(last) = last {
            self.scheduler.begin_exit(pid, &process, last, time);
        }
    }

    /// Ends the threads whose end was not seen, and writes the last states of those that live on.
    pub(super) fn end_all(&mut self, end: u64, is_alive: impl Fn(u32) -> bool, encoder: &mut EventEncoder) {
        let dead = self.tasks.threads.iter().filter(|(_, thread)| !is_alive(thread.pid)).map(|(&tid, _)| tid);
        Vec::from_iter(dead).into_iter().for_each(|tid| self.end_thread(tid, end, None, encoder));
        for pid in Vec::from_iter(self.tasks.processes.keys().copied()) {
            self.sample_writer().write_deferred(pid, encoder);
            let process = &self.tasks.processes[&pid];
            self.stacks.end_image(&process.space, &process.name, &encoder.interner);
        }
        for tid in Vec::from_iter(self.tasks.threads.keys().copied()) {
            self.scheduler.close_thread(&mut self.tasks, tid, end, None, encoder);
        }
    }
}
