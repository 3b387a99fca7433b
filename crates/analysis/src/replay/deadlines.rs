//! A loop that sleeps until its next deadline gains nothing from faster work.
//!
//! The call does not tell: Python sleeps for a fixed length by giving a deadline, and C++ sleeps until a deadline by
//! giving a length. What tells is which of the two stays the same from round to round.

use super::gather::ThreadEvents;
use super::guesses::{Guess, GuessKind};
use super::pauses::{Cause, Pause};
use super::plan::{LaneId, Point, TimeKind};
use crate::median;

const MILLISECOND: u64 = 1_000_000;
/// A runtime works out a deadline up to this long before its call.
const CONVERSION_NS: u64 = 20_000;
/// The periods of a loop that adds its own lateness differ by about this much.
const JITTER_NS: u64 = 200_000;
const FEWEST_ROUNDS: usize = 4;
const MANY_ROUNDS: usize = 32;

/// Whether a length has two significant digits, as one that a programmer wrote has.
fn is_round(ns: u64) -> bool {
    let step = 10u64.pow(ns.max(10).ilog10() - 1).max(5 * CONVERSION_NS);
    ns.saturating_add(CONVERSION_NS) % step <= CONVERSION_NS + 1000 || ns < 5 * CONVERSION_NS
}

fn spread(values: &[u64]) -> u64 {
    median(values.windows(2).map(|pair| pair[0].abs_diff(pair[1]))).unwrap_or(0)
}

/// None if the sleeps surely have fixed lengths, and `Some(None)` if they surely have deadlines.
fn judge(lengths: &[u64], deadlines: &[u64], is_recorded: bool) -> Option<Option<Guess>> {
    let guess = |is_likely| Some(Guess::new(GuessKind::Deadline, is_likely));
    let are_round =
        is_recorded && 4 * lengths.iter().filter(|&&ns| is_round(ns)).count() >= 3 * lengths.len();
    if lengths.len() < FEWEST_ROUNDS {
        return if are_round { None } else { guess(false) };
    }
    let periods = Vec::from_iter(deadlines.windows(2).map(|pair| pair[1].saturating_sub(pair[0])));
    let (of_lengths, of_periods) = (spread(lengths), spread(&periods));
    let is_exact = of_periods < CONVERSION_NS / 2 && of_lengths > CONVERSION_NS;
    // Measured sleeps differ by their lateness, which in a few rounds can look even by chance.
    let is_telling = is_recorded || of_lengths > JITTER_NS || lengths.len() >= MANY_ROUNDS;
    if is_telling && 2 * of_periods < of_lengths && (is_exact || !are_round) {
        return if is_recorded { Some(None) } else { guess(true) };
    }
    // An event loop rounds each timeout to milliseconds. Its deadlines then stay within one of an even grid.
    let mean_ns = periods.iter().fold(0, |sum, &ns| ns.saturating_add(sum)) / periods.len() as u64;
    let is_on_grid = (0u64..).zip(deadlines).all(|(round, &time)| {
        time.abs_diff(deadlines[0].saturating_add(round.saturating_mul(mean_ns))) < 2 * MILLISECOND
    });
    let varies = lengths.iter().any(|&ns| ns.abs_diff(lengths[0]) > CONVERSION_NS);
    // A call that was held up asks for a little less, which is no other timeout.
    let timeouts = || lengths.iter().filter(|&&ns| is_round(ns));
    let has_several = timeouts().zip(timeouts().skip(1)).any(|(a, b)| a.abs_diff(*b) > 2 * CONVERSION_NS);
    match are_round {
        true if has_several && is_on_grid => guess(true),
        true => None,
        false if is_recorded && !varies => None,
        false => guess(is_recorded && of_periods < JITTER_NS),
    }
}

/// Makes each sleep of such a loop end one period after the sleep before it.
pub fn connect(pauses: &mut [Pause], thread: &ThreadEvents, lane: LaneId, lane_start: u64) {
    let mut sleeps = Vec::from_iter(
        pauses
            .iter_mut()
            .filter(|pause| pause.is_timeout() && !pause.is_background && pause.length() >= MILLISECOND / 5),
    );
    sleeps.retain(|pause| pause.call(thread).is_none_or(|call| call.amount > 0));
    let is_recorded = sleeps.iter().any(|pause| pause.call.is_some());
    sleeps.retain(|pause| pause.call.is_some() == is_recorded);
    let asked = |pause: &Pause| {
        pause
            .call(thread)
            .map_or((pause.length(), pause.end), |call| (call.amount, call.start.saturating_add(call.amount)))
    };
    let (lengths, deadlines): (Vec<_>, Vec<_>) = sleeps.iter().map(|pause| asked(pause)).unzip();
    let Some(guess) = judge(&lengths, &deadlines, is_recorded) else { return };
    let (mut time, is_likely) = (lane_start, guess.is_none_or(|guess| guess.is_likely));
    for (round, pause) in sleeps.into_iter().enumerate() {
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
