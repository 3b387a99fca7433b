//! A run as lanes, each of which works except where it waits for points on other lanes.
//!
//! The other modules of the replay each add one family of waits. Times are those recorded.

use super::guesses::Guess;
use serde::Serialize;
use std::ops::Range;
use taut_recording::Window;

/// What a stretch of time went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeKind {
    Cpu,
    GpuKernel,
    GpuCopy,
    LaunchLatency,
    Communication,
    IoAndSleep,
    WaitingForCpu,
    /// Before a process started, after the last ended, or while the recording was paused.
    Unrecorded,
}

impl TimeKind {
    pub const ALL: [Self; 8] = [
        Self::Cpu,
        Self::GpuKernel,
        Self::GpuCopy,
        Self::LaunchLatency,
        Self::Communication,
        Self::IoAndSleep,
        Self::WaitingForCpu,
        Self::Unrecorded,
    ];

    pub const fn name(self) -> &'static str {
        [
            "cpu",
            "gpu_kernel",
            "gpu_copy",
            "launch_latency",
            "communication",
            "io_and_sleep",
            "waiting_for_cpu",
            "unrecorded",
        ][self as usize]
    }

    pub const fn title(self) -> &'static str {
        [
            "CPU work",
            "kernels",
            "copies",
            "launch latency",
            "communication",
            "I/O and sleep",
            "waiting for a CPU",
            "unrecorded time",
        ][self as usize]
    }
}

pub type LaneId = u32;
/// Lanes from this number on are barriers.
pub const FIRST_BARRIER: LaneId = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub lane: LaneId,
    pub time: u64,
}

/// A wait cannot end until `delay` after the point.
#[derive(Clone, Copy, Debug)]
pub struct Dependency {
    pub point: Point,
    pub delay: u64,
    pub is_inferred: bool,
    pub pool: Option<PoolId>,
}

/// One more than a place in [`Plan::pools`]. The dependencies of a pool are interchangeable: the first of their points
/// to be reached ends the first of their waits, and so on.
pub type PoolId = std::num::NonZeroU32;
/// One more than a place in [`Plan::sections`].
pub type SectionId = std::num::NonZeroU32;

/// A stretch in which a lock is held. It starts at the end of the wait that names it.
#[derive(Clone, Copy, Debug)]
pub struct Section {
    pub lock: u32,
    /// None if it is not known, and the lock is then released at once.
    pub release: Option<Point>,
}

impl Point {
    pub fn known(self) -> Dependency {
        Dependency { point: self, delay: 0, is_inferred: false, pool: None }
    }

    pub fn inferred(self) -> Dependency {
        Dependency { is_inferred: true, ..self.known() }
    }
}

#[derive(Clone, Debug)]
pub struct Wait {
    pub start: u64,
    pub end: u64,
    /// How long it takes if all that it needs is there already.
    pub own_ns: u64,
    pub kind: TimeKind,
    /// Of the work after it.
    pub then: TimeKind,
    /// Places in [`Plan::dependencies`].
    pub dependencies: Range<u32>,
    /// Set if it may have no dependencies at all.
    pub guess: Option<Guess>,
    /// The wait is for a lock. Its dependency is only the holder that it happened to meet in the recording.
    pub section: Option<SectionId>,
    /// A task starts here, on whichever of the pool's workers is free first.
    pub pool: Option<PoolId>,
}

#[derive(Default)]
pub struct PlannedLane {
    /// What comes before the first wait is work, so a lane that starts late starts with a wait.
    pub waits: Vec<Wait>,
    pub end: u64,
}

#[derive(Default)]
pub struct Plan {
    pub window: Window,
    pub lanes: Vec<PlannedLane>,
    pub dependencies: Vec<Dependency>,
    /// Each is reached once all that it needs is, and spares many ranks from each needing all the others.
    pub barriers: Vec<(u64, Range<u32>)>,
    /// For each pool, whether it is a guess.
    pub pools: Vec<Option<Guess>>,
    pub sections: Vec<Section>,
}

impl Plan {
    pub fn add_lane(&mut self, end: u64) -> LaneId {
        self.lanes.push(PlannedLane { waits: Vec::new(), end });
        self.lanes.len() as LaneId - 1
    }

    pub fn lane(&mut self, lane: LaneId) -> &mut PlannedLane {
        &mut self.lanes[lane as usize]
    }

    pub fn add_pool(&mut self, guess: Option<Guess>) -> PoolId {
        self.pools.push(guess);
        PoolId::MIN.saturating_add(self.pools.len() as u32 - 1)
    }

    pub fn add_section(&mut self, section: Section) -> SectionId {
        self.sections.push(section);
        SectionId::MIN.saturating_add(self.sections.len() as u32 - 1)
    }

    pub fn dependencies_of(&self, wait: &Wait) -> &[Dependency] {
        &self.dependencies[wait.dependencies.start as usize..wait.dependencies.end as usize]
    }

    /// A wait that took no time in the recording.
    pub fn instant(
        &mut self,
        Point { lane, time }: Point,
        dependencies: impl IntoIterator<Item = Dependency>,
    ) -> Option<&mut Wait> {
        (time <= self.window.to)
            .then(|| self.wait(lane, (time, time), TimeKind::WaitingForCpu, 0, dependencies))?
    }

    /// Clocks differ a little, so a point may seem to come after the wait for it has ended.
    fn keep(&mut self, dependencies: impl IntoIterator<Item = Dependency>, end: u64) -> Range<u32> {
        let (first, from) = (self.dependencies.len() as u32, self.window.from);
        self.dependencies.extend(dependencies.into_iter().map(|dependency| {
            let time = dependency.point.time.clamp(from, end);
            Dependency {
                point: Point { time, ..dependency.point },
                delay: dependency.delay.min(end - time),
                ..dependency
            }
        }));
        first..self.dependencies.len() as u32
    }

    /// A lane stops where it begins a wait that outlasts the window.
    pub fn wait(
        &mut self,
        lane: LaneId,
        (start, end): (u64, u64),
        kind: TimeKind,
        own_ns: u64,
        dependencies: impl IntoIterator<Item = Dependency>,
    ) -> Option<&mut Wait> {
        let Window { from, to } = self.window;
        let start = start.max(from);
        if end > to {
            self.lane(lane).end = self.lane(lane).end.min(start);
        }
        (start..=to).contains(&end).then_some(())?;
        let dependencies = self.keep(dependencies, end);
        let own_ns = if dependencies.is_empty() { end - start } else { own_ns.min(end - start) };
        let (then, guess, section, pool) = (TimeKind::Cpu, None, None, None);
        self.lane(lane).waits.push(Wait {
            start,
            end,
            own_ns,
            kind,
            then,
            dependencies,
            guess,
            section,
            pool,
        });
        self.lane(lane).waits.last_mut()
    }

    /// A call that waits for all of `dependencies`, and then takes the rest of its time.
    pub fn call(
        &mut self,
        lane: LaneId,
        (start, end): (u64, u64),
        kind: TimeKind,
        dependencies: &[Dependency],
    ) {
        let delay = end.saturating_sub(
            dependencies.iter().map(|dependency| dependency.point.time).fold(start, u64::max),
        );
        self.wait(
            lane,
            (start, end),
            kind,
            delay,
            dependencies.iter().map(|&dependency| Dependency { delay, ..dependency }),
        );
    }

    pub fn barrier(&mut self, arrivals: &[Dependency]) -> Point {
        let Window { from, to } = self.window;
        self.barrier_at(
            arrivals.iter().map(|dependency| dependency.point.time).fold(from, u64::max).min(to),
            arrivals,
        )
    }

    pub fn barrier_at(&mut self, time: u64, arrivals: &[Dependency]) -> Point {
        let dependencies = self.keep(arrivals.iter().copied(), time);
        self.barriers.push((time, dependencies));
        Point { lane: FIRST_BARRIER + self.barriers.len() as u32 - 1, time }
    }

    /// Puts each lane's waits in order. Of two that overlap, the one that starts first keeps the time.
    pub fn settle(&mut self) {
        for lane in &mut self.lanes {
            lane.waits.sort_by_key(|wait| (wait.start, wait.end));
            let mut free_at = 0;
            lane.waits.retain_mut(|wait| {
                let is_kept = wait.end >= free_at && wait.end <= lane.end;
                if is_kept {
                    wait.start = wait.start.max(std::mem::replace(&mut free_at, wait.end));
                    wait.own_ns = wait.own_ns.min(wait.end - wait.start);
                }
                is_kept
            });
        }
    }
}

impl PlannedLane {
    /// Of a settled lane: those that overlap the stretch.
    pub fn waits_in(&self, start: u64, end: u64) -> impl Iterator<Item = &Wait> {
        self.waits[self.waits.partition_point(|wait| wait.end <= start)..]
            .iter()
            .take_while(move |wait| wait.start < end)
    }
}
