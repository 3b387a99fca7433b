//! `taut install`

use super::output::cannot_write;
use anyhow::bail;
use clap::CommandFactory;
use clap_complete::Shell;
use std::path::PathBuf;
use taut_rocprof_sys::files::{Content, Files, quoted};

/// Lists what was written, so that a later Taut replaces its own files and no others.
const MANIFEST: &str = "share/taut/installed";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that is to hold include/, share/ and so on, such as ~/.local
    prefix: PathBuf,
    /// Also the commands, library, headers and Python module of ROCm Systems Profiler and Omnitrace
    #[arg(long)]
    rocprof_sys: bool,
    /// Replace files that Taut did not write
    #[arg(short, long)]
    force: bool,
}

fn own_files() -> anyhow::Result<Files> {
    let mut command = super::Command::command().disable_help_subcommand(true);
    command.build();
    let mut files = vec![
        ("include/taut.h".into(), Content::of(include_str!("../../include/taut.h"))),
        ("include/taut.f90".into(), Content::of(include_str!("../../include/taut.f90"))),
    ];
    for page in command.get_subcommands().chain([&command]) {
        let (manual, mut text) = (clap_mangen::Man::new(page.clone()), Vec::new());
        manual.render(&mut text)?;
        files.push((format!("share/man/man1/{}", manual.get_filename()), Content::of(text)));
    }
    for (shell, path) in [
        (Shell::Bash, "share/bash-completion/completions/taut"),
        (Shell::Zsh, "share/zsh/site-functions/_taut"),
        (Shell::Fish, "share/fish/vendor_completions.d/taut.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "taut", &mut script);
        files.push((path.into(), Content::of(script)));
    }
    Ok(files)
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (prefix, mut files) = (std::path::absolute(&arguments.prefix)?, own_files()?);
    if arguments.rocprof_sys {
        files.extend(taut_rocprof_sys::installed_files(&prefix)?);
    }
    let earlier = std::fs::read_to_string(prefix.join(MANIFEST)).unwrap_or_default();
    let mut own = std::collections::BTreeSet::from_iter(earlier.lines());
    for (name, content) in files.iter().filter(|(name, _)| !arguments.force && !own.contains(&**name)) {
        let path = prefix.join(name);
        if path.symlink_metadata().is_ok() && !content.is_at(&path) {
            bail!(
                "{} exists, and is not Taut's. Choose another prefix, or replace it with --force",
                path.display()
            );
        }
    }
    own.extend(files.iter().map(|(name, _)| name.as_str()));
    let manifest =
        (MANIFEST.into(), Content::of(String::from_iter(own.iter().flat_map(|name| [name, "\n"]))));
    for (name, content) in [&manifest].into_iter().chain(&files) {
        content.put(&prefix.join(name)).map_err(|cause| cannot_write(&prefix.join(name), cause))?;
    }
    let mut text = format!("wrote {} files under {}; {MANIFEST} lists them\n", files.len(), prefix.display());
    if arguments.rocprof_sys {
        let script = prefix.join(taut_rocprof_sys::SETUP_SCRIPT);
        text += &format!("to use them in place of rocprof-sys: . {}\n", quoted(script.display()));
    }
    super::print(&text)
}
