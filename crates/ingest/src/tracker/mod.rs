//! Applies observations, in the order of their times, to what is known of the program.

mod lifecycle;
mod queries;
mod start;

pub use queries::ProcRequests;

use crate::input::{Observation, Observed, PerfRing, RunEnd};
use crate::memory::{MemoryChange, MemoryTracker};
use crate::process::{PauseCause, PauseController, Tasks};
use crate::samples::{SampleState, SampleWriter};
use crate::schedule::Scheduler;
use crate::settings::Settings;
use crate::stacks::{PythonRuntime, PythonTasks, Stacks, ThreadStates};
use crate::thread_times::MarkerStacks;
use crate::time::TscCalibration;
use lifecycle::Lifecycle;
use taut_recording::{AUTOGRAD_THREAD, Event, EventEncoder, SyncPoint};
use taut_wire::python::Interpreter;

pub struct ProcessTracker {
    pub tasks: Tasks,
    pub stacks: Stacks,
    pub calibration: TscCalibration,
    pub(crate) memory: MemoryTracker,
    scheduler: Scheduler,
    samples: SampleState,
    lifecycle: Lifecycle,
    /// Up to when observations have been applied.
    watermark: u64,
    /// Later than the watermark, so something that led to them may be yet to come.
    pending: Vec<Observation>,
    window_edges: Option<std::iter::Peekable<taut_config::window::Edges>>,
}

impl ProcessTracker {
    pub fn new(settings: &Settings, start: SyncPoint, stacks: Stacks, encoder: &mut EventEncoder) -> Self {
        let [kernel, unsampled, unknown] =
            [stacks.markers.kernel, stacks.markers.unsampled, stacks.markers.unknown]
                .map(|marker| encoder.interner.stack(None, marker));
        let pauses = PauseController::new(settings.window.clone(), settings.is_rank);
        Self {
            tasks: Tasks::new(settings.expects_agent, pauses),
            stacks,
            calibration: TscCalibration { start, latest: start },
            memory: MemoryTracker::new(start.monotonic),
            scheduler: Scheduler::new(settings, MarkerStacks { kernel, unsampled, unknown }),
            samples: SampleState::new(settings),
            lifecycle: Lifecycle::new(settings),
            watermark: 0,
            pending: Vec::new(),
            window_edges: None,
        }
    }

    /// Queues observations for [`Self::advance`].
    pub fn observe(&mut self, observations: impl IntoIterator<Item = Observation>) {
        self.pending.extend(observations);
    }

    /// Applies the queued observations up to `watermark`.
    pub(crate) fn advance(&mut self, watermark: u64, encoder: &mut EventEncoder) {
        self.add_window_edges(watermark);
        let mut due = std::mem::take(&mut self.pending);
        due.sort_by_key(|observation| observation.time);
        self.pending = due.split_off(due.partition_point(|observation| observation.time <= watermark));
        self.stacks.now = self.calibration.latest.monotonic;
        due.into_iter().for_each(|observation| self.apply(observation, encoder));
        self.watermark = watermark;
    }

    /// Writes the states and samples that are known so far, and would otherwise wait for what follows.
    pub fn checkpoint(&mut self, encoder: &mut EventEncoder) {
        self.scheduler.checkpoint(&mut self.tasks, self.watermark, encoder);
    }

    /// All rings have been decoded up to `horizon`. But an allocation may still be waiting for a listing of its code.
    pub(crate) fn advance_memory(&mut self, horizon: u64, encoder: &mut EventEncoder) {
        let deferred = self.tasks.processes.values().flat_map(|process| &process.deferred);
        let waiting =
            deferred.filter(|own| own.sample.memory_event.is_some()).map(|own| own.time.saturating_sub(1));
        self.memory.advance(waiting.fold(horizon, u64::min), self.calibration, encoder);
    }

    pub(crate) fn open_waits(&self) -> impl Iterator<Item = Event> {
        self.scheduler.open_waits(&self.tasks, self.watermark)
    }

    pub(crate) fn finish(&mut self, end: RunEnd, is_alive: impl Fn(u32) -> bool, encoder: &mut EventEncoder) {
        self.add_window_edges(end.time);
        self.window_edges = None;
        self.pending.retain(|observation| {
            !matches!(observation.what, Observed::Suspension { .. }) || observation.time <= end.time
        });
        self.advance(u64::MAX, encoder);
        self.end_all(end.time, is_alive, encoder);
        self.scheduler.finish(&self.tasks, self.lifecycle.program, end, encoder);
        self.lifecycle.warn_of_unfollowed(encoder);
        self.tasks.finish(end.time, end.has_program_ended, encoder);
    }

    fn sample_writer(&mut self) -> SampleWriter<'_> {
        let Self { samples: state, tasks, stacks, scheduler, memory, .. } = self;
        SampleWriter { state, tasks, stacks, scheduler, memory }
    }

    fn pause_or_resume(&mut self, cause: PauseCause, time: u64, encoder: &mut EventEncoder) {
        self.scheduler.pause_or_resume(
            &mut self.tasks,
            cause,
            time,
            self.calibration.ticks_at(time),
            encoder,
        );
    }

    fn apply(&mut self, Observation { time, pid, tid, what }: Observation, encoder: &mut EventEncoder) {
        let (tasks, scheduler) = (&mut self.tasks, &mut self.scheduler);
        match what {
            Observed::Lost { count, ring_kind } => {
                scheduler.note_loss(count, ring_kind, encoder);
                let has_lost_lifecycle = count > 0 && ring_kind == PerfRing::Lifecycle;
                self.samples.may_miss_maps |= has_lost_lifecycle;
                self.lifecycle.may_have_missed_ends |= has_lost_lifecycle;
            }
            Observed::Gap { cpu, until, ring_kind } => {
                scheduler.note_gap(tasks, cpu, time..until, ring_kind, encoder)
            }
            Observed::Throttled { cpu, until } => scheduler.note_throttling(cpu, time, until, encoder),
            Observed::BurstStart { period_ns, latest_end } => {
                scheduler.accounting.burst = (time..latest_end, period_ns)
            }
            Observed::BurstEnd => {
                scheduler.accounting.burst.0.end = scheduler.accounting.burst.0.end.min(time)
            }
            Observed::WindowEdge { closes } => {
                self.pause_or_resume(PauseCause::WindowEdge { closes }, time, encoder)
            }
            Observed::Suspension { begins } => {
                self.pause_or_resume(PauseCause::Suspension { begins }, time, encoder)
            }
            Observed::ClockChange { period_ns } => scheduler.change_clock(tasks, period_ns, time, encoder),
            // The kernel has no ids for a task that has been reaped.
            _ if (pid as i32) <= 0 || (tid as i32) <= 0 => {}

            Observed::Launched { arguments } => self.on_launch(pid, &arguments, time, encoder),
            Observed::AttachedProcess(found) => self.on_attach_to_process(pid, &found, time, encoder),
            Observed::AttachedThread(found) => self.on_attach_to_thread(pid, tid, &found, time, encoder),
            Observed::Started { parent: Some(parent) } => {
                self.on_thread_start(pid, tid, parent, time, encoder)
            }
            Observed::Started { parent: None } => self.on_thread_found(pid, tid, None, false, time, encoder),
            Observed::Found { parent, has_called_exec } => {
                self.on_thread_found(pid, tid, Some(parent), has_called_exec, time, encoder)
            }
            Observed::Ended { cpu_ns } => self.on_thread_end(pid, tid, time, cpu_ns, encoder),
            Observed::Exec { name } => self.on_exec(pid, &name, time, encoder),
            Observed::AgentLoaded { parent, command, rank } => {
                self.on_agent_loaded(pid, parent, &command, rank, time, encoder)
            }
            Observed::AgentForked { parent } => self.on_agent_start(pid, parent, time, encoder),
            Observed::Command { arguments } => {
                if tasks.processes.get(&pid).is_some_and(|process| !process.has_agent) {
                    tasks.set_command(pid, &arguments, None, encoder);
                }
            }
            Observed::Renamed { name } => {
                tasks.rename(tid, encoder.interner.string_from_bytes(&name), encoder);
                let runs_backward_pass = name.starts_with(AUTOGRAD_THREAD.as_bytes());
                tasks.threads.entry(tid).and_modify(|thread| thread.runs_backward_pass = runs_backward_pass);
            }
            Observed::PauseRequest(request) => {
                if let Some(process) = tasks.processes.get(&pid) {
                    let cause = PauseCause::Request { process: process.id, kind: request.kind };
                    scheduler.pause_or_resume(tasks, cause, request.time, request.ticks, encoder);
                }
            }

            Observed::SwitchedIn { cpu } => scheduler.switch_in(tasks, pid, tid, cpu, time, encoder),
            Observed::SwitchedOut { cpu, was_preempted } => {
                scheduler.switch_out(tasks, tid, cpu, was_preempted, time, encoder)
            }
            Observed::Polled { totals, is_blocked } => {
                scheduler.take_totals(tasks, tid, time, totals, is_blocked, encoder);
                self.note_if_detached(pid);
            }
            Observed::Charged { cpu_ns } => scheduler.reconcile_process(tasks, pid, time, cpu_ns, encoder),
            Observed::ChargedAtExit { cpu_ns } => scheduler.follow_exit(tasks, pid, time, cpu_ns, encoder),
            Observed::TimerStopped { timed_ns } => {
                tasks.threads.entry(tid).and_modify(|thread| thread.times.cpu_time.timed_ns = timed_ns);
            }
            Observed::CaughtWaiting { since, stacks, quality } => {
                tasks
                    .threads
                    .entry(tid)
                    .and_modify(|thread| thread.times.catch_waiting(since, &stacks, quality));
            }

            Observed::Sampled(sample) => self.sample_writer().take_sample(pid, tid, time, sample, encoder),
            Observed::SampledInBurst(sample) => {
                self.sample_writer().take_burst_sample(pid, tid, time, &sample, encoder)
            }
            Observed::SampleSkipped => scheduler.skip_sample(tasks, tid, time, encoder),
            Observed::Freed(freed) => {
                let Some(process) = tasks.processes.get_mut(&pid) else { return };
                process.memory_events.free(process.id, time, freed.address, encoder);
                self.memory.add(time, process.id, MemoryChange::Freed(freed));
            }

            Observed::Mapped(mapping) => {
                let process = tasks.process(pid, None, time, encoder);
                process.is_in_exec = false;
                self.stacks.map(&mut process.space, pid, time, &mapping, &encoder.interner);
            }
            Observed::Maps(mappings) => {
                if let Some(process) = tasks.processes.get_mut(&pid) {
                    self.stacks.replace_maps(&mut process.space, pid, time, &mappings, &encoder.interner);
                    self.sample_writer().write_deferred(pid, encoder);
                }
            }
            Observed::ReturnSite(site) => tasks
                .process(pid, None, time, encoder)
                .space
                .detours_mut()
                .add_thunk(site.thunk, site.address),
            Observed::Stubs(stubs) => {
                if let Some(origins) = self.stacks.stub_origins.get(&stubs.order) {
                    let detours = tasks.process(pid, None, time, encoder).space.detours_mut();
                    detours.add_stubs(stubs.start, stubs.bias, origins.clone());
                }
            }
            Observed::Generated(kernel) => {
                tasks.process(pid, None, time, encoder).space.add_kernel(pid, time, *kernel)
            }
            Observed::PythonRoot(root) => {
                let runtime = |interpreter| {
                    let mut runtime = PythonRuntime::new(interpreter, ThreadStates::Oldest(root.state));
                    runtime.tasks = Some(PythonTasks::new(root.tasks, root.coroutine_type));
                    runtime.into()
                };
                tasks.process(pid, None, time, encoder).space.python =
                    Interpreter::new(root.minor, root.is_free_threaded != 0, root.code_type).map(runtime);
            }
        }
    }
}
