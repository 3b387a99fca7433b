//! One `taut record`, from choosing the sources to closing the recording.

mod closing;
mod options;
mod run;
mod sources;

pub use options::{Finished, Options, Share, Stage, Tracing};

use crate::causal::Causal;
use crate::error::Error;
use crate::job::{OutputChoice, Rank};
use crate::launch::{Descriptors, ProcessTree, Signals};
use crate::os::{raise_open_file_limit, tune_allocator};
use crate::{job, launch};
use rustix::process::Rlimit;
use sources::Sources;
use std::path::PathBuf;
use taut_config::window::Window;
use taut_recording::{Definition, Destination, Recording, Run, Writer};

/// Runs the program to its end, or watches it. Call it before starting any thread: it takes over the process's signals.
pub fn record(
    options: &Options,
    causal: Option<Causal>,
    mut show: impl FnMut(Stage),
) -> Result<Finished, Error> {
    let inherited = Descriptors::inherited();
    let window = if causal.is_some() { Window::default() } else { Window::of(&options.config)? };
    let tree = (!options.pids.is_empty()).then(|| ProcessTree::find(&options.pids)).transpose()?;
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
    tune_allocator();
    let destination = job::destination(
        &OutputChoice {
            output: options.output.as_deref(),
            may_replace: options.may_replace,
            may_append: options.may_append,
            command: &options.command,
        },
        rank.as_ref(),
    )?;
    let mut signals = Signals::take_over(&inherited).map_err(Error::system("start a helper process"))?;
    if options.waits_for_descendants {
        signals.wait_for_descendants().map_err(Error::system("adopt the program's descendants"))?;
    }
    let open_files = raise_open_file_limit();
    let mut session = Session {
        options,
        causal,
        destination,
        inherited,
        signals,
        open_files,
        parts: Vec::new(),
        rank,
        is_host_leader: false,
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
                    (None, Some(here)) => session.is_host_leader && rank.rank < here,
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
    } else if window.overhead_percent.is_some() && options.tracing.is_summary_only {
        "--overhead records stretches of events, and --summary-only keeps none. Leave one of the two out"
            .into()
    } else if window.needs_program() && !options.pids.is_empty() {
        "--start-paused and --only-in need a launch under Taut. With --pid, use --delay and --duration".into()
    } else if let Some(rank) = rank.filter(lacks_all) {
        format!("--ranks names none of this job's, which are 0-{}", rank.size - 1)
    } else {
        return Ok(());
    }))
}

/// What lasts through all runs of the program.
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
    is_host_leader: bool,
    window: Window,
    /// If Taut attaches.
    tree: Option<ProcessTree>,
}

impl Session<'_, '_> {
    fn choose_sources(&mut self) -> Result<Sources, Error> {
        let mut sources =
            Sources::choose(self.options, self.causal.is_some(), self.rank.as_ref(), self.tree.as_ref());
        self.is_host_leader = sources.host_leadership.is_some();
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
}
