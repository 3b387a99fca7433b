//! What the threads and GPUs of a part did at each moment, for waits whose cause has to be inferred.

use super::gather::{Contents, Events};
use super::pauses::Pause;
use super::plan::{LaneId, Point};

/// A search looks at this many of the latest moments, so that it takes a bounded time.
const SEARCHED: usize = 256;

pub struct Activity<'a, 'b> {
    pub events: &'a Events<'b>,
    /// When threads began to wait for something other than a lock, and when they ended. In order.
    stops: Vec<Point>,
    /// The samples of threads that did not spin. In order.
    work: Vec<Point>,
}

/// Latest first.
fn within(points: &[Point], (start, end): (u64, u64)) -> impl Iterator<Item = Point> {
    let before = points[..points.partition_point(|point| point.time <= end)].iter().rev();
    before.take(SEARCHED).take_while(move |point| point.time >= start).copied()
}

impl<'a, 'b> Activity<'a, 'b> {
    pub fn of(events: &'a Events<'b>, contents: &[Contents], pauses: &[Vec<Pause>]) -> Self {
        let (mut stops, mut work) = (Vec::new(), Vec::new());
        for lane in events.lanes().filter(|&lane| !events.catalog[events.thread(lane)].is_helper) {
            let waits = pauses[lane as usize].iter().filter(|pause| pause.blocks());
            let times = waits.map(|pause| pause.start).chain(events.catalog[events.thread(lane)].end);
            stops.extend(times.map(|time| Point { lane, time }));
            let samples = contents[lane as usize]
                .samples
                .iter()
                .filter(|sample| !sample.is_blocked && !sample.is_spinning);
            work.extend(samples.map(|sample| Point { lane, time: sample.time }));
        }
        [&mut stops, &mut work].into_iter().for_each(|points| points.sort_by_key(|point| point.time));
        Self { events, stops, work }
    }

    pub fn is_kin(&self, lane: LaneId, other: LaneId) -> bool {
        self.events.process(lane) == self.events.process(other)
    }

    /// Of the lanes other than `lane`, latest first.
    pub fn stops(&self, lane: LaneId, stretch: (u64, u64)) -> impl Iterator<Item = Point> {
        within(&self.stops, stretch).filter(move |point| point.lane != lane)
    }

    /// The moments at which lanes other than `lane` worked, latest first.
    pub fn work(&self, lane: LaneId, stretch: (u64, u64)) -> impl Iterator<Item = Point> {
        within(&self.work, stretch).filter(move |point| point.lane != lane)
    }

    /// The latest moment at which another thread worked, of the same process if there is any.
    pub fn last_work(&self, lane: LaneId, stretch: (u64, u64)) -> Option<Point> {
        let others = || self.work(lane, stretch);
        others().find(|point| self.is_kin(lane, point.lane)).or_else(|| others().next())
    }

    /// Whether at most one thread other than `lane` worked.
    pub fn has_one_worker(&self, lane: LaneId, stretch: (u64, u64)) -> bool {
        let mut others = self.work(lane, stretch);
        others.next().is_none_or(|first| others.all(|point| point.lane == first.lane))
    }

    /// The last of its process's GPU work that ended in the stretch.
    pub fn last_gpu_end(&self, lane: LaneId, stretch: (u64, u64)) -> Option<Point> {
        within(self.events.gpu_ends.get(&self.events.process(lane))?, stretch).next()
    }
}
