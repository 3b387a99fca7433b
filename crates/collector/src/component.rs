//! Every data source is declared once, as a [`Component`]. `taut avail`, `--enable`, `--disable`, `--set`,
//! the variables, the file of settings and the reference page all come from these declarations.

use crate::error::Error;
use crate::metrics::Poller;
use crate::options::Tracing;
use crate::{arena, functions, gpu, metrics, perf, python, schedule, stacks, timers, trace, typed, window};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_wire::Features;

pub static COMPONENTS: &[&Component] = &flatten::<{ count(GROUPS) }>(GROUPS);

type Groups = &'static [&'static [&'static Component]];

const GROUPS: Groups = &[
    &[
        &stacks::SAMPLING,
        &perf::COMPONENT,
        &timers::COMPONENT,
        &schedule::BLOCKED_STACKS,
        &stacks::SOURCE_LINES,
        &perf::CPU_COUNTERS,
        &metrics::PROCESS,
        &metrics::SYSTEM,
        &arena::COMPONENT,
        &trace::REGIONS,
        &trace::ROCTX,
        &trace::NVTX,
        &gpu::CUDA,
        &gpu::ROCM,
        &gpu::COUNTERS,
        &gpu::SAMPLING,
        &gpu::TELEMETRY,
        &gpu::UNIFIED_MEMORY,
        &gpu::HOST_FAULTS,
    ],
    &trace::WRAPPED_COMPONENTS,
    &[
        &functions::COMPONENT,
        &python::COMPONENT,
        &python::CALLS,
        &trace::SPAN_CPU,
        &trace::SPAN_MEMORY,
        &trace::SPAN_FAULTS,
        &trace::SPAN_IO,
        &trace::SPAN_EVENTS,
        &window::COMPONENT,
        &crate::arguments::COMPONENT,
    ],
];

const fn count(groups: Groups) -> usize {
    match groups {
        [first, rest @ ..] => first.len() + count(rest),
        [] => 0,
    }
}

const fn flatten<const COUNT: usize>(mut groups: Groups) -> [&'static Component; COUNT] {
    let mut all = [&Component::BLANK; COUNT];
    while let [first, rest @ ..] = groups {
        let free = all.split_at_mut(COUNT - count(groups)).1;
        free.split_at_mut(first.len()).0.copy_from_slice(first);
        groups = rest;
    }
    all
}

#[derive(Serialize)]
pub struct Component {
    pub name: &'static str,
    pub summary: &'static str,
    /// If not, it is costly, and `--enable` asks for it.
    pub on_by_default: bool,
    /// The categories of the spans and marks that it records.
    pub categories: &'static [&'static str],
    pub metrics: &'static [Measure],
    pub settings: &'static [Setting],
    /// How it works on this machine, or why it does not and what would help.
    #[serde(skip)]
    pub probe: fn(&Config) -> Result<String, String>,
    /// Why it has no part in a kind of run, if it has none.
    #[serde(skip)]
    pub(crate) unfit: fn(&Occasion) -> Option<&'static str>,
    /// Of a job's collectors on one host, only one runs it.
    #[serde(skip)]
    pub(crate) is_of_host: bool,
    /// The bit that switches it on in the agent, if it lives there.
    #[serde(skip)]
    pub(crate) agent_feature: Features,
    /// Variables to set for the program, given the agent's path.
    #[serde(skip)]
    pub(crate) environment: fn(&Config, &str) -> Vec<(&'static str, String)>,
    #[serde(skip)]
    pub(crate) poller: fn(&Config) -> Option<Box<dyn Poller>>,
}

/// The kind of run.
pub(crate) struct Occasion<'a> {
    pub config: &'a Config,
    pub tracing: &'a Tracing,
    pub is_causal: bool,
}

impl Occasion<'_> {
    /// For a component whose events have no totals.
    pub fn keeps_no_events(&self) -> Option<&'static str> {
        self.tracing.is_summary_only.then_some("--summary-only keeps none of its events")
    }

    pub fn is_experiment(&self) -> Option<&'static str> {
        self.is_causal.then_some("it has no part in causal experiments")
    }

    pub fn is_attached(&self) -> Option<&'static str> {
        self.config.is_attaching.then_some("it needs a launch under Taut")
    }
}

/// Letter case does not count, nor which of `.`, `-` and `_` stands between the words.
pub(crate) fn is_spelt(key: &str, typed: &str) -> bool {
    let plain = |text: &str| text.trim().to_lowercase().replace(['.', '_'], "-");
    plain(key) == plain(typed)
}

/// All that [`Config::assign`] takes.
pub(crate) fn keys() -> impl Iterator<Item = String> {
    COMPONENTS.iter().flat_map(|component| {
        component.settings.iter().map(|setting| setting.key.into()).chain([component.switch_key()])
    })
}

impl Component {
    fn switch_key(&self) -> String {
        format!("{}.enabled", self.name)
    }

    pub(crate) const BLANK: Self = Self {
        name: "",
        summary: "",
        on_by_default: true,
        categories: &[],
        metrics: &[],
        settings: &[],
        probe: |_| Ok(String::new()),
        unfit: |_| None,
        is_of_host: false,
        agent_feature: Features::NONE,
        environment: |_, _| Vec::new(),
        poller: |_| None,
    };
}

#[derive(Serialize)]
pub struct Measure {
    pub name: &'static str,
    pub unit: &'static str,
    pub summary: &'static str,
}

impl Measure {
    pub(crate) const fn new(name: &'static str, unit: &'static str, summary: &'static str) -> Self {
        Self { name, unit, summary }
    }
}

#[derive(Serialize)]
pub struct Setting {
    /// `COMPONENT.NAME`
    pub key: &'static str,
    pub default: &'static str,
    pub summary: &'static str,
    /// The least and the most, if it is a number.
    pub range: Option<(u64, u64)>,
}

/// Which components are on, and their settings. Those that are on are idle if not needed.
#[derive(Clone, Default)]
pub struct Config {
    choices: BTreeMap<&'static str, bool>,
    values: BTreeMap<&'static str, String>,
    /// If the collector is one of many in a job.
    pub(crate) rank: Option<crate::job::Rank>,
    pub(crate) is_attaching: bool,
}

impl Config {
    pub fn choose(&mut self, name: &str, is_on: bool) -> Result<(), Error> {
        let names = || COMPONENTS.iter().map(|component| component.name);
        let found = names().find(|known| is_spelt(known, name));
        let name = found.ok_or_else(|| Error::unknown("component", name, names()))?;
        if self.choices.insert(name, is_on) == Some(!is_on) {
            return Err(Error::Usage(format!("`{name}` is both enabled and disabled. Keep one of the two")));
        }
        Ok(())
    }

    /// Takes `KEY=VALUE`.
    pub fn set(&mut self, assignment: &str) -> Result<(), Error> {
        let Some((key, value)) = assignment.split_once('=') else {
            return Err(Error::Usage(format!(
                "--set takes KEY=VALUE, not `{assignment}`. `taut avail` lists the keys"
            )));
        };
        self.assign(key.trim(), value.trim())
    }

    /// `COMPONENT.enabled` is a key too.
    pub(crate) fn assign(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let refuse = |what: &str| Error::Usage(format!("{key} takes {what}, not `{value}`"));
        let truth = || typed::truth(value).ok_or_else(|| refuse("true or false"));
        if let Some(component) = COMPONENTS.iter().find(|component| is_spelt(&component.switch_key(), key)) {
            return self.choose(component.name, truth()?);
        }
        let mut settings = COMPONENTS.iter().flat_map(|component| component.settings);
        let Some(setting) = settings.find(|setting| is_spelt(setting.key, key)) else {
            return Err(Error::unknown("setting", key, Vec::from_iter(keys()).iter().map(String::as_str)));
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

    pub(crate) fn is_set(&self, setting: &Setting) -> bool {
        self.values.contains_key(setting.key)
    }

    pub fn is_on(&self, component: &Component) -> bool {
        self.choices.get(component.name).copied().unwrap_or(component.on_by_default)
    }

    /// The user named it, so it must work or be reported.
    pub fn is_asked_for(&self, component: &Component) -> bool {
        self.choices.get(component.name) == Some(&true)
    }

    pub(crate) fn on(&self) -> impl Iterator<Item = &'static Component> {
        COMPONENTS.iter().copied().filter(|component| self.is_on(component))
    }

    pub(crate) fn switch_off(&mut self, component: &Component) {
        self.choices.insert(component.name, false);
    }

    pub(crate) fn text(&self, setting: &Setting) -> &str {
        self.values.get(setting.key).map_or(setting.default, String::as_str)
    }

    pub(crate) fn number(&self, setting: &Setting) -> u64 {
        self.text(setting).parse().expect("`set` checks numbers, and a test checks the defaults")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_belongs_to_its_component_and_takes_its_own_default() {
        for component in COMPONENTS {
            for setting in component.settings {
                assert!(setting.key.starts_with(&format!("{}.", component.name)), "{}", setting.key);
                Config::default().set(&format!("{}={}", setting.key, setting.default)).unwrap();
            }
        }
    }
}
