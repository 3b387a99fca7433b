//! A loop that sleeps until its next deadline gains nothing from faster work.
//!
//! The call does not tell: Python sleeps for a fixed length by giving a deadline, and C++ sleeps until a deadline by
//! giving a length. What tells is which of the two stays the same from round to round.

use super::gather::ThreadEvents;
use super::guesses::{Guess, GuessKind};
use super::pauses::{Cause, Pause};
use super::plan::{LaneId, Point, TimeKind};
use super::wait_reason::Reason;
use crate::median;

const MILLISECOND: u64 = 1_000_000;
/// A runtime works out a deadline up to this long before its call.
const CONVERSION_NS: u64 = 20_000;
/// The periods of a loop that adds its own lateness differ by about this much.
const JITTER_NS: u64 = 200_000;
const FEWEST_ROUNDS: usize = 4;
const MANY_ROUNDS: usize = 32;
/// Work between two sleeps is next to none if the typical work between them is this many times as long.
const IDLE_RATIO: u64 = 10;

/// Whether a length has two significant digits, as one that a programmer wrote has.
fn is_round(ns: u64) -> bool {
    let step = 10u64.pow(ns.max(10).ilog10() - 1).max(5 * CONVERSION_NS);
    ns.saturating_add(CONVERSION_NS) % step <= CONVERSION_NS + 1000 || ns < 5 * CONVERSION_NS
}

fn spread(values: &[u64]) -> u64 {
    median(values.windows(2).map(|pair| pair[0].abs_diff(pair[1]))).unwrap_or(0)
}

/// What the sleeps of one loop asked for.
struct Sleeps {
    lengths: Vec<u64>,
    deadlines: Vec<u64>,
}

/// None if the sleeps surely have fixed lengths, and `Some(None)` if they surely have deadlines.
type Verdict = Option<Option<Guess>>;

fn guess(is_likely: bool) -> Verdict {
    Some(Guess::new(GuessKind::Deadline, is_likely))
}

impl Sleeps {
    fn periods(&self) -> Vec<u64> {
        self.deadlines.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect()
    }

    /// The period, if all deadlines stay near an even grid.
    fn grid_ns(&self) -> Option<u64> {
        let (&first, &last) = self.deadlines.first().zip(self.deadlines.last())?;
        let mean_ns = last.saturating_sub(first).checked_div(self.deadlines.len() as u64 - 1)?;
        let is_near = |(round, &time): (u64, &u64)| {
            time.abs_diff(first.saturating_add(round.saturating_mul(mean_ns))) < 2 * MILLISECOND
        };
        (0..).zip(&self.deadlines).all(is_near).then_some(mean_ns)
    }

    /// Whether there are different round lengths. A call that was held up asks for a little less, which is no other.
    fn has_several_timeouts(&self) -> bool {
        let timeouts = || self.lengths.iter().filter(|&&ns| is_round(ns));
        timeouts().zip(timeouts().skip(1)).any(|(a, b)| a.abs_diff(*b) > 2 * CONVERSION_NS)
    }

    fn judge(&self, is_recorded: bool) -> Verdict {
        let lengths = &self.lengths;
        let are_round =
            is_recorded && 4 * lengths.iter().filter(|&&ns| is_round(ns)).count() >= 3 * lengths.len();
        if lengths.len() < FEWEST_ROUNDS {
            return if are_round { None } else { guess(false) };
        }
        let (of_lengths, of_periods) = (spread(lengths), spread(&self.periods()));
        let is_exact = of_periods < CONVERSION_NS / 2 && of_lengths > CONVERSION_NS;
        // Measured sleeps differ by their lateness, which in a few rounds can look even by chance.
        let is_telling = is_recorded || of_lengths > JITTER_NS || lengths.len() >= MANY_ROUNDS;
        if is_telling && 2 * of_periods < of_lengths && (is_exact || !are_round) {
            return if is_recorded { Some(None) } else { guess(true) };
        }
        let varies = lengths.iter().any(|&ns| ns.abs_diff(lengths[0]) > CONVERSION_NS);
        match are_round {
            true if self.has_several_timeouts() && self.grid_ns().is_some() => guess(true),
            true => None,
            false if is_recorded && !varies => None,
            false => guess(is_recorded && of_periods < JITTER_NS),
        }
    }

    /// An event loop rounds each timeout to milliseconds, so there a round length says nothing. A length is known to
    /// be fixed only if it stays the same while the work between the sleeps does not.
    fn judge_rounded(&self) -> Verdict {
        if self.lengths.len() < FEWEST_ROUNDS {
            return self.judge(true);
        }
        let (of_lengths, of_periods) = (spread(&self.lengths), spread(&self.periods()));
        if of_periods > MILLISECOND && of_periods > 2 * of_lengths {
            return None;
        }
        let (rounds, grid_ns) = (self.lengths.len(), self.grid_ns());
        let error_ns = MILLISECOND / rounds as u64;
        let has_round_period = rounds >= MANY_ROUNDS / 2
            && grid_ns.is_some_and(|ns| ns.saturating_add(error_ns) % MILLISECOND <= 2 * error_ns);
        let follows_work = of_lengths >= MILLISECOND && of_lengths > 2 * of_periods;
        guess(has_round_period || follows_work || grid_ns.is_some() && self.has_several_timeouts())
    }
}

/// The time between two sleeps that half of all such time reaches.
fn typical_gap_ns(sleeps: &[&mut Pause]) -> u64 {
    let mut gaps = Vec::from_iter(sleeps.windows(2).map(|pair| pair[1].start.saturating_sub(pair[0].end)));
    gaps.sort_unstable();
    let mut left_ns = gaps.iter().fold(0, |sum, ns| ns.saturating_add(sum)) / 2;
    gaps.into_iter().find(|&ns| left_ns.checked_sub(ns).map(|rest| left_ns = rest).is_none()).unwrap_or(0)
}

/// Makes each sleep of such a loop end one period after the sleep before it.
pub fn connect(pauses: &mut [Pause], thread: &ThreadEvents, lane: LaneId, lane_start: u64) {
    let is_sleep =
        |pause: &&mut Pause| pause.is_timeout() && !pause.is_background && pause.length() >= MILLISECOND / 5;
    let mut sleeps = Vec::from_iter(pauses.iter_mut().filter(is_sleep));
    sleeps.retain(|pause| pause.call(thread).is_none_or(|call| call.amount > 0));
    let is_recorded = sleeps.iter().any(|pause| pause.call.is_some());
    sleeps.retain(|pause| pause.call.is_some() == is_recorded);
    let is_rounded = |pause: &&mut Pause| {
        pause.reason == Reason::Timed && pause.call(thread).is_some_and(|call| call.amount % MILLISECOND == 0)
    };
    let (are_rounded, idle_ns) = (sleeps.iter().all(is_rounded), typical_gap_ns(&sleeps) / IDLE_RATIO);
    // Another timer of the same event loop cuts a sleep into pieces.
    let continues = |before: &&mut Pause, next: &&mut Pause| {
        before.reason == Reason::Timed && next.start.saturating_sub(before.end) < idle_ns
    };
    let asked = |pieces: &[&mut Pause]| {
        let (first, last) = (&pieces[0], &pieces[pieces.len() - 1]);
        let start = first.call(thread).map_or(first.start, |call| call.start);
        let deadline = last.call(thread).map_or(last.end, |call| call.start.saturating_add(call.amount));
        (deadline.saturating_sub(start), deadline)
    };
    let (lengths, deadlines) = sleeps.chunk_by(continues).map(asked).unzip();
    let asked = Sleeps { lengths, deadlines };
    let Some(guess) = (if are_rounded { asked.judge_rounded() } else { asked.judge(is_recorded) }) else {
        return;
    };
    let (mut time, is_likely) = (lane_start, guess.is_none_or(|guess| guess.is_likely));
    for (round, pause) in sleeps.chunk_by_mut(continues).filter_map(<[_]>::last_mut).enumerate() {
        let point = Point { lane, time: std::mem::replace(&mut time, pause.end) };
        // Where the loop began is not known.
        if round > 0 || !is_likely {
            pause.cause = Some(Cause { kind: TimeKind::IoAndSleep, ..Cause::inferred(point, guess) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(lengths: &[u64], deadlines: &[u64], is_recorded: bool) -> Verdict {
        Sleeps { lengths: lengths.into(), deadlines: deadlines.into() }.judge(is_recorded)
    }

    #[test]
    fn an_event_loops_timeouts_are_known_to_be_fixed_only_beside_uneven_work() {
        let is_likely = |period_us: fn(u64) -> u64| {
            let deadlines = (1..=40).map(|round| 1000 * (0..round).map(period_us).sum::<u64>()).collect();
            let sleeps = Sleeps { lengths: vec![15 * MILLISECOND; 40], deadlines };
            sleeps.judge_rounded().flatten().map(|guess| guess.is_likely)
        };
        assert_eq!(is_likely(|round| 40_000 + round % 3 * 2500), None);
        assert_eq!(is_likely(|_| 40_300), Some(false));
        assert_eq!(is_likely(|_| 40_000), Some(true));
    }

    #[test]
    fn a_few_measured_sleeps_have_deadlines_only_if_they_differ_by_more_than_lateness() {
        let is_likely = |lengths_us: [u64; 4]| {
            let ends = [53_052, 128_337, 203_585, 278_828].map(|us| 1000 * us);
            judge(&lengths_us.map(|us| 1000 * us), &ends, false).flatten().map(|guess| guess.is_likely)
        };
        assert_eq!(is_likely([49_963, 50_057, 49_978, 50_074]), Some(false));
        assert_eq!(is_likely([49_000, 52_000, 47_000, 50_000]), Some(true));
    }

    #[test]
    fn one_late_call_does_not_turn_fixed_sleeps_into_deadlines() {
        let is_likely = |odd_ns: u64| {
            let lengths = Vec::from_iter((0..20).map(|round| if round == 12 { odd_ns } else { 49_999_500 }));
            let deadlines = Vec::from_iter((0..20).map(|round| round * 50_100_000 + round % 2 * 6000));
            judge(&lengths, &deadlines, true).map(|guess| guess.is_some_and(|guess| guess.is_likely))
        };
        assert_eq!((is_likely(49_970_396), is_likely(49_000_000)), (None, Some(true)));
    }
}
