//! Trying each proposal's remedy in the replay.

use super::critical::busy_ns;
use super::finding::Proposal;
use super::run::Run;
use super::view::View;
use crate::replay::{Change, Error, GainPoint, Reading, Replay, Segment, Trial};
use crate::sites::Sites;
use crate::steps::Server;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How much longer kernels may take at the power limit. On an H200, matrix products took 11% to 12% longer.
const THROTTLED_GPU: f64 = 1.15;

/// The shares of a remedy, in percent, at which a curve has points between its ends.
const CURVE_POINTS: [u32; 4] = [20, 40, 60, 80];

/// The gain and the two ends of its range, in percent, and the curve.
type Gain = ([f64; 3], Vec<GainPoint>);

/// Each proposal's gain. `recorded_ns` is the run's length without Taut.
pub fn gains(
    replay: &mut Replay,
    proposals: &[Proposal],
    recorded_ns: f64,
    run: &Run,
    sites: &Sites,
) -> Result<Vec<Gain>, Error> {
    if let Some(server) = run.server {
        return Ok(of_requests(replay, proposals, server, run, sites)?
            .into_iter()
            .map(|range| (range, Vec::new()))
            .collect());
    }
    let readings = replay.readings(false);
    let or_likely = |reading| if readings.contains(&reading) { reading } else { Reading::LIKELY };
    let trial = |change, share, reading| Trial { change, share, reading, cores: None, wants_path: false };
    let mut trials = Vec::from_iter(readings.iter().map(|&reading| trial(0, 0.0, reading)));
    // Change 0 is none. Each proposal then has two numbers.
    let places = Vec::from_iter((0..).zip(proposals).map(|(place, proposal): (usize, _)| {
        let (likely, best) = (2 * place + 1, 2 * place + 1 + usize::from(proposal.at_best.is_some()));
        let wanted = [
            (likely, 1.0, Reading::LIKELY),
            (likely, proposal.sure_share, or_likely(Reading::PESSIMISTIC)),
            (best, 1.0, or_likely(Reading::OPTIMISTIC)),
        ];
        wanted.map(|(change, share, reading)| {
            trials
                .iter()
                .position(|own| (own.change, own.share, own.reading) == (change, share, reading))
                .unwrap_or_else(|| {
                    trials.push(trial(change, share, reading));
                    trials.len() - 1
                })
        })
    }));
    let first_of_curves = trials.len();
    for place in (0..proposals.len()).filter(|_| run.wants_curves) {
        trials.extend(
            CURVE_POINTS.map(|percent| trial(2 * place + 1, f64::from(percent) / 100.0, Reading::LIKELY)),
        );
    }
    // A wait is either there or not, so a remedy that removes one has no curve.
    let frees = Vec::from_iter(proposals.iter().map(|_| AtomicBool::new(false)));
    let change_of = |segment: &Segment, number: usize| {
        let Some(proposal) = number.checked_sub(1).map(|number| &proposals[number / 2]) else {
            return Change::default();
        };
        let remedy =
            proposal.at_best.as_ref().filter(|_| number.is_multiple_of(2)).unwrap_or(&proposal.remedy);
        let change = remedy(&View::new(segment, run, sites));
        frees[(number - 1) / 2].fetch_or(change.freed.contains(&true), Relaxed);
        change
    };
    let outcomes = replay.run(&change_of, &trials)?;
    let range = |(proposal, places): (&Proposal, [usize; 3])| {
        let [likely, low, high] = places.map(|place| {
            let unchanged =
                readings.iter().position(|&reading| reading == trials[place].reading).unwrap_or(0);
            let before = if proposal.is_beyond_replay { recorded_ns } else { outcomes[unchanged].ns };
            outcomes[place].ns / before.max(1.0)
        });
        let low = if proposal.fills_gpu { low * THROTTLED_GPU } else { low };
        in_order([likely, low, high].map(|left| 100.0 * (1.0 - left)))
    };
    let with_curve = |(place, range): (usize, [f64; 3])| {
        if !run.wants_curves || proposals[place].is_beyond_replay || frees[place].load(Relaxed) {
            return (range, Vec::new());
        }
        let between = outcomes[first_of_curves + place * CURVE_POINTS.len()..].iter();
        let between =
            CURVE_POINTS.into_iter().zip(between.map(|own| 100.0 * (1.0 - own.ns / outcomes[0].ns.max(1.0))));
        let points = [(0, 0.0)].into_iter().chain(between).chain([(100, range[0])]);
        (range, points.map(|(speedup, gain)| GainPoint { speedup, gain }).collect())
    };
    Ok(proposals.iter().zip(places).map(range).enumerate().map(with_curve).collect())
}

fn in_order(gains: [f64; 3]) -> [f64; 3] {
    let gains = gains.map(|gain| gain.max(0.0));
    [gains[0], gains.into_iter().fold(f64::MAX, f64::min), gains.into_iter().fold(0.0, f64::max)]
}

/// A server's requests come when they come, so the gain is in the time that they need.
fn of_requests(
    replay: &mut Replay,
    proposals: &[Proposal],
    server: &Server,
    run: &Run,
    sites: &Sites,
) -> Result<Vec<[f64; 3]>, Error> {
    let (mut before, mut saved) = (0.0, vec![[0.0; 2]; proposals.len()]);
    replay.each_segment(|segment| {
        let view = View::new(segment, run, sites);
        let busy = busy_ns(&view, server);
        let saving = |change: Change| {
            busy.iter().zip(change.factors).map(|(ns, factor)| ns * f64::from(1.0 - factor)).sum::<f64>()
        };
        before += busy.iter().sum::<f64>();
        for (sums, proposal) in saved.iter_mut().zip(proposals) {
            let likely = saving((proposal.remedy)(&view));
            *sums = [
                sums[0] + likely,
                sums[1] + proposal.at_best.as_ref().map_or(likely, |best| saving(best(&view))),
            ];
        }
    })?;
    let range = |(proposal, [likely, best]): (&Proposal, [f64; 2])| {
        in_order([likely, likely * proposal.sure_share, best].map(|ns| 100.0 * ns / f64::max(before, 1.0)))
    };
    Ok(proposals.iter().zip(saved).map(range).collect())
}
