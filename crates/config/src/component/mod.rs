//! Every data source is declared once, as a [`Component`]. `taut avail`, `--enable`, `--disable`, `--set`,
//! the variables, the file of settings and the reference page all come from these declarations.

mod config;

pub use config::Config;
pub(crate) use config::is_spelt;

use serde::Serialize;
use taut_wire::Features;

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
    pub unsupported_reason: fn(&RunMode) -> Option<&'static str>,
    /// Of a job's collectors on one host, only one runs it.
    #[serde(skip)]
    pub is_host_wide: bool,
    /// The bit that switches it on in the agent, if it lives there.
    #[serde(skip)]
    pub agent_feature: Features,
    /// Variables to set for the program, given the agent's path.
    #[serde(skip)]
    pub environment: fn(&Config, &str) -> Vec<(&'static str, String)>,
}

/// The components that a [`Config`] chooses from.
pub type Registry = &'static [&'static Component];

/// The kind of run, which decides whether a component can take part in it.
pub struct RunMode<'a> {
    pub config: &'a Config,
    pub is_attached: bool,
    pub is_causal: bool,
    pub is_summary_only: bool,
    pub has_budget: bool,
    pub traces_native_functions: bool,
    pub traces_python_functions: bool,
}
impl RunMode<'_> {
    /// For a component whose events have no totals.
    pub fn needs_events(&self) -> Option<&'static str> {
        self.is_summary_only.then_some("--summary-only keeps none of its events")
    }

    /// For a component that cannot be suspended, or whose totals would be wrong with gaps.
    pub fn needs_whole_run(&self) -> Option<&'static str> {
        self.has_budget.then_some("--overhead records only parts of a run")
    }

    pub fn needs_plain_run(&self) -> Option<&'static str> {
        self.is_causal.then_some("it has no part in causal experiments")
    }

    pub fn needs_launch(&self) -> Option<&'static str> {
        self.is_attached.then_some("it needs a launch under Taut")
    }
}

impl Component {
    pub(crate) fn switch_key(&self) -> String {
        format!("{}.enabled", self.name)
    }

    pub const BLANK: Self = Self {
        name: "",
        summary: "",
        on_by_default: true,
        categories: &[],
        metrics: &[],
        settings: &[],
        probe: |_| Ok(String::new()),
        unsupported_reason: |_| None,
        is_host_wide: false,
        agent_feature: Features::NONE,
        environment: |_, _| Vec::new(),
    };
}

#[derive(Serialize)]
pub struct Measure {
    pub name: &'static str,
    pub unit: &'static str,
    pub summary: &'static str,
}

impl Measure {
    pub const fn new(name: &'static str, unit: &'static str, summary: &'static str) -> Self {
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
