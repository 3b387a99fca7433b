//! A phase in which all of some workers are busy, and where its tasks begin if nothing tells.

use crate::replay::guesses::{Guess, GuessKind};
use crate::replay::plan::{Dependency, FIRST_BARRIER, LaneId, Plan, Point, Wait};

pub const SHORTEST_PHASE_NS: u64 = 20_000_000;
const SHORTEST_SLICE_NS: u64 = 4_000_000;
const SLICES: u64 = 64;
/// Workers that take tasks as they go end together, within about this share of the phase.
const BALANCED: f64 = 0.06;
/// A worker that goes on alone for more has one long task, which no other worker could have shared.
const STRAGGLING: f64 = 0.15;

/// What is added to a plan once all pools are found, since the search needs the plan settled.
#[derive(Default)]
pub struct Additions {
    /// For each pool, the points at which its tasks begin.
    pub pools: Vec<(Option<Guess>, Vec<Point>)>,
    pub needs: Vec<(Point, Vec<Dependency>)>,
}

/// A task that began inside a critical section would hold the lock while it waits for a worker.
fn outside_sections(plan: &Plan, point: Point) -> Point {
    const NESTED_SECTIONS: usize = 4;
    let waits = &plan.lanes[point.lane as usize].waits;
    let before =
        waits[..waits.partition_point(|wait| wait.start <= point.time)].iter().rev().take(NESTED_SECTIONS);
    let is_open = |wait: &&Wait| {
        let release = wait.section.and_then(|id| plan.sections[id.get() as usize - 1].release);
        release.is_some_and(|release| release.time > point.time)
    };
    Point {
        time: before.filter(is_open).map(|wait| wait.start.saturating_sub(1)).fold(point.time, u64::min),
        ..point
    }
}

impl Additions {
    pub fn apply(self, plan: &mut Plan) {
        let mut pools = self.pools;
        pools
            .iter_mut()
            .flat_map(|(_, starts)| starts)
            .for_each(|start| *start = outside_sections(plan, *start));
        self.needs.into_iter().for_each(|(point, dependencies)| _ = plan.instant(point, dependencies));
        for (guess, starts) in pools {
            let pool = plan.add_pool(guess);
            starts.into_iter().for_each(|start| {
                plan.instant(start, None).into_iter().for_each(|wait| wait.pool = Some(pool))
            });
        }
    }
}

pub struct Phase {
    pub start: u64,
    /// When the first worker ran out of work.
    pub end: u64,
    /// Each worker, and when it ran out of work.
    pub workers: Vec<Point>,
}

impl Phase {
    /// Takes each worker with the start and the end of its work. None if the phase is too short to matter.
    pub fn of(workers: impl Iterator<Item = (LaneId, u64, u64)> + Clone) -> Option<Self> {
        let start = workers.clone().map(|(_, start, _)| start).max()?;
        let end = workers
            .clone()
            .map(|(_, _, end)| end)
            .min()
            .filter(|&end| end >= start.saturating_add(SHORTEST_PHASE_NS))?;
        let workers = Vec::from_iter(workers.map(|(lane, _, time)| Point { lane, time }));
        (workers.len() > 1).then_some(Self { start, end, workers })
    }

    pub fn lanes(&self) -> impl Iterator<Item = LaneId> {
        self.workers.iter().map(|worker| worker.lane)
    }

    /// Running out of work is a task too. It begins just before the worker's end, so that whoever waits for that end
    /// waits for the task.
    pub fn last_tasks(&self) -> impl Iterator<Item = Point> {
        self.workers.iter().map(|&worker| Point { time: worker.time - 1, ..worker })
    }

    /// How long a worker went on after the first had stopped, as a share of the phase.
    fn overrun(&self, worker: &Point) -> f64 {
        (worker.time - self.end) as f64 / (self.end - self.start) as f64
    }

    pub fn is_balanced(&self) -> bool {
        self.workers.iter().all(|worker| self.overrun(worker) <= BALANCED)
    }

    fn has_barrier(&self, plan: &Plan) -> bool {
        let mut waits =
            self.lanes().flat_map(|lane| plan.lanes[lane as usize].waits_in(self.start, self.end));
        waits.any(|wait| {
            plan.dependencies_of(wait).iter().any(|dependency| dependency.point.lane >= FIRST_BARRIER)
        })
    }

    /// With no record of the tasks, the work is cut into even slices.
    pub fn slice(&self, plan: &Plan, additions: &mut Additions) {
        if self.has_barrier(plan) {
            return;
        }
        let step = ((self.end - self.start) / SLICES).max(SHORTEST_SLICE_NS);
        let sliced = self.workers.iter().filter(|worker| self.overrun(worker) <= STRAGGLING);
        let cut = |lane: LaneId, time| {
            let wait = plan.lanes[lane as usize].waits_in(time, time).next();
            Point { lane, time: wait.map_or(time, |wait| wait.start.max(self.start)) }
        };
        let times = (self.start..self.end).step_by(step as usize).skip(1);
        let mut cuts =
            Vec::from_iter(sliced.flat_map(|worker| times.clone().map(|time| cut(worker.lane, time))));
        cuts.retain(|&cut| outside_sections(plan, cut).time == cut.time);
        cuts.dedup();
        additions.pools.push((
            Guess::new(GuessKind::Pool, self.is_balanced()),
            cuts.into_iter().chain(self.last_tasks()).collect(),
        ));
    }
}
