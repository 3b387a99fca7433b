//! The settings from flags, variables and files, and which of them have been read.

mod config_file;
pub mod flags;
pub mod known;
mod presets;

use crate::brand::Brand;
use crate::console::usage;
use known::{ALIASES, FIXED, HONOURED};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use taut_collector::typed::truth;

/// The variables that the run is to have on top of this process's own.
pub type Environment = BTreeMap<String, OsString>;

/// The value that a variable will have in the run.
pub fn variable(environment: &Environment, name: &str) -> Option<OsString> {
    environment.get(name).cloned().or_else(|| std::env::var_os(name))
}

/// A setting as the user gave it.
#[derive(Serialize, Deserialize)]
pub struct Given {
    /// A flag may have several values, or none.
    pub values: Vec<String>,
    /// The name as the user wrote it. Empty for a setting from a preset, which no warning should name.
    spelling: String,
    is_read: Cell<bool>,
    is_from_file: bool,
}

impl Given {
    pub fn new(spelling: impl Into<String>, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            values: values.into_iter().map(Into::into).collect(),
            spelling: spelling.into(),
            is_read: false.into(),
            is_from_file: false,
        }
    }
}

pub type Layer = BTreeMap<String, Given>;

#[derive(Serialize, Deserialize)]
pub struct Settings {
    #[serde(skip)]
    pub brand: Brand,
    given: Layer,
    /// The settings, or items in them, that were read and cannot be honoured.
    refused: RefCell<Vec<String>>,
    pub remarks: Vec<String>,
}

/// The setting that a variable stands for, named as in the latest release. `None` if the variable has neither brand's
/// prefix.
pub fn name_of(variable: &str) -> Option<String> {
    let variable = variable.to_uppercase();
    Brand::ALL.iter().find_map(|brand| variable.strip_prefix(&brand.prefix())).map(present_name)
}

pub fn present_name(name: &str) -> String {
    ALIASES.iter().find(|(old, _)| *old == name).map_or(name, |(_, present)| present).into()
}

fn is_same(a: &str, b: &str) -> bool {
    let number = |text: &str| text.parse::<f64>().ok();
    a.eq_ignore_ascii_case(b)
        || truth(a).is_some_and(|a| truth(b) == Some(a))
        || number(a).is_some_and(|a| number(b) == Some(a))
}

impl Settings {
    /// Flags override variables, and variables override files. Also returns the variables that the files set.
    pub fn gather(brand: Brand, flags: Layer) -> anyhow::Result<(Self, Environment)> {
        let mut settings = Self { brand, given: flags, refused: RefCell::default(), remarks: Vec::new() };
        presets::expand_flags(&mut settings);
        let mut variables = Vec::from_iter(
            std::env::vars_os()
                .map(|pair| <[_; 2]>::from(pair).map(|text| text.to_string_lossy().into_owned())),
        );
        // `ROCPROFSYS_` sorts before `OMNITRACE_`, and so overrides it.
        variables.sort_by(|a, b| b.cmp(a));
        for [variable, value] in
            variables.into_iter().filter(|[variable, _]| *variable == variable.to_uppercase())
        {
            name_of(&variable)
                .into_iter()
                .for_each(|name| settings.set_if_absent(&name, Given::new(&*variable, [value.trim()])));
        }
        presets::expand_preset(&mut settings)?;
        let mut environment = Environment::new();
        for path in settings.config_files().iter().rev() {
            let layer = config_file::read(path, &mut environment, &mut settings.remarks)?;
            layer.into_iter().for_each(|(name, given)| {
                settings.set_if_absent(&name, Given { is_from_file: true, ..given })
            });
        }
        Ok((settings, environment))
    }

    fn config_files(&self) -> Vec<PathBuf> {
        let home = std::env::home_dir().unwrap_or_default();
        let Some(named) = self.values("CONFIG_FILE") else {
            let usual = Brand::ALL.iter().rev().flat_map(|brand| {
                ["cfg", "json"].map(|form| home.join(format!(".{}.{form}", brand.command)))
            });
            return usual.filter(|path| path.is_file()).collect();
        };
        let paths = named
            .iter()
            .flat_map(|value| value.split([':', ';']))
            .map(str::trim)
            .filter(|path| !path.is_empty());
        paths.map(|path| path.strip_prefix("~/").map_or(path.into(), |rest| home.join(rest))).collect()
    }

    pub fn set_if_absent(&mut self, name: &str, given: Given) {
        self.given.entry(name.into()).or_insert(given);
    }

    /// Sets a value that a command or a preset implies. It overrides files, and flags and variables override it.
    pub fn suggest(&mut self, name: &str, value: &str) {
        self.given.retain(|own, given| own != name || !given.is_from_file);
        self.set_if_absent(name, Given::new("", [value]));
    }

    pub fn is_flag(&self, name: &str) -> bool {
        self.given.get(name).is_some_and(|given| given.spelling.starts_with('-'))
    }

    /// The flags that a later run would honour, and that nothing has read yet. They then count as read.
    pub fn flags_for_later(&self) -> impl Iterator<Item = (String, String)> {
        let names = HONOURED.iter().map(|(name, ..)| *name);
        names
            .filter(|name| self.is_flag(name) && !self.given[*name].is_read.get())
            .map(|name| (name.into(), self.text(name)))
    }

    /// Removes a flag that stands for other settings, and returns its spelling and its values.
    pub fn take(&mut self, name: &str) -> Option<(String, Vec<String>)> {
        self.given.remove(name).map(|given| (given.spelling, given.values))
    }

    pub fn values(&self, name: &str) -> Option<&[String]> {
        self.given.get(name).inspect(|given| given.is_read.set(true)).map(|given| &given.values[..])
    }

    /// A flag with no value is true.
    pub fn text(&self, name: &str) -> String {
        let default = || {
            HONOURED.iter().find(|(own, ..)| *own == name).map(|(_, default, _)| self.brand.rename(default))
        };
        let given =
            self.values(name).map(|values| if values.is_empty() { "true".into() } else { values.join(" ") });
        given.filter(|text| !text.is_empty()).or_else(default).unwrap_or_default()
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let text =
            if self.values(name).is_some_and(<[_]>::is_empty) { String::new() } else { self.text(name) };
        text.split([',', ';', ' ', '\t']).filter(|item| !item.is_empty()).map(Into::into).collect()
    }

    pub fn patterns(&self, name: &str) -> Vec<String> {
        let all = self.values(name).into_iter().flatten().flat_map(|value| value.split([';', '\t', '"']));
        all.map(str::trim).filter(|pattern| !pattern.is_empty()).map(Into::into).collect()
    }

    /// The index of the word of `command` that `--launcher` matches, or else 0.
    pub fn program_index(&self, command: &[OsString]) -> usize {
        let pattern = self.patterns("LAUNCHER").first().and_then(|pattern| regex::Regex::new(pattern).ok());
        pattern
            .and_then(|pattern| command.iter().position(|word| pattern.is_match(&word.to_string_lossy())))
            .unwrap_or(0)
    }

    pub fn bad_value(&self, name: &str, wanted: &str) -> anyhow::Error {
        let spelling = self.given.get(name).map_or(name, |given| &given.spelling);
        usage(format!("{spelling} takes {wanted}, not `{}`", self.text(name)))
    }

    fn parsed<T>(
        &self,
        name: &str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> anyhow::Result<Option<T>> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        text.map(|text| parse(&text).ok_or_else(|| self.bad_value(name, wanted))).transpose()
    }

    pub fn choice(&self, name: &str) -> anyhow::Result<Option<bool>> {
        self.parsed(name, "ON or OFF", |text| truth(text).or_else(|| Some(text.parse::<u32>().ok()? != 0)))
    }

    pub fn is_on(&self, name: &str) -> anyhow::Result<bool> {
        Ok(self.choice(name)? == Some(true))
    }

    pub fn number(&self, name: &str) -> anyhow::Result<Option<f64>> {
        self.parsed(name, "a number", |text| text.parse().ok().filter(|number: &f64| number.is_finite()))
    }

    /// rocprof-sys writes 0 or -1 for "not set".
    pub fn positive(&self, name: &str) -> anyhow::Result<Option<f64>> {
        Ok(self.number(name)?.filter(|&number| number > 0.0))
    }

    /// Notes that an item of the setting cannot be honoured, or with no item the whole setting.
    pub fn refuse(&self, name: &str, item: Option<&str>) {
        match (self.given.get(name).filter(|given| !given.spelling.is_empty()), item) {
            (Some(given), Some(item)) => self.refuse_text(format!("`{item}` in {}", given.spelling)),
            (Some(given), None) => self.refuse_text(given.spelling.clone()),
            (None, _) => {}
        }
    }

    pub fn refuse_text(&self, text: String) {
        self.refused.borrow_mut().push(text);
    }

    /// The warnings about settings that were refused or never read. A known setting that was not read is named only if
    /// it `matters` to this kind of run.
    pub fn warnings(&self, matters: impl Fn(&str) -> bool) -> Vec<String> {
        let (mut refused, mut remarks) = (self.refused.borrow().clone(), self.remarks.clone());
        for (name, given) in
            self.given.iter().filter(|(_, given)| !given.is_read.get() && !given.spelling.is_empty())
        {
            let value = if given.values.is_empty() { "true".into() } else { given.values.join(" ") };
            let fixed = Vec::from_iter(FIXED.iter().filter(|(own, _)| own == name).map(|(_, value)| *value));
            let default = HONOURED.iter().find(|(own, ..)| own == name).map(|(_, default, _)| *default);
            let is_met = value.is_empty()
                || fixed.iter().chain(&default).any(|own| *own == "*" || is_same(own, &value));
            if is_met || default.is_some() && !matters(name) {
                continue;
            }
            refused.push(given.spelling.clone());
            let near =
                HONOURED.iter().map(|(own, ..)| *own).find(|own| strsim::damerau_levenshtein(own, name) <= 2);
            let near = near.filter(|_| default.is_none() && fixed.is_empty());
            remarks.extend(near.map(|near| {
                format!("{} is unknown. Did you mean {}{near}?", given.spelling, self.brand.prefix())
            }));
        }
        refused.dedup();
        let all = (!refused.is_empty())
            .then(|| format!("Taut cannot honour {}, and goes on without", refused.join(", ")));
        all.into_iter().chain(remarks).collect()
    }

    /// Each honoured setting's variable, value, default and description. Listing a setting does not count as reading
    /// it.
    pub fn honoured(&self) -> impl Iterator<Item = (String, String, &'static str, &'static str)> {
        HONOURED.iter().map(|&(name, default, summary)| {
            let was_read = self.given.get(name).map(|given| (given, given.is_read.get()));
            let value = self.text(name);
            was_read.inspect(|(given, was_read)| given.is_read.set(*was_read));
            (self.brand.prefix() + name, value, default, summary)
        })
    }
}
