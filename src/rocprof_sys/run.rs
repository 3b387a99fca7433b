//! `rocprof-sys-run`, `-sample`, `-python` and `-attach`.

use super::instrument::{self, Launcher};
use super::outputs::Outputs;
use super::paths::Paths;
use super::settings::{Given, Settings};
use super::translation::Line;
use super::{causal, tree, usage};
use crate::commands::{self, record};
use serde_json::json;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use taut_collector::{Finished, Rank};

/// The program may have been linked with that tool's library, which need not be installed any more.
pub fn provide_library(settings: &mut Settings) {
    let folder = match tree::unpacked() {
        Ok(folder) => folder,
        Err(why) => return settings.remarks.push(format!("the user interface is not provided: {why}")),
    };
    for (name, path, comes_first) in [
        ("LD_PRELOAD", tree::LIBRARY, false),
        ("LD_LIBRARY_PATH", "lib", false),
        ("PYTHONPATH", tree::PYTHON_FOLDER, true),
    ] {
        let mut list = Vec::from_iter(std::env::var_os(name).filter(|present| !present.is_empty()));
        list.insert(if comes_first { 0 } else { list.len() }, folder.join(path).into());
        // SAFETY: no other thread has been started.
        unsafe { std::env::set_var(name, list.join(":".as_ref())) };
    }
}

/// The place of the word that `--launcher` matches, or else of the first.
pub fn launched(settings: &Settings, command: &[OsString]) -> usize {
    let pattern = settings.patterns("LAUNCHER").first().and_then(|pattern| regex::Regex::new(pattern).ok());
    pattern
        .and_then(|pattern| command.iter().position(|word| pattern.is_match(&word.to_string_lossy())))
        .unwrap_or(0)
}

/// `own_words` are the tool's name and its flags. With `--launcher` they move behind the launcher's.
pub fn program_or_launcher(
    settings: Settings,
    own_words: &[OsString],
    command: Vec<OsString>,
    samples: bool,
) -> anyhow::Result<()> {
    match command.split_at(launched(&settings, &command)) {
        ([], _) => program(settings, command, samples),
        (launcher, rest) => {
            let line = [launcher, &[std::env::current_exe()?.into()], own_words, rest].concat();
            Err(taut_collector::step_aside(&line).into())
        }
    }
}

fn program(mut settings: Settings, mut command: Vec<OsString>, samples: bool) -> anyhow::Result<()> {
    let named = command.clone();
    let launcher = instrument::unwrap_launchers(&mut command, &mut settings.remarks)?;
    if samples {
        settings.suggest("USE_SAMPLING", "true");
    }
    launch(settings, &command, &named, launcher)
}

/// The files are named after `named`.
pub fn launch(
    mut settings: Settings,
    command: &[OsString],
    named: &[OsString],
    launcher: Launcher,
) -> anyhow::Result<()> {
    launcher.defaults.iter().for_each(|(name, value)| settings.suggest(name, value));
    let mode = settings.text("MODE").to_lowercase();
    if !["trace", "sampling", "coverage", "causal"].contains(&&*mode) {
        return Err(settings.bad_value("MODE", "trace, sampling, coverage or causal"));
    } else if settings.is_on("USE_CAUSAL")? || mode == "causal" {
        return causal::run(settings, command.into());
    }
    provide_library(&mut settings);
    if !settings.is_on("ENABLED")? {
        return Err(taut_collector::step_aside(command).into());
    }
    let paths = Paths::new(&settings, named, Rank::from_environment())?;
    let mut line = Line::new("record", &settings, &paths.recording())?;
    let counts_only = settings.is_on("USE_CODE_COVERAGE")? || mode == "coverage";
    let traces = mode != "sampling" && !launcher.selection.is_empty();
    line.extend(if traces { &launcher.selection } else { &[] });
    line.flag("coverage", counts_only);
    let is_sampled = line.choose_sampling(&settings, !traces && !counts_only)?;
    finish(record(&settings, line, command, paths, (is_sampled, counts_only))?)
}

fn record(
    settings: &Settings,
    mut line: Line,
    command: &[OsString],
    paths: Paths,
    (is_sampled, counts_only): (bool, bool),
) -> anyhow::Result<(Finished, Outputs)> {
    // A pid comes again, and its files are then replaced. A job never replaces another.
    line.flag("force", paths.rank.is_none());
    line.choose_sources(settings)?;
    let speaks = paths.rank.as_ref().is_none_or(|rank| rank.rank == 0);
    let outputs = Outputs::new(settings, paths, is_sampled, counts_only)?;
    line.option("enable", outputs.components());
    let crate::Command::Record(arguments) = line.parse(command)? else {
        unreachable!("the line starts with `record`")
    };
    commands::warn(&if speaks { settings.warnings(|name| !name.starts_with("CAUSAL")) } else { Vec::new() })?;
    Ok((record::record(*arguments)?, outputs))
}

/// The program's status is not replaced by a failure to write a file: the recording has it all.
fn finish((finished, outputs): (Finished, Outputs)) -> anyhow::Result<()> {
    taut_collector::allow_interruption();
    if let Err(error) = outputs.write(&finished) {
        commands::warn(&[format!(
            "{error}. `taut export {}` can still write its files",
            finished.path.display()
        )])?;
    }
    taut_collector::exit_like(finished.exit)
}

pub fn python(mut settings: Settings, script: Vec<OsString>) -> anyhow::Result<()> {
    let labels = settings.list("LABEL");
    labels
        .iter()
        .filter(|label| !["args", "file", "line"].contains(&&***label))
        .for_each(|label| settings.refuse("LABEL", Some(label)));
    let has = |label: &str| labels.iter().any(|own| own == label);
    let mut options = json!({
        "builtin": settings.is_on("BUILTIN")?, "setup": settings.text("SETUP"), "trace_c": settings.is_on("TRACE_C")?,
        "full_filepath": settings.is_on("FULL_FILEPATH")?,
        "include_args": has("args"), "include_filename": has("file"), "include_line": has("line"),
    });
    for (how, what) in
        ["include", "exclude", "restrict"].into_iter().flat_map(|how| [(how, "function"), (how, "module")])
    {
        options[format!("{how}_{what}s")] = settings.patterns(&format!("{what}_{how}").to_uppercase()).into();
    }
    if !Path::new(&script[0]).is_file() {
        return Err(usage(format!(
            "there is no script {}. Name it after --, with no `python` before it",
            script[0].display()
        )));
    }
    settings.underlay("USE_SAMPLING", Given::new("", ["false"]));
    let interpreter = std::env::var_os("PYTHON_EXECUTABLE").unwrap_or("python3".into());
    let start = ["-m", settings.brand.word, "--read-options", &options.to_string()].map(OsString::from);
    let command = Vec::from_iter([interpreter].into_iter().chain(start).chain(script.iter().cloned()));
    let stem = Path::new(&script[0]).with_extension("").into();
    launch(settings, &command, &[&[stem], &script[1..]].concat(), Launcher::default())
}

pub fn attach(settings: Settings) -> anyhow::Result<()> {
    let pids = settings.list("PID");
    let first = pids.first().ok_or_else(|| usage("no process is named. Write -p PID"))?;
    let words = std::fs::read(format!("/proc/{first}/cmdline")).unwrap_or_default();
    let words = words.split(|&byte| byte == 0).filter(|word| !word.is_empty());
    let paths = Paths::new(
        &settings,
        &Vec::from_iter(words.map(|word| std::ffi::OsStr::from_bytes(word).into())),
        None,
    )?;
    let mut line = Line::new("record", &settings, &paths.recording())?;
    line.option("pid", &pids);
    line.option("duration", settings.positive("DETACH_AFTER")?);
    let is_sampled = line.choose_sampling(&settings, true)?;
    line.flag("until-enter", true);
    finish(record(&settings, line, &[], paths, (is_sampled, false))?)
}
