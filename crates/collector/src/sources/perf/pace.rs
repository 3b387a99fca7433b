//! When to sample with the slow clock.
//!
//! A thread that runs Python samples itself, and the kernel's samples of it only cost time. And where the program fills
//! all of many CPUs, the collector takes its own time from the program, which has samples enough at a lower rate.

use taut_ingest::input::{Observation, Observed, PythonStep};
use taut_ingest::time::MILLISECOND;

/// The slow clock's period is this many of the usual one, and so about the kernel's usual tick.
pub const SLOWER: u64 = 4;
const WINDOW_NS: u64 = 400 * MILLISECOND;
/// A window with less CPU time says nothing.
const LEAST_NS: u64 = 40 * MILLISECOND;
const MANY_CPUS: u64 = 8;
/// Short threads and processes need the usual clock.
const MOST_STARTS: u64 = 4;

#[derive(Default)]
struct Counts {
    sampled_ns: u64,
    python_ns: u64,
    starts: u64,
}

pub struct Pace {
    pub is_slow: bool,
    cpus: u64,
    since: u64,
    counts: Counts,
}

impl Pace {
    pub fn new(cpus: u64, now: u64) -> Self {
        Self { is_slow: false, cpus, since: now, counts: Counts::default() }
    }

    /// Takes a round's observations. Returns whether the clock is to change.
    pub fn step(&mut self, now: u64, observations: &[Observation]) -> bool {
        for observation in observations {
            match &observation.what {
                Observed::Started { .. } => self.counts.starts += 1,
                Observed::Sampled(sample) if sample.event.is_none() && sample.memory_event.is_none() => {
                    let ns = sample.weight.min(WINDOW_NS);
                    match &sample.python {
                        None => self.counts.sampled_ns += ns,
                        Some(steps) if steps.iter().any(|step| matches!(step, PythonStep::Frame { .. })) => {
                            self.counts.python_ns += ns
                        }
                        Some(_) => {}
                    }
                }
                _ => {}
            }
        }
        let length_ns = now - self.since;
        if length_ns < WINDOW_NS && !(self.is_slow && self.counts.starts > MOST_STARTS) {
            return false;
        }
        self.since = now;
        let Counts { sampled_ns, python_ns, starts } = std::mem::take(&mut self.counts);
        // The limits for going back lie lower, so that the clocks do not keep changing.
        let [python_percent, busy_percent] = if self.is_slow { [20, 50] } else { [33, 75] };
        let is_crowded = self.cpus >= MANY_CPUS && 100 * sampled_ns >= busy_percent * self.cpus * length_ns;
        let is_slow = match sampled_ns {
            _ if starts > MOST_STARTS => false,
            ..LEAST_NS => self.is_slow,
            _ => is_crowded || 100 * python_ns >= python_percent * sampled_ns,
        };
        std::mem::replace(&mut self.is_slow, is_slow) != is_slow
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use taut_ingest::input::StackSample;

    fn busy(cpus: u64) -> Vec<Observation> {
        let sample = |_| {
            let (registers, stack, python, memory_event, event, in_kernel) = Default::default();
            let sample =
                StackSample { weight: WINDOW_NS, in_kernel, registers, stack, python, memory_event, event };
            Observation { time: 0, pid: 1, tid: 1, what: Observed::Sampled(Box::new(sample)) }
        };
        (0..cpus).map(sample).collect()
    }

    #[test]
    fn only_a_program_that_fills_many_cpus_with_lasting_threads_gets_the_slow_clock() {
        let paces = |cpus, windows: Vec<Vec<Observation>>| {
            let mut pace = Pace::new(cpus, 0);
            Vec::from_iter((1..).zip(windows).map(|(window, seen)| {
                pace.step(window * WINDOW_NS, &seen);
                pace.is_slow
            }))
        };
        let start = |tid| Observation { time: 0, pid: 1, tid, what: Observed::Started { parent: None } };
        let starting = busy(16).into_iter().chain((0..5).map(start)).collect();
        let windows = vec![busy(10), busy(16), busy(10), Vec::new(), busy(4), busy(16), starting];
        assert_eq!(paces(16, windows), [false, true, true, true, false, true, false]);
        assert_eq!(paces(2, vec![busy(2)]), [false]);
    }
}
