//! Keeping to `--overhead`: a program that is costly to record is recorded only in short stretches.
//!
//! The stretches start at multiples of a power of two on the wall clock. So the collectors of a job's ranks record at
//! the same times without a word between them, and the job is slowed once and not once for each.

use taut_ingest::time::MILLISECOND;

/// About half a second. The stretches of a long run are up to 16 times as long.
const SHORTEST_STRETCH_NS: u64 = 1 << 29;
const LONGEST_STRETCH_NS: u64 = 1 << 33;
/// A run has had at least this many cycles by the time that they grow.
const CYCLES: u64 = 4;
/// The rest of the budget is for sampling, and for the sources that are never suspended.
const SHARE_FOR_STRETCHES: f64 = 0.6;
/// The most that the suspended sources were seen to take of a thread's time is a third.
const HIGHEST_COST: f64 = 0.5;
const MEASURED_NS: u64 = 100 * MILLISECOND;
/// A stretch starts this long after the agents have resumed, so that it has none of the time that this takes.
const LEAD_NS: u64 = 30 * MILLISECOND;
/// An agent that is stopped or stuck is not waited for any longer.
const PATIENCE_NS: u64 = 2000 * MILLISECOND;

/// What is to be done now.
#[derive(Debug, PartialEq)]
pub enum Turn {
    /// Pause the recording, and ask the agents to suspend their costliest sources.
    Suspend,
    /// Ask the agents to resume.
    Resume,
    Record,
}

enum Phase {
    /// `costly_since` is none while the program is cheap enough to be recorded all the time.
    Recording {
        costly_since: Option<u64>,
    },
    Suspended {
        until: u64,
    },
    Resuming {
        since: u64,
        ready_since: Option<u64>,
    },
}

pub struct Budget {
    /// Of the program's time.
    share: f64,
    start: u64,
    phase: Phase,
    /// The highest share of a process's time that recording took in the present stretch.
    cost: f64,
    /// When the cost was last taken.
    measured: u64,
}

impl Budget {
    /// All times are on the wall clock.
    pub fn new(percent: f64, start: u64) -> Self {
        let phase = Phase::Recording { costly_since: None };
        Self { share: SHARE_FOR_STRETCHES * percent / 100.0, start, phase, cost: 0.0, measured: start }
    }

    /// The lengths of a stretch and of its cycle.
    fn lengths(&self, now: u64) -> (u64, u64) {
        let stretches = ((self.cost / self.share).ceil() as u64).next_power_of_two();
        let fitting = now.saturating_sub(self.start) / CYCLES / stretches;
        let stretch_ns = 1 << fitting.clamp(SHORTEST_STRETCH_NS, LONGEST_STRETCH_NS).ilog2();
        (stretch_ns, stretch_ns * stretches)
    }

    /// `take_cost_ns` gives about what recording has cost the costliest process since it was last called.
    pub fn step(
        &mut self,
        now: u64,
        are_agents_ready: impl FnOnce() -> bool,
        take_cost_ns: impl FnOnce() -> u64,
    ) -> Option<Turn> {
        match &mut self.phase {
            Phase::Recording { costly_since } => {
                let length_ns = Some(now.abs_diff(self.measured)).filter(|&ns| ns >= MEASURED_NS)?;
                let cost = (take_cost_ns() as f64 / length_ns as f64).min(HIGHEST_COST);
                (self.cost, self.measured) = (self.cost.max(cost), now);
                if self.cost <= self.share {
                    *costly_since = None;
                    return None;
                }
                let (since, (stretch_ns, cycle_ns)) =
                    (*costly_since.get_or_insert(now - length_ns), self.lengths(now));
                (now.abs_diff(since) + MEASURED_NS / 2 >= stretch_ns).then_some(())?;
                self.phase =
                    Phase::Suspended { until: (since + cycle_ns / 2).max(now).next_multiple_of(cycle_ns) };
                Some(Turn::Suspend)
            }
            // The wall clock may have been set back.
            Phase::Suspended { until } if (self.measured..*until).contains(&now) => None,
            Phase::Suspended { .. } => {
                self.phase = Phase::Resuming { since: now, ready_since: None };
                Some(Turn::Resume)
            }
            Phase::Resuming { since, ready_since } => {
                (are_agents_ready() || now.abs_diff(*since) > PATIENCE_NS).then_some(())?;
                (now.abs_diff(*ready_since.get_or_insert(now)) >= LEAD_NS).then_some(())?;
                take_cost_ns();
                (self.phase, self.cost, self.measured) = (Phase::Recording { costly_since: None }, 0.0, now);
                Some(Turn::Record)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use taut_ingest::time::SECOND;

    const ROUND_NS: u64 = 10 * MILLISECOND;

    /// The stretches in which the agents are not suspended, in a program that recording costs this share of its time.
    fn stretches(start: u64, seconds: u64, cost: impl Fn(u64) -> f64) -> Vec<(u64, u64)> {
        let (mut budget, mut all, mut owed_ns) = (Budget::new(3.0, start), vec![(start, u64::MAX)], 0);
        for now in (start..start + seconds * SECOND).step_by(ROUND_NS as usize) {
            owed_ns += (cost(now - start) * ROUND_NS as f64) as u64;
            match budget.step(now, || true, || std::mem::take(&mut owed_ns)) {
                Some(Turn::Suspend) => all.last_mut().unwrap().1 = now,
                Some(Turn::Resume) => all.push((now, u64::MAX)),
                _ => {}
            }
        }
        all.into_iter().map(|(from, to)| (from, to.min(start + seconds * SECOND))).collect()
    }

    #[test]
    fn any_cost_is_kept_within_the_budget_from_a_minute_on_and_much_of_it_is_used() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..60 {
            let (start, seconds) = (random.u64(1 << 60..1 << 61), random.u64(60..600));
            let cost = 0.03 + 0.47 * random.f64();
            let all = stretches(start, seconds, |_| cost);
            let recorded_ns: u64 = all.iter().map(|(from, to)| to - from).sum();
            let percent = 100.0 * cost * recorded_ns as f64 / (seconds * SECOND) as f64;
            assert!((0.6..2.5).contains(&percent), "{percent} of {cost} over {seconds}");
        }
    }

    #[test]
    fn a_cheap_program_is_recorded_whole_and_so_is_the_rest_of_one_that_becomes_cheap() {
        assert_eq!(stretches(0, 100, |_| 0.01), [(0, 100 * SECOND)]);
        let all = stretches(0, 100, |ns| if ns < 5 * SECOND { 0.5 } else { 0.0 });
        assert!(matches!(all[..], [_, (from, to)] if from < 20 * SECOND && to == 100 * SECOND), "{all:?}");
    }

    #[test]
    fn collectors_that_start_apart_record_together() {
        let starts =
            |start| Vec::from_iter(stretches(start, 100, |_| 0.5)[1..5].iter().map(|own| own.0 / SECOND));
        assert_eq!(starts(35 * SECOND), starts(37 * SECOND + 7));
    }
}
