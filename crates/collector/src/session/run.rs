//! One run of the program, which becomes one part of the recording.

use super::Session;
use super::closing::{finish, write_totals};
use super::options::{Stage, Tracing};
use super::sources::Sources;
use crate::causal::ExperimentRunner;
use crate::error::Error;
use crate::launch;
use crate::launch::{Ending, Keyboard, ProcessTree};
use crate::os::clock;
use crate::pipeline::{Budget, DrainLoop, PatchLink, Recorder, Trimmer, Turn};
use crate::registry::POLLERS;
use crate::sources::agent::{AgentLink, Arena};
use crate::sources::debug_info::SourceLines;
use crate::sources::patch_server::PatchMailbox;
use crate::sources::proc::{HostProcesses, observe_attached};
use crate::sources::{KeptLibraries, ModuleCache, Pollers, patch_server, span_measures};
use rustix::time::ClockId;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use taut_ingest::input::{Observation, Observed, Round};
use taut_ingest::{Ingest, Settings};
use taut_recording::{Destination, Exit, MetricId, Writer};
use taut_wire::Features;
use taut_wire::causal::SAMPLE_PERIOD_NS;
use taut_wire::control::Request;

/// The program, once it has been started or attached to.
#[derive(Clone, Copy)]
struct Program {
    pid: u32,
    start: u64,
}

/// What records one run.
struct RunRecorder<'a> {
    recorder: Recorder,
    sources: Sources,
    event_metrics: Vec<MetricId>,
    mailbox: Option<Arc<PatchMailbox>>,
    kept_libraries: KeptLibraries,
    agent_link: Option<AgentLink<'a>>,
    runner: Option<ExperimentRunner<'a>>,
    budget: Option<Budget>,
}

impl Session<'_, '_> {
    /// Returns how the program ended, and whether no run is to follow.
    pub(super) fn run(&mut self, show: &mut impl FnMut(Stage)) -> Result<(Exit, bool), Error> {
        let sources = self.choose_sources()?;
        let arena = self.create_arena(&sources).map_err(Error::system("create shared memory"))?;
        let (part, mut run) = self.prepare(sources)?;
        let (mut causal, earlier_parts) = (self.causal.take(), self.parts.clone());
        run.runner = causal
            .as_mut()
            .map(|causal| ExperimentRunner::new(causal, arena.experiment(), &part, &earlier_parts));
        let program = match &self.tree {
            Some(tree) => run.attach(tree, self.options.pids[0], show),
            None => self.launch(&mut run, &arena)?,
        };
        let result = self.record_until_end(run, program, &arena, show);
        self.causal = causal;
        self.parts.push(part);
        result
    }

    fn create_arena(&self, sources: &Sources) -> io::Result<Arena> {
        let timer_period_ns =
            if self.causal.is_some() { SAMPLE_PERIOD_NS } else { sources.period_ns.unwrap_or(0) };
        let arena = Arena::create(&sources.config, timer_period_ns, &sources.events, &self.window.regions)?;
        arena.allow_fallback_timers(&self.options.config);
        arena.control().features.add(Features::BUDGET.only_if(self.window.overhead_percent.is_some()));
        Ok(arena)
    }

    /// Creates the part, and starts everything but the program.
    fn prepare<'a>(&mut self, sources: Sources) -> Result<(PathBuf, RunRecorder<'a>), Error> {
        let (options, config, is_rank) = (self.options, &sources.config, self.rank.is_some());
        let (pollers, start) = (Pollers::start(POLLERS, config, is_rank), clock::sync_point());
        let arguments = self.tree.as_ref().map_or(&options.command, |tree| &tree.command);
        let (part, mut writer) = self.create_part(sources.describe(arguments, self.rank.as_ref(), start))?;
        if options.tracing.is_summary_only {
            writer.keep_summary_only();
        }
        sources.warnings.iter().for_each(|warning| writer.interner.warn(warning));
        let event_metrics = sources.define_events(&mut writer.events);
        span_measures::note_span_costs(config, sources.events.len(), &mut writer.events);
        let settings = Settings {
            window: self.window.clone(),
            event_metrics: event_metrics.clone(),
            is_rank,
            counts_samples_by_address: self.causal.is_some(),
            ..sources.ingest_settings(&options.tracing, self.tree.is_some())
        };
        let modules = ModuleCache::default();
        let kept_libraries = modules.kept_libraries.clone();
        let ingest =
            Ingest::new(&settings, start, Box::new(modules), Box::new(HostProcesses), &mut writer.events);
        let wants_patches = sources.agent.is_some() && config.is_on(&patch_server::COMPONENT);
        let patches = wants_patches.then(|| start_patch_server(&options.tracing)).transpose();
        let patches = patches.map_err(Error::system("create shared memory"))?;
        let mailbox = patches.as_ref().map(|patches| patches.mailbox.clone());
        let (lines, trimmer) =
            (SourceLines::new(config, self.rank.as_ref()), Trimmer::new(&self.window, start.monotonic));
        let recorder = Recorder::new(writer, ingest, lines, patches, pollers, trimmer);
        let budget = self.window.overhead_percent.map(|percent| Budget::new(percent, start.realtime));
        let (agent_link, runner) = (None, None);
        Ok((
            part,
            RunRecorder {
                recorder,
                sources,
                event_metrics,
                mailbox,
                kept_libraries,
                agent_link,
                runner,
                budget,
            },
        ))
    }

    fn launch<'a>(&self, run: &mut RunRecorder<'a>, arena: &'a Arena) -> Result<Program, Error> {
        let mut command = launch::command(&self.options.command, &self.signals, self.open_files);
        let encoder = &mut run.recorder.writer.events;
        if let Some(agent) = &run.sources.agent {
            let link = AgentLink::open(
                &mut command,
                agent,
                &run.sources.config,
                arena,
                run.mailbox.as_deref(),
                run.kept_libraries.clone(),
                encoder,
            );
            run.agent_link = Some(link.map_err(Error::system("open a socket for the agent"))?);
        }
        let (start, pid) = (clock::now(), launch::start(command)?);
        let what =
            Observed::Launched { arguments: self.options.command.join("\0".as_ref()).as_bytes().into() };
        run.recorder.ingest.tracker.start(
            vec![Observation { time: start, pid, tid: pid, what }],
            start,
            encoder,
        );
        Ok(Program { pid, start })
    }

    /// Returns how the program ended, and whether no run is to follow.
    fn record_until_end(
        &mut self,
        mut run: RunRecorder,
        program: Program,
        arena: &Arena,
        show: &mut impl FnMut(Stage),
    ) -> Result<(Exit, bool), Error> {
        let keyboard = self.options.ends_at_enter.then(Keyboard::keep).flatten();
        let is_last_planned = self.parts.len() + 1 >= self.options.runs as usize;
        if is_last_planned {
            self.inherited.let_go();
        }
        let (signals, tree, folder) =
            (&self.signals, self.tree.as_ref(), &self.destination.folder().to_owned());
        let (program_ending, deadline) = (OnceLock::new(), self.window.deadline(program.start));
        let supervise = || {
            program_ending.get_or_init(|| match tree {
                Some(tree) => signals.wait_while(|| {
                    tree.is_running()
                        && deadline.is_none_or(|end| clock::now() < end)
                        && !keyboard.as_ref().is_some_and(Keyboard::has_had_enter)
                }),
                None => signals.supervise(program.pid),
            });
            arena.ring_doorbell();
        };
        // The scope ends with the program, however soon the recording does.
        let is_last = std::thread::scope(|scope| {
            thread_named("taut-signals").spawn_scoped(scope, supervise).expect("a thread can be started");
            let drain_loop =
                DrainLoop { arena, ending: &program_ending, deadline, is_urgent: &AtomicBool::new(false) };
            let ending = run.record(&drain_loop, &mut self.destination, tree.is_some());
            let has_succeeded = ending.exit == Exit::Status(0) && !signals.was_told_to_end();
            let RunRecorder { mut recorder, mut runner, .. } = run;
            if let Some(runner) = &mut runner {
                let samples = recorder.ingest.tracker.sample_counts();
                runner.end_run(
                    (program.start, ending.time),
                    has_succeeded,
                    samples,
                    &recorder.writer.interner,
                );
            }
            // While the program runs, Ctrl-C is its own.
            let runs_on = || tree.is_none() && program_ending.get().is_none();
            let writer = finish(recorder, &ending, Some(signals).filter(|_| !runs_on()), show);
            let is_in_vain = runner.as_ref().is_some_and(|runner| runner.found_nothing_to_try);
            let is_last = is_last_planned || !has_succeeded || is_in_vain || signals.was_told_to_end();
            close_part(writer, runner.filter(|_| is_last), folder)?;
            if runs_on() {
                show(Stage::Detached { path: folder });
            }
            Ok::<_, Error>(is_last)
        })?;
        Ok((program_ending.wait().exit, is_last))
    }
}

impl RunRecorder<'_> {
    fn attach(&mut self, tree: &ProcessTree, pid: u32, show: &mut impl FnMut(Stage)) -> Program {
        let tracker = &mut self.recorder.ingest.tracker;
        let start = tracker.calibration.start.monotonic;
        tracker.start(observe_attached(tree, start), start, &mut self.recorder.writer.events);
        show(Stage::Attached { threads: tracker.tasks.threads.len() });
        Program { pid, start }
    }

    /// Takes rounds until the recording's end, and then ends all that is still open.
    fn record(&mut self, drain_loop: &DrainLoop, destination: &mut Destination, is_attached: bool) -> Ending {
        let (ending, perf) = drain_loop.follow(self.sources.perf.take(), |round| {
            // Removing a large recording is slow, so it waits until the rings are being emptied.
            if let Err(error) = destination.keep() {
                let warning = format!("the recording that was to be replaced could not be removed: {error}");
                self.recorder.writer.interner.warn(warning);
            }
            self.take(round);
            self.keep_to_budget(drain_loop.arena);
            let mut processes = self.recorder.ingest.tracker.tasks.processes.values();
            let reads_python_late = is_attached && processes.any(|process| process.space.python.is_some());
            drain_loop.is_urgent.store(reads_python_late, Ordering::Relaxed);
        });
        self.agent_link = None;
        self.mailbox.iter().for_each(|mailbox| mailbox.close());
        if let Some(perf) = perf {
            write_totals(&perf, &self.sources.events, &self.event_metrics, &mut self.recorder.writer);
        }
        self.recorder.close(&ending);
        ending
    }

    fn keep_to_budget(&mut self, arena: &Arena) {
        let (Some(budget), ingest) = (&mut self.budget, &mut self.recorder.ingest) else { return };
        let (now, take_cost_ns) =
            (clock::read(ClockId::Realtime), || ingest.spans.take_suspendable_cost_ns());
        let Some(turn) = budget.step(now, || arena.is_acknowledged(), take_cost_ns) else { return };
        if turn != Turn::Resume {
            let what = Observed::Suspension { begins: turn == Turn::Suspend };
            ingest.tracker.observe([Observation { time: clock::now(), pid: 0, tid: 0, what }]);
        }
        arena.request(if turn == Turn::Suspend { Request::Suspend } else { Request::Record });
    }

    fn take(&mut self, round: Round) {
        let watermark = round.watermark;
        self.recorder.take(round);
        let Recorder { ingest, writer, .. } = &mut self.recorder;
        if let Some(link) = &mut self.agent_link {
            link.attend(watermark, |pid| ingest.tracker.tasks.perf_follows(pid), &mut writer.events);
        }
        if let Some(runner) = &mut self.runner {
            runner.step(ingest.tracker.sample_counts(), &writer.interner);
        }
    }
}

fn start_patch_server(tracing: &Tracing) -> io::Result<PatchLink> {
    let (mailbox, (sender, plans)) = (Arc::new(PatchMailbox::create()?), channel());
    let (served, selection) = (mailbox.clone(), tracing.selection.clone());
    thread_named("taut-planner").spawn(move || patch_server::serve(&served, &selection, &sender))?;
    Ok(PatchLink { mailbox, plans })
}

/// `runner` is given if its experiments are over. It reads the part in order to conclude.
fn close_part(mut writer: Writer, runner: Option<ExperimentRunner>, folder: &Path) -> Result<(), Error> {
    if let Some(runner) = runner {
        writer.flush(clock::sync_point(), []);
        writer.wait_until_written();
        runner.conclude(&writer.interner);
    }
    Ok(writer
        .finish(clock::sync_point())
        .map_err(|cause| taut_recording::Error::Write { path: folder.into(), cause })?)
}

fn thread_named(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into())
}
