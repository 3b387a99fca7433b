//! The efficiencies of an MPI job, as the POP Centre of Excellence defines them.

use crate::findings::rules::communication::is_transfer;
use crate::findings::run::Run;
use crate::findings::view::View;
use crate::intervals::covered_ns;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::Category;

/// Each is from 0 to 1. Their product is the share of the ranks' time that is spent outside MPI.
#[derive(Serialize)]
pub struct Efficiencies {
    pub load_balance: f64,
    pub serialisation: f64,
    pub transfer: f64,
}

/// By rank.
#[derive(Default)]
pub struct MpiTimes(BTreeMap<u32, f64>);

impl MpiTimes {
    pub fn observe(&mut self, view: &View) {
        let is_mpi = Vec::from_iter(
            view.segment.names.labels.all.iter().map(|label| label.1 == Category::Mpi && is_transfer(label)),
        );
        let mut by_rank = BTreeMap::<u32, Vec<(u64, u64)>>::new();
        for (lane, rank) in view.threads().filter_map(|lane| Some((lane, view.process(lane).rank?))) {
            let calls = view.segment.contents[lane].spans.iter().filter(|span| is_mpi[span.label as usize]);
            by_rank
                .entry(rank)
                .or_default()
                .extend(calls.filter_map(|span| view.segment.window.clip(span.start, span.end)));
        }
        by_rank
            .into_iter()
            .for_each(|(rank, calls)| *self.0.entry(rank).or_default() += covered_ns(calls) as f64);
    }

    /// `ideal_gain` is what an ideal network would gain, in percent.
    pub fn efficiencies(&self, ideal_gain: f64, run: &Run) -> Option<Efficiencies> {
        let useful = || self.0.values().map(|ns| (1.0 - ns / run.length_ns()).max(0.0));
        let (most, mean) = (useful().fold(0.0, f64::max), useful().sum::<f64>() / self.0.len() as f64);
        let transfer = (1.0 - ideal_gain / 100.0).max(most);
        (self.0.len() > 1 && mean < 1.0 && most > 0.0).then(|| Efficiencies {
            load_balance: mean / most,
            serialisation: most / transfer,
            transfer,
        })
    }
}
