//! One module for each of rocprof-sys's commands, or for several that differ little.

mod avail;
mod causal;
mod instrument;
mod run;
mod wrapper_script;

use crate::cli::Cli;
use crate::settings::Settings;
use std::ffi::OsString;

/// `own_words` are the tool's name and its flags, and `command` is the program and its arguments.
pub fn dispatch(
    cli: &dyn Cli,
    tool: &str,
    settings: Settings,
    own_words: &[OsString],
    command: Vec<OsString>,
) -> anyhow::Result<()> {
    match tool {
        "avail" => avail::run(cli, &settings),
        "attach" => run::attach(cli, settings),
        "causal" => causal::run(cli, settings, command),
        "instrument" => instrument::run(cli, settings, command),
        "python" => run::python(cli, settings, command),
        _ => run::program_or_launcher(cli, settings, own_words, command, tool == "sample"),
    }
}

/// Whether this process will start the program itself.
pub fn starts_program(tool: &str, settings: &Settings, command: &[OsString]) -> anyhow::Result<bool> {
    Ok(match tool {
        "avail" | "attach" => false,
        "causal" | "python" => true,
        "instrument" => instrument::starts_program(settings)?,
        _ => settings.program_index(command) == 0,
    })
}
