//! Each thread's work from one wait to the next, and the chains of wake-ups that lead from one such piece to another.

use super::gather::Contents;
use super::pauses::Pause;
use super::plan::{LaneId, Plan, Point};
use crate::intervals::Overlaps;
use std::ops::Range;

pub struct Activation {
    pub lane: LaneId,
    start: u64,
    /// The place of the pause before it.
    pub pause: Option<usize>,
    pub is_woken: bool,
    /// The place of the activation at which its chain began.
    pub root: usize,
    work_ns: u64,
    /// For a root: the work of its whole chain.
    pub chain_ns: u64,
}

impl Activation {
    pub fn wakes_nobody(&self) -> bool {
        self.chain_ns == self.work_ns
    }
}

#[derive(Default)]
pub struct Activations {
    pub all: Vec<Activation>,
    /// By the lanes of threads: the places of their own.
    pub of_lanes: Vec<Range<usize>>,
}

impl Activations {
    /// `starts` has the start of each thread.
    pub fn of(plan: &Plan, contents: &[Contents], pauses: &[Vec<Pause>], starts: &[u64]) -> Self {
        let mut own = Self::default();
        for (lane, pauses) in pauses.iter().enumerate() {
            let (first, mut preempted) = (own.all.len(), Overlaps::new(&contents[lane].preempted));
            let mut blocked = Overlaps::new(&contents[lane].blocked);
            let (mut start, mut pause) = (starts[lane].max(plan.window.from), None);
            let waits = pauses.iter().enumerate().filter(|(_, pause)| pause.blocks());
            let waits = waits.map(|(place, pause)| (pause.start, pause.end, Some(place)));
            for (end, next_start, next_pause) in waits.chain([(plan.lanes[lane].end, 0, None)]) {
                let end = end.min(plan.window.to).max(start);
                let off_cpu_ns = preempted.with((start, end)).saturating_add(blocked.with((start, end)));
                let work_ns = (end - start).saturating_sub(off_cpu_ns);
                let (lane, root) = (lane as LaneId, own.all.len());
                own.all.push(Activation {
                    lane,
                    start,
                    pause,
                    is_woken: false,
                    root,
                    work_ns,
                    chain_ns: work_ns,
                });
                (start, pause) = (next_start.max(end), next_pause);
            }
            own.of_lanes.push(first..own.all.len());
        }
        own.follow_wake_ups(pauses);
        own
    }

    fn follow_wake_ups(&mut self, pauses: &[Vec<Pause>]) {
        let mut order = Vec::from_iter(0..self.all.len());
        order.sort_by_key(|&place| self.all[place].start);
        for place in order {
            let Activation { lane, pause, work_ns, .. } = self.all[place];
            let Some(point) = pause.and_then(|pause| pauses[lane as usize][pause].likely_waker()) else {
                continue;
            };
            self.all[place].is_woken = true;
            if let Some(root) = self.at(point).map(|waker| waker.root).filter(|&root| root != place) {
                self.all[place].root = root;
                crate::add(&mut self.all[root].chain_ns, work_ns);
            }
        }
    }

    /// None on the lane of a GPU stream.
    pub fn at(&self, Point { lane, time }: Point) -> Option<&Activation> {
        let own = &self.all[self.of_lanes.get(lane as usize)?.clone()];
        own.get(own.partition_point(|activation| activation.start <= time).saturating_sub(1))
    }

    pub fn work_ns(&self) -> u64 {
        self.all.iter().fold(0, |sum, own| own.work_ns.saturating_add(sum))
    }
}
