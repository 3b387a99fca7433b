//! Writing an output file, and announcing it as rocprof-sys does.

use crate::cli::Cli;
use anyhow::anyhow;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use taut_formats::export::{Format, Request};

fn announce(path: &Path, is_quiet: bool) -> io::Result<()> {
    if !is_quiet {
        let _ = io::stderr().write_all(format!("taut: Outputting '{}'\n", path.display()).as_bytes());
    }
    path.parent().map_or(Ok(()), std::fs::create_dir_all)
}

pub fn announce_and_write(path: &Path, contents: impl AsRef<[u8]>, is_quiet: bool) -> anyhow::Result<()> {
    announce(path, is_quiet)
        .and_then(|()| std::fs::write(path, contents))
        .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
}

/// For a file that is made from a recording, and must be no more readable than the recording.
pub fn announce_and_write_private(path: &Path, contents: String, is_quiet: bool) -> anyhow::Result<()> {
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        // The file may be an earlier run's, and its file system may have no modes.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        file.write_all(contents.as_bytes())
    };
    announce(path, is_quiet)
        .and_then(|()| write())
        .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
}

pub fn announce_and_export(
    cli: &dyn Cli,
    request: &Request,
    format: &str,
    path: &Path,
    is_quiet: bool,
) -> anyhow::Result<()> {
    announce(path, is_quiet)?;
    Ok(cli.export(request, Format::named(format).expect("it is a format"), path)?)
}
