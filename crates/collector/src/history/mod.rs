//! Applies observations, in the order of their times, to what is known of the program.

mod adopting;
mod gating;
mod sampling;

use crate::clock;
use crate::component::Config;
use crate::gate::Gate;
use crate::observation::{Observation, What};
use crate::python::{Root, Threads};
use crate::schedule::{BLOCKED_STACKS, Ledger, Polling, Waits, list_maps};
use crate::stacks::Stacks;
use crate::tasks::{Tasks, is_alive};
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{AUTOGRAD_THREAD, Activity, LocationId, MetricId, Writer};
use taut_wire::python::Interpreter;

/// Where samples and switches come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    PerfWithKernel,
    PerfUserOnly,
    Polling,
}

pub struct History {
    pub tasks: Tasks,
    pub stacks: Stacks,
    /// Samples by address, kept only for causal experiments.
    pub tally: Option<FxHashMap<LocationId, u32>>,
    ledger: Ledger,
    waits: Waits,
    wants_wait_stacks: bool,
    polling: Option<Polling>,
    /// For each chosen CPU event.
    event_metrics: Vec<MetricId>,
    /// Later than the last watermark, so something that led to them may be yet to come.
    pending: Vec<Observation>,
    /// No record tells of each new mapping, so an unknown address is worth a look in `/proc`.
    may_miss_maps: bool,
    wanting_maps: FxHashSet<u32>,
    wanting_commands: Vec<u32>,
    may_have_missed_ends: bool,
    was_throttled: bool,
    /// The program ran before Taut did.
    is_attached: bool,
}

impl History {
    pub fn new(
        config: &Config,
        sight: Sight,
        period_ns: Option<u64>,
        event_metrics: Vec<MetricId>,
        gate: Gate,
        writer: &mut Writer,
    ) -> Self {
        let stacks = Stacks::new(config, writer);
        let is_polling = sight == Sight::Polling;
        let is_blind_to_kernel = sight == Sight::PerfUserOnly && period_ns.is_some();
        let unsampled = writer.stack(None, stacks.markers.unsampled);
        let ledger = Ledger {
            slack_ns: period_ns.map_or(Ledger::TIMER_SLACK_NS, |period| {
                period + if is_polling { Ledger::TIMER_SLACK_NS } else { 0 }
            }),
            unclaimed: if is_blind_to_kernel { writer.stack(None, stacks.markers.kernel) } else { unsampled },
            unsampled,
            unknown: writer.stack(None, stacks.markers.unknown),
            look_gap_ns: Ledger::FIRST_LOOK_GAP_NS,
            is_estimated: is_polling,
            left_over_ns: 0,
        };
        Self {
            tasks: Tasks::new(config.is_on(&crate::arena::COMPONENT), gate),
            stacks,
            tally: None,
            ledger,
            waits: Waits::default(),
            wants_wait_stacks: config.is_on(&BLOCKED_STACKS),
            polling: is_polling.then(Polling::default),
            event_metrics,
            pending: Vec::new(),
            may_miss_maps: is_polling,
            wanting_maps: FxHashSet::default(),
            wanting_commands: Vec::new(),
            may_have_missed_ends: false,
            was_throttled: false,
            is_attached: false,
        }
    }

    pub fn advance(&mut self, observations: Vec<Observation>, watermark: u64, writer: &mut Writer) {
        let mut due = std::mem::take(&mut self.pending);
        due.extend(observations);
        due.sort_by_key(|observation| observation.time);
        self.pending = due.split_off(due.partition_point(|observation| observation.time <= watermark));
        due.into_iter().for_each(|observation| self.apply(observation, writer));
        self.stacks.modules.evict();
        self.stacks.lines.exchange(writer);
    }

    /// Reads from `/proc` what no record tells.
    pub fn look_around(&mut self, writer: &mut Writer) {
        for pid in std::mem::take(&mut self.wanting_commands) {
            if self.tasks.processes.get(&pid).is_some_and(|process| !process.has_agent)
                && let Some(command) =
                    std::fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|bytes| !bytes.is_empty())
            {
                self.tasks.set_command(pid, &command, None, writer);
            }
        }
        let is_due = |pid: &u32| {
            self.tasks.processes.get(pid).is_none_or(|process| process.space.may_be_out_of_date(clock::now()))
        };
        self.pending.extend(self.wanting_maps.extract_if(is_due).filter_map(list_maps));
        if std::mem::take(&mut self.may_have_missed_ends) {
            let gone = self.tasks.threads.iter().filter(|(tid, _)| !is_alive(**tid));
            let ended =
                |pid, tid| Observation { time: clock::now(), pid, tid, what: What::Ended { cpu_ns: None } };
            self.pending.extend(gone.map(|(&tid, thread)| ended(thread.pid, tid)));
        }
        if !self.waits.is_due(clock::now(), &mut self.ledger) {
            return;
        }
        if let Some(polling) = &mut self.polling {
            self.pending.extend(polling.discover(&self.tasks));
            let stacks = self.wants_wait_stacks.then_some(&mut self.stacks);
            self.pending.extend(polling.visit(&mut self.tasks, &self.ledger, stacks, writer));
        } else {
            self.pending.extend(self.waits.look(&self.tasks, &self.ledger, &mut self.stacks, writer));
        }
    }

    pub fn checkpoint(&mut self, watermark: u64, writer: &mut Writer) {
        for thread in self.tasks.threads.values_mut() {
            let time = if self.polling.is_some() { thread.books.polled.until } else { watermark };
            thread.books.checkpoint(time, &self.ledger, writer);
        }
    }

    pub fn finish(&mut self, end: u64, has_ended: bool, writer: &mut Writer) {
        self.pending
            .retain(|observation| !matches!(observation.what, What::Alarm { .. }) || observation.time <= end);
        self.advance(Vec::new(), u64::MAX, writer);
        let dead: Vec<_> = self
            .tasks
            .threads
            .iter()
            .filter(|(_, thread)| !is_alive(thread.pid))
            .map(|(&tid, _)| tid)
            .collect();
        dead.into_iter().for_each(|tid| self.end_thread(tid, end, None, writer));
        let living: Vec<_> = self.tasks.threads.keys().copied().collect();
        living.into_iter().for_each(|tid| self.close_books(tid, end, None, writer));
        let pids: Vec<_> = self.tasks.processes.keys().copied().collect();
        pids.into_iter().for_each(|pid| self.unpark_living(pid, writer));
        self.tasks.finish(end, has_ended, writer);
    }

    fn apply(&mut self, observation: Observation, writer: &mut Writer) {
        let Observation { time, pid, tid, .. } = observation;
        match observation.what {
            What::Lost { count, are_samples } => self.note_loss(count, are_samples, time, writer),
            What::Throttled if !std::mem::replace(&mut self.was_throttled, true) => {
                writer.warn("the kernel throttled sampling, so some CPU time has no stack. Lower --freq, or lengthen the period");
            }
            What::Throttled => {}
            What::Alarm { shuts } => self.sound_alarm(shuts, time, writer),
            // The kernel has no ids for a task that has been reaped.
            _ if (pid as i32) <= 0 || (tid as i32) <= 0 => {}
            What::Born { parent } => self.bear(pid, tid, parent, time, writer),
            What::Ended { cpu_ns } => self.end_thread(tid, time, cpu_ns, writer),
            What::Exec { name } => {
                self.exec(pid, time, writer);
                self.tasks.set_command(pid, &name, None, writer);
                self.tasks.rename(pid, writer.string_from_bytes(&name), writer);
                self.wanting_commands.push(pid);
            }
            What::Renamed { name } => {
                self.tasks.rename(tid, writer.string_from_bytes(&name), writer);
                self.tasks.threads.entry(tid).and_modify(|thread| {
                    thread.runs_backward_pass = name.starts_with(AUTOGRAD_THREAD.as_bytes())
                });
            }
            What::ReturnSite(site) => self
                .tasks
                .process(pid, None, time, writer)
                .space
                .detours_mut()
                .add_thunk(site.thunk, site.address),
            What::Stubs(stubs) => {
                if let Some(origins) = self.stacks.stub_origins.get(&stubs.order) {
                    self.tasks.process(pid, None, time, writer).space.detours_mut().add_stubs(
                        stubs.start,
                        stubs.bias,
                        origins.clone(),
                    );
                }
            }
            What::PythonRoot(root) => {
                let interpreter = Interpreter::new(root.minor, root.code_type);
                self.tasks.process(pid, None, time, writer).space.python =
                    interpreter.map(|interpreter| Root::new(interpreter, Threads::Oldest(root.state)).into());
            }
            What::Freed { address } => {
                let process = self.tasks.process(pid, None, time, writer);
                process.managed.free(process.id, time, address, writer);
            }
            What::Switch(switch) => self.switch(pid, switch, writer),
            What::AgentLoaded { parent, command, rank } => {
                if self.polling.is_some()
                    && self.tasks.processes.get(&pid).is_some_and(|process| process.has_agent)
                {
                    self.exec(pid, time, writer);
                }
                self.welcome_agent(pid, parent, time, writer);
                self.tasks.set_command(pid, &command, rank, writer);
                rank.inspect(|&rank| self.choose_rank(pid, rank, time, writer));
            }
            What::AgentForked { parent } => self.welcome_agent(pid, parent, time, writer),
            What::Mapped(mapping) => {
                let region = self.stacks.modules.region(pid, time, &mapping, writer);
                let space = &mut self.tasks.process(pid, None, time, writer).space;
                space.map(region);
                self.stacks.find_python(space);
            }
            What::Maps(mappings) => {
                if let Some(process) = self.tasks.processes.get_mut(&pid) {
                    process.space.replace(&mappings, pid, time, &mut self.stacks.modules, writer);
                    self.stacks.find_python(&mut process.space);
                    self.unpark_living(pid, writer);
                }
            }
            What::SwitchedIn { cpu } => {
                self.tasks.thread(pid, tid, time, writer).books.change(
                    time,
                    Some(Activity::Running),
                    cpu,
                    &self.ledger,
                    writer,
                );
            }
            What::SwitchedOut { was_preempted } => self.switch_out(pid, tid, was_preempted, time, writer),
            What::Sampled(sample) => self.take_sample(pid, tid, time, sample, writer),
            What::CaughtWaiting { since, stack, quality } => {
                self.tasks
                    .threads
                    .get_mut(&tid)
                    .into_iter()
                    .for_each(|thread| thread.books.catch_waiting(since, stack, quality));
            }
        }
    }

    fn bear(&mut self, pid: u32, tid: u32, parent: Option<(u32, u32)>, time: u64, writer: &mut Writer) {
        let is_polling = self.polling.is_some();
        if (is_polling || self.is_attached)
            && (self.tasks.threads.contains_key(&tid) || parent.is_some() && self.tasks.has_just_ended(tid))
        {
            return;
        }
        // The id is in use again, and the end of its last holder was lost.
        self.end_thread(tid, time, None, writer);
        let process = self.tasks.process(pid, parent.map(|(pid, _)| pid), time, writer);
        if is_polling && process.tids.is_empty() {
            process.has_agent = false;
            self.wanting_commands.push(pid);
        }
        let books = &mut self.tasks.thread(pid, tid, time, writer).books;
        if !is_polling {
            books.change(time, Some(Activity::Runnable), 0, &self.ledger, writer);
        }
        self.tasks.inherit_name(tid, parent.map_or(pid, |(_, tid)| tid), writer);
    }

    fn welcome_agent(&mut self, pid: u32, parent: u32, time: u64, writer: &mut Writer) {
        self.tasks.process(pid, Some(parent), time, writer).has_agent = true;
        self.tasks.thread(pid, pid, time, writer);
    }

    fn exec(&mut self, pid: u32, time: u64, writer: &mut Writer) {
        self.unpark_living(pid, writer);
        self.leave_regions(pid, time, writer);
        let others = self.tasks.exec(pid, time, writer);
        let books = &mut self.tasks.thread(pid, pid, time, writer).books;
        books.samples_itself = false;
        if self.polling.is_none() && books.activity() != Some(Activity::Running) {
            books.change(time, Some(Activity::Running), 0, &self.ledger, writer);
        }
        others.into_iter().for_each(|tid| self.end_thread(tid, time, None, writer));
    }

    fn switch_out(&mut self, pid: u32, tid: u32, was_preempted: bool, time: u64, writer: &mut Writer) {
        let Some(thread) = self.tasks.threads.get_mut(&tid) else { return };
        let activity = if was_preempted { Activity::Runnable } else { Activity::Blocked };
        thread.books.change(time, Some(activity), 0, &self.ledger, writer);
        if !was_preempted && self.wants_wait_stacks {
            self.waits.note_blocked(tid);
        }
        self.tasks.processes.entry(pid).and_modify(|process| process.context_switches += 1);
    }

    fn close_books(&mut self, tid: u32, time: u64, cpu_ns: Option<u64>, writer: &mut Writer) {
        let Some(books) = self.tasks.threads.get_mut(&tid).map(|thread| &mut thread.books) else { return };
        let known_until = if self.polling.is_some() {
            Polling::settle(books, time, cpu_ns, &self.ledger, writer)
        } else {
            time
        };
        books.close(known_until, &mut self.ledger, writer);
    }

    fn end_thread(&mut self, tid: u32, time: u64, cpu_ns: Option<u64>, writer: &mut Writer) {
        self.close_books(tid, time, cpu_ns, writer);
        let Some(pid) = self.tasks.threads.get(&tid).map(|thread| thread.pid) else { return };
        if let Some(mut process) = self.tasks.end_thread(tid, time, writer) {
            sampling::unpark(&mut process, &mut self.stacks, &self.event_metrics, writer);
            self.stacks.python.backward_callers.remove(&tid);
            self.forget_wishes(pid, time, writer);
        }
    }

    fn note_loss(&mut self, count: u64, are_samples: bool, time: u64, writer: &mut Writer) {
        if count == 0 {
            return;
        }
        let what = if are_samples { "samples" } else { "context switches and records of processes" };
        writer.lose(&format!("{what} that the kernel dropped (raise `ulimit -l`, or lower --freq)"), count);
        self.tasks.threads.values_mut().for_each(|thread| thread.books.distrust(time));
        self.may_miss_maps |= !are_samples;
        self.may_have_missed_ends |= !are_samples;
    }
}
