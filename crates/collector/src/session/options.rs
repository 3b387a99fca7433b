//! What a caller asks of a recording, and what it is told in return.

use crate::sources::perf::EventChoice;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use taut_config::Config;
use taut_patching::Selection;
use taut_recording::Exit;

pub struct Options {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Running processes to watch in its place.
    pub pids: Vec<u32>,
    /// Input ends the watching.
    pub ends_at_enter: bool,
    /// The run lasts until all that the program started has ended too.
    pub waits_for_descendants: bool,
    /// None picks a free name in the current folder.
    pub output: Option<PathBuf>,
    pub may_replace: bool,
    pub may_append: bool,
    /// How many times to run the program, each into a part of its own. A run that fails is the last.
    pub runs: u32,
    pub cpu_events: Vec<EventChoice>,
    /// Takes the clock's place as the trigger of samples.
    pub trigger: Option<EventChoice>,
    pub tracing: Tracing,
    pub config: Config,
    /// For the recording to carry.
    pub warnings: Vec<String>,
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
pub enum Stage<'a> {
    Attached {
        threads: usize,
    },
    ReadingDebugInfo {
        addresses_left: usize,
        is_interruptible: bool,
    },
    /// The recording is whole, and the program runs on.
    Detached {
        path: &'a Path,
    },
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
