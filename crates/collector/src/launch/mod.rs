//! Starting the program just as a shell would have, but for the agent, and waiting for it.

mod agent_file;
mod descriptors;
mod signals;
mod usage;

pub use agent_file::{AgentBuild, agent_path, private_folder, rocm_tool_beside};
pub use descriptors::Descriptors;
pub use signals::{Ending, Signals, allow_interruption, exit_like};
pub use usage::own_usage;

use crate::arena::Arena;
use crate::component::Config;
use crate::error::Error;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use taut_wire::control::ARENA_VARIABLE;

/// Perf events take descriptors for each CPU. Returns the limit that the program is to have.
pub fn raise_open_file_limit() -> Rlimit {
    let original = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
    original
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

/// Returns a warning for each variable of the user's own that keeps a source from working.
pub fn preload(command: &mut Command, agent: &Path, arena: &Arena, config: &Config) -> Vec<String> {
    let agent = agent.display().to_string();
    let appended = |name, value: &str| {
        let present = env::var_os(name).filter(|present| !present.is_empty());
        (name, Vec::from_iter(present.into_iter().chain([value.into()])).join(OsStr::new(":")))
    };
    // AddressSanitizer would stop the program on seeing any library loaded before its own.
    command.envs([appended("LD_PRELOAD", &agent), appended("ASAN_OPTIONS", "verify_asan_link_order=0")]);
    command.env(OsStr::from_bytes(ARENA_VARIABLE.to_bytes()), arena.shared.address());
    let mut warnings = Vec::new();
    for component in config.on() {
        for (name, value) in (component.environment)(config, &agent) {
            if name.starts_with("TAUT_")
                || env::var_os(name).is_none_or(|present| present.is_empty() || present == *value)
            {
                command.env(name, value);
            } else {
                warnings.push(format!(
                    "{} is not recorded, since {name} names another tool. Unset it",
                    component.name
                ));
            }
        }
    }
    warnings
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
