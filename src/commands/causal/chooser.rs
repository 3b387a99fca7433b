//! Choosing causal experiments from the samples in the recording, as the recording grows.
//!
//! This joins the collector, which runs the experiments, to the analysis, which plans them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use taut_analysis::causal::{Candidate, ExperimentPlanner, TargetScope, candidates};
use taut_analysis::{Filter, Summary};
use taut_collector::Trial;
use taut_recording::{Experiment, Recording, near_matches};

const SHORTEST_REFRESH_GAP: Duration = Duration::from_millis(100);
const LONGEST_REFRESH_GAP: Duration = Duration::from_secs(5);
/// Reading the recording takes a core from the program, so each reading is followed by a gap this many times as long.
const GAP_PER_REFRESH_TIME: u32 = 100;

pub struct CandidateChooser {
    scope: TargetScope,
    progress_span: Option<String>,
    planner: ExperimentPlanner,
    candidates: Vec<Candidate>,
    /// The part that the candidates came from, when it was first read, and when it is due to be read again.
    refresh: Option<(PathBuf, Instant, Instant)>,
    has_results: bool,
    pub has_unmatched_pattern: bool,
}

impl CandidateChooser {
    pub fn new(scope: TargetScope, speedups: &[u32], progress_span: Option<String>) -> Self {
        let planner = ExperimentPlanner::new(speedups, scope.names_targets());
        Self {
            scope,
            progress_span,
            planner,
            candidates: Vec::new(),
            refresh: None,
            has_results: false,
            has_unmatched_pattern: false,
        }
    }

    fn refresh_candidates(&mut self, part: &Path) {
        let (now, before) = (Instant::now(), self.refresh.as_ref().filter(|(read, ..)| read == part));
        if before.is_some_and(|&(_, _, due)| now < due) {
            return;
        }
        let first = before.map_or(now, |&(_, first, _)| first);
        let found = Recording::open(part).and_then(|recording| candidates(&recording.parts[0], &self.scope));
        // A new run has few samples at first, and the candidates of the run before still hold.
        if let Some(found) = found.ok().filter(|found| !found.is_empty()) {
            self.candidates = found;
        }
        let gap = ((now - first) / 2).clamp(SHORTEST_REFRESH_GAP, LONGEST_REFRESH_GAP);
        self.refresh = Some((part.into(), first, now + gap.max(now.elapsed() * GAP_PER_REFRESH_TIME)));
    }
}

impl taut_collector::ExperimentChooser for CandidateChooser {
    fn choose(&mut self, part: &Path) -> Option<Trial> {
        self.refresh_candidates(part);
        let (candidate, speedup_percent) = self.planner.choose(&self.candidates)?;
        let code = candidate.code.iter().map(|code| (code.binary.clone(), code.start, code.end)).collect();
        Some(Trial {
            target: candidate.name.clone(),
            speedup_percent,
            code,
            python_functions: candidate.python_functions.clone(),
        })
    }

    fn learn(&mut self, experiment: &Experiment) {
        self.has_results |= experiment.speedup_percent > 0;
        self.planner.learn(experiment);
    }

    fn conclude(&mut self, part: &Path, has_seen_progress: bool) -> Vec<String> {
        let Ok(recording) = Recording::open(part) else { return Vec::new() };
        let mut warnings = self.scope.unmatched(&recording.parts[0].catalog, &self.candidates);
        if let Some(name) = self.progress_span.as_ref().filter(|_| !has_seen_progress) {
            let spans = Summary::of(&recording, &Filter::default(), &|_| ())
                .map(|summary| summary.spans)
                .unwrap_or_default();
            let hint = near_matches(name, spans.iter().map(|span| span.name.as_str()))
                .unwrap_or("`taut report` lists those that did".into());
            warnings.push(format!("no region, GPU call or kernel called `{name}` began. {hint}"));
        }
        self.has_unmatched_pattern = !warnings.is_empty();
        if self.has_results || self.has_unmatched_pattern {
            return warnings;
        }
        let has_candidates =
            candidates(&recording.parts[0], &self.scope).is_ok_and(|found| !found.is_empty());
        let why_none = if !has_seen_progress {
            "no progress point was visited. Call taut_progress, name a region or a kernel with --progress, or use --end-to-end"
        } else if self.scope.by_line && !has_candidates {
            "no sampled code has source lines. Build with -g, or leave --lines out"
        } else if !has_candidates && recording.end() > 500_000_000 {
            "no code outside the system's libraries had 2% of the CPU time. Name some with --function or --binary"
        } else {
            "the run was too short, or the program failed. Give it more work, or more --runs"
        };
        warnings.push(format!("no experiment was finished: {why_none}"));
        warnings
    }
}
