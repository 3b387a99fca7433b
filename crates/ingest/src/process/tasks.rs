//! The processes and threads of the program. Only the living and the just ended are kept.

use super::memory_events::MemoryEventWriter;
use super::pause_controller::PauseController;
use crate::input::{StackSample, path_from};
use crate::stacks::AddressSpace;
use crate::thread_times::{ProcessClock, Sampler, ThreadTimes};
use crate::time::{MILLISECOND, SECOND};
use rustc_hash::{FxHashMap, FxHashSet};

use std::collections::{BTreeSet, VecDeque};
use taut_recording::{self as model, Definition, EventEncoder, ProcessId, StringId, ThreadId, TrackId};

/// A thread's last regions are read after its end is, so it is remembered this long.
const MEMORY_NS: u64 = 2 * SECOND;
/// A program that ran longer than this without the agent did not just fail to start.
const START_UP_NS: u64 = 50 * MILLISECOND;
const MAX_NAMED_PROGRAMS: usize = 8;

pub struct Process {
    pub id: ProcessId,
    pub space: AddressSpace,
    pub tids: FxHashSet<u32>,
    pub deferred: Vec<DeferredSample>,
    pub memory_events: MemoryEventWriter,
    pub context_switches: u64,
    pub has_agent: bool,
    /// Perf events tell of it. Otherwise its threads are polled.
    pub is_followed: bool,
    /// It has begun another program, of whose code no record has told yet.
    pub is_in_exec: bool,
    /// None if its pid was that of a process just before, which it may really be.
    pub clock: Option<ProcessClock>,
    pub start: u64,
    pub parent: Option<ProcessId>,
    /// The kernel took its perf events away at an `exec`, or killed it just then. Polling it will tell which.
    pub may_be_detached: bool,
    pub image_start: u64,
    threads_made: u32,
    pub name: String,
}

impl Process {
    /// Whether its threads sample themselves when they run Python.
    pub fn may_run_python(&self) -> bool {
        self.has_agent && self.space.python.is_some()
    }
}

/// A sample that met an unknown address, and waits for the next listing of its process's code.
pub struct DeferredSample {
    pub pid: u32,
    pub tid: u32,
    /// None unless it weighs CPU time.
    pub sampler: Option<Sampler>,
    pub time: u64,
    pub sample: Box<StackSample>,
}

pub struct Thread {
    pub id: ThreadId,
    pub process: ProcessId,
    pub pid: u32,
    pub times: ThreadTimes,
    /// PyTorch launches the kernels of a backward pass from it.
    pub runs_backward_pass: bool,
    /// A bit for each chosen CPU event on which it takes its own samples.
    pub own_events: u64,
    start: u64,
    pub name: Option<StringId>,
}

#[derive(Clone, Copy)]
pub struct ThreadIdentity {
    pub thread: ThreadId,
    pub process: ProcessId,
    pub end: Option<u64>,
    pub runs_backward_pass: bool,
}

/// The thread that writes into a trace ring.
#[derive(Clone, Copy)]
pub struct RingOwner {
    pub identity: ThreadIdentity,
    pub image: u32,
    pub pid: u32,
    pub tid: u32,
    pub since: u64,
    pub track: TrackId,
    /// The thread belongs to Taut or to a vendor's tracing library, and not to the program.
    pub is_helper: bool,
}

impl Thread {
    fn identity(&self, end: Option<u64>) -> ThreadIdentity {
        ThreadIdentity {
            thread: self.id,
            process: self.process,
            end,
            runs_backward_pass: self.runs_backward_pass,
        }
    }
}

#[derive(Default)]
pub struct Tasks {
    pub processes: FxHashMap<u32, Process>,
    pub threads: FxHashMap<u32, Thread>,
    pub pauses: PauseController,
    ended: FxHashMap<u32, ThreadIdentity>,
    ended_order: VecDeque<(u64, u32)>,
    ended_processes: VecDeque<(u64, ProcessId)>,
    /// The address spaces of ended processes, in which the code of their last events must still be found.
    ended_spaces: FxHashMap<ProcessId, AddressSpace>,
    /// By process: when it last called `exec`, which ended whatever the image before had open.
    last_exec: FxHashMap<ProcessId, u64>,
    expects_agent: bool,
    without_agent: BTreeSet<String>,
}

impl Tasks {
    pub fn new(expects_agent: bool, pauses: PauseController) -> Self {
        Self { expects_agent, pauses, ..Self::default() }
    }

    /// A new one is a fork of `parent`.
    pub fn process(
        &mut self,
        pid: u32,
        parent: Option<u32>,
        time: u64,
        encoder: &mut EventEncoder,
    ) -> &mut Process {
        if !self.processes.contains_key(&pid) {
            let parent = parent.and_then(|parent| self.processes.get(&parent));
            let process = Process {
                id: encoder.interner.define(model::Process {
                    pid,
                    parent: parent.map(|parent| parent.id),
                    start: time,
                }),
                space: parent.map(|parent| parent.space.forked(time)).unwrap_or_default(),
                tids: FxHashSet::default(),
                deferred: Vec::new(),
                memory_events: Default::default(),
                context_switches: 0,
                has_agent: parent.is_some_and(|parent| parent.has_agent),
                is_followed: false,
                is_in_exec: false,
                clock: (parent.is_some() || !self.ended.contains_key(&pid)).then(|| ProcessClock::new(time)),
                start: time,
                parent: parent.map(|parent| parent.id),
                may_be_detached: false,
                image_start: time,
                threads_made: 0,
                name: parent.map(|parent| parent.name.clone()).unwrap_or_default(),
            };
            self.pauses.add_process(process.id, pid, process.parent);
            self.processes.insert(pid, process);
        }
        self.processes.get_mut(&pid).expect("it was just put there")
    }

    /// Whatever first mentions a thread defines it, since the record of its birth can be lost.
    pub fn thread(&mut self, pid: u32, tid: u32, time: u64, encoder: &mut EventEncoder) -> &mut Thread {
        if !self.threads.contains_key(&tid) {
            let process = self.process(pid, None, time, encoder);
            let id = encoder.interner.define(model::Thread {
                process: process.id,
                tid,
                index: process.threads_made,
                start: time,
            });
            process.threads_made += 1;
            process.tids.insert(tid);
            let (is_polled, may_run_python) = (!process.is_followed, process.may_run_python());
            let process = process.id;
            let mut times = ThreadTimes::new(id, time, self.pauses.of(process).goes_on(), is_polled);
            times.cpu_time.may_run_python = may_run_python;
            let thread = Thread {
                id,
                process,
                pid,
                times,
                runs_backward_pass: false,
                own_events: 0,
                start: time,
                name: None,
            };
            self.threads.insert(tid, thread);
        }
        self.threads.get_mut(&tid).expect("it was just put there")
    }

    pub fn rename(&mut self, tid: u32, name: StringId, encoder: &mut EventEncoder) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.name != Some(name)) {
            thread.name = Some(name);
            encoder.interner.note(Definition::ThreadName { thread: thread.id, name });
        }
    }

    pub fn inherit_name(&mut self, tid: u32, parent_tid: u32, encoder: &mut EventEncoder) {
        if let Some(name) = self.threads.get(&parent_tid).and_then(|parent| parent.name) {
            self.rename(tid, name, encoder);
        }
    }

    /// `arguments` are each ended by a zero.
    pub fn set_command(&mut self, pid: u32, arguments: &[u8], rank: Option<u32>, encoder: &mut EventEncoder) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let arguments = arguments.strip_suffix(&[0]).unwrap_or(arguments).split(|&byte| byte == 0);
        let program = path_from(arguments.clone().next().unwrap_or_default());
        process.name = program.file_name().unwrap_or_default().display().to_string();
        let command = encoder.interner.command(&model::command_line(arguments));
        encoder.interner.note(Definition::Command { process: process.id, command, rank });
    }

    /// Returns the threads that the `exec` did away with.
    pub fn exec(&mut self, pid: u32, time: u64, encoder: &mut EventEncoder) -> Vec<u32> {
        self.end_image(pid, time);
        let process = self.process(pid, None, time, encoder);
        (process.space, process.has_agent, process.image_start) = (AddressSpace::default(), false, time);
        encoder.interner.note(Definition::Exec { process: process.id, time });
        let (id, others) = (process.id, process.tids.iter().copied().filter(|&tid| tid != pid).collect());
        self.last_exec.insert(id, time);
        others
    }

    fn end_image(&mut self, pid: u32, time: u64) {
        let Some(process) =
            self.processes.get(&pid).filter(|process| self.expects_agent && !process.has_agent)
        else {
            return;
        };
        let is_static = process.space.is_static();
        if (is_static || time.saturating_sub(process.image_start) > START_UP_NS)
            && self.without_agent.len() < MAX_NAMED_PROGRAMS
        {
            let why = process.space.reason_for_no_agent();
            self.without_agent.insert(format!("`{}` ({why})", process.name));
        }
    }

    /// The thread's `ThreadTimes` must have been closed. Returns its process too, if that was its last thread.
    pub fn end_thread(&mut self, tid: u32, time: u64, encoder: &mut EventEncoder) -> Option<Process> {
        let thread = self.threads.remove(&tid)?;
        encoder.interner.note(Definition::ThreadEnd { thread: thread.id, time });
        self.ended.insert(tid, thread.identity(Some(time)));
        self.ended_order.push_back((time, tid));
        let process = self.processes.get_mut(&thread.pid)?;
        process.tids.remove(&tid);
        if !process.tids.is_empty() {
            return None;
        }
        encoder.interner.note(Definition::ProcessEnd { process: thread.process, time });
        self.ended_processes.push_back((time, thread.process));
        self.ended_spaces.insert(thread.process, process.space.clone());
        self.end_image(thread.pid, time);
        self.processes.remove(&thread.pid)
    }

    pub fn space(&self, pid: u32, process: ProcessId) -> Option<&AddressSpace> {
        self.ended_spaces.get(&process).or_else(|| Some(&self.processes.get(&pid)?.space))
    }

    /// Whether the kernel samples the process, as far as the records that have been applied tell.
    pub fn perf_follows(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.is_followed)
    }

    pub fn has_just_ended(&self, tid: u32) -> bool {
        self.ended.contains_key(&tid)
    }

    /// The thread that had this id at `time`, a moment ago.
    pub fn identify(&mut self, pid: u32, tid: u32, time: u64, encoder: &mut EventEncoder) -> ThreadIdentity {
        let is_living = self.threads.get(&tid).is_some_and(|thread| thread.start <= time);
        match self.ended.get(&tid) {
            Some(&ended) if !is_living => ended,
            _ => self.thread(pid, tid, time, encoder).identity(None),
        }
    }

    /// When the work that a thread began at `since` was cut short, by its end or by an `exec`.
    pub fn interruption(&self, tid: u32, identity: ThreadIdentity, since: u64) -> Option<u64> {
        let end =
            self.ended.get(&tid).filter(|ended| ended.thread == identity.thread).and_then(|ended| ended.end);
        let exec = self.last_exec.get(&identity.process).copied().filter(|&exec| exec > since);
        end.into_iter().chain(identity.end).chain(exec).min()
    }

    /// Returns the processes, with their ends, of which nothing more can arrive.
    pub fn forget_before(&mut self, now: u64) -> Vec<(u64, ProcessId)> {
        let is_old = |time: u64| time.saturating_add(MEMORY_NS) < now;
        while let Some((time, tid)) = self.ended_order.pop_front_if(|(time, _)| is_old(*time)) {
            if self.ended.get(&tid).is_some_and(|ended| ended.end == Some(time)) {
                self.ended.remove(&tid);
            }
        }
        let forgotten: Vec<_> =
            std::iter::from_fn(|| self.ended_processes.pop_front_if(|(time, _)| is_old(*time))).collect();
        for &(_, process) in &forgotten {
            self.last_exec.remove(&process);
            self.ended_spaces.remove(&process);
            self.pauses.forget(process);
        }
        forgotten
    }

    pub fn finish(&mut self, now: u64, has_ended: bool, encoder: &mut EventEncoder) {
        let living: Vec<_> = self.processes.keys().copied().collect();
        living.iter().for_each(|&pid| self.end_image(pid, now));
        let names: BTreeSet<_> =
            self.processes.values().map(|process| format!("`{}`", process.name)).collect();
        if has_ended && !names.is_empty() {
            let names = Vec::from_iter(names.into_iter().take(MAX_NAMED_PROGRAMS)).join(", ");
            encoder.interner.warn(format!("{names} outlived the program; the recording stops where the program ended. --wait-for-descendants goes on until they end"));
        }
        self.pauses.finish(&encoder.interner);
        if !self.without_agent.is_empty() {
            let programs = Vec::from_iter(self.without_agent.iter().map(String::as_str)).join(", ");
            encoder.interner.warn(format!(
                "the agent did not run in {programs}, so regions, traced calls, CUDA work and timer samples are missing there"
            ));
        }
    }
}
