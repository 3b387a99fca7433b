//! `rocprof-sys-instrument`: choosing the functions to trace, and listing them.

use super::run;
use super::wrapper_script::{self, WrapperScript};
use crate::cli::Cli;
use crate::console::{print, usage};
use crate::output::{self, Paths};
use crate::settings::known::HONOURED;
use crate::settings::{Settings, name_of};
use regex::Regex;
use serde_json::json;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use taut_collector::{Selection, find_program};

const DEFAULT_LEAST_BYTES: f64 = 4096.0;
const BYTES_PER_INSTRUCTION: f64 = 4.0;
const START_UP_FUNCTIONS: &str =
    "^(_start|_init|_fini|frame_dummy|(de)?register_tm_clones|__do_global_dtors_aux)$";
const INSTALLED_LIBRARIES: &str =
    r"^(/usr)?/lib.*\.so|^/opt/rocm|^libc\.so|^libm\.so|^libpthread|^libdl|^librt|/librocprof-sys-user";

fn selection(settings: &Settings, only_in: Option<&Path>) -> anyhow::Result<Selection> {
    let compile = |pattern: String| {
        Regex::new(&pattern).map_err(|error| usage(format!("`{pattern}` is no pattern: {error}")))
    };
    let patterns =
        |name| settings.patterns(name).into_iter().map(compile).collect::<anyhow::Result<Vec<_>>>();
    let sizes = [
        settings.number("MIN_INSTRUCTIONS")?.map(|count| count * BYTES_PER_INSTRUCTION),
        settings.number("MIN_ADDRESS_RANGE")?,
    ];
    let (restricted, mut modules) = (patterns("FUNCTION_RESTRICT")?, patterns("MODULE_RESTRICT")?);
    let mut excluded_modules = patterns("MODULE_EXCLUDE")?;
    match only_in.filter(|_| modules.is_empty()) {
        Some(binary) => {
            modules.push(compile(format!("^{}$", regex::escape(&binary.canonicalize()?.to_string_lossy())))?)
        }
        None if modules.is_empty() => excluded_modules.push(compile(INSTALLED_LIBRARIES.into())?),
        None => {}
    }
    Ok(Selection {
        of_any_size: [patterns("FUNCTION_INCLUDE")?, restricted.clone()].concat(),
        functions: if restricted.is_empty() { vec![compile(".".into())?] } else { restricted },
        excluded_functions: [patterns("FUNCTION_EXCLUDE")?, vec![compile(START_UP_FUNCTIONS.into())?]]
            .concat(),
        modules,
        excluded_modules,
        least_bytes: sizes.into_iter().flatten().reduce(f64::max).unwrap_or(DEFAULT_LEAST_BYTES) as u64,
        ..Selection::default()
    })
}

fn options(selection: &Selection) -> Vec<String> {
    let lists = [
        ("functions", &selection.functions),
        ("exclude-functions", &selection.excluded_functions),
        ("modules", &selection.modules),
        ("exclude-modules", &selection.excluded_modules),
        ("min-size-except", &selection.of_any_size),
    ];
    let words = lists
        .into_iter()
        .flat_map(|(name, patterns)| patterns.iter().map(move |pattern| format!("--{name}={pattern}")));
    words.chain([format!("--min-size={}", selection.least_bytes)]).collect()
}

pub fn starts_program(settings: &Settings) -> anyhow::Result<bool> {
    Ok(settings.values("PID").or_else(|| settings.values("REWRITE")).is_none()
        && !settings.is_on("SIMULATE")?)
}

pub fn run(cli: &dyn Cli, mut settings: Settings, command: Vec<OsString>) -> anyhow::Result<()> {
    if settings.values("PID").is_some() {
        settings.remarks.push("the functions of a running process cannot be traced, so it is sampled".into());
        return run::attach(cli, settings);
    }
    let program = find_program(&command[0])
        .ok_or_else(|| usage(format!("there is no program {}. Check the name", command[0].display())))?;
    let rewritten = settings.values("REWRITE").map(|names| names.first().map(PathBuf::from));
    let is_exe_only = settings.is_on("EXE_ONLY")? || rewritten.is_some();
    let selection = selection(&settings, is_exe_only.then_some(&program))?;
    if rewritten.is_some() && settings.is_flag("CONFIG_FILE") {
        settings.refuse("CONFIG_FILE", None);
    }
    let mut script = WrapperScript { program, selection: options(&selection), defaults: Vec::new() };
    for assignment in settings.values("ENV").unwrap_or_default() {
        match assignment
            .split_once('=')
            .and_then(|(variable, value)| Some((name_of(variable)?, value.into())))
        {
            Some(pair) if pair.0 != "CONFIG_FILE" && HONOURED.iter().any(|(name, ..)| *name == pair.0) => {
                script.defaults.push(pair)
            }
            _ => settings.refuse("ENV", Some(assignment)),
        }
    }
    let coverage = settings.text("COVERAGE");
    if coverage == "basic_block" {
        settings.refuse("COVERAGE", Some(&coverage));
    }
    let mode = if ["", "none"].contains(&&*coverage) { settings.text("MODE") } else { "coverage".into() };
    script.defaults.push(("MODE".into(), mode.clone()));
    script.defaults.extend(settings.choice("USE_MPIP")?.map(|is_on| ("USE_MPIP".into(), is_on.to_string())));
    if rewritten.is_some() {
        script.defaults.extend(settings.flags_for_later());
    }
    let is_simulated = settings.is_on("SIMULATE")?;
    list(cli, &settings, &script.program, &command, &selection, is_simulated || rewritten.is_some())?;
    match rewritten {
        _ if is_simulated => {}
        Some(name) => wrapper_script::write(&settings, &script, name, &command[0])?,
        None => {
            settings.take("MODE");
            return run::launch(cli, settings, &command, &command, script);
        }
    }
    cli.warn(&settings.warnings(|_| false))
}

/// Prints the lists of functions that were asked for, and if `has_files` writes all the lists to files.
fn list(
    cli: &dyn Cli,
    settings: &Settings,
    program: &Path,
    command: &[OsString],
    selection: &Selection,
    has_files: bool,
) -> anyhow::Result<()> {
    const LISTS: [&str; 4] = ["available", "instrumented", "excluded", "overlapping"];
    let printed =
        LISTS.map(|list| settings.values(&format!("PRINT_{}", list.to_uppercase())).map(<[_]>::concat));
    if !has_files && printed.iter().all(Option::is_none) {
        return Ok(());
    }
    let find = |selection: &Selection| taut_collector::dry_run(program.as_os_str(), selection);
    let every = Selection {
        functions: vec![Regex::new(".")?],
        excluded_functions: Vec::new(),
        least_bytes: 0,
        ..selection.clone()
    };
    let (available, mut chosen) = (find(&every)?, Vec::new());
    for pattern in &selection.functions {
        match find(&Selection { functions: vec![pattern.clone()], ..selection.clone() }) {
            Ok(findings) => chosen.extend(findings),
            Err(_) if pattern.as_str() == "." => {}
            Err(error) => cli.warn(&[error.to_string().replace("--functions", "-R")])?,
        }
    }
    let traced = std::collections::HashSet::<_>::from_iter(
        chosen.iter().filter(|(_, each)| each.verdict.is_ok()).map(|(binary, each)| (binary, each.address)),
    );
    if traced.is_empty() && settings.text("MODE") != "sampling" {
        cli.warn(&[format!(
            "no function is selected. The least size is {} bytes; lower it with -i or -r",
            selection.least_bytes
        )])?;
    }
    let folder = match settings.text("PRINT_DIR") {
        named if named.is_empty() => Paths::new(settings, command, None)?.folder().join("instrumentation"),
        named => named.into(),
    };
    let formats = Some(settings.list("PRINT_FORMAT"))
        .filter(|formats| !formats.is_empty())
        .unwrap_or(vec!["txt".into(), "json".into()]);
    formats
        .iter()
        .filter(|format| !["txt", "json"].contains(&&***format))
        .for_each(|format| settings.refuse("PRINT_FORMAT", Some(format)));
    for (list, printed) in LISTS.into_iter().zip(printed) {
        let rows = Vec::from_iter(available.iter().filter(|(binary, each)| match list {
            "available" | "overlapping" => list == "available",
            _ => traced.contains(&(binary, each.address)) == (list == "instrumented"),
        }));
        let line = |(binary, each): &&(PathBuf, taut_collector::Finding), kind: &str| match kind {
            "functions" => format!("{}\n", each.name),
            "modules" => format!("{}\n", binary.display()),
            _ => format!(
                "{:#10x} {:8} {} {}\n",
                each.address.unwrap_or(0),
                each.bytes,
                binary.display(),
                each.name
            ),
        };
        if let Some(kind) = printed {
            let mut lines = Vec::from_iter(rows.iter().map(|row| line(row, &kind)));
            lines.dedup();
            print(&lines.concat())?;
        }
        let object = |(binary, each): &&(PathBuf, taut_collector::Finding)| json!({"module": binary, "function": each.name, "start_address": each.address, "address_range": each.bytes});
        let json = json!({settings.brand.word: {list: {"module_functions": Vec::from_iter(rows.iter().map(object))}}});
        let text = "   Address    Bytes Module Function\n".to_owned()
            + &String::from_iter(rows.iter().map(|row| line(row, "")));
        for (format, contents) in [("txt", text), ("json", format!("{json:#}\n"))] {
            if has_files && formats.iter().any(|own| own == format) {
                output::announce_and_write(&folder.join(format!("{list}.{format}")), contents, false)?;
            }
        }
    }
    Ok(())
}
