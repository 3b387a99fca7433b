//! Taut in place of ROCm Systems Profiler (rocprof-sys) and Omnitrace. `docs/rocprof-sys.md` says what maps to what.
//!
//! rocprof-sys's flags, variables and files become `Settings`. The settings become a command line of Taut's own, and
//! the recording becomes rocprof-sys's output files. A setting that no step has read is one that Taut cannot honour,
//! and is named in a warning.

#![forbid(unsafe_code)]

mod brand;
mod categories;
mod cli;
mod command_line;
mod console;
pub mod files;
mod installation;
mod output;
mod restart;
mod settings;
mod tools;

pub use cli::{Cli, Recorder};
pub use installation::{SETUP_SCRIPT, installed_files};

use brand::Brand;
use settings::{Settings, flags};
use std::ffi::OsString;

/// `None` unless Taut was started under the name of one of rocprof-sys's commands, or with such a name as its first
/// argument.
pub fn run_if_named(cli: &dyn Cli) -> Option<anyhow::Result<()>> {
    let mut arguments = std::env::args_os();
    let (brand, tool) = arguments.by_ref().take(2).find_map(|name| brand::identify(&name))?;
    Some(run(cli, brand, tool, arguments.collect()))
}

fn run(cli: &dyn Cli, brand: Brand, tool: &str, mut arguments: Vec<OsString>) -> anyhow::Result<()> {
    let handed_over = restart::take_settings(&mut arguments)?;
    let Some((flags, command)) = flags::parse(brand, tool, arguments.clone())? else { return Ok(()) };
    let words = [vec![format!("{}-{tool}", brand.command).into()], arguments].concat();
    let mut settings = match handed_over {
        Some(settings) => settings,
        None => {
            let (mut settings, mut environment) = Settings::gather(brand, flags)?;
            if tools::starts_program(tool, &settings, &command)?
                && let Err(why) = installation::provide_library(&mut environment)
            {
                settings.remarks.push(format!("the user interface is not provided: {why}"));
            }
            if !environment.is_empty() {
                return restart::exec(&words, &settings, &environment);
            }
            settings
        }
    };
    settings.brand = brand;
    tools::dispatch(cli, tool, settings, &words[..words.len() - command.len()], command)
}
