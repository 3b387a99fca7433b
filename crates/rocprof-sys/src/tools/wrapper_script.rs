//! The script that `rocprof-sys-instrument -o` writes in place of a rewritten binary.
//!
//! Taut patches a program as it starts, so the script only names the program and the functions to trace. Messages call
//! it a launcher.

use crate::console::usage;
use crate::files::{Content, quoted};
use crate::settings::Settings;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use taut_collector::find_program;

const HEADING: &str = "#!/bin/sh\n# Taut wrote this launcher. It is no rewritten binary: it runs the program below, and traces it.\n# ";
/// A script cannot replace a library. So a library gets a link, and the script lies beside the link with this
/// extension.
const BESIDE_LIBRARY: &str = ".taut";
const MAX_LAUNCHER_BYTES: u64 = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct WrapperScript {
    pub program: PathBuf,
    /// Options of `taut record`.
    pub selection: Vec<String>,
    pub defaults: Vec<(String, String)>,
}

impl WrapperScript {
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

    /// Adds another script's selection. Only the first `--min-size` is kept.
    fn join(&mut self, mut other: Self) {
        let is_size = |word: &String| word.starts_with("--min-size=");
        other.selection.retain(|word| !is_size(word) || !self.selection.iter().any(is_size));
        self.selection.append(&mut other.selection);
        self.defaults.append(&mut other.defaults);
    }
}

/// Replaces each script in `command` with its program. Returns the merged selections of these scripts, and of the
/// scripts beside libraries in `LD_LIBRARY_PATH`.
pub fn unwrap_all(command: &mut [OsString], remarks: &mut Vec<String>) -> anyhow::Result<WrapperScript> {
    let mut found = Vec::new();
    for word in command.iter_mut() {
        let Some(wrapper) = find_program(word).and_then(|path| WrapperScript::read(&path)) else { continue };
        if WrapperScript::read(&wrapper.program).is_some() {
            return Err(usage(format!(
                "{} runs {}, which is a launcher too. Put the original program back there",
                word.display(),
                wrapper.program.display()
            )));
        }
        *word = wrapper.program.clone().into();
        found.push(wrapper);
    }
    let search_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let entries = std::env::split_paths(&search_path).flat_map(std::fs::read_dir).flatten().flatten();
    let beside =
        entries.filter(|entry| entry.file_name().as_encoded_bytes().ends_with(BESIDE_LIBRARY.as_bytes()));
    found.extend(beside.filter_map(|entry| WrapperScript::read(&entry.path())));
    if found.iter().any(|wrapper| wrapper.chosen_functions() != found[0].chosen_functions()) {
        remarks.push(
            "the instrumented binaries have different patterns or sizes, and those of each hold for all"
                .into(),
        );
    }
    let mut all = WrapperScript::default();
    found.into_iter().for_each(|wrapper| all.join(wrapper));
    Ok(all)
}

pub fn write(
    settings: &Settings,
    wrapper: &WrapperScript,
    name: Option<PathBuf>,
    named: &OsString,
) -> anyhow::Result<()> {
    let file_name = Path::new(named).file_name().unwrap_or_default().to_string_lossy();
    let is_library = file_name.ends_with(".so") || file_name.contains(".so.");
    let usual =
        || if is_library { format!("instrumented/{file_name}") } else { format!("{file_name}.inst") }.into();
    let path = std::path::absolute(name.unwrap_or_else(usual))?;
    if path == wrapper.program
        || !path.is_symlink() && path.canonicalize().ok() == wrapper.program.canonicalize().ok()
    {
        return Err(usage(format!(
            "{} is the program itself, which the launcher needs. Name another file",
            path.display()
        )));
    }
    let (taut, tool) = (quoted(std::env::current_exe()?.display()), settings.brand.command);
    let script = Content::of(format!(
        "{HEADING}{}\nexec {taut} {tool}-run -- \"$0\" \"$@\"\n",
        serde_json::to_string(wrapper)?
    ));
    let what = if is_library {
        Content::Link(wrapper.program.clone()).put(&path)?;
        script.put(&path.with_added_extension(&BESIDE_LIBRARY[1..]))?;
        "a link, and its selection holds while its folder is in LD_LIBRARY_PATH"
    } else {
        script.put(&path)?;
        "a launcher that traces the same selection"
    };
    eprintln!(
        "taut: {} is no rewritten binary, but {what}. It needs {}",
        path.display(),
        wrapper.program.display()
    );
    Ok(())
}
