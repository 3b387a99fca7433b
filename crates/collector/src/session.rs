//! One `taut record`, from choosing the sources to closing the recording.

use crate::arena::Arena;
use crate::attach::{Keyboard, Tree};
use crate::causal::{Causal, Conductor};
use crate::clock;
use crate::closing::{finish, write_totals};
use crate::error::Error;
use crate::follow::Follower;
use crate::functions::{self, Desk, Functions, Planned};
use crate::gate::Gate;
use crate::history::History;
use crate::job::Rank;
use crate::launch::{self, Descriptors, Link, Signals};
use crate::metrics::Pollers;
use crate::options::{Finished, Options, Share, Stage, Tracing};
use crate::recorder::Recorder;
use crate::sources::Sources;
use crate::trace::{self, Measures, Traces};
use crate::trimmer::Trimmer;
use crate::window::Window;
use rustix::process::Rlimit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, OnceLock};
use taut_recording::{Definition, Destination, Exit, Recording, Run, Writer};
use taut_wire::causal::SAMPLE_PERIOD_NS;

/// Runs the program to its end, or watches it. Call it before starting any thread: it takes over the process's signals.
pub fn record(
    options: &Options,
    causal: Option<Causal>,
    mut show: impl FnMut(Stage),
) -> Result<Finished, Error> {
    let inherited = Descriptors::inherited();
    let window = if causal.is_some() { Window::default() } else { Window::of(&options.config)? };
    let tree = (!options.pids.is_empty()).then(|| Tree::find(&options.pids)).transpose()?;
    let rank = tree.is_none().then(Rank::from_environment).flatten();
    check_window(&window, options, rank.as_ref())?;
    if rank.as_ref().is_some_and(|rank| !window.has_rank(rank.rank)) {
        return Err(launch::step_aside(&options.command));
    }
    if rank.is_some() && causal.is_some() {
        return Err(Error::Usage(
            "an experiment must pause all ranks, so start the launcher under Taut: `taut causal -- mpirun ...`".into(),
        ));
    }
    crate::drain::reserve_heaps();
    launch::fit_address_space();
    let destination = crate::job::destination(options, rank.as_ref())?;
    let mut signals = Signals::take_over(&inherited).map_err(Error::system("start a helper process"))?;
    if options.waits_for_descendants {
        signals.wait_for_descendants().map_err(Error::system("adopt the program's descendants"))?;
    }
    let open_files = launch::raise_open_file_limit();
    let mut session = Session {
        options,
        causal,
        destination,
        inherited,
        signals,
        open_files,
        parts: Vec::new(),
        rank,
        has_host_duty: false,
        window,
        tree,
    };
    loop {
        let (exit, is_last) = session.run(&mut show)?;
        if is_last {
            let first_chosen = session.window.ranks.iter().map(|ranks| *ranks.start()).min();
            let share = session.rank.zip(session.parts.pop()).map(|(rank, part)| Share {
                part,
                ranks: rank.size,
                speaks_for_job: match (first_chosen, rank.local_size) {
                    (None, Some(here)) => session.has_host_duty && rank.rank < here,
                    (first, _) => rank.rank == first.unwrap_or(0),
                },
            });
            return Ok(Finished { path: session.destination.present_folder(), exit, share });
        }
    }
}

fn check_window(window: &Window, options: &Options, rank: Option<&Rank>) -> Result<(), Error> {
    let lacks_all = |rank: &&Rank| {
        rank.size > 0
            && !window.ranks.is_empty()
            && window.ranks.iter().all(|ranks| *ranks.start() >= rank.size)
    };
    Err(Error::Usage(if window.kept_ns.is_some() && options.tracing.is_summary_only {
        "--keep-last keeps events, and --summary-only none. Leave one of the two out".into()
    } else if window.needs_program() && !options.pids.is_empty() {
        "--start-paused and --only-in need a launch under Taut. With --pid, use --delay and --duration".into()
    } else if let Some(rank) = rank.filter(lacks_all) {
        format!("--ranks names none of this job's, which are 0-{}", rank.size - 1)
    } else {
        return Ok(());
    }))
}

struct Session<'a, 'b> {
    options: &'a Options,
    causal: Option<Causal<'b>>,
    destination: Destination,
    inherited: Descriptors,
    signals: Signals,
    open_files: Rlimit,
    /// Those of the runs so far.
    parts: Vec<PathBuf>,
    rank: Option<Rank>,
    has_host_duty: bool,
    window: Window,
    /// If Taut attaches.
    tree: Option<Tree>,
}

impl Session<'_, '_> {
    fn choose_sources(&mut self) -> Result<Sources, Error> {
        let mut sources =
            Sources::choose(self.options, self.causal.is_some(), self.rank.as_ref(), self.tree.as_ref());
        self.has_host_duty = sources.host_duty.is_some();
        if self.causal.is_some() && sources.agent.is_none() {
            let why = sources.warnings.pop().unwrap_or("Leave `agent` out of --disable".into());
            return Err(Error::Usage(format!("causal experiments need the agent. {why}")));
        }
        Ok(sources)
    }

    fn create_part(&mut self, run: Run) -> Result<(PathBuf, Writer), Error> {
        let folder = self.destination.folder().to_owned();
        let is_mixed = self.options.may_append
            && self.parts.is_empty()
            && Recording::open(&folder)
                .is_ok_and(|earlier| !earlier.parts[0].catalog.run.has_command(&run.command));
        let mixing = format!(
            "`{}` was added to a recording of another command, and their experiments are pooled",
            run.command
        );
        let prefix = self.rank.as_ref().map(Rank::part_prefix).unwrap_or_default();
        let name = format!(
            "{prefix}{}-{}-{:08x}",
            run.host.replace('/', "_"),
            std::process::id(),
            fastrand::u32(..)
        );
        let (part, file) = self.destination.create_part(&name)?;
        let writer =
            Writer::new(file, run).map_err(|cause| taut_recording::Error::Write { path: folder, cause })?;
        self.rank
            .as_ref()
            .inspect(|&&Rank { rank, size, .. }| writer.interner.note(Definition::Rank { rank, size }));
        self.destination.warning.iter().for_each(|warning| writer.interner.warn(warning));
        if is_mixed {
            writer.interner.warn(mixing);
        }
        if !self.window.ranks.is_empty() {
            writer.interner.note(Definition::ChoosesRanks);
        }
        Ok((part, writer))
    }

    /// Returns how the program ended, and whether no run is to follow.
    fn run(&mut self, show: &mut impl FnMut(Stage)) -> Result<(Exit, bool), Error> {
        let (options, mut sources) = (self.options, self.choose_sources()?);
        let timer_period_ns =
            if self.causal.is_some() { SAMPLE_PERIOD_NS } else { sources.period_ns.unwrap_or(0) };
        let arena = Arena::create(&sources.config, timer_period_ns, &sources.events, &self.window.regions)
            .map_err(Error::system("create shared memory"))?;
        arena.allow_fallback_timers(&options.config);

        let (pollers, start) = (Pollers::new(&sources.config), clock::sync_point());
        let arguments = self.tree.as_ref().map_or(&options.command, |tree| &tree.command);
        let (part, mut writer) = self.create_part(sources.describe(arguments, start))?;
        let desk =
            (sources.agent.is_some() && sources.config.is_on(&functions::COMPONENT)).then(Desk::create);
        let desk = desk.transpose().map_err(Error::system("create shared memory"))?.map(Arc::new);
        sources.warnings.iter().for_each(|warning| writer.interner.warn(warning));
        let event_metrics = sources.define_events(&mut writer.events);
        let mut gate = Gate::new(self.window.clone(), start);
        gate.has_chosen_rank = self.rank.is_some();
        let mut history = History::new(
            &sources.config,
            sources.sight(),
            sources.period_ns,
            event_metrics.clone(),
            gate,
            &mut writer.events,
        );
        let (plans, planned) = channel();
        let traces =
            prepare_traces(&options.tracing, &sources, desk.clone().map(|desk| (desk, planned)), &mut writer);
        let mut conductor =
            self.causal.as_mut().map(|causal| Conductor::new(causal, arena.lab(), &part, &self.parts));

        let mut link = None;
        let (pid, launched_at) = match &self.tree {
            Some(tree) => {
                history.adopt(&tree.tasks(), start.monotonic, &mut writer.events);
                show(Stage::Attached { threads: history.tasks.threads.len() });
                (options.pids[0], start.monotonic)
            }
            None => {
                let mut command = launch::command(&options.command, &self.signals, self.open_files);
                link = Link::open(&mut command, &sources, &arena, desk.as_deref(), &mut writer.events)
                    .map_err(Error::system("open a socket for the agent"))?;
                let (launched_at, pid) = (clock::now(), launch::start(command)?);
                history.launch(pid, launched_at, &mut writer.events);
                history.tasks.set_command(
                    pid,
                    options.command.join("\0".as_ref()).as_bytes(),
                    None,
                    &mut writer.events,
                );
                (pid, launched_at)
            }
        };
        let keyboard = options.ends_at_enter.then(Keyboard::keep).flatten();
        let is_last_planned = self.parts.len() + 1 >= options.runs as usize;
        if is_last_planned {
            self.inherited.let_go();
        }
        history.set_alarms(launched_at);
        let is_in_haste = &AtomicBool::new(false);
        let trimmer = Trimmer::new(&self.window, start.monotonic);
        let mut recorder = Recorder::new(pollers, start, history, traces, trimmer, writer);
        if let Some((desk, selection)) = desk.clone().map(|desk| (desk, options.tracing.selection.clone())) {
            let plan = move || functions::serve(&desk, &selection, &plans);
            named("taut-planner").spawn(plan).expect("a thread can be started");
        }

        let (signals, tree, folder) = (&self.signals, &self.tree, &self.destination.folder().to_owned());
        let (program_ending, deadline) = (OnceLock::new(), self.window.deadline(launched_at));
        let supervise = || {
            program_ending.get_or_init(|| match tree {
                Some(tree) => signals.wait_while(|| {
                    tree.is_running()
                        && deadline.is_none_or(|end| clock::now() < end)
                        && !keyboard.as_ref().is_some_and(Keyboard::has_had_enter)
                }),
                None => signals.supervise(pid),
            });
            arena.ring_doorbell();
        };
        // The scope ends with the program, however soon the recording does.
        let is_last = std::thread::scope(|scope| {
            named("taut-signals").spawn_scoped(scope, supervise).expect("a thread can be started");
            let follower = Follower { arena: &arena, ending: &program_ending, deadline, is_in_haste };
            let (ending, perf) = follower.follow(sources.perf.take(), |round| {
                // Removing a large recording is slow, so it waits until the rings are being emptied.
                if let Err(error) = self.destination.keep() {
                    recorder
                        .writer
                        .interner
                        .warn(format!("the recording that was to be replaced could not be removed: {error}"));
                }
                let watermark = round.watermark;
                recorder.take(round);
                if let Some(link) = &mut link {
                    link.attend(
                        watermark,
                        |pid| recorder.history.tasks.perf_follows(pid),
                        &mut recorder.writer.events,
                    );
                }
                let has_python = || {
                    recorder.history.tasks.processes.values().any(|process| process.space.python.is_some())
                };
                is_in_haste.store(tree.is_some() && has_python(), Ordering::Relaxed);
                if let Some(conductor) = &mut conductor {
                    conductor.step(recorder.history.tally.get_or_insert_default(), &mut recorder.writer);
                }
            });
            drop(link);
            desk.inspect(|desk| desk.close());
            if let Some(perf) = perf {
                write_totals(&perf, &sources.events, &event_metrics, &mut recorder.writer);
            }
            recorder.close(&ending);
            let is_sound = ending.exit == Exit::Status(0) && !signals.was_told_to_end();
            if let Some(conductor) = &mut conductor {
                let samples = recorder.history.tally.get_or_insert_default();
                conductor.end_run((launched_at, ending.time), is_sound, samples, &mut recorder.writer);
            }
            // While the program runs, Ctrl-C is its own.
            let runs_on = || tree.is_none() && program_ending.get().is_none();
            let mut writer = finish(recorder, &ending, Some(signals).filter(|_| !runs_on()), show);
            let is_in_vain = conductor.as_ref().is_some_and(|conductor| conductor.found_nothing_to_try);
            let is_last = is_last_planned || !is_sound || is_in_vain || signals.was_told_to_end();
            if let Some(conductor) = conductor.filter(|_| is_last) {
                writer.flush(clock::sync_point(), []);
                writer.wait_until_written();
                conductor.conclude(&mut writer);
            }
            writer
                .finish(clock::sync_point())
                .map_err(|cause| taut_recording::Error::Write { path: folder.into(), cause })?;
            if runs_on() {
                show(Stage::Detached { path: folder });
            }
            Ok::<_, Error>(is_last)
        })?;
        self.parts.push(part);
        Ok((program_ending.wait().exit, is_last))
    }
}

fn named(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into())
}

fn prepare_traces(
    tracing: &Tracing,
    sources: &Sources,
    link: Option<(Arc<Desk>, Receiver<Planned>)>,
    writer: &mut Writer,
) -> Traces {
    if tracing.is_summary_only {
        writer.keep_summary_only();
    }
    trace::note_span_costs(&sources.config, sources.events.len(), &mut writer.events);
    Traces::new(
        Functions::new(tracing, &sources.config, link),
        Measures::new(&sources.events),
        &sources.config,
        &mut writer.events,
    )
}
