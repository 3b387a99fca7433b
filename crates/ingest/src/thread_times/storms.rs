//! Summing a thread's states while it switches so often that they would fill the disk.
//!
//! The sums of a few milliseconds are laid out one after the other, and marked as estimated. Totals stay exact.

use super::accounting::Output;
use crate::time::MILLISECOND;
use taut_recording::{Activity, State};

const WINDOW_NS: u64 = 4 * MILLISECOND;
/// A window with more states is part of a storm. That is 50,000 switches a second.
const MOST_STATES: u32 = 400;
/// A longer state keeps its own time.
const LONGEST_SUMMED_NS: u64 = MILLISECOND / 2;
/// A thread's first storms keep every state, for this many windows.
const EXACT_WINDOWS: u32 = 125;
const ORDER: [Activity; 3] = [Activity::Running, Activity::Runnable, Activity::Blocked];

#[derive(Default)]
pub struct Storms {
    window_start: u64,
    states: u32,
    stormy_windows: u32,
    is_summing: bool,
    /// The latest state that was summed, and the sums that have not been written, in [`ORDER`].
    sums: Option<(State, [u64; 3])>,
}

impl Storms {
    /// Takes the thread's states in order.
    #[inline]
    pub fn write(&mut self, state: &State, out: &mut impl Output) {
        if state.end - self.window_start >= WINDOW_NS {
            self.flush(out);
            let is_storm = std::mem::take(&mut self.states) > MOST_STATES;
            self.stormy_windows = self.stormy_windows.saturating_add(is_storm.into());
            (self.window_start, self.is_summing) =
                (state.end, is_storm && self.stormy_windows > EXACT_WINDOWS);
        }
        self.states += 1;
        let ns = state.end - state.start;
        let is_summed = self.is_summing && ns <= LONGEST_SUMMED_NS;
        if !is_summed || self.sums.is_some_and(|(last, _)| last.end != state.start) {
            self.flush(out);
        }
        if !is_summed {
            return out.state(state);
        }
        let sums = self.sums.map_or([0; 3], |(_, sums)| sums);
        let add = |place: usize| sums[place] + if ORDER[place] == state.activity { ns } else { 0 };
        self.sums = Some((*state, std::array::from_fn(add)));
    }

    pub fn flush(&mut self, out: &mut impl Output) {
        let Some((last, sums)) = self.sums.take() else { return };
        let mut end = last.end - sums.iter().sum::<u64>();
        for (activity, ns) in ORDER.into_iter().zip(sums).filter(|&(_, ns)| ns > 0) {
            end += ns;
            out.state(&State { start: end - ns, end, activity, cpu: 0, is_estimated: true, ..last });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use taut_recording::{Sample, ThreadId};

    impl Output for Vec<State> {
        fn state(&mut self, state: &State) {
            self.push(*state);
        }

        fn sample(&mut self, _: &Sample) {}
    }

    #[test]
    fn a_lasting_storm_is_summed_with_its_totals_and_a_long_wait_in_it_is_kept() {
        let (mut storms, mut random, mut written) =
            (Storms::default(), fastrand::Rng::with_seed(1), Vec::new());
        let (mut end, thread) = (0, ThreadId(0));
        let given = Vec::from_iter((0..1_000_000).map(|number| {
            let ns = if number == 800_000 { 2 * MILLISECOND } else { random.u64(1..7000) };
            end += ns;
            State { thread, start: end - ns, end, activity: ORDER[number % 3], cpu: 1, is_estimated: false }
        }));
        given.iter().for_each(|state| storms.write(state, &mut written));
        storms.flush(&mut written);
        let totals = |states: &[State]| {
            ORDER.map(|own| {
                states.iter().filter(|it| it.activity == own).map(|it| it.end - it.start).sum::<u64>()
            })
        };
        assert_eq!((totals(&written), &written[..100_000]), (totals(&given), &given[..100_000]));
        assert!(written.windows(2).all(|pair| pair[0].end == pair[1].start));
        assert!(written.len() < 150_000 && written.contains(&given[800_000]), "{}", written.len());
    }
}
