//! Applies observations, in the order of their times, to what is known of the program.

mod adopting;
mod gating;
mod lives;
mod losses;
mod sampling;
mod switches;
mod totals;

use crate::clock;
use crate::component::Config;
use crate::gate::Gate;
use crate::launch::Ending;
use crate::observation::{Observation, What};
use crate::python::{Root, Threads};
use crate::schedule::{
    BLOCKED_STACKS, Ledger, MarkerStacks, Polling, ShortThreads, Unfollowed, Waits, list_maps,
};
use crate::stacks::Stacks;
use crate::tasks::{Tasks, is_alive};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use taut_recording::{AUTOGRAD_THREAD, Event, EventEncoder, LocationId, MetricId};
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
    polling: Polling,
    short_threads: ShortThreads,
    unfollowed: Unfollowed,
    has_perf: bool,
    /// The first process and its launch, unless Taut attached.
    program: Option<(taut_recording::ProcessId, u64)>,
    /// The programs from which the kernel took perf events away, and those that never had them.
    detached: BTreeSet<String>,
    outsiders: BTreeSet<String>,
    /// Up to when observations have been applied.
    watermark: u64,
    /// Up to when records of switches have been lost.
    switches_lost_until: u64,
    skipped_samples: u64,
    /// For each chosen CPU event.
    event_metrics: Vec<MetricId>,
    /// Later than the last watermark, so something that led to them may be yet to come.
    pending: Vec<Observation>,
    /// Records of mappings were lost, so an unknown address is worth a look in `/proc`.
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
        encoder: &mut EventEncoder,
    ) -> Self {
        let stacks = Stacks::new(config, encoder);
        let [kernel, unsampled, unknown] =
            [stacks.markers.kernel, stacks.markers.unsampled, stacks.markers.unknown]
                .map(|marker| encoder.interner.stack(None, marker));
        let ledger =
            Ledger::new(MarkerStacks { kernel, unsampled, unknown }, period_ns, sight == Sight::PerfUserOnly);
        Self {
            tasks: Tasks::new(config.is_on(&crate::arena::COMPONENT), gate),
            stacks,
            tally: None,
            ledger,
            waits: Waits::default(),
            wants_wait_stacks: config.is_on(&BLOCKED_STACKS),
            polling: Polling::default(),
            short_threads: ShortThreads::default(),
            unfollowed: Unfollowed::default(),
            has_perf: sight != Sight::Polling,
            program: None,
            detached: BTreeSet::new(),
            outsiders: BTreeSet::new(),
            watermark: 0,
            switches_lost_until: 0,
            skipped_samples: 0,
            event_metrics,
            pending: Vec::new(),
            may_miss_maps: false,
            wanting_maps: FxHashSet::default(),
            wanting_commands: Vec::new(),
            may_have_missed_ends: false,
            was_throttled: false,
            is_attached: false,
        }
    }

    pub fn advance(&mut self, observations: Vec<Observation>, watermark: u64, encoder: &mut EventEncoder) {
        let mut due = std::mem::take(&mut self.pending);
        due.extend(observations);
        due.sort_by_key(|observation| observation.time);
        self.pending = due.split_off(due.partition_point(|observation| observation.time <= watermark));
        due.into_iter().for_each(|observation| self.apply(observation, encoder));
        self.watermark = watermark;
        self.stacks.modules.evict();
        self.stacks.lines.exchange(encoder);
    }

    /// Reads from `/proc` what no record tells.
    pub fn look_around(&mut self, encoder: &mut EventEncoder) {
        for pid in std::mem::take(&mut self.wanting_commands) {
            if self.tasks.processes.get(&pid).is_some_and(|process| !process.has_agent)
                && let Some(command) =
                    std::fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|bytes| !bytes.is_empty())
            {
                self.tasks.set_command(pid, &command, None, encoder);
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
        self.pending.extend(self.polling.discover(&self.tasks));
        let stacks = self.wants_wait_stacks.then_some(&mut self.stacks);
        self.pending.extend(self.polling.visit(&self.tasks, stacks, encoder));
        self.pending.extend(self.waits.look(&self.tasks, &self.ledger, &mut self.stacks, encoder));
        self.read_clocks(encoder);
    }

    pub fn checkpoint(&mut self, encoder: &mut EventEncoder) {
        let cuts_waits = !encoder.keeps_events();
        for thread in self.tasks.threads.values_mut() {
            thread.books.checkpoint(self.watermark, cuts_waits, &mut self.ledger, encoder);
        }
        self.short_threads.settle(&mut self.ledger, encoder);
        self.note_skipped_samples(encoder);
    }

    /// The waits that go on, for a recording that stops here.
    pub fn open_waits(&self) -> impl Iterator<Item = Event> {
        self.tasks.threads.values().flat_map(|thread| thread.books.open_wait(self.watermark, &self.ledger))
    }

    pub fn finish(&mut self, ending: &Ending, encoder: &mut EventEncoder) {
        let end = ending.time;
        self.pending
            .retain(|observation| !matches!(observation.what, What::Alarm { .. }) || observation.time <= end);
        self.advance(Vec::new(), u64::MAX, encoder);
        self.end_all(end, encoder);
        self.short_threads.settle(&mut self.ledger, encoder);
        self.note_skipped_samples(encoder);
        self.reconcile_run(ending, encoder);
        self.warn_of_unfollowed(encoder);
        self.tasks.finish(end, ending.exit != taut_recording::Exit::Unknown, encoder);
    }

    fn apply(&mut self, observation: Observation, encoder: &mut EventEncoder) {
        let Observation { time, pid, tid, .. } = observation;
        match observation.what {
            What::Lost { count, records } => self.note_loss(count, records, encoder),
            What::Gap { cpu, until, records } => self.note_gap(cpu, time..until, records, encoder),
            What::Throttled { cpu, until } => self.note_throttling(cpu, time, until, encoder),
            What::Burst { period_ns: Some(period_ns) } => self.ledger.burst = (time..u64::MAX, period_ns),
            What::Burst { period_ns: None } => self.ledger.burst.0.end = time,
            What::Alarm { shuts } => self.sound_alarm(shuts, time, encoder),
            // The kernel has no ids for a task that has been reaped.
            _ if (pid as i32) <= 0 || (tid as i32) <= 0 => {}
            What::Born { parent: Some(parent) } => self.bear(pid, tid, parent, time, encoder),
            What::Born { parent: None } => self.find(pid, tid, None, time, encoder),
            What::Found { parent } => self.find(pid, tid, Some(parent), time, encoder),
            What::Ended { cpu_ns } => self.end_or_detach(pid, tid, time, cpu_ns, encoder),
            What::TimerStopped { timed_ns } => {
                self.tasks.threads.entry(tid).and_modify(|thread| thread.books.cpu_time.timed_ns = timed_ns);
            }
            What::Charged { cpu_ns } => self.reconcile_process(pid, time, cpu_ns, encoder),
            What::Exec { name } => {
                self.follow(pid, time, encoder).is_in_exec = true;
                self.exec(pid, time, encoder);
                self.tasks.set_command(pid, &name, None, encoder);
                self.tasks.rename(pid, encoder.interner.string_from_bytes(&name), encoder);
                self.wanting_commands.push(pid);
            }
            What::Renamed { name } => {
                self.tasks.rename(tid, encoder.interner.string_from_bytes(&name), encoder);
                self.tasks.threads.entry(tid).and_modify(|thread| {
                    thread.runs_backward_pass = name.starts_with(AUTOGRAD_THREAD.as_bytes())
                });
            }
            What::ReturnSite(site) => self
                .tasks
                .process(pid, None, time, encoder)
                .space
                .detours_mut()
                .add_thunk(site.thunk, site.address),
            What::Stubs(stubs) => {
                if let Some(origins) = self.stacks.stub_origins.get(&stubs.order) {
                    self.tasks.process(pid, None, time, encoder).space.detours_mut().add_stubs(
                        stubs.start,
                        stubs.bias,
                        origins.clone(),
                    );
                }
            }
            What::PythonRoot(root) => {
                let interpreter = Interpreter::new(root.minor, root.code_type);
                self.tasks.process(pid, None, time, encoder).space.python =
                    interpreter.map(|interpreter| Root::new(interpreter, Threads::Oldest(root.state)).into());
            }
            What::Freed { address } => {
                let process = self.tasks.process(pid, None, time, encoder);
                process.managed.free(process.id, time, address, encoder);
            }
            What::PauseRequest(switch) => self.switch(pid, switch, encoder),
            What::AgentLoaded { parent, command, rank } => {
                if self
                    .tasks
                    .processes
                    .get(&pid)
                    .is_some_and(|process| process.has_agent && !process.is_followed)
                {
                    self.exec(pid, time, encoder);
                }
                self.welcome_agent(pid, parent, time, encoder);
                self.tasks.set_command(pid, &command, rank, encoder);
                self.note_if_outsider(pid);
                rank.inspect(|&rank| self.choose_rank(pid, rank, time, encoder));
            }
            What::AgentForked { parent } => self.welcome_agent(pid, parent, time, encoder),
            What::Mapped(mapping) => {
                let region = self.stacks.modules.region(pid, time, &mapping, encoder);
                let process = self.tasks.process(pid, None, time, encoder);
                process.is_in_exec = false;
                process.space.map(region);
                self.stacks.find_python(&mut process.space);
            }
            What::Maps(mappings) => {
                if let Some(process) = self.tasks.processes.get_mut(&pid) {
                    process.space.replace(&mappings, pid, time, &mut self.stacks.modules, encoder);
                    self.stacks.find_python(&mut process.space);
                    self.unpark(pid, encoder);
                }
            }
            What::SwitchedIn { cpu } => self.switch_in(pid, tid, cpu, time, encoder),
            What::SwitchedOut { cpu, was_preempted } => {
                self.switch_out(tid, cpu, was_preempted, time, encoder)
            }
            What::Polled { totals, is_blocked } => self.take_totals(tid, time, totals, is_blocked, encoder),
            What::Sampled(sample) => self.take_sample(pid, tid, time, sample, encoder),
            What::SampledInBurst(sample) => self.take_burst_sample(pid, tid, time, &sample, encoder),
            What::SampleSkipped => self.skip_sample(tid, time, encoder),
            What::CaughtWaiting { since, stack, quality } => {
                if let Some(thread) = self.tasks.threads.get_mut(&tid) {
                    thread.books.catch_waiting(since, (stack, quality));
                }
            }
        }
    }
}
