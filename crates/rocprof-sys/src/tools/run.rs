//! `rocprof-sys-run`, `-sample`, `-python` and `-attach`.

use super::causal;
use super::wrapper_script::{self, WrapperScript};
use crate::cli::Cli;
use crate::command_line::CommandLine;
use crate::console::usage;
use crate::output::{Outputs, Paths};
use crate::settings::{Given, Settings};
use serde_json::json;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use taut_collector::Rank;

/// With `--launcher`, runs the launcher, with this tool and its flags, `own_words`, inserted before the program.
pub fn program_or_launcher(
    cli: &dyn Cli,
    settings: Settings,
    own_words: &[OsString],
    command: Vec<OsString>,
    samples: bool,
) -> anyhow::Result<()> {
    match command.split_at(settings.program_index(&command)) {
        ([], _) => program(cli, settings, command, samples),
        (launcher, rest) => {
            let line = [launcher, &[std::env::current_exe()?.into()], own_words, rest].concat();
            Err(taut_collector::step_aside(&line).into())
        }
    }
}

fn program(
    cli: &dyn Cli,
    mut settings: Settings,
    mut command: Vec<OsString>,
    samples: bool,
) -> anyhow::Result<()> {
    let named = command.clone();
    let script = wrapper_script::unwrap_all(&mut command, &mut settings.remarks)?;
    if samples {
        settings.suggest("USE_SAMPLING", "true");
    }
    launch(cli, settings, &command, &named, script)
}

/// The output files are named after the command `named`.
pub fn launch(
    cli: &dyn Cli,
    mut settings: Settings,
    command: &[OsString],
    named: &[OsString],
    script: WrapperScript,
) -> anyhow::Result<()> {
    script.defaults.iter().for_each(|(name, value)| settings.suggest(name, value));
    let mode = settings.text("MODE").to_lowercase();
    if !["trace", "sampling", "coverage", "causal"].contains(&&*mode) {
        return Err(settings.bad_value("MODE", "trace, sampling, coverage or causal"));
    } else if settings.is_on("USE_CAUSAL")? || mode == "causal" {
        return causal::run(cli, settings, command.into());
    }
    if !settings.is_on("ENABLED")? {
        return Err(taut_collector::step_aside(command).into());
    }
    let paths = Paths::new(&settings, named, Rank::from_environment())?;
    let mut line = CommandLine::new("record", &settings, &paths.recording())?;
    let counts_only = settings.is_on("USE_CODE_COVERAGE")? || mode == "coverage";
    let traces = mode != "sampling" && !script.selection.is_empty();
    line.extend(if traces { &script.selection } else { &[] });
    line.flag("coverage", counts_only);
    let is_sampled = line.choose_sampling(&settings, !traces && !counts_only)?;
    record(cli, &settings, line, command, paths, (is_sampled, counts_only))
}

fn record(
    cli: &dyn Cli,
    settings: &Settings,
    mut line: CommandLine,
    command: &[OsString],
    paths: Paths,
    (is_sampled, counts_only): (bool, bool),
) -> anyhow::Result<()> {
    // A pid can be used again, and its recording is then replaced. A job never replaces another job's recording.
    line.flag("force", paths.rank.is_none());
    line.choose_sources(settings)?;
    let is_first_rank = paths.rank.as_ref().is_none_or(|rank| rank.rank == 0);
    let outputs = Outputs::new(settings, paths, is_sampled, counts_only)?;
    line.option("enable", outputs.components());
    let record = line.parse(cli, command)?;
    cli.warn(&if is_first_rank {
        settings.warnings(|name| !name.starts_with("CAUSAL"))
    } else {
        Vec::new()
    })?;
    let finished = record()?;
    taut_collector::allow_interruption();
    // A failure to write a file does not replace the program's status, since the recording holds everything.
    if let Err(error) = outputs.write(cli, &finished) {
        cli.warn(&[format!("{error}. `taut export {}` can still write its files", finished.path.display())])?;
    }
    taut_collector::exit_like(finished.exit)
}

pub fn python(cli: &dyn Cli, mut settings: Settings, script: Vec<OsString>) -> anyhow::Result<()> {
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
    settings.set_if_absent("USE_SAMPLING", Given::new("", ["false"]));
    let interpreter = std::env::var_os("PYTHON_EXECUTABLE").unwrap_or("python3".into());
    let start = ["-m", settings.brand.word, "--read-options", &options.to_string()].map(OsString::from);
    let command = Vec::from_iter([interpreter].into_iter().chain(start).chain(script.iter().cloned()));
    let stem = Path::new(&script[0]).with_extension("").into();
    launch(cli, settings, &command, &[&[stem], &script[1..]].concat(), WrapperScript::default())
}

pub fn attach(cli: &dyn Cli, settings: Settings) -> anyhow::Result<()> {
    let pids = settings.list("PID");
    let first = pids.first().ok_or_else(|| usage("no process is named. Write -p PID"))?;
    let words = std::fs::read(format!("/proc/{first}/cmdline")).unwrap_or_default();
    let words = words.split(|&byte| byte == 0).filter(|word| !word.is_empty());
    let paths = Paths::new(
        &settings,
        &Vec::from_iter(words.map(|word| std::ffi::OsStr::from_bytes(word).into())),
        None,
    )?;
    let mut line = CommandLine::new("record", &settings, &paths.recording())?;
    line.option("pid", &pids);
    line.option("duration", settings.positive("DETACH_AFTER")?);
    let is_sampled = line.choose_sampling(&settings, true)?;
    line.flag("until-enter", true);
    record(cli, &settings, line, &[], paths, (is_sampled, false))
}
