//! rocprof-sys's command lines. A flag takes all the words up to the next flag, and stands for a setting.

use super::known::HONOURED;
use super::{Given, Layer, present_name};
use crate::brand::Brand;
use crate::console::{print, usage};
use std::ffi::OsString;

/// The spellings of each flag, and its setting. Any other long flag stands for the setting of the same name.
type Flags = &'static [(&'static str, &'static str)];

const COMMON: Flags = &[("-c --config", "CONFIG_FILE"), ("-v --verbose", "VERBOSE")];

const RECORDING: Flags = &[
    ("-o --output", "OUTPUT"),
    ("-T --trace", "TRACE"),
    ("-P --profile", "PROFILE"),
    ("-F --flat-profile", "FLAT"),
    ("-H --host", "HOST"),
    ("-D --device", "DEVICE"),
    ("-w --wait", "WAIT"),
    ("-d --duration", "DURATION"),
    ("-f --freq --sampling-freq", "SAMPLING_FREQ"),
    ("-S --sample", "SAMPLE"),
    ("--cputime --sample-cputime --sampling-cputime", "CPUTIME"),
    ("--realtime --sample-realtime --sampling-realtime", "REALTIME"),
    ("--sample-overflow", "OVERFLOW"),
    ("--trace-wait", "TRACE_DELAY"),
    ("--periods --trace-periods", "TRACE_PERIODS"),
    ("--sampling-wait", "SAMPLING_DELAY"),
    ("--process-freq", "PROCESS_SAMPLING_FREQ"),
    ("--trace-file", "PERFETTO_FILE"),
    ("--trace-buffer-size", "PERFETTO_BUFFER_SIZE_KB"),
    ("--trace-fill-policy", "PERFETTO_FILL_POLICY"),
    ("--trace-clock-id", "TRACE_PERIOD_CLOCK_ID"),
    ("--cpus", "SAMPLING_CPUS"),
    ("--gpus", "SAMPLING_GPUS"),
    ("-t --tids", "SAMPLING_TIDS"),
    ("-i --inlines", "SAMPLING_INCLUDE_INLINES"),
    ("-l --launcher", "LAUNCHER"),
    ("-C --cpu-events", "PAPI_EVENTS"),
    ("-G --gpu-events", "ROCM_EVENTS"),
    ("-I --include", "INCLUDE"),
    ("-E --exclude", "EXCLUDE"),
];

const SELECTING: Flags = &[
    ("-I --function-include", "FUNCTION_INCLUDE"),
    ("-E --function-exclude", "FUNCTION_EXCLUDE"),
    ("-R --function-restrict", "FUNCTION_RESTRICT"),
    ("-MI --module-include", "MODULE_INCLUDE"),
    ("-ME --module-exclude", "MODULE_EXCLUDE"),
    ("-MR --module-restrict", "MODULE_RESTRICT"),
];

const INSTRUMENT: Flags = &[
    ("-o --output", "REWRITE"),
    ("-M --mode", "MODE"),
    ("-p --pid", "PID"),
    ("-i --min-instructions", "MIN_INSTRUCTIONS"),
    ("-r --min-address-range", "MIN_ADDRESS_RANGE"),
    ("--mpi", "USE_MPIP"),
];

const PYTHON: Flags =
    &[("-b --builtin", "BUILTIN"), ("-s --setup", "SETUP"), ("-F --full-filepath", "FULL_FILEPATH")];

const ATTACH: Flags = &[("-p --pid", "PID"), ("-o --output", "OUTPUT"), ("-F --format", "OUTPUT_FORMAT")];

const CAUSAL: Flags = &[
    ("-m --mode", "CAUSAL_MODE"),
    ("-b --backend", "CAUSAL_BACKEND"),
    ("-e --end-to-end", "CAUSAL_END_TO_END"),
    ("-n --iterations", "ITERATIONS"),
    ("-s --speedups", "CAUSAL_FIXED_SPEEDUP"),
    ("-B --binary-scope", "CAUSAL_BINARY_SCOPE"),
    ("-S --source-scope", "CAUSAL_SOURCE_SCOPE"),
    ("-F --function-scope", "CAUSAL_FUNCTION_SCOPE"),
    ("-BE --binary-exclude", "CAUSAL_BINARY_EXCLUDE"),
    ("-SE --source-exclude", "CAUSAL_SOURCE_EXCLUDE"),
    ("-FE --function-exclude", "CAUSAL_FUNCTION_EXCLUDE"),
    ("-o --output-name", "CAUSAL_FILE"),
    ("-r --reset", "CAUSAL_FILE_RESET"),
    ("-w --wait", "CAUSAL_DELAY"),
    ("-d --duration", "CAUSAL_DURATION"),
    ("-l --launcher", "LAUNCHER"),
];

const AVAIL: Flags = &[
    ("-S --settings", "SETTINGS"),
    ("-C --components", "COMPONENTS"),
    ("-H --hw-counters", "HW_COUNTERS"),
    ("-a --all", "ALL"),
    ("-A --available", "AVAILABLE"),
    ("-b --brief", "BRIEF"),
    ("-d --description", "DESCRIPTION"),
    ("-r --filter", "FILTER"),
    ("-c --categories", "CATEGORIES"),
    ("-M --markdown", "MARKDOWN"),
    ("-G --generate-config", "GENERATE_CONFIG"),
    ("-F --config-format", "CONFIG_FORMAT"),
];

fn tables(tool: &str) -> &'static [Flags] {
    match tool {
        "instrument" => &[INSTRUMENT, SELECTING, COMMON],
        "python" => &[PYTHON, SELECTING, COMMON],
        "attach" => &[ATTACH, COMMON],
        "causal" => &[CAUSAL, COMMON],
        "avail" => &[AVAIL],
        _ => &[RECORDING, COMMON],
    }
}

fn help(brand: Brand, tool: &str) -> String {
    let row = |(spellings, name): &(&str, &str)| {
        let summary = HONOURED.iter().find(|(own, ..)| own == name).map_or("", |(.., summary)| summary);
        format!("  {:44}{summary}", spellings.replace(' ', ", ")).trim_end().to_owned() + "\n"
    };
    let rows = tables(tool).iter().copied().flatten().map(row);
    format!(
        "This is Taut {}, in place of {}-{tool}. Put -- between the flags and the program.\n\n{}\n\
         A flag such as --use-pid stands for the setting of that name; `{}-avail -S -d` lists them.\n\
         docs/rocprof-sys.md, in Taut's repository, has what maps to what.\n",
        env!("CARGO_PKG_VERSION"),
        brand.command,
        String::from_iter(rows),
        brand.command,
    )
}

fn is_flag(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-') && word.parse::<f64>().is_err()
}

/// Returns the flags and the program, or `None` if help was asked for and has been printed.
pub fn parse(
    brand: Brand,
    tool: &str,
    mut words: Vec<OsString>,
) -> anyhow::Result<Option<(Layer, Vec<OsString>)>> {
    let starts_with_program =
        tool != "avail" && words.first().is_some_and(|word| !is_flag(&word.to_string_lossy()));
    let command = match words.iter().position(|word| word == "--").filter(|_| !starts_with_program) {
        Some(end) => words.drain(end..).skip(1).collect(),
        None => words.split_off(if starts_with_program { 0 } else { words.len() }),
    };
    let find = |flag: &str| {
        let row = tables(tool)
            .iter()
            .copied()
            .flatten()
            .find(|(spellings, _)| spellings.split(' ').any(|own| own == flag));
        row.map(|(_, name)| (*name).to_owned())
    };
    // Only `avail` can have a word before any flag, and that word is a filter.
    let (mut flags, mut latest) = (Layer::new(), ("FILTER".to_owned(), String::new()));
    let mut add = |(name, spelling): &(String, String), value: Option<&str>| {
        let given = flags.entry(name.clone()).or_insert_with(|| Given::new(spelling, None::<&str>));
        given.values.extend(value.map(Into::into));
    };
    for word in words.iter().map(|word| word.to_string_lossy()) {
        if ["-h", "-?", "--version"].contains(&&*word) || word.starts_with("--help") {
            return print(&help(brand, tool)).map(|()| None);
        } else if word == "--list-presets" || word.starts_with("--explain") {
            return print(&super::presets::list()).map(|()| None);
        } else if !is_flag(&word) {
            add(&latest, Some(&word));
            continue;
        }
        let (flag, value) = word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value)));
        let each = match find(flag).is_some() || flag.starts_with("--") {
            true => vec![flag.to_owned()],
            false => flag.chars().skip(1).map(|letter| format!("-{letter}")).collect(),
        };
        for flag in each {
            let own_name = |long: &str| present_name(&long.to_uppercase().replace('-', "_"));
            latest =
                (find(&flag).unwrap_or_else(|| flag.strip_prefix("--").map_or(flag.clone(), own_name)), flag);
            add(&latest, None);
        }
        add(&latest, value);
    }
    let needs_program = !["avail", "attach"].contains(&tool) && !flags.contains_key("PID");
    if needs_program && command.is_empty() {
        return Err(usage(format!("no program is named. Write `{}-{tool} FLAGS -- PROGRAM`", brand.command)));
    }
    Ok(Some((flags, command)))
}
