//! Learning from a sequence of events which of them comes once in each step.

use super::Source;
use crate::median;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

const FEWEST_STEPS: usize = 8;

#[derive(Clone, Copy)]
pub struct Event {
    pub start: u64,
    pub end: u64,
    /// Events of one kind have the same.
    pub token: u32,
    /// Of a call, its size. Of a kernel, when it was launched. Of a region, 1 if its name speaks of steps.
    pub detail: u64,
}

/// Picks one event of each step out of a sequence, given one event after the other.
#[derive(Clone)]
pub enum Marker {
    Every,
    /// The last event of a run of tokens that has this hash.
    Pattern {
        hash: u64,
        recent: Recent,
    },
    /// The first of each run of this token.
    Entry {
        token: u32,
        is_inside: bool,
    },
    /// The first call after a long stretch of work, or one in every `period` such calls.
    Burst {
        least_gap_ns: u64,
        fewest_events: usize,
        period: usize,
        last_end: u64,
        events: usize,
        bursts: usize,
    },
}

/// A hash of the last few tokens.
#[derive(Clone, Copy)]
pub struct Recent {
    shift: u32,
    hash: u64,
}

impl Recent {
    /// `length` is a power of two, up to 64.
    fn of_length(length: u32) -> Self {
        Self { shift: u64::BITS / length, hash: 0 }
    }

    /// Older tokens are shifted out.
    fn push(&mut self, token: u32) -> u64 {
        self.hash =
            self.hash.unbounded_shl(self.shift).wrapping_add(FxBuildHasher.hash_one(token).rotate_left(29));
        self.hash
    }
}

impl Marker {
    pub fn learn(source: Source, events: &[Event]) -> Option<Self> {
        match source {
            Source::Requests => Some(Self::Every),
            Source::Progress | Source::Optimizer => by_token(events, 1)
                .into_iter()
                .max_by_key(|(hash, places)| (places.len(), *hash))
                .map(|(hash, _)| pattern(hash, 1)),
            Source::Regions => outermost_region(events),
            Source::Model => longest_model(events),
            Source::Kernels | Source::OpenMp => even_pattern(events),
            Source::Mpi => burst(events),
            Source::Waits => burst(events).filter(|_| works_between(events)),
            Source::Samples => recurring_phase(events),
        }
    }

    pub fn is_mark(&mut self, event: &Event) -> bool {
        match self {
            Self::Every => true,
            Self::Pattern { hash, recent } => recent.push(event.token) == *hash,
            Self::Entry { token, is_inside } => {
                !std::mem::replace(is_inside, event.token == *token) && *is_inside
            }
            Self::Burst { least_gap_ns, fewest_events, period, last_end, events, bursts } => {
                let gap_ns = event.start.saturating_sub(std::mem::replace(last_end, event.end));
                let is_first = gap_ns >= *least_gap_ns && *events >= *fewest_events;
                (*events, *bursts) = if is_first { (1, *bursts + 1) } else { (*events + 1, *bursts) };
                is_first && bursts.is_multiple_of(*period)
            }
        }
    }

    fn places(mut self, events: &[Event]) -> Vec<usize> {
        (0..events.len()).filter(|&place| self.is_mark(&events[place])).collect()
    }
}

fn pattern(hash: u64, length: u32) -> Marker {
    Marker::Pattern { hash, recent: Recent::of_length(length) }
}

/// The places of each run of that many tokens.
fn by_token(events: &[Event], length: u32) -> FxHashMap<u64, Vec<u32>> {
    let (mut all, mut recent) = (FxHashMap::<_, Vec<_>>::default(), Recent::of_length(length));
    (0..).zip(events).for_each(|(place, event)| all.entry(recent.push(event.token)).or_default().push(place));
    all
}

/// Of the repeated regions that cover most of the time, one that is named as a step, or else the outermost. Libraries mark
/// regions too, so one that has no such name must fill much of the time, and recur evenly.
fn outermost_region(events: &[Event]) -> Option<Marker> {
    const FEWEST_NAMED: usize = 5;
    let of_name = |(hash, places): (u64, Vec<u32>)| {
        let own = || places.iter().map(|&place| &events[place as usize]);
        let (first, last) = (own().next()?, own().next_back()?);
        let (extent_ns, inside_ns) = (
            last.end.saturating_sub(first.start),
            own().map(|own| u128::from(own.end - own.start)).sum::<u128>(),
        );
        let gaps = || own().zip(own().skip(1)).map(|(a, b)| b.start - a.start);
        let is_step = match first.detail {
            0 => places.len() >= FEWEST_STEPS && 3 * inside_ns >= u128::from(extent_ns) && is_regular(gaps()),
            _ => places.len() >= FEWEST_NAMED,
        };
        is_step.then_some((extent_ns, first.detail, std::cmp::Reverse(places.len()), hash))
    };
    let all = Vec::from_iter(by_token(events, 1).into_iter().filter_map(of_name));
    let longest_ns = all.iter().map(|&(ns, ..)| ns).max()?;
    let wide = all.into_iter().filter(|&(ns, ..)| ns >= longest_ns / 2);
    wide.max_by_key(|&(ns, is_named, count, hash)| (is_named, count, ns, hash))
        .map(|(.., hash)| pattern(hash, 1))
}

/// The model whose calls take most time.
fn longest_model(events: &[Event]) -> Option<Marker> {
    let length = |&place: &u32| u128::from(events[place as usize].end - events[place as usize].start);
    let all =
        by_token(events, 1).into_iter().map(|(hash, places)| (places.iter().map(length).sum::<u128>(), hash));
    all.max().map(|(_, hash)| pattern(hash, 1))
}

/// Whether three quarters of the lengths are within a factor of two of their median.
pub fn is_regular(lengths: impl Iterator<Item = u64> + Clone) -> bool {
    let usual = median(lengths.clone()).unwrap_or(0);
    4 * lengths.clone().filter(|ns| (usual / 2..=usual.saturating_mul(2)).contains(ns)).count()
        >= 3 * lengths.count()
}

/// Whether neighbouring steps mostly hold the same events. Their order is not compared, since one more event shifts it.
fn repeats(events: &[Event], places: &[u32]) -> bool {
    const COMPARED: usize = 15;
    let (mut unmatched, mut all) = (0, 0);
    for marks in places.windows(3).step_by((places.len() / COMPARED) | 1) {
        let mut surplus = FxHashMap::<u32, i64>::default();
        for place in marks[0]..marks[2] {
            *surplus.entry(events[place as usize].token).or_default() +=
                if place < marks[1] { 1 } else { -1 };
        }
        unmatched += surplus.values().map(|count| count.unsigned_abs()).sum::<u64>();
        all += u64::from(marks[2] - marks[0]);
    }
    6 * unmatched <= all
}

struct Candidate {
    marker: Marker,
    /// Of its pattern. A long one misses the first steps.
    length: u32,
    /// Whether all events repeat as it does.
    is_period: bool,
    count: usize,
    /// The share of the events that steps of equal length would not explain.
    unevenness: f64,
    step_ns: u64,
    /// From its first mark to its last.
    events: u32,
}

/// A kernel of one layer recurs evenly but for what lies between two steps, and so is less even than one of a step.
fn even_pattern(events: &[Event]) -> Option<Marker> {
    const EVEN: f64 = 0.02;
    const MOST_UNEVEN: f64 = 0.15;
    /// What recurs faster is taken for a loop inside a step, if something slower recurs too.
    const SHORTEST_STEP_NS: u64 = 500_000;
    /// The first steps set things up.
    const EXCUSED_STEPS: usize = 2;
    let (mut all, mut periods) = (Vec::new(), FxHashMap::default());
    for length in [1, 8, 64] {
        for (hash, places) in
            by_token(events, length).into_iter().filter(|(_, places)| places.len() >= FEWEST_STEPS)
        {
            let gaps = || places[EXCUSED_STEPS..].windows(2).map(|pair| u64::from(pair[1] - pair[0]));
            let usual = median(gaps())?;
            let unevenness =
                gaps().map(|gap| gap.abs_diff(usual)).sum::<u64>() as f64 / gaps().sum::<u64>() as f64;
            let start = |place: u32| events[place as usize].start;
            let step_ns =
                median(places.windows(2).map(|pair| start(pair[1]).saturating_sub(start(pair[0]))))?;
            // Thousands of patterns can mark the same steps, which are compared only once.
            let is_period = unevenness <= MOST_UNEVEN
                && *periods.entry((places.len(), usual)).or_insert_with(|| repeats(events, &places));
            let events = places[places.len() - 1] - places[0];
            all.push((
                hash,
                Candidate {
                    marker: pattern(hash, length),
                    length,
                    is_period,
                    count: places.len(),
                    unevenness,
                    step_ns,
                    events,
                },
            ));
        }
    }
    all.sort_by_key(|&(hash, _)| hash);
    all.retain(|(_, own)| own.unevenness <= MOST_UNEVEN);
    if all.iter().any(|(_, own)| own.is_period) {
        all.retain(|(_, own)| own.is_period);
    }
    let widest = all.iter().map(|(_, own)| own.events).max()?;
    all.retain(|(_, own)| own.events >= widest / 3 * 2);
    let limit = all.iter().map(|(_, own)| own.unevenness * 1.5).fold(f64::MAX, f64::min).max(EVEN);
    let even = Vec::from_iter(all.into_iter().map(|(_, own)| own).filter(|own| own.unevenness <= limit));
    // A stray use before the loop adds to a count, so of the counts near the largest the commonest is right.
    let finest = even.iter().max_by_key(|own| (own.step_ns >= SHORTEST_STEP_NS, own.count))?.count;
    let near = || even.iter().filter(|own| own.count <= finest && 10 * own.count >= 9 * finest);
    let shortest = near().map(|own| own.length).min()?;
    let near = || near().filter(|own| own.length == shortest);
    let count = median(near().map(|own| own.count as u64))?;
    near().find(|own| own.count as u64 == count).map(|own| own.marker.clone())
}

/// A thread that does next to nothing between its waits only polls.
fn works_between(waits: &[Event]) -> bool {
    let middle = &waits[waits.len() / 4..waits.len() * 3 / 4];
    let work_ns: u128 =
        middle.windows(2).map(|pair| u128::from(pair[1].start.saturating_sub(pair[0].end))).sum();
    6 * work_ns >= middle.iter().map(|wait| u128::from(wait.end - wait.start)).sum()
}

/// Calls come in bursts between stretches of work. A step is as many bursts as it takes for their contents to repeat.
fn burst(events: &[Event]) -> Option<Marker> {
    const LONGEST_PERIOD: usize = 64;
    let middle = &events[events.len() / 4..events.len() * 3 / 4];
    let mut gaps = Vec::from_iter(middle.windows(2).map(|pair| pair[1].start.saturating_sub(pair[0].end)));
    gaps.sort_unstable();
    let (all_ns, mut sum) = (gaps.iter().fold(0u64, |sum, &gap| sum.saturating_add(gap)), 0u64);
    let work_ns = *gaps.iter().find(|&&gap| {
        sum = sum.saturating_add(gap);
        sum >= all_ns / 3
    })?;
    let of = |fewest_events, period| Marker::Burst {
        least_gap_ns: work_ns / 3,
        fewest_events,
        period,
        last_end: 0,
        events: fewest_events,
        bursts: 0,
    };
    // A preemption makes a long gap inside a burst. Its usual length keeps that from counting.
    let lengths = of(1, 1).places(middle);
    let lengths = || lengths.windows(2).map(|pair| (pair[1] - pair[0]) as u64);
    let usual = median(lengths())?;
    let is_usual = 10 * lengths().filter(|&length| length >= usual * 2 / 3).count() >= 8 * lengths().count();
    let fewest_events = if is_usual { (usual as usize * 2).div_ceil(3) } else { 1 };
    let starts = of(fewest_events, 1).places(middle);
    let period = |with_sizes: bool| {
        let content = |pair: &[usize]| {
            let calls =
                middle[pair[0]..pair[1]].iter().map(|call| (call.token, call.detail * u64::from(with_sizes)));
            calls.fold(0, |hash, call| FxBuildHasher.hash_one((hash, call)))
        };
        let contents = Vec::from_iter(starts.windows(2).map(content));
        let likeness = |lag: usize| {
            contents.iter().zip(&contents[lag..]).filter(|(a, b)| a == b).count() as f64
                / (contents.len() - lag) as f64
        };
        let all = Vec::from_iter((1..=LONGEST_PERIOD.min(contents.len() / 4)).map(likeness));
        let best = all.iter().copied().fold(0.0, f64::max);
        all.iter().position(|&own| best >= 0.5 && own >= 0.6 * best).map(|place| place + 1)
    };
    Some(of(fewest_events, period(true).or_else(|| period(false)).unwrap_or(1)))
}

/// A line that the samples come back to at even intervals. Steps much shorter than a few samples are not found.
fn recurring_phase(events: &[Event]) -> Option<Marker> {
    const TRIED: usize = 8;
    const FEWEST_SAMPLES: u64 = 4;
    let mut counts = FxHashMap::<u32, usize>::default();
    events.iter().for_each(|event| *counts.entry(event.token).or_default() += 1);
    let mut common = Vec::from_iter(counts);
    common.sort_by_key(|&(token, count)| (std::cmp::Reverse(count), token));
    let regularity = |(token, _)| {
        let marker = Marker::Entry { token, is_inside: false };
        let places = Some(marker.clone().places(events)).filter(|places| places.len() >= 2 * FEWEST_STEPS)?;
        let gaps = || places.windows(2).map(|pair| (pair[1] - pair[0]) as u64);
        let usual = median(gaps()).filter(|&gap| gap >= FEWEST_SAMPLES)?;
        // An interval that is far too short or twice too long is a step that was counted twice or missed.
        let wrong = gaps().filter(|&gap| 2 * gap < usual || 4 * gap > 7 * usual).count();
        (50 * wrong <= places.len()).then_some((1000 * wrong / places.len(), marker))
    };
    common
        .into_iter()
        .take(TRIED)
        .filter_map(regularity)
        .min_by_key(|&(wrong, _)| wrong)
        .map(|(_, marker)| marker)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each event is a token, a size, and the microseconds of work before it.
    fn count(source: Source, events: impl IntoIterator<Item = (u32, u64, u64)>) -> Option<usize> {
        let mut now = 0;
        let events = Vec::from_iter(events.into_iter().map(|(token, detail, work_us)| {
            now += 1000 * (work_us + 1);
            Event { start: now, end: now + 1000, token, detail }
        }));
        Marker::learn(source, &events).map(|marker| marker.places(&events).len())
    }

    #[test]
    fn decoding_is_counted_in_tokens_and_not_in_layers_or_requests() {
        let token = |product: u32| {
            [1, 2].into_iter().chain([3, product, 4, 5, 3, product, 6].repeat(24)).chain([3, 7, 8, 9])
        };
        let request = || [20, 21].into_iter().chain(token(10)).chain((1..64).flat_map(|_| token(11)));
        assert_eq!(
            count(Source::Kernels, (0..7).flat_map(|_| request()).map(|kernel| (kernel, 0, 20))),
            Some(7 * 64)
        );
    }

    #[test]
    fn a_kernel_that_only_some_tokens_need_does_not_lengthen_the_step() {
        let token = |length: u32| {
            let padding = [30, 31].into_iter().take([0, 1, 2, 1, 1, 2, 0, 2][length as usize % 8]);
            [1, 2].into_iter().chain(padding).chain([3, 4, 5, 6, 7].repeat(60)).chain([8, 9])
        };
        assert_eq!(count(Source::Kernels, (0..448).flat_map(token).map(|kernel| (kernel, 0, 20))), Some(448));
    }

    #[test]
    fn a_step_with_two_exchanges_counts_once_and_a_preemption_does_not_count() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut exchange = |bytes, work_us| {
            Vec::from_iter((0..12).map(|call| {
                (call % 3, bytes, if call == 0 { work_us } else { 900 * u64::from(random.u8(..) < 2) })
            }))
        };
        let steps = Vec::from_iter(
            (0..500)
                .flat_map(|step| [exchange(24 + step / 20, 1000), exchange(8 + step / 20, 1200)].concat()),
        );
        assert_eq!(count(Source::Mpi, steps), Some(500));
    }

    #[test]
    fn random_events_have_no_steps_and_neither_has_a_loop_that_polls() {
        let mut random = fastrand::Rng::with_seed(2);
        for source in [Source::Kernels, Source::Samples] {
            assert_eq!(count(source, Vec::from_iter((0..5000).map(|_| (random.u32(..6), 0, 1000)))), None);
        }
        let polls = Vec::from_iter((0..100).map(|poll| Event {
            start: 1000 * poll,
            end: 1000 * poll + 990,
            token: 0,
            detail: 0,
        }));
        assert!(Marker::learn(Source::Waits, &polls).is_none());
    }
}
