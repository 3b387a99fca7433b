//! Giving the run another environment, by executing Taut again.
//!
//! A file of settings can set variables, and the program needs search paths that lead to the user library. The
//! collector reads these variables too, to find the program and the GPU's libraries. Changing the environment of a
//! running process is unsound, so Taut replaces itself with a new Taut that has the variables. The pid stays the same.
//!
//! The settings are handed over and not gathered again, since a file of settings may be a pipe, or may add to a
//! variable. They go through a private file, since any user can read a command line.

use crate::settings::{Environment, Settings};
use anyhow::{Context, anyhow};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// The first argument of the new Taut. The path of the settings follows it.
const FLAG: &str = "--gathered-settings";

/// `words` are the tool's name and its arguments. It returns only if it fails.
pub fn exec(words: &[OsString], settings: &Settings, environment: &Environment) -> anyhow::Result<()> {
    let folder = taut_collector::private_folder().map_err(|why| anyhow!(why))?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(settings)?)?;
    // The path by which Taut was started gives the process its name.
    let program = std::path::absolute(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()))?;
    let mut command = Command::new(&program);
    let cause = command.arg0(&words[0]).arg(FLAG).arg(file.path()).args(&words[1..]).envs(environment).exec();
    Err(anyhow!("cannot run {} again with the variables that are set: {cause}", program.display()))
}

/// In a Taut that [`exec`] started, removes the handover from the front of `arguments`, and returns the settings.
pub fn take_settings(arguments: &mut Vec<OsString>) -> anyhow::Result<Option<Settings>> {
    let [flag, path, ..] = &arguments[..] else { return Ok(None) };
    if flag != FLAG {
        return Ok(None);
    }
    let settings = read_and_remove(path.as_ref())
        .with_context(|| format!("{} does not hold settings that Taut gathered", path.display()))?;
    arguments.drain(..2);
    Ok(Some(settings))
}

fn read_and_remove(path: &Path) -> anyhow::Result<Settings> {
    let settings = serde_json::from_slice(&std::fs::read(path)?)?;
    std::fs::remove_file(path)?;
    Ok(settings)
}
