//! A finding, and what a rule proposes before its gain is known.

use super::view::View;
use crate::replay::{Change, GainPoint};
use crate::sites::{Place, RoutineId, Site, Sites};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    HotCode,
    LaunchBound,
    StarvedGpu,
    Synchronisation,
    Imbalance,
    Communication,
    SerialPhase,
    Gil,
    LockContention,
    Oversubscription,
    Io,
    StartUp,
    Hang,
    OutOfMemory,
    MemoryGrowth,
}

/// What a gain is a share of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Run,
    Steps,
    /// The work and the waiting that a server's requests need.
    Requests,
}

/// Names in its sentences stand between backticks.
#[derive(Clone, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub title: String,
    pub evidence: String,
    /// Of a hang: who waits for whom, from the root on.
    pub waits: Vec<String>,
    pub remedy: String,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub ranks: Vec<u32>,
    pub gain: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub gain_of: Option<Scope>,
    /// The gain by how much of the remedy is applied, in percent. Only [`super::Diagnosis::with_curves`] finds it.
    #[serde(skip)]
    pub curve: Vec<GainPoint>,
    /// What tells it from another finding of its kind, and stays the same when lines move.
    #[serde(skip)]
    pub subject: String,
}

impl Finding {
    pub(super) fn new(kind: Kind, title: String, evidence: String, remedy: impl Into<String>) -> Self {
        let (waits, function, file, line, ranks, gain, low, high, gain_of, subject) = Default::default();
        Self {
            kind,
            title,
            evidence,
            waits,
            remedy: remedy.into(),
            function,
            file,
            line,
            ranks,
            gain,
            low,
            high,
            gain_of,
            curve: Vec::new(),
            subject,
        }
    }

    /// Python's top level has no name, and goes by the call that its line makes.
    pub(super) fn at(self, site: Option<Site>, sites: &Sites) -> Self {
        let Some((Place { routine, line }, call)) = site.and_then(|site| Some((site.place?, site.call)))
        else {
            return self;
        };
        let function = sites.name(routine).or_else(|| sites.name(call?)).map(Into::into);
        Self { function, file: sites[routine].file.clone(), line: (line > 0).then_some(line), ..self }
    }

    pub(super) fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    pub(super) fn with_gain(self, [gain, low, high]: [f64; 3], scope: Scope) -> Self {
        Self { gain: Some(gain), low: Some(low), high: Some(high), gain_of: Some(scope), ..self }
    }

    /// Whether it is the same diagnosis as one of another run.
    pub fn is_like(&self, other: &Self) -> bool {
        self.kind == other.kind && self.subject == other.subject
    }
}

pub type Remedy = Box<dyn Fn(&View) -> Change>;

pub struct Proposal {
    pub finding: Finding,
    pub remedy: Remedy,
    /// The share of the remedy's effect that is sure, for the low end of the range.
    pub sure_share: f64,
    /// For the high end, if the remedy may do more.
    pub at_best: Option<Remedy>,
    /// What it removes is left out of every replay, so its gain is over the recorded run.
    pub is_beyond_replay: bool,
    /// It keeps a GPU busy that idled, which may then lower its clock.
    pub fills_gpu: bool,
    /// Its remedy is a known change of a line or two, so its gain counts in full whatever its kind.
    pub is_known_fix: bool,
    /// The functions whose time it accounts for. They are not offered again as hot code.
    pub explains: Vec<RoutineId>,
    /// It repeats a finding of such a kind that has this share of its gain.
    pub yields_to: &'static [(Kind, f64)],
    /// It comes after a finding of this kind that has this share of its gain, and is easier to mend.
    pub follows: Option<(Kind, f64)>,
}

impl Proposal {
    pub fn new(finding: Finding, remedy: impl Fn(&View) -> Change + 'static) -> Self {
        let (at_best, is_beyond_replay, fills_gpu, is_known_fix, explains) = Default::default();
        Self {
            finding,
            remedy: Box::new(remedy),
            sure_share: 1.0,
            at_best,
            is_beyond_replay,
            fills_gpu,
            is_known_fix,
            explains,
            yields_to: &[],
            follows: None,
        }
    }
}
