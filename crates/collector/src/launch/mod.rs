//! Starting the program just as a shell would have, but for the agent, and waiting for it.

mod agent_file;
mod descriptors;
mod link;
mod server;
mod signals;
mod usage;
mod witness;

pub use agent_file::{AgentBuild, agent_path, private_folder, rocm_tool_beside};
pub use descriptors::Descriptors;
pub use link::Link;
pub use signals::{Ending, Signals, allow_interruption, exit_like};
pub use usage::own_usage;

use crate::error::Error;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Perf events take descriptors for each CPU. Returns the limit that the program is to have.
pub fn raise_open_file_limit() -> Rlimit {
    let original = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
    original
}

/// Taut's own `ulimit -v`, if it is low enough to matter.
pub fn address_space_limit() -> Option<usize> {
    getrlimit(Resource::As).current.map(|bytes| bytes as usize).filter(|&bytes| bytes < 16 << 30)
}

/// The allocator sets 64 MiB of address space aside for each thread, unless they share one heap. Call it before
/// starting any.
pub fn fit_address_space() {
    if address_space_limit().is_some() {
        // SAFETY: it only sets a number in the allocator.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

pub fn command(arguments: &[OsString], signals: &Signals, open_files: Rlimit) -> Command {
    let mut command = Command::new(&arguments[0]);
    command.args(&arguments[1..]);
    let inherited = signals.inherited;
    // SAFETY: between fork and exec this makes only system calls, which take no lock.
    unsafe {
        command.pre_exec(move || {
            inherited.restore();
            Ok(setrlimit(Resource::Nofile, open_files)?)
        });
    }
    command
}

/// Returns the program's pid.
pub fn start(mut command: Command) -> Result<u32, Error> {
    let program = command.get_program().display().to_string();
    command.spawn().map(|child| child.id()).map_err(|cause| Error::Launch { program, cause })
}

/// Makes this process the program. It returns only if that fails.
pub fn step_aside(arguments: &[OsString]) -> Error {
    let cause = Command::new(&arguments[0]).args(&arguments[1..]).exec();
    Error::Launch { program: arguments[0].display().to_string(), cause }
}
