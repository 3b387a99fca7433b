//! Standing in for ROCm Systems Profiler and Omnitrace. `docs/rocprof-sys.md` has what maps to what.
//!
//! Flags, variables and files become [`settings::Settings`]. Those become a command line of Taut's own, and its
//! recording becomes that tool's files. A setting that no step has read is one that Taut cannot honour.

mod avail;
mod categories;
mod causal;
mod config_file;
mod flags;
mod instrument;
mod known;
mod metadata;
mod outputs;
mod paths;
mod presets;
mod run;
mod settings;
mod summaries;
mod summing;
mod translation;
mod tree;

pub use tree::{SETUP_SCRIPT, installed_files};

use settings::Settings;
use std::path::Path;

const TOOLS: [&str; 7] = ["run", "sample", "causal", "avail", "python", "attach", "instrument"];

/// The tool had other names before ROCm 6.3.
#[derive(Clone, Copy)]
struct Brand {
    command: &'static str,
    package: &'static str,
    word: &'static str,
}

impl Brand {
    const PRESENT: Self = Self { command: "rocprof-sys", package: "rocprofiler-systems", word: "rocprofsys" };
    const ALL: [Self; 2] =
        [Self::PRESENT, Self { command: "omnitrace", package: "omnitrace", word: "omnitrace" }];

    fn prefix(self) -> String {
        self.word.to_uppercase() + "_"
    }

    fn rename(self, text: &str) -> String {
        let present = Self::PRESENT;
        let pairs =
            [(present.command, self.command), (present.package, self.package), (present.word, self.word)];
        pairs
            .iter()
            .fold(text.replace(&present.prefix(), &self.prefix()), |text, (old, new)| text.replace(old, new))
    }
}

fn identify(name: &std::ffi::OsStr) -> Option<(Brand, &'static str)> {
    let name = Path::new(name).file_name()?.to_str()?;
    Brand::ALL.into_iter().find_map(|brand| {
        let rest = name.strip_prefix(brand.command)?.strip_prefix('-')?;
        // Python's launcher also comes with a version after its name.
        Some((brand, TOOLS.into_iter().find(|tool| rest.split('-').next() == Some(tool))?))
    })
}

/// None unless Taut was started under one of that tool's names, or with one as its first argument.
pub fn run_if_named() -> Option<anyhow::Result<()>> {
    let mut arguments = std::env::args_os();
    let (brand, tool) = arguments.by_ref().take(2).find_map(|name| identify(&name))?;
    let start = || {
        let mut own_words = Vec::from_iter(arguments);
        let Some((flags, command)) = flags::parse(brand, tool, own_words.clone())? else { return Ok(()) };
        own_words.truncate(own_words.len() - command.len());
        own_words.insert(0, format!("{}-{tool}", brand.command).into());
        let settings = Settings::gather(brand, flags)?;
        match tool {
            "avail" => avail::run(&settings),
            "attach" => run::attach(settings),
            "causal" => causal::run(settings, command),
            "instrument" => instrument::run(settings, command),
            "python" => run::python(settings, command),
            _ => run::program_or_launcher(settings, &own_words, command, tool == "sample"),
        }
    };
    Some(start())
}

fn usage(text: impl Into<String>) -> anyhow::Error {
    taut_collector::Error::Usage(text.into()).into()
}
