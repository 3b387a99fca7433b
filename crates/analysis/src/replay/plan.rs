//! A run as lanes, each of which works except where it waits for points on other lanes.
//!
//! The other modules of the replay each add one family of waits. Times are those recorded.

use serde::Serialize;
use std::ops::Range;
use taut_recording::Window;

/// What a stretch of time went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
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

impl Kind {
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
/// Lanes from this number on are meetings.
pub const FIRST_MEETING: LaneId = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub lane: LaneId,
    pub time: u64,
}

/// A wait cannot end until `delay` after the point.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub point: Point,
    pub delay: u64,
    pub is_inferred: bool,
}

impl Point {
    pub fn known(self) -> Need {
        Need { point: self, delay: 0, is_inferred: false }
    }

    pub fn inferred(self) -> Need {
        Need { is_inferred: true, ..self.known() }
    }
}

#[derive(Clone, Debug)]
pub struct Wait {
    pub start: u64,
    pub end: u64,
    /// How long it takes if all that it needs is there already.
    pub own_ns: u64,
    pub kind: Kind,
    /// Of the work after it.
    pub then: Kind,
    /// Places in [`Plan::needs`].
    pub needs: Range<u32>,
}

#[derive(Default)]
pub struct Lane {
    /// What comes before the first wait is work, so a lane that starts late starts with a wait.
    pub waits: Vec<Wait>,
    pub end: u64,
}

#[derive(Default)]
pub struct Plan {
    pub window: Window,
    pub lanes: Vec<Lane>,
    pub needs: Vec<Need>,
    /// Each is reached once all that it needs is, and spares many ranks from each needing all the others.
    pub meetings: Vec<(u64, Range<u32>)>,
}

impl Plan {
    pub fn add_lane(&mut self, end: u64) -> LaneId {
        self.lanes.push(Lane { waits: Vec::new(), end });
        self.lanes.len() as LaneId - 1
    }

    pub fn lane(&mut self, lane: LaneId) -> &mut Lane {
        &mut self.lanes[lane as usize]
    }

    /// Clocks differ a little, so a point may seem to come after the wait for it has ended.
    fn keep(&mut self, needs: impl IntoIterator<Item = Need>, end: u64) -> Range<u32> {
        let (first, from) = (self.needs.len() as u32, self.window.from);
        self.needs.extend(needs.into_iter().map(|need| {
            let time = need.point.time.clamp(from, end);
            Need { point: Point { time, ..need.point }, delay: need.delay.min(end - time), ..need }
        }));
        first..self.needs.len() as u32
    }

    /// A lane stops where it begins a wait that outlasts the window.
    pub fn wait(
        &mut self,
        lane: LaneId,
        (start, end): (u64, u64),
        kind: Kind,
        own_ns: u64,
        needs: impl IntoIterator<Item = Need>,
    ) -> Option<&mut Wait> {
        let Window { from, to } = self.window;
        let start = start.max(from);
        if end > to {
            self.lane(lane).end = self.lane(lane).end.min(start);
        }
        (start..=to).contains(&end).then_some(())?;
        let needs = self.keep(needs, end);
        let own_ns = if needs.is_empty() { end - start } else { own_ns.min(end - start) };
        self.lane(lane).waits.push(Wait { start, end, own_ns, kind, then: Kind::Cpu, needs });
        self.lane(lane).waits.last_mut()
    }

    /// A call that waits for all of `needs`, and then takes the rest of its time.
    pub fn call(&mut self, lane: LaneId, (start, end): (u64, u64), kind: Kind, needs: &[Need]) {
        let delay = end.saturating_sub(needs.iter().map(|need| need.point.time).fold(start, u64::max));
        self.wait(lane, (start, end), kind, delay, needs.iter().map(|&need| Need { delay, ..need }));
    }

    pub fn meeting(&mut self, arrivals: &[Need]) -> Point {
        let Window { from, to } = self.window;
        self.meeting_at(arrivals.iter().map(|need| need.point.time).fold(from, u64::max).min(to), arrivals)
    }

    pub fn meeting_at(&mut self, time: u64, arrivals: &[Need]) -> Point {
        let needs = self.keep(arrivals.iter().copied(), time);
        self.meetings.push((time, needs));
        Point { lane: FIRST_MEETING + self.meetings.len() as u32 - 1, time }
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

impl Lane {
    /// Of a settled lane: those that overlap the stretch.
    pub fn waits_in(&self, start: u64, end: u64) -> impl Iterator<Item = &Wait> {
        self.waits[self.waits.partition_point(|wait| wait.end <= start)..]
            .iter()
            .take_while(move |wait| wait.start < end)
    }
}
