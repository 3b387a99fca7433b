//! Settings from outside the command line: `TAUT_*` variables, over a TOML file.

use crate::component::{Config, Registry, is_spelt};
use crate::error::UsageError;
use crate::units;
use std::env;
use std::io::Read;
use std::path::{Path, PathBuf};
use toml::{Table, Value};

const PREFIX: &str = "TAUT_";
const FILE_VARIABLE: &str = "TAUT_CONFIG";
/// After the prefix: those that are no setting, or that a collector sets for its agents. `ROCM_CALLS` is both.
pub const OTHER_VARIABLES: [&str; 11] = [
    "CONFIG",
    "CACHE_DIR",
    "ARENA",
    "PATCH_MAILBOX",
    "SECCOMP",
    "CUPTI_CANDIDATES",
    "CUDA_COUNTERS",
    "ROCM_COUNTERS",
    "GPU_KERNELS",
    "GPU_LAUNCHES",
    "GPU_INTERVAL_US",
];
const EXAMPLE_KEY: &str = "sampling.freq";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Also returns a warning for each variable that means nothing. The current folder is never searched, since it may
/// be someone else's, and a setting can name a library to load.
pub fn surrounding_config(
    registry: Registry,
    file: Option<&Path>,
) -> Result<(Config, Vec<String>), UsageError> {
    let usual = || {
        let folder =
            path_variable("XDG_CONFIG_HOME").or_else(|| Some(path_variable("HOME")?.join(".config")));
        Some(folder?.join("taut/config.toml")).filter(|path| path.is_file())
    };
    let file = file.map(Into::into).or_else(|| path_variable(FILE_VARIABLE)).or_else(usual);
    let from_file = |path: PathBuf| {
        read_text(&path).and_then(|text| parse(registry, &text).map_err(within(path.display())))
    };
    let (config, warnings) = from_variables(registry)?;
    Ok((config.over(file.map(from_file).transpose()?.unwrap_or(Config::new(registry))), warnings))
}

pub fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn within(place: impl std::fmt::Display) -> impl FnOnce(UsageError) -> UsageError {
    move |error| UsageError(format!("{place}: {error}"))
}

/// A file of settings, in the encoding that its first bytes name, and with plain line endings.
pub fn read_text(path: &Path) -> Result<String, UsageError> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let why = match read {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => {
            return Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"));
        }
        Ok(_) => "it is larger than 1 MiB".into(),
        Err(error) => error.to_string(),
    };
    Err(UsageError(format!("cannot read settings from {}: {why}. Name another file", path.display())))
}

/// Reads the text of a settings file.
pub fn parse(registry: Registry, text: &str) -> Result<Config, UsageError> {
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = 1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
        UsageError(format!(
            "line {line} is not TOML: {}. Write KEY = VALUE, with text in quotes, as `taut avail --toml` does",
            error.message().trim()
        ))
    })?;
    let mut config = Config::new(registry);
    for (name, value) in &table {
        match value {
            Value::Table(inner) => inner
                .iter()
                .try_for_each(|(key, value)| config.assign(&format!("{name}.{key}"), &text_of(value))),
            value => take(&mut config, name, &text_of(value)),
        }?;
    }
    Ok(config)
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(text_of)).join(","),
        other => other.to_string(),
    }
}

fn list_choice(key: &str) -> Option<bool> {
    [("enable", true), ("disable", false)]
        .into_iter()
        .find_map(|(own, is_on)| is_spelt(own, key).then_some(is_on))
}

fn take(config: &mut Config, key: &str, value: &str) -> Result<(), UsageError> {
    match list_choice(key) {
        Some(is_on) => units::items(value).try_for_each(|name| config.choose(name, is_on)),
        None => config.assign(key, value),
    }
}

/// The variable that sets `key`.
pub fn variable_of(key: &str) -> String {
    PREFIX.to_owned() + &key.to_uppercase().replace(['.', '-'], "_")
}

fn from_variables(registry: Registry) -> Result<(Config, Vec<String>), UsageError> {
    let (mut config, mut warnings, keys) =
        (Config::new(registry), Vec::new(), Vec::from_iter(Config::new(registry).keys()));
    for (name, value) in env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let Some(rest) = name.strip_prefix(PREFIX).filter(|rest| !OTHER_VARIABLES.contains(rest)) else {
            continue;
        };
        match keys
            .iter()
            .map(String::as_str)
            .find(|key| is_spelt(key, rest))
            .or(list_choice(rest).map(|_| rest))
        {
            Some(key) => take(&mut config, key, value.trim()).map_err(within(&name))?,
            None => {
                let others = ["config", "cache-dir", "enable", "disable"];
                let known = Vec::from_iter(keys.iter().map(String::as_str).chain(others).map(variable_of));
                warnings.push(format!(
                    "{}",
                    UsageError::unknown("variable", &name, known.iter().map(String::as_str))
                ));
            }
        }
    }
    Ok((config, warnings))
}

/// A file with every key and its default, each behind a `#`.
pub fn template(registry: Registry) -> String {
    let mut text = format!(
        "# Settings for `taut record` and `taut causal`. Remove the # before a key to change it.\n\
         # Save this as ~/.config/taut/config.toml, or name it with --config or {FILE_VARIABLE}.\n\
         # Variables such as {} override it, and flags override both.\n",
        variable_of(EXAMPLE_KEY)
    );
    for component in registry {
        text += &format!(
            "\n# {}.\n[{}]\n# enabled = {}\n",
            component.summary, component.name, component.on_by_default
        );
        for setting in component.settings {
            let (range, value) = match setting.range {
                Some((least, most)) => (format!(" ({least} to {most})"), setting.default.into()),
                None => (String::new(), Value::from(setting.default).to_string()),
            };
            text += &format!(
                "## {}{range}.\n# {} = {value}\n",
                setting.summary,
                &setting.key[component.name.len() + 1..]
            );
        }
    }
    text
}
