//! Which components are on, and the values of their settings.

use super::{Component, Registry, Setting};
use crate::error::UsageError;
use crate::units;
use std::collections::BTreeMap;

/// Which components are on, and their settings. Those that are on are idle if not needed.
#[derive(Clone)]
pub struct Config {
    registry: Registry,
    choices: BTreeMap<&'static str, bool>,
    values: BTreeMap<&'static str, String>,
}

impl Config {
    /// Every component has its defaults.
    pub fn new(registry: Registry) -> Self {
        Self { registry, choices: BTreeMap::new(), values: BTreeMap::new() }
    }

    pub fn registry(&self) -> Registry {
        self.registry
    }

    /// Every key that [`Self::assign`] takes.
    pub fn keys(&self) -> impl Iterator<Item = String> + use<> {
        self.registry.iter().flat_map(|component| {
            component.settings.iter().map(|setting| setting.key.into()).chain([component.switch_key()])
        })
    }

    pub fn choose(&mut self, name: &str, is_on: bool) -> Result<(), UsageError> {
        let names = || self.registry.iter().map(|component| component.name);
        let found = names().find(|known| is_spelt(known, name));
        let name = found.ok_or_else(|| UsageError::unknown("component", name, names()))?;
        if self.choices.insert(name, is_on) == Some(!is_on) {
            return Err(UsageError(format!("`{name}` is both enabled and disabled. Keep one of the two")));
        }
        Ok(())
    }

    /// Takes `KEY=VALUE`.
    pub fn set(&mut self, assignment: &str) -> Result<(), UsageError> {
        let Some((key, value)) = assignment.split_once('=') else {
            return Err(UsageError(format!(
                "--set takes KEY=VALUE, not `{assignment}`. `taut avail` lists the keys"
            )));
        };
        self.assign(key.trim(), value.trim())
    }

    /// `COMPONENT.enabled` is a key too.
    pub fn assign(&mut self, key: &str, value: &str) -> Result<(), UsageError> {
        let refuse = |what: &str| UsageError(format!("{key} takes {what}, not `{value}`"));
        let truth = || units::truth(value).ok_or_else(|| refuse("true or false"));
        if let Some(component) = self.registry.iter().find(|component| is_spelt(&component.switch_key(), key))
        {
            return self.choose(component.name, truth()?);
        }
        let mut settings = self.registry.iter().flat_map(|component| component.settings);
        let Some(setting) = settings.find(|setting| is_spelt(setting.key, key)) else {
            return Err(UsageError::unknown(
                "setting",
                key,
                Vec::from_iter(self.keys()).iter().map(String::as_str),
            ));
        };
        let value = match setting.range {
            Some((0, 1)) => u8::from(truth()?).to_string(),
            Some((least, most))
                if !value.parse().is_ok_and(|number: u64| (least..=most).contains(&number)) =>
            {
                return Err(refuse(&format!("a whole number from {least} to {most}")));
            }
            _ => value.into(),
        };
        self.values.insert(setting.key, value);
        Ok(())
    }

    /// Takes from `lower` what this does not say.
    pub fn over(mut self, mut lower: Self) -> Self {
        lower.choices.append(&mut self.choices);
        lower.values.append(&mut self.values);
        lower
    }

    /// As `--set` takes them.
    pub fn assignments(&self) -> impl Iterator<Item = String> {
        self.values.iter().map(|(key, value)| format!("{key}={value}"))
    }

    pub fn is_set(&self, setting: &Setting) -> bool {
        self.values.contains_key(setting.key)
    }

    pub fn is_on(&self, component: &Component) -> bool {
        self.choices.get(component.name).copied().unwrap_or(component.on_by_default)
    }

    /// The user named it, so it must work or be reported.
    pub fn is_asked_for(&self, component: &Component) -> bool {
        self.choices.get(component.name) == Some(&true)
    }

    pub fn on(&self) -> impl Iterator<Item = &'static Component> {
        self.registry.iter().copied().filter(|component| self.is_on(component))
    }

    pub fn switch_off(&mut self, component: &Component) {
        self.choices.insert(component.name, false);
    }

    pub fn text(&self, setting: &Setting) -> &str {
        self.values.get(setting.key).map_or(setting.default, String::as_str)
    }

    pub fn number(&self, setting: &Setting) -> u64 {
        self.text(setting).parse().expect("`set` checks numbers, and a test checks the defaults")
    }
}

/// Letter case does not count, nor which of `.`, `-` and `_` stands between the words.
pub(crate) fn is_spelt(key: &str, units: &str) -> bool {
    let plain = |text: &str| text.trim().to_lowercase().replace(['.', '_'], "-");
    plain(key) == plain(units)
}
