//! What is wrong with a run, where, and what mending it would gain. `docs/findings.md` describes each kind.
//!
//! | Modules | Job |
//! |---|---|
//! | [`run`], [`view`], [`critical`], [`load`] | What a rule sees |
//! | [`finding`], [`tally`], [`model_tally`] | What it says |
//! | [`rules`], [`hang`], [`memory`] | The diagnoses |
//! | [`gains`], [`ranking`] | Replaying their remedies, and choosing among them |
//! | [`figures`] | What the first screen says beside them |

mod critical;
mod figures;
mod finding;
mod gains;
mod hang;
mod load;
mod memory;
mod model_tally;
mod ranking;
mod rules;
mod run;
mod tally;
mod view;

pub use figures::{Efficiencies, Phase, Phases, Stage};
pub use finding::{Finding, Kind, Scope};

use crate::filter::Filter;
use crate::memory::Usage;
use crate::replay::{self, Error, Replay};
use crate::sites::{Sites, StartUpKind};
use crate::steps::{Source, Steps, Survey, survey};
use critical::Critical;
use figures::{MpiTimes, OwnCost, PhaseTimes, SlowStepTimes, StageTimes};
use rules::{Rule, Totals, recompiling, start_up};
use run::Run;
use serde::Serialize;
use taut_recording::{Catalog, Recording, Window};
use view::View;

/// The default is that of a recording that cannot be replayed.
#[derive(Default, Serialize)]
pub struct Diagnosis {
    /// The best first.
    pub findings: Vec<Finding>,
    pub steps: Option<Steps>,
    pub start_up: Option<StartUp>,
    /// Of the steps of a PyTorch program.
    pub phases: Option<Phases>,
    /// What the findings and the figures below are of.
    #[serde(skip)]
    pub scope: Option<Scope>,
    /// It listens, and no request came.
    #[serde(skip)]
    pub is_idle_server: bool,
    pub efficiencies: Option<Efficiencies>,
    pub stages: Vec<Stage>,
    /// About how much of that time is Taut's own, in percent.
    pub overhead_percent: Option<f64>,
    #[serde(skip)]
    pub cautions: Vec<String>,
}

/// The time before the first step, and how much of it went to what.
#[derive(Serialize)]
pub struct StartUp {
    pub seconds: f64,
    pub imports_seconds: f64,
    pub loading_seconds: f64,
    pub compiling_seconds: f64,
}

/// Told how much more of the work is done, as a share of 1.
pub type Progress<'a> = &'a (dyn Fn(f64) + Sync);

/// Shows each segment of a run to `observe`, and returns all the time that matters.
fn observed<'a>(
    run: &Run<'a>,
    sites: &mut Sites,
    progress: &'a (dyn Fn(usize) + Sync),
    mut observe: impl FnMut(&View, &Critical),
) -> Result<(Replay<'a>, f64), Error> {
    let mut whole_ns = 0.0;
    let replay = Replay::observed(run.recording, run.window, progress, &mut |segment, path| {
        view::add_sites(segment, run, sites);
        let view = View::new(segment, run, sites);
        let critical = Critical::of(&view, path);
        whole_ns += critical.ns.iter().sum::<f64>();
        observe(&view, &critical);
    })?;
    Ok((replay, if run.server.is_some() { whole_ns } else { run.length_ns() }))
}

impl Diagnosis {
    /// Says why a recording that should have findings has none.
    pub fn impossible(error: Error) -> Self {
        let is_expected = matches!(error, Error::OnlyTotals | Error::Causal | Error::Empty);
        Self {
            cautions: Vec::from_iter((!is_expected).then(|| format!("there are no findings, since {error}"))),
            ..Self::default()
        }
    }

    pub fn of(recording: &Recording, window: Window, progress: Progress) -> Result<Self, Error> {
        Self::new(recording, window, false, progress)
    }

    /// Takes longer, and gives the findings their curves.
    pub fn with_curves(recording: &Recording, window: Window, progress: Progress) -> Result<Self, Error> {
        Self::new(recording, window, true, progress)
    }

    fn new(
        recording: &Recording,
        window: Window,
        wants_curves: bool,
        progress: Progress,
    ) -> Result<Self, Error> {
        let (window, bytes) = (replay::check(recording, window)?, recording.event_bytes().max(1) as f64);
        let found = survey(recording, window, &|read| progress(0.2 * read as f64 / bytes))?;
        let usage = Usage::of(recording, &Filter { window, ..Filter::default() })?;
        let death = memory::out_of_memory(recording, &usage);
        // Memory is also recorded while the steps are not.
        let steps = found.steps.as_ref().filter(|_| recording.parts[0].catalog.suspensions.is_empty());
        let growth = memory::growth(recording, &usage, steps, death.is_some())?;
        // A run that dies early may have too little to replay.
        let mut diagnosis = Self::of_time(recording, window, found, wants_curves, progress)
            .or_else(|error| death.as_ref().map(|_| Self::default()).ok_or(error))?;
        for (finding, is_urgent) in growth.into_iter().rev() {
            let may_pass = |own: &Finding| {
                own.kind != Kind::Hang && (is_urgent || [Kind::HotCode, Kind::StartUp].contains(&own.kind))
            };
            let place = diagnosis.findings.iter().take_while(|own| !may_pass(own)).count();
            diagnosis.findings.insert(place, finding);
        }
        if let Some(death) = death {
            // Start-up is most of a run that dies early.
            diagnosis.findings.retain(|finding| finding.kind != Kind::StartUp);
            diagnosis.findings.insert(0, death);
        }
        Ok(diagnosis)
    }

    /// All that can be said quickly of a recording of any size. None unless the run died for want of memory.
    pub fn of_death(recording: &Recording) -> Option<Self> {
        let death = memory::out_of_memory(recording, &Usage::of(recording, &Filter::default()).ok()?)?;
        Some(Self { findings: vec![death], ..Self::default() })
    }

    fn of_time(
        recording: &Recording,
        window: Window,
        found: Survey,
        wants_curves: bool,
        progress: Progress,
    ) -> Result<Self, Error> {
        let (mut sites, mut diagnosis) = (Sites::default(), Self { steps: found.steps, ..Self::default() });
        if let Some(hang) = hang::find(recording, window, diagnosis.steps.as_ref(), &mut sites)? {
            let steps = diagnosis.steps.map(|steps| Steps { slow: None, ..steps });
            return Ok(Self { findings: vec![hang], steps, ..Self::default() });
        }
        let catalog = &recording.parts[0].catalog;
        let stretch = judged_stretch(catalog, window, diagnosis.steps.as_ref());
        let (is_whole, window) = ((stretch.from, stretch.to) == (window.from, window.to), stretch);
        let (mut run, mut scope) = (Run::of(recording, window, found.has_gpu_work), Scope::Run);
        let mut start_up = Vec::new();
        run.wants_curves = wants_curves;
        run.third_step = diagnosis.steps.as_ref().and_then(|steps| steps.third_start);
        if let Some((server, window)) = &found.server {
            if server.is_idle {
                return Ok(Self { is_idle_server: true, ..diagnosis });
            }
            (run.server, run.window, scope) =
                (Some(server), judged_stretch(catalog, *window, None), Scope::Requests);
        } else if let Some(steps) = diagnosis.steps.as_ref().filter(|_| !is_whole) {
            (run.window, scope) = (steps.window, Scope::Steps);
        } else if let Some(steps) = &diagnosis.steps {
            let (figures, findings, known_ns) = before_steps(&mut run, steps, &mut sites);
            diagnosis.start_up = figures;
            if are_judged(steps, known_ns, &run) {
                (run.window, scope, start_up) = (steps.window, Scope::Steps, findings);
            }
        }
        match diagnosis.judge(&run, scope, &mut sites, &|segments| progress(0.4 / segments as f64)) {
            // Imported kernels without their launches still have steps.
            Err(error @ Error::NoLaunches) => {
                return Ok(Self { steps: diagnosis.steps, ..Self::impossible(error) });
            }
            result => result?,
        }
        // A short run on a CPU is mostly its start-up. A loop on a GPU or on many ranks stands for a far longer one.
        let is_brief =
            run.length_ns() < (window.to - window.from) as f64 / 4.0 && !run.has_gpu_work && !run.has_ranks;
        let findings = &mut diagnosis.findings;
        let place = findings
            .iter()
            .position(|finding| is_brief && finding.kind == Kind::HotCode)
            .unwrap_or(findings.len());
        let (again, once): (Vec<_>, _) =
            start_up.into_iter().partition(|finding| finding.subject == recompiling::SUBJECT);
        findings.splice(place..place, once);
        if findings.iter().all(|finding| finding.subject != recompiling::SUBJECT) {
            findings.splice(0..0, again);
        }
        Ok(diagnosis)
    }

    fn judge(
        &mut self,
        run: &Run,
        scope: Scope,
        sites: &mut Sites,
        progress: &(dyn Fn(usize) + Sync),
    ) -> Result<(), Error> {
        let uneven = self.steps.as_ref().filter(|steps| steps.slow.is_some());
        let (mut rules, mut slow, mut mpi, mut stages, mut own_cost) = (
            rules::all(),
            SlowStepTimes::default(),
            MpiTimes::default(),
            StageTimes::default(),
            OwnCost::default(),
        );
        let mut phases = (scope == Scope::Steps).then(PhaseTimes::default);
        let (mut replay, whole_ns) = observed(run, sites, progress, |view, critical| {
            phases.iter_mut().for_each(|phases| phases.observe(view));
            rules.iter_mut().for_each(|rule| rule.observe(view, critical));
            uneven.inspect(|steps| slow.observe(steps, critical));
            mpi.observe(view);
            stages.observe(view);
            own_cost.observe(view, critical);
        })?;
        let (totals, own_cost_ns) = (Totals { run, sites, whole_ns, scope }, own_cost.ns(run));
        let mut proposals = Vec::from_iter(rules.iter().flat_map(|rule| rule.propose(&totals)));
        let gains = gains::gains(&mut replay, &proposals, whole_ns - own_cost_ns, run, sites)?;
        for (proposal, (range, curve)) in proposals.iter_mut().zip(gains) {
            proposal.finding = Finding { curve, ..proposal.finding.clone().with_gain(range, scope) };
        }
        let network = proposals.iter().find(|proposal| proposal.finding.kind == Kind::Communication);
        self.efficiencies =
            mpi.efficiencies(network.and_then(|network| network.finding.gain).unwrap_or(0.0), run);
        (self.stages, self.overhead_percent) =
            (stages.stages(run), Some(100.0 * own_cost_ns / whole_ns.max(1.0)));
        self.phases = phases.and_then(|phases| phases.finish(run));
        let difference = self.steps.as_ref().and_then(|steps| slow.difference(steps, sites));
        self.steps
            .iter_mut()
            .flat_map(|steps| &mut steps.slow)
            .for_each(|slow| slow.difference = difference.clone());
        (self.findings, self.scope, self.cautions) =
            (ranking::best_first(proposals), Some(scope), replay.cautions());
        Ok(())
    }
}

/// Of the stretches between suspensions, the one with the steps, or else the longest.
fn judged_stretch(catalog: &Catalog, window: Window, steps: Option<&Steps>) -> Window {
    let has_steps = |from, to| steps.is_some_and(|steps| (from..to).contains(&steps.on_host.from));
    let best =
        catalog.recorded(window.from, window.to).max_by_key(|&(from, to)| (has_steps(from, to), to - from));
    best.map_or(window, |(from, to)| Window { from, to })
}

/// The figures of the start-up, its findings, and how much of it is imports, loading and compiling.
fn before_steps(run: &mut Run, steps: &Steps, sites: &mut Sites) -> (Option<StartUp>, Vec<Finding>, f64) {
    let (whole, mut rule) = (run.window, start_up::StartUpTime::before_steps());
    run.window.to = steps.window.from.max(whole.from);
    let mut recompiling = recompiling::Recompiling::default();
    let observe = |view: &View, critical: &Critical| {
        rule.observe(view, critical);
        recompiling.observe(view, critical);
    };
    let ns = observed(run, sites, &|_| (), observe).map(|(_, ns)| ns);
    run.window = whole;
    let Ok(ns) = ns else { return (None, Vec::new(), 0.0) };
    let [imports_seconds, loading_seconds, compiling_seconds] =
        [StartUpKind::Imports, StartUpKind::Loading, StartUpKind::Compiling]
            .map(|kind| rule.ns_of(kind) / 1e9);
    let [gain, low] = [ns, rule.known_ns().min(ns)].map(|ns| 100.0 * ns / run.length_ns());
    let is_long = ns >= start_up::SHORTEST_NS && gain >= ranking::LEAST_START_UP_GAIN;
    let finding =
        is_long.then(|| rule.finding(ns, run.length_ns(), sites).with_gain([gain, low, gain], Scope::Run));
    (
        Some(StartUp { seconds: ns / 1e9, imports_seconds, loading_seconds, compiling_seconds }),
        finding.into_iter().chain(recompiling.in_warm_up(run.length_ns(), sites)).collect(),
        rule.known_ns(),
    )
}

/// Whether the steps are what the run is about. If other work takes longer, that would go unjudged.
fn are_judged(steps: &Steps, start_up_ns: f64, run: &Run) -> bool {
    let is_marked = matches!(steps.counted_by, Source::Progress | Source::Optimizer | Source::Model);
    // A loop on a GPU, one that trains a model, or a marked one on several ranks, stands for a far longer one.
    let weight = match (run.has_ranks, is_marked) {
        _ if run.has_gpu_work => 50.0,
        _ if steps.counted_by == Source::Optimizer => 10.0,
        (true, true) => 10.0,
        (false, false) => 1.0,
        _ => 2.0,
    };
    let steady_ns = steps.length_ns() as f64;
    weight * steady_ns >= run.length_ns() - steady_ns - start_up_ns
}
