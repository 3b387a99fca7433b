//! `rocprof-sys-instrument`. Taut patches a program as it starts, so in place of a rewritten binary there is a
//! script that holds the selection.

use super::paths::Paths;
use super::settings::{Settings, name_of};
use super::{outputs, run, usage};
use crate::commands;
use crate::files::{Content, quoted};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use taut_collector::{Selection, find_program};

const HEADING: &str = "#!/bin/sh\n# Taut wrote this launcher. It is no rewritten binary: it runs the program below, and traces it.\n# ";
/// No script can take a library's place, so its selection lies beside a link to it.
const BESIDE_LIBRARY: &str = ".taut";
const MAX_LAUNCHER_BYTES: u64 = 1 << 20;
const USUAL_LEAST_BYTES: f64 = 4096.0;
const BYTES_PER_INSTRUCTION: f64 = 4.0;
const START_UP: &str = "^(_start|_init|_fini|frame_dummy|(de)?register_tm_clones|__do_global_dtors_aux)$";
const INSTALLED_LIBRARIES: &str =
    r"^(/usr)?/lib.*\.so|^/opt/rocm|^libc\.so|^libm\.so|^libpthread|^libdl|^librt|/librocprof-sys-user";

#[derive(Default, Serialize, Deserialize)]
pub struct Launcher {
    program: PathBuf,
    /// Options of `taut record`.
    pub selection: Vec<String>,
    pub defaults: Vec<(String, String)>,
}

impl Launcher {
    fn read(path: &Path) -> Option<Self> {
        let (mut file, mut start) =
            (path.is_file().then(|| std::fs::File::open(path).ok())??, [0; HEADING.len()]);
        (file.read_exact(&mut start).is_ok() && start == HEADING.as_bytes()).then_some(())?;
        serde_json::Deserializer::from_reader(std::io::BufReader::new(file.take(MAX_LAUNCHER_BYTES)))
            .into_iter()
            .next()?
            .ok()
    }

    fn chosen_functions(&self) -> Vec<String> {
        self.selection.iter().filter(|word| !word.starts_with("--modules=")).cloned().collect()
    }

    /// The first size that is given holds for all.
    fn join(&mut self, mut other: Self) {
        let is_size = |word: &String| word.starts_with("--min-size=");
        other.selection.retain(|word| !is_size(word) || !self.selection.iter().any(is_size));
        self.selection.append(&mut other.selection);
        self.defaults.append(&mut other.defaults);
    }
}

/// Puts each launcher's program in its place, and gathers their selections and those of libraries.
pub fn unwrap_launchers(command: &mut [OsString], remarks: &mut Vec<String>) -> anyhow::Result<Launcher> {
    let mut found = Vec::new();
    for word in command.iter_mut() {
        let Some(launcher) = find_program(word).and_then(|path| Launcher::read(&path)) else { continue };
        if Launcher::read(&launcher.program).is_some() {
            return Err(usage(format!(
                "{} runs {}, which is a launcher too. Put the original program back there",
                word.display(),
                launcher.program.display()
            )));
        }
        *word = launcher.program.clone().into();
        found.push(launcher);
    }
    let search_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let entries = std::env::split_paths(&search_path).flat_map(std::fs::read_dir).flatten().flatten();
    let beside =
        entries.filter(|entry| entry.file_name().as_encoded_bytes().ends_with(BESIDE_LIBRARY.as_bytes()));
    found.extend(beside.filter_map(|entry| Launcher::read(&entry.path())));
    if found.iter().any(|launcher| launcher.chosen_functions() != found[0].chosen_functions()) {
        remarks.push(
            "the instrumented binaries have different patterns or sizes, and those of each hold for all"
                .into(),
        );
    }
    let mut all = Launcher::default();
    found.into_iter().for_each(|launcher| all.join(launcher));
    Ok(all)
}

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
        excluded_functions: [patterns("FUNCTION_EXCLUDE")?, vec![compile(START_UP.into())?]].concat(),
        modules,
        excluded_modules,
        least_bytes: sizes.into_iter().flatten().reduce(f64::max).unwrap_or(USUAL_LEAST_BYTES) as u64,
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

pub fn run(mut settings: Settings, command: Vec<OsString>) -> anyhow::Result<()> {
    if settings.values("PID").is_some() {
        settings.remarks.push("the functions of a running process cannot be traced, so it is sampled".into());
        return run::attach(settings);
    }
    let program = find_program(&command[0])
        .ok_or_else(|| usage(format!("there is no program {}. Check the name", command[0].display())))?;
    let rewritten = settings.values("REWRITE").map(|names| names.first().map(PathBuf::from));
    let is_exe_only = settings.is_on("EXE_ONLY")? || rewritten.is_some();
    let selection = selection(&settings, is_exe_only.then_some(&program))?;
    if rewritten.is_some() && settings.is_flag("CONFIG_FILE") {
        settings.refuse("CONFIG_FILE", None);
    }
    let mut launcher = Launcher { program, selection: options(&selection), defaults: Vec::new() };
    for assignment in settings.values("ENV").unwrap_or_default() {
        match assignment
            .split_once('=')
            .and_then(|(variable, value)| Some((name_of(variable)?, value.into())))
        {
            Some(pair)
                if pair.0 != "CONFIG_FILE"
                    && super::known::HONOURED.iter().any(|(name, ..)| *name == pair.0) =>
            {
                launcher.defaults.push(pair)
            }
            _ => settings.refuse("ENV", Some(assignment)),
        }
    }
    let coverage = settings.text("COVERAGE");
    if coverage == "basic_block" {
        settings.refuse("COVERAGE", Some(&coverage));
    }
    let mode = if ["", "none"].contains(&&*coverage) { settings.text("MODE") } else { "coverage".into() };
    launcher.defaults.push(("MODE".into(), mode.clone()));
    launcher
        .defaults
        .extend(settings.choice("USE_MPIP")?.map(|is_on| ("USE_MPIP".into(), is_on.to_string())));
    if rewritten.is_some() {
        launcher.defaults.extend(settings.flags_for_later());
    }
    let is_simulated = settings.is_on("SIMULATE")?;
    list(&settings, &launcher.program, &command, &selection, is_simulated || rewritten.is_some())?;
    match rewritten {
        _ if is_simulated => {}
        Some(name) => write_launcher(&settings, &launcher, name, &command[0])?,
        None => {
            settings.take("MODE");
            return run::launch(settings, &command, &command, launcher);
        }
    }
    commands::warn(&settings.warnings(|_| false))
}

fn write_launcher(
    settings: &Settings,
    launcher: &Launcher,
    name: Option<PathBuf>,
    named: &OsString,
) -> anyhow::Result<()> {
    let file_name = Path::new(named).file_name().unwrap_or_default().to_string_lossy();
    let is_library = file_name.ends_with(".so") || file_name.contains(".so.");
    let usual =
        || if is_library { format!("instrumented/{file_name}") } else { format!("{file_name}.inst") }.into();
    let path = std::path::absolute(name.unwrap_or_else(usual))?;
    if path == launcher.program
        || !path.is_symlink() && path.canonicalize().ok() == launcher.program.canonicalize().ok()
    {
        return Err(usage(format!(
            "{} is the program itself, which the launcher needs. Name another file",
            path.display()
        )));
    }
    let (taut, tool) = (quoted(std::env::current_exe()?.display()), settings.brand.command);
    let script = Content::of(format!(
        "{HEADING}{}\nexec {taut} {tool}-run -- \"$0\" \"$@\"\n",
        serde_json::to_string(launcher)?
    ));
    let what = if is_library {
        Content::Link(launcher.program.clone()).put(&path)?;
        script.put(&path.with_added_extension(&BESIDE_LIBRARY[1..]))?;
        "a link, and its selection holds while its folder is in LD_LIBRARY_PATH"
    } else {
        script.put(&path)?;
        "a launcher that traces the same selection"
    };
    eprintln!(
        "taut: {} is no rewritten binary, but {what}. It needs {}",
        path.display(),
        launcher.program.display()
    );
    Ok(())
}

/// Prints the lists that are asked for, and writes all of them if `has_files`.
fn list(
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
            Err(error) => commands::warn(&[error.to_string().replace("--functions", "-R")])?,
        }
    }
    let traced = std::collections::HashSet::<_>::from_iter(
        chosen.iter().filter(|(_, each)| each.verdict.is_ok()).map(|(binary, each)| (binary, each.address)),
    );
    if traced.is_empty() && settings.text("MODE") != "sampling" {
        commands::warn(&[format!(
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
            commands::print(&lines.concat())?;
        }
        let object = |(binary, each): &&(PathBuf, taut_collector::Finding)| json!({"module": binary, "function": each.name, "start_address": each.address, "address_range": each.bytes});
        let json = json!({settings.brand.word: {list: {"module_functions": Vec::from_iter(rows.iter().map(object))}}});
        let text = "   Address    Bytes Module Function\n".to_owned()
            + &String::from_iter(rows.iter().map(|row| line(row, "")));
        for (format, contents) in [("txt", text), ("json", format!("{json:#}\n"))] {
            if has_files && formats.iter().any(|own| own == format) {
                outputs::announce_and_write(&folder.join(format!("{list}.{format}")), contents, false)?;
            }
        }
    }
    Ok(())
}
