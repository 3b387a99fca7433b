//! Starting the program just as a shell would have, but for the agent, and waiting for it.

mod agent_file;
mod attach;
mod descriptors;

mod signals;

pub use agent_file::{AgentBuild, agent_path, jit_listener_beside, private_folder, rocm_tool_beside};
pub use descriptors::Descriptors;

pub use attach::{Keyboard, ProcessTree};
pub use signals::{Ending, Signals, allow_interruption, exit_like};

use crate::error::Error;
use rustix::process::{Resource, Rlimit, setrlimit};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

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
