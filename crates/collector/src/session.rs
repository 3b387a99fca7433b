//! One `taut record`, from choosing the sources to closing the recording.

use crate::arena::Arena;
use crate::causal::{Causal, Conductor};
use crate::clock::{self, MILLISECOND};
use crate::component::Config;
use crate::drain::{Drain, Round};
use crate::error::Error;
use crate::functions::{self, Desk, Functions, Planned};
use crate::history::History;
use crate::job::Rank;
use crate::launch::{self, Descriptors, Ending, Signals};
use crate::metrics::Pollers;
use crate::observation::Observation;
use crate::perf::{EventChoice, Perf};
use crate::recorder::Recorder;
use crate::sources::Sources;
use crate::trace::{self, Measures, Traces};
use rustix::process::Rlimit;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use taut_patching::Selection;
use taut_recording::{Category, Cost, Definition, Destination, Exit, MetricId, Outcome, Recording, Writer};
use taut_wire::causal::TICK_NS;
use taut_wire::control::Request;
use taut_wire::probe::DESK_VARIABLE;

/// How long agents in processes that outlive the program get to hand in what they hold.
const DETACH_PATIENCE_NS: u64 = 600 * MILLISECOND;

pub struct Options {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// None picks a free name in the current folder.
    pub output: Option<PathBuf>,
    pub may_replace: bool,
    pub may_append: bool,
    /// How many times to run the program, each into a part of its own. A run that fails is the last.
    pub runs: u32,
    pub frequency: u32,
    pub cpu_events: Vec<EventChoice>,
    /// Takes the clock's place as the trigger of samples.
    pub trigger: Option<EventChoice>,
    pub tracing: Tracing,
    pub config: Config,
}

#[derive(Clone, Default)]
pub struct Tracing {
    pub selection: Selection,
    /// Small and frequent functions are only counted, once they are seen to be.
    pub throttles: bool,
    /// The recording has the totals of spans by call path, and no events.
    pub is_summary_only: bool,
}

/// What the caller may want to show while it waits.
pub enum Stage {
    ReadingDebugInfo { addresses_left: usize },
}

pub struct Finished {
    pub path: PathBuf,
    pub exit: Exit,
    /// If the collector was one of a job's ranks.
    pub share: Option<Share>,
}

pub struct Share {
    pub part: PathBuf,
    pub ranks: u32,
    /// True of about one collector in the job.
    pub speaks_for_job: bool,
}

/// Runs the program to its end. Call it before starting any thread: it takes over the process's signals.
pub fn record(
    options: &Options,
    causal: Option<Causal>,
    mut show: impl FnMut(Stage),
) -> Result<Finished, Error> {
    let inherited = Descriptors::inherited();
    let rank = Rank::from_environment();
    if rank.is_some() && causal.is_some() {
        return Err(Error::Usage(
            "an experiment must pause all ranks, so start the launcher under Taut: `taut causal -- mpirun ...`".into(),
        ));
    }
    let destination = match (&options.output, &rank) {
        (output, Some(rank)) => rank.destination(output.as_deref(), options.may_replace)?,
        (Some(path), _) if options.may_append => Destination::joining(path)?,
        (Some(path), _) => Destination::at(path, options.may_replace)?,
        (None, _) => Destination::numbered()?,
    };
    let signals = Signals::take_over(&inherited).map_err(Error::system("start a helper process"))?;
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
    };
    loop {
        let (exit, is_last) = session.run(&mut show)?;
        if is_last {
            let share = session.rank.zip(session.parts.pop()).map(|(rank, part)| Share {
                part,
                ranks: rank.size,
                speaks_for_job: rank
                    .local_size
                    .map_or(rank.rank == 0, |here| session.has_host_duty && rank.rank < here),
            });
            return Ok(Finished { path: session.destination.folder().into(), exit, share });
        }
    }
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
}

impl Session<'_, '_> {
    /// Returns how the program ended, and whether no run is to follow.
    fn run(&mut self, show: &mut impl FnMut(Stage)) -> Result<(Exit, bool), Error> {
        let (options, folder) = (self.options, self.destination.folder().to_owned());
        let failed_to_write = |cause| taut_recording::Error::Write { path: folder.clone(), cause };
        let mut sources = Sources::choose(options, self.causal.is_some(), self.rank.as_ref());
        self.has_host_duty = sources.host_duty.is_some();
        if self.causal.is_some() && sources.agent.is_none() {
            let why = sources.warnings.pop().unwrap_or("Leave `agent` out of --disable".into());
            return Err(Error::Usage(format!("causal experiments need the agent. {why}")));
        }
        let timer_period_ns = if self.causal.is_some() { TICK_NS } else { sources.period_ns.unwrap_or(0) };
        let arena = Arena::create(&sources.config, timer_period_ns, &sources.events)
            .map_err(Error::system("create shared memory"))?;

        let pollers = Pollers::new(&sources.config);
        let run = sources.describe(&options.command, clock::sync_point());
        if options.may_append
            && self.parts.is_empty()
            && Recording::open(&folder)
                .is_ok_and(|earlier| earlier.parts[0].catalog.run.command != run.command)
        {
            sources.warnings.push(format!(
                "`{}` was added to a recording of another command, and their experiments are pooled",
                run.command
            ));
        }
        let prefix = self.rank.as_ref().map(Rank::part_prefix).unwrap_or_default();
        let name = format!(
            "{prefix}{}-{}-{:08x}",
            run.host.replace('/', "_"),
            std::process::id(),
            fastrand::u32(..)
        );
        let ((part, file), start) = (self.destination.create_part(&name)?, run.start);
        let mut writer = Writer::new(file, run).map_err(failed_to_write)?;
        self.rank.as_ref().inspect(|&&Rank { rank, size, .. }| writer.note(Definition::Rank { rank, size }));
        let mut command = launch::command(&options.command, &self.signals, self.open_files);
        if let Some(agent) = &sources.agent {
            sources.warnings.extend(launch::preload(&mut command, agent, &arena, &sources.config));
        }
        let desk =
            (sources.agent.is_some() && sources.config.is_on(&functions::COMPONENT)).then(Desk::create);
        let desk = desk.transpose().map_err(Error::system("create shared memory"))?.map(Arc::new);
        command
            .envs(desk.iter().map(|desk| (OsStr::from_bytes(DESK_VARIABLE.to_bytes()), desk.file.address())));
        sources.warnings.iter().for_each(|warning| writer.warn(warning));
        let event_metrics = sources.define_events(&mut writer);
        let mut history = History::new(
            &sources.config,
            sources.sight(),
            sources.period_ns,
            event_metrics.clone(),
            &mut writer,
        );
        let (plans, planned) = channel();
        let traces =
            prepare_traces(&options.tracing, &sources, desk.clone().map(|desk| (desk, planned)), &mut writer);
        let mut conductor =
            self.causal.as_mut().map(|causal| Conductor::new(causal, arena.lab(), &part, &self.parts));

        let launched_at = clock::now();
        let pid = launch::start(command)?;
        let is_last_planned = self.parts.len() + 1 >= options.runs as usize;
        if is_last_planned {
            self.inherited.let_go();
        }
        if let Err(error) = self.destination.keep() {
            writer.warn(format!("the recording that was to be replaced could not be removed: {error}"));
        }
        history.tasks.thread(pid, pid, launched_at, &mut writer);
        history.tasks.set_command(pid, options.command.join("\0".as_ref()).as_bytes(), None, &mut writer);
        let mut recorder = Recorder::new(pollers, start, history, traces, writer);
        if let Some((desk, selection)) = desk.clone().map(|desk| (desk, options.tracing.selection.clone())) {
            let plan = move || functions::serve(&desk, &selection, &plans);
            std::thread::Builder::new()
                .name("taut-planner".into())
                .spawn(plan)
                .expect("a thread can be started");
        }

        let (ending, perf) = follow(pid, &self.signals, &arena, sources.perf.take(), |round| {
            recorder.take(round);
            if let Some(conductor) = &mut conductor {
                conductor.step(recorder.history.tally.get_or_insert_default(), &mut recorder.writer);
            }
        });
        desk.inspect(|desk| desk.close());
        if let Some(perf) = perf {
            write_totals(&perf, &sources.events, &event_metrics, &mut recorder.writer);
        }
        recorder.close(ending.time);
        let is_sound = ending.exit == Exit::Status(0) && !self.signals.was_told_to_end();
        if let Some(conductor) = &mut conductor {
            let samples = recorder.history.tally.get_or_insert_default();
            conductor.end_run((launched_at, ending.time), is_sound, samples, &mut recorder.writer);
        }
        let mut writer = finish(recorder, &ending, &self.signals, show);
        let is_in_vain = conductor.as_ref().is_some_and(|conductor| conductor.found_nothing_to_try);
        let is_last = is_last_planned || !is_sound || is_in_vain || self.signals.was_told_to_end();
        if let Some(conductor) = conductor.filter(|_| is_last) {
            writer.flush(clock::sync_point(), []);
            writer.wait_until_written();
            conductor.conclude(&mut writer);
        }
        writer.finish(clock::sync_point()).map_err(failed_to_write)?;
        self.parts.push(part);
        Ok((ending.exit, is_last))
    }
}

fn prepare_traces(
    tracing: &Tracing,
    sources: &Sources,
    link: Option<(Arc<Desk>, Receiver<Planned>)>,
    writer: &mut Writer,
) -> Traces {
    /// Each traced Python call is also a native call of the interpreter.
    const PYTHON_COST_FACTOR: u64 = 3;
    if tracing.is_summary_only {
        writer.keep_summary_only();
    }
    let ns = trace::span_cost_ns(&sources.config, sources.events.len());
    let plain_ns = trace::span_cost_ns(&Config::default(), 0);
    writer.note(Definition::SpanCost { category: Category::Function, ns });
    writer.note(Definition::SpanCost { category: Category::Mpi, ns: ns + plain_ns / 2 });
    writer.note(Definition::SpanCost {
        category: Category::Python,
        ns: ns + (PYTHON_COST_FACTOR - 1) * plain_ns,
    });
    Traces::new(
        Functions::new(tracing, &sources.config, link),
        Measures::new(&sources.events),
        &sources.config,
        writer,
    )
}

fn follow(
    pid: u32,
    signals: &Signals,
    arena: &Arena,
    perf: Option<Perf>,
    mut take: impl FnMut(Round),
) -> (Ending, Option<Perf>) {
    let (ending, backlog, (rounds, queue)) = (OnceLock::new(), AtomicUsize::new(0), channel());
    let perf = std::thread::scope(|scope| {
        let named = |name: &str| std::thread::Builder::new().name(name.into());
        let drain = || drain_until_end(Drain::new(arena, perf, &backlog), arena, &ending, rounds);
        let drain = named("taut-drain").spawn_scoped(scope, drain).expect("a thread can be started");
        let supervise = || {
            ending.get_or_init(|| signals.supervise(pid));
            arena.ring_doorbell();
        };
        named("taut-signals").spawn_scoped(scope, supervise).expect("a thread can be started");
        for round in queue {
            let bytes = round.bytes;
            take(round);
            backlog.fetch_sub(bytes, Ordering::Relaxed);
        }
        drain.join().expect("the draining thread does not panic")
    });
    (ending.into_inner().expect("draining goes on until the program ends"), perf)
}

fn drain_until_end(
    mut drain: Drain,
    arena: &Arena,
    ending: &OnceLock<Ending>,
    rounds: Sender<Round>,
) -> Option<Perf> {
    while ending.get().is_none() {
        if !drain.is_backed_up() {
            let _ = rounds.send(drain.round(false));
        }
        drain.pause();
    }
    arena.request(Request::Detach);
    let deadline = clock::now() + DETACH_PATIENCE_NS;
    while !arena.is_acknowledged() && clock::now() < deadline {
        let _ = rounds.send(drain.round(false));
        drain.pause();
    }
    let mut last = drain.round(true);
    let losses = drain.perf.iter().flat_map(Perf::unreported_losses);
    last.observations.extend(losses.map(|what| Observation { time: last.watermark, pid: 0, tid: 0, what }));
    let _ = rounds.send(last);
    drain.perf
}

fn write_totals(perf: &Perf, events: &[EventChoice], metrics: &[MetricId], writer: &mut Writer) {
    for (index, count, share) in perf.totals() {
        let (name, percent) = (&events[index].name, share * 100.0);
        if share < 0.95 {
            writer.warn(format!("{name} had a hardware counter for only {percent:.0}% of the time, and counts only that. Name fewer events"));
        }
        let count = if share > 0.0 { Ok(count) } else { Err("no hardware counter was free".into()) };
        writer.note(Definition::Total { metric: metrics[index], count });
    }
}

fn finish(
    mut recorder: Recorder,
    ending: &Ending,
    signals: &Signals,
    show: &mut impl FnMut(Stage),
) -> Writer {
    if ending.stopped_ns > 0 {
        let seconds = ending.stopped_ns as f64 / 1e9;
        recorder.writer.warn(format!(
            "the job was stopped for {seconds:.1} s, which counts as wall time and as blocked time"
        ));
    }
    // Debug information can take long, so all else is safe on disk first.
    recorder.writer.note(outcome(ending, recorder.ring_wait_ns));
    recorder.flush();
    let Recorder { mut writer, mut history, ring_wait_ns, .. } = recorder;
    history.stacks.lines.finish(&mut writer, |addresses_left, writer| {
        if writer.is_full() {
            writer.flush(clock::sync_point(), []);
        }
        show(Stage::ReadingDebugInfo { addresses_left });
        !signals.is_interrupted()
    });
    writer.note(outcome(ending, ring_wait_ns));
    writer
}

fn outcome(ending: &Ending, ring_wait_ns: u64) -> Definition {
    let own = launch::own_usage();
    Definition::Outcome(Outcome {
        end: ending.time,
        exit: ending.exit,
        user_ns: ending.usage.user_ns,
        system_ns: ending.usage.system_ns,
        peak_memory_bytes: ending.usage.peak_memory_bytes,
        cost: Cost {
            collector_cpu_ns: own.user_ns + own.system_ns,
            collector_peak_memory_bytes: own.peak_memory_bytes,
            ring_wait_ns,
        },
    })
}
