//! The steady part of a run, and its steps.
//!
//! Each source of repetition gives sequences of events. A marker is learnt from each sequence, and the best source whose
//! steps cover most of the run wins. `docs/findings.md` has the rules.

mod markers;
mod sequence;
mod server;
mod survey;

pub use server::Server;
pub(crate) use server::paired_sockets;
pub use survey::{Survey, survey};

use crate::{median, seconds};
use serde::Serialize;
use taut_recording::Window;

/// A step that takes this many times the median is slow.
pub const SLOW: f64 = 1.5;
/// One of the first steps that takes this many times the median is still warming up.
const WARMING: u64 = 4;
const MOST_WARM_UP_STEPS: usize = 10;

/// What steps are counted by, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Progress,
    Regions,
    Optimizer,
    Model,
    Kernels,
    Mpi,
    #[serde(rename = "openmp")]
    OpenMp,
    Waits,
    Samples,
    Requests,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Progress => "a progress point",
            Self::Regions => "a region",
            Self::Optimizer => "the optimizer",
            Self::Model => "calls of the model",
            Self::Kernels => "GPU kernels",
            Self::Mpi => "MPI calls",
            Self::OpenMp => "OpenMP regions",
            Self::Waits => "waits",
            Self::Samples => "samples",
            Self::Requests => "requests",
        }
    }
}

#[derive(Serialize)]
pub struct Steps {
    /// With those of the warm-up, which lie before `from_seconds`.
    pub count: u64,
    pub from_seconds: f64,
    pub to_seconds: f64,
    pub median_seconds: f64,
    pub counted_by: Source,
    /// None unless slow steps add a notable share of the time.
    pub slow: Option<SlowSteps>,
    #[serde(skip)]
    pub(crate) window: Window,
    /// The window, less what single steps took beyond twice the median.
    #[serde(skip)]
    pub(crate) explained_ns: u64,
    /// When the host made those steps. It may run far ahead of a GPU.
    #[serde(skip)]
    pub(crate) on_host: Window,
    /// How many steps lie in that window.
    #[serde(skip)]
    pub(crate) steady_count: u64,
    /// A window, and the times that divide its steps into four equal numbers.
    #[serde(skip)]
    pub(crate) quarters: Option<(Window, [u64; 3])>,
    /// When the third step began. The first two may each compile a model.
    #[serde(skip)]
    pub(crate) third_start: Option<u64>,
    #[serde(skip)]
    pub(crate) slow_stretches: Vec<(u64, u64)>,
    /// When each step began, and when the last ended. Empty if steps were only counted.
    #[serde(skip)]
    pub marks: Vec<u64>,
}

#[derive(Serialize)]
pub struct SlowSteps {
    pub count: u64,
    /// Beyond as many median steps.
    pub extra_seconds: f64,
    /// The numbers of the slowest few, from 1, the slowest first.
    pub slowest: Vec<u64>,
    pub slowest_seconds: f64,
    /// What they spent their extra time in, if one thing stands out.
    pub difference: Option<String>,
}

/// `marks` are the starts of some steps, and the end of the last.
fn quarters(marks: &[u64]) -> [u64; 3] {
    [1, 2, 3].map(|quarter| marks[(marks.len() - 1) * quarter / 4])
}

impl Steps {
    /// `marks` has the same moment of each step, and `end` is the end of the last if that is known.
    fn of(counted_by: Source, mut marks: Vec<u64>, end: Option<u64>) -> Option<Self> {
        const FEWEST: usize = 5;
        const NOTABLE_SHARE: f64 = 0.03;
        const NAMED: usize = 3;
        let mut count = marks.len();
        marks.extend(end);
        marks.sort_unstable();
        let mut lengths = Vec::from_iter(marks.windows(2).map(|pair| pair[1] - pair[0]));
        let usual = median(lengths.iter().copied()).filter(|&ns| ns > 0 && count >= FEWEST)?;
        let (edge, is_long) = ((count / 10).clamp(1, MOST_WARM_UP_STEPS), |&ns: &u64| ns / WARMING > usual);
        let first = lengths[..edge].iter().rposition(is_long).map_or(0, |place| place + 1);
        // A program also calls MPI and waits as it starts and ends, and those bursts are no steps.
        if matches!(counted_by, Source::Mpi | Source::Waits) {
            let late = lengths.len() - edge.min(2);
            lengths
                .truncate(lengths[late..].iter().position(is_long).map_or(usize::MAX, |place| late + place));
            count = lengths.len() + 1 - first.saturating_sub(1);
        }
        (count >= FEWEST * 2 || counted_by <= Source::Optimizer).then_some(())?;
        let window = Window { from: marks[first], to: marks[lengths.len()] };
        let steady = || lengths.iter().copied().enumerate().skip(first);
        let explained_ns: u64 = steady().map(|(_, ns)| ns.min(usual.saturating_mul(2))).sum();
        let is_regular =
            markers::is_regular(steady().map(|(_, ns)| ns)) && explained_ns >= (window.to - window.from) / 3;
        // What the program marks as a step is taken at its word.
        (is_regular || counted_by <= Source::Model).then_some(())?;
        let mut slow = Vec::from_iter(steady().filter(|&(_, ns)| ns as f64 > SLOW * usual as f64));
        let slow_stretches = slow.iter().map(|&(place, _)| (marks[place], marks[place + 1])).collect();
        let extra_ns: u64 = slow.iter().map(|(_, ns)| ns - usual).sum();
        slow.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
        let is_notable = extra_ns as f64 >= NOTABLE_SHARE * (window.to - window.from) as f64;
        let slow = slow.first().filter(|_| is_notable).map(|&(_, slowest_ns)| SlowSteps {
            count: slow.len() as u64,
            extra_seconds: seconds(extra_ns),
            slowest: slow.iter().take(NAMED).map(|&(place, _)| place as u64 + 1).collect(),
            slowest_seconds: seconds(slowest_ns),
            difference: None,
        });
        Some(Self {
            slow,
            slow_stretches,
            explained_ns,
            steady_count: (lengths.len() - first) as u64,
            quarters: Some((window, quarters(&marks[first..=lengths.len()]))),
            third_start: Some(marks[2]),
            marks: marks[..=lengths.len()].into(),
            ..Self::even(counted_by, count as u64, window, usual)
        })
    }

    fn even(counted_by: Source, count: u64, window: Window, median_ns: u64) -> Self {
        let [from_seconds, to_seconds, median_seconds] = [window.from, window.to, median_ns].map(seconds);
        let (slow, third_start, slow_stretches) = Default::default();
        Self {
            count,
            from_seconds,
            to_seconds,
            median_seconds,
            counted_by,
            slow,
            window,
            explained_ns: window.to - window.from,
            on_host: window,
            steady_count: count,
            quarters: None,
            third_start,
            slow_stretches,
            marks: Vec::new(),
        }
    }

    /// Adds steps that were only counted.
    fn with_later(self, (count, last): (u64, u64)) -> Self {
        let window = Window { to: self.window.to.max(last), ..self.window };
        Self {
            count: self.count + count,
            steady_count: self.steady_count + count,
            to_seconds: seconds(window.to),
            window,
            explained_ns: self.explained_ns + (window.to - self.window.to),
            on_host: Window { to: self.on_host.to.max(last), ..self.on_host },
            ..self
        }
    }

    pub(crate) fn length_ns(&self) -> u64 {
        self.window.to - self.window.from
    }
}
