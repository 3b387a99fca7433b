//! Joins the collector, which runs causal experiments, to the analysis, which chooses them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use taut_analysis::causal::{Candidate, Planner, Scope, candidates};
use taut_analysis::{Filter, Summary, near_matches};
use taut_collector::Trial;
use taut_recording::{Experiment, Recording};

const SHORTEST_SURVEY_GAP: Duration = Duration::from_millis(100);
const LONGEST_SURVEY_GAP: Duration = Duration::from_secs(5);
/// Reading the recording takes a core from the program, so it is held to this share of the time.
const SURVEY_DUTY_DIVISOR: u32 = 100;

pub struct Director {
    scope: Scope,
    progress_span: Option<String>,
    planner: Planner,
    candidates: Vec<Candidate>,
    /// The part that they came from, when it was first read, and when it is to be read again.
    survey: Option<(PathBuf, Instant, Instant)>,
    has_results: bool,
    pub has_unmatched_pattern: bool,
}

impl Director {
    pub fn new(scope: Scope, speedups: &[u32], progress_span: Option<String>) -> Self {
        let planner = Planner::new(speedups, scope.is_chosen());
        Self {
            scope,
            progress_span,
            planner,
            candidates: Vec::new(),
            survey: None,
            has_results: false,
            has_unmatched_pattern: false,
        }
    }

    fn survey(&mut self, part: &Path) {
        let (now, before) = (Instant::now(), self.survey.as_ref().filter(|(read, ..)| read == part));
        if before.is_some_and(|&(_, _, due)| now < due) {
            return;
        }
        let first = before.map_or(now, |&(_, first, _)| first);
        let found = Recording::open(part).and_then(|recording| candidates(&recording.parts[0], &self.scope));
        // A new run has few samples at first, and what the last one found still holds.
        if let Some(found) = found.ok().filter(|found| !found.is_empty()) {
            self.candidates = found;
        }
        let gap = ((now - first) / 2).clamp(SHORTEST_SURVEY_GAP, LONGEST_SURVEY_GAP);
        self.survey = Some((part.into(), first, now + gap.max(now.elapsed() * SURVEY_DUTY_DIVISOR)));
    }
}

impl taut_collector::Director for Director {
    fn choose(&mut self, part: &Path) -> Option<Trial> {
        self.survey(part);
        let (candidate, speedup_percent) = self.planner.choose(&self.candidates)?;
        let code = candidate.code.iter().map(|code| (code.binary.clone(), code.start, code.end)).collect();
        Some(Trial { target: candidate.name.clone(), speedup_percent, code })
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
