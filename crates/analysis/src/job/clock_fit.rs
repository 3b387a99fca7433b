//! Finding an offset and a drift for each host's clock, such that every message arrives after it was sent.
//!
//! A host's correction is a straight line over time. The messages that the host receives bound the line from below,
//! and the messages that it sends bound it from above. The line is laid midway between the bounds, and the distance to
//! them is its error.

use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use taut_recording::Correction;

/// Linux lets each clock be steered by 500 parts in a million.
const MAX_DRIFT: f64 = 1e-3;
const SWEEPS: usize = 24;
const RELAXATION_STEPS: usize = 20_000_000;

/// A time, and a value there.
type Point = (f64, f64);

/// Keeps only the lower convex hull of the points.
fn keep_lower_hull(points: &mut Vec<Point>) {
    points.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let mut length = 0;
    for index in 0..points.len() {
        length = extend_hull(&mut points[..=index], length);
    }
    points.truncate(length);
}

/// Adds the last point to the hull that the first `length` points form, and returns the hull's new length.
#[inline(always)]
fn extend_hull(points: &mut [Point], mut length: usize) -> usize {
    let (x, y) = points[points.len() - 1];
    while let [.., (x0, y0), (x1, y1)] = points[..length]
        && (x1 - x0) * (y - y0) <= (y1 - y0) * (x - x0)
    {
        length -= 1;
    }
    points[length] = (x, y);
    length + 1
}

/// The messages from one host to another that could be the fastest under some drift. Each point is the time at which a
/// message was received, and its apparent delay.
#[derive(Default)]
pub struct Delays(Vec<Point>);

impl Delays {
    #[inline(always)]
    pub fn add(&mut self, sent: u64, received: u64) {
        let point = (received as i64 as f64, received.wrapping_sub(sent) as i64 as f64);
        let (length, is_in_order) = (self.0.len(), self.0.last().is_none_or(|last| last.0 <= point.0));
        self.0.push(point);
        if is_in_order {
            let length = extend_hull(&mut self.0, length);
            self.0.truncate(length);
        } else {
            keep_lower_hull(&mut self.0);
        }
    }

    pub fn merge(&mut self, more: Self) {
        self.0.extend(more.0);
        keep_lower_hull(&mut self.0);
    }
}

#[derive(Clone, Copy, Default)]
struct Line {
    offset: f64,
    drift: f64,
}

impl Line {
    fn at(&self, time: f64) -> f64 {
        self.offset + self.drift * time
    }
}

/// A host's line must stay under `ceiling`, and above the negated values of `floor`.
struct Bounds {
    ceiling: Vec<Point>,
    floor: Vec<Point>,
}

/// Where a concave function is largest.
fn argmax((mut low, mut high): (f64, f64), function: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..80 {
        let (left, right) = (low + (high - low) / 3.0, high - (high - low) / 3.0);
        (low, high) = if function(left) < function(right) { (left, high) } else { (low, right) };
    }
    (low + high) / 2.0
}

impl Bounds {
    fn highest(&self, drift: f64) -> f64 {
        self.ceiling.iter().map(|(time, value)| value - drift * time).fold(f64::INFINITY, f64::min)
    }

    fn lowest(&self, drift: f64) -> f64 {
        -self.floor.iter().map(|(time, value)| value + drift * time).fold(f64::INFINITY, f64::min)
    }

    fn slack(&self, drift: f64) -> f64 {
        self.highest(drift) - self.lowest(drift)
    }

    fn is_closed(&self) -> bool {
        !self.ceiling.is_empty() && !self.floor.is_empty()
    }

    /// The drift that leaves the most slack between the bounds, and the range of drifts that leave any.
    fn drifts(&self) -> (f64, (f64, f64)) {
        let best = argmax((-MAX_DRIFT, MAX_DRIFT), |drift| self.slack(drift));
        let edge = |mut outside: f64| {
            let mut inside = best;
            for _ in 0..50 {
                let middle = (inside + outside) / 2.0;
                *(if self.slack(middle) >= 0.0 { &mut inside } else { &mut outside }) = middle;
            }
            inside
        };
        (best, (edge(-MAX_DRIFT), edge(MAX_DRIFT)))
    }

    /// A line that is bounded on only one side is laid against that side if it `must_touch`. Otherwise it moves only
    /// as far as it must.
    fn fit(&self, must_touch: bool, end: f64) -> Line {
        if self.is_closed() {
            let (best, (least, most)) = self.drifts();
            // Where the messages say little about the drift, a small drift is more likely.
            let is_loose = least.abs().max(most.abs()) > 0.99 * MAX_DRIFT;
            let margin = (most - least) / 10.0;
            let drift = if is_loose { 0f64.max(least + margin).min(most - margin) } else { best };
            return Line { offset: (self.highest(drift) + self.lowest(drift)) / 2.0, drift };
        }
        let side = |drift: f64| if self.floor.is_empty() { self.highest(drift) } else { self.lowest(drift) };
        if !must_touch || !side(0.0).is_finite() {
            return Line { offset: 0f64.max(self.lowest(0.0)).min(self.highest(0.0)), drift: 0.0 };
        }
        let sign = if self.floor.is_empty() { 1.0 } else { -1.0 };
        let drift = argmax((-MAX_DRIFT, MAX_DRIFT), |drift| sign * (side(drift) + drift * end / 2.0));
        Line { offset: side(drift), drift }
    }

    /// How far any line within the bounds can be from `line`. If no line fits, how far `line` crosses the bounds.
    fn error(&self, line: Line, end: f64) -> Option<f64> {
        let (_, drifts) = self.is_closed().then(|| self.drifts())?;
        let furthest = |time: f64| {
            let above = |drift: f64| self.highest(drift) + drift * time - line.at(time);
            let below = |drift: f64| line.at(time) - self.lowest(drift) - drift * time;
            above(argmax(drifts, above)).max(below(argmax(drifts, below)))
        };
        Some(furthest(0.0).max(furthest(end)).max(-self.slack(line.drift)))
    }
}

/// For one host: each host that it exchanges messages with, whether this host is the receiver, and the delays.
type Neighbours<'a> = Vec<(usize, bool, &'a Delays)>;

/// `known` gives a neighbour's line, and by how much it may be off.
fn bounds(neighbours: &Neighbours, known: impl Fn(usize) -> Option<(Line, f64)>) -> Bounds {
    let (mut ceiling, mut floor) = (Vec::new(), Vec::new());
    for &(other, is_receiver, delays) in neighbours {
        let Some((line, error)) = known(other) else { continue };
        for &(received, delay) in &delays.0 {
            match is_receiver {
                true => floor.push((received, delay - line.at(received - delay) + error)),
                false => ceiling.push((received - delay, delay + line.at(received) + error)),
            }
        }
    }
    [&mut ceiling, &mut floor].into_iter().for_each(keep_lower_hull);
    Bounds { ceiling, floor }
}

/// Fitting one host at a time can stall where several must move together. So each message that seems to arrive before
/// it was sent pushes the lines of its two hosts apart, until none is left: the relaxation method of Agmon and Motzkin.
/// Only the `free` hosts move. None if all are in order already, or if [`RELAXATION_STEPS`] do not put them so.
fn put_in_order(lines: &[Line], free: &[usize], neighbours: &[Neighbours], end: f64) -> Option<Vec<Line>> {
    let mut messages = Vec::new();
    for (to, own) in neighbours.iter().enumerate() {
        for &(from, _, delays) in own.iter().filter(|&&(from, is_receiver, _)| is_receiver && from != to) {
            messages.extend(delays.0.iter().map(|&(received, delay)| (from, to, received, delay)));
        }
    }
    // A host's line turns about the middle of its own messages.
    let mut spans = vec![(end, 0f64); lines.len()];
    for &(from, to, received, delay) in &messages {
        for (host, time) in [(from, received - delay), (to, received)] {
            spans[host] = (spans[host].0.min(time), spans[host].1.max(time));
        }
    }
    let (mut lines, mut is_free) = (lines.to_vec(), vec![false; lines.len()]);
    free.iter().for_each(|&host| is_free[host] = true);
    for pass in 0..RELAXATION_STEPS.checked_div(messages.len())? {
        let mut is_ordered = true;
        for &(from, to, received, delay) in &messages {
            let early = lines[from].at(received - delay) - lines[to].at(received) - delay;
            if early <= 0.0 {
                continue;
            }
            is_ordered = false;
            let sides = [(from, received - delay, -1.0), (to, received, 1.0)].map(|(host, time, sign)| {
                let (first, last) = spans[host];
                let (middle, reach) = ((first + last) / 2.0, ((last - first) / 2.0).max(1.0));
                (host, sign * f64::from(is_free[host]), middle, reach, (time - middle) / reach)
            });
            let norm: f64 =
                sides.iter().map(|&(_, sign, .., lever)| sign * sign * (1.0 + lever * lever)).sum();
            for (host, sign, middle, reach, lever) in sides {
                let push = sign * 2.0 * (early + 1.0) / norm;
                let drift = (lines[host].drift + push * lever / reach).clamp(-MAX_DRIFT, MAX_DRIFT);
                lines[host] = Line { offset: lines[host].at(middle) + push - drift * middle, drift };
            }
        }
        if is_ordered {
            return (pass > 0).then_some(lines);
        }
    }
    None
}

/// `delays` are by sender and receiver. Host 0 is the reference.
pub fn corrections(hosts: usize, delays: FxHashMap<(usize, usize), Delays>, end: u64) -> Vec<Correction> {
    let (end, mut neighbours) = (end as f64, vec![Neighbours::new(); hosts]);
    for (&(from, to), delays) in &delays {
        neighbours[from].push((to, false, delays));
        neighbours[to].push((from, true, delays));
    }
    neighbours.iter_mut().for_each(|own| own.sort_by_key(|&(other, is_receiver, _)| (other, is_receiver)));
    let (mut lines, mut order) = (vec![None::<Line>; hosts], Vec::new());
    let is_two_way =
        |own: &Neighbours| [true, false].iter().all(|way| own.iter().any(|neighbour| neighbour.1 == *way));
    for first in 0..hosts {
        let mut queue = VecDeque::from([first]);
        while let Some(host) = queue.pop_front() {
            if lines[host].is_none() {
                let within = bounds(&neighbours[host], |other| Some((lines[other]?, 0.0)));
                lines[host] = Some(within.fit(is_two_way(&neighbours[host]), end));
                order.extend((host != first).then_some(host));
                queue.extend(
                    neighbours[host].iter().map(|&(other, ..)| other).filter(|&other| lines[other].is_none()),
                );
            }
        }
    }
    let mut lines: Vec<_> = lines.into_iter().map(Option::unwrap_or_default).collect();
    let centre = |lines: &mut [Line]| {
        for &host in order.iter().cycle().take(SWEEPS * order.len()) {
            lines[host] = bounds(&neighbours[host], |other| Some((lines[other], 0.0))).fit(false, end);
        }
    };
    centre(&mut lines);
    if let Some(ordered) = put_in_order(&lines, &order, &neighbours, end) {
        lines = ordered;
        centre(&mut lines);
    }
    let mut errors = vec![None; hosts];
    errors[0] = Some(0.0);
    for &host in &order {
        errors[host] =
            bounds(&neighbours[host], |other| Some((lines[other], errors[other]?))).error(lines[host], end);
    }
    let correction = |(line, error): (Line, Option<f64>)| {
        Correction::new(line.offset.round() as i64, line.drift, error.map(|error| error.ceil() as u64))
    };
    lines.into_iter().zip(errors).map(correction).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host's clock is up to 3 s and 80 ppm off, and a message takes from 2 to 200 us.
    fn simulate(pairs: &[(usize, usize)], hosts: usize, seed: u64) -> Vec<(Correction, f64)> {
        const END: f64 = 60e9;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut clocks = vec![Line::default()];
        clocks.extend(
            (1..hosts).map(|_| Line { offset: 3e9 * random.f64(), drift: 160e-6 * (random.f64() - 0.5) }),
        );
        let read = |host: usize, time: f64| (time + clocks[host].at(time)) as u64;
        let (mut delays, mut messages) = (FxHashMap::<_, Delays>::default(), Vec::new());
        for (&(from, to), step) in (0..2000).flat_map(|step| pairs.iter().zip(std::iter::repeat(step))) {
            let time = END * (f64::from(step) + random.f64()) / 2000.0;
            let (sent, received) = (read(from, time), read(to, time + 2e3 + 2e5 * random.f64().powi(3)));
            delays.entry((from, to)).or_default().add(sent, received);
            messages.push((from, sent, to, received));
        }
        let found = corrections(hosts, delays, (END + 3e9) as u64);
        assert!(
            messages
                .iter()
                .all(|&(from, sent, to, received)| found[from].apply(sent) <= found[to].apply(received))
        );
        let off = |host: usize, time: f64| (found[host].apply(read(host, time)) as f64 - time).abs();
        (0..hosts).map(|host| (found[host], off(host, 1e9).max(off(host, END)))).collect()
    }

    #[test]
    fn h20_the_truth_lies_within_a_bound_of_a_few_latencies() {
        let chain_with_shortcuts: Vec<_> = [(0, 1), (1, 2), (2, 3), (3, 4), (0, 3), (1, 4)]
            .iter()
            .flat_map(|&(a, b)| [(a, b), (b, a)])
            .collect();
        for (correction, off) in (0..8).flat_map(|seed| simulate(&chain_with_shortcuts, 5, seed)) {
            let bound = correction.error_ns.unwrap() as f64;
            assert!(off <= bound + 2.0 && bound < 15e3, "{off} {bound}");
        }
    }

    /// Two short bursts round a ring, with a barrier between, on a machine whose ranks wait for a CPU.
    #[test]
    fn h20_few_and_slow_messages_are_put_in_order() {
        let clocks = [(0.0, 0.0), (7e9, 300e-6), (4e7, -200e-6), (9e5, 0.0)];
        let read = |host: usize, time: f64| (time + clocks[host].0 + clocks[host].1 * time) as u64;
        for seed in 0..60 {
            let (mut random, mut messages) = (fastrand::Rng::with_seed(seed), Vec::new());
            let ring = [0.3e9, 1.2e9].into_iter().flat_map(|start| {
                (0..80).map(move |step| (step % 4, (step + 1) % 4, start + 2e4 * step as f64, 1e4))
            });
            let barrier = (1..4).flat_map(|other| [(0, other, 0.6e9, 3e8), (other, 0, 0.6e9, 3e8)]);
            for (from, to, time, longest) in ring.chain(barrier) {
                messages.push((
                    from,
                    read(from, time),
                    to,
                    read(to, time + 500.0 + longest * random.f64().powi(4)),
                ));
            }
            let mut delays = FxHashMap::<_, Delays>::default();
            messages.iter().for_each(|&(from, sent, to, received)| {
                delays.entry((from, to)).or_default().add(sent, received)
            });
            let found = corrections(4, delays, 8_500_000_000);
            let early = messages
                .iter()
                .filter(|&&(from, sent, to, received)| found[from].apply(sent) > found[to].apply(received));
            assert_eq!(early.count(), 0, "seed {seed}");
        }
    }

    #[test]
    fn h20_a_ring_that_goes_one_way_is_put_in_order_and_claims_no_bound() {
        for (correction, off) in simulate(&[(0, 1), (1, 2), (2, 3), (3, 0)], 4, 1).into_iter().skip(1) {
            assert!(off < 10e3 && correction.error_ns.is_none(), "{off}");
        }
    }
}
