//! Which wait was for what, in terms of lanes and times, for drawing.

use super::graph::Graph;
use super::names::Names;
use super::{Owner, Segment, TimeKind, check, windows};
use taut_recording::{Recording, Window};

/// Smaller than a replay's, since somebody is waiting for the answer.
const SEGMENT_EVENTS: u64 = 500_000;

#[derive(Clone, Copy)]
pub enum Relation {
    Message,
    /// At a collective or a barrier.
    LastArrival,
    GpuWork,
    WakeUp,
}

pub struct Dependency {
    /// Each lane comes with its part.
    pub waiter: (u32, Owner),
    pub start: u64,
    pub end: u64,
    pub source: (u32, Owner),
    /// When the source did what the wait needed.
    pub time: u64,
    pub relation: Relation,
    pub is_inferred: bool,
}

pub struct Dependencies {
    window: Window,
    pub all: Vec<Dependency>,
}

/// A barrier stands for the last that came to it.
fn through_barriers(graph: &Graph, mut node: u32) -> u32 {
    let latest = |node| {
        graph.edges[graph.edges_of(node)]
            .iter()
            .map(|edge| edge.from)
            .max_by_key(|&from| graph.nodes[from as usize].time)
    };
    while let Some(earlier) = latest(node).filter(|_| graph.lane_of(node).is_none()) {
        node = earlier;
    }
    node
}

fn of_segment(Segment { graph, contents, .. }: &Segment) -> Vec<Dependency> {
    let (lane, mut all) = (|lane: usize| (contents[lane].part, contents[lane].owner), Vec::new());
    for (waiter, nodes) in graph.lanes.iter().enumerate().map(|(index, nodes)| (lane(index), nodes)) {
        for node in
            (nodes.start + 1..nodes.end).filter(|&node| !graph.nodes[node].is_work && !graph.is_sleep(node))
        {
            for edge in &graph.edges[graph.edges_of(node as u32)][1..] {
                let from = through_barriers(graph, edge.from);
                let Some(source) =
                    graph.lane_of(from).filter(|_| from != 0).map(|index| lane(index as usize))
                else {
                    continue;
                };
                let relation = match (waiter.1, source.1) {
                    // A launch has a link of its own.
                    (Owner::Stream(_), Owner::Thread(_)) => continue,
                    _ if source == waiter => continue,
                    _ if graph.nodes[node].kind == TimeKind::Communication && from != edge.from => {
                        Relation::LastArrival
                    }
                    (_, Owner::Stream(_)) => Relation::GpuWork,
                    _ if from != edge.from => Relation::LastArrival,
                    _ if graph.nodes[node].kind == TimeKind::Communication => Relation::Message,
                    _ => Relation::WakeUp,
                };
                let ((start, end), time) = (graph.stretch(node), graph.nodes[from as usize].time);
                let is_inferred = edge.is_inferred || graph.nodes[node].guess.is_some();
                all.push(Dependency { waiter, start, end, source, time, relation, is_inferred });
            }
        }
    }
    all
}

impl Dependencies {
    /// Those of a stretch of the run around the time. A recording that cannot be replayed has none.
    pub fn around(recording: &Recording, time: u64) -> Self {
        let windows = check(recording, Window::default())
            .map(|whole| windows::divide(recording, whole, SEGMENT_EVENTS))
            .unwrap_or_default();
        let Some(&window) = windows.iter().find(|window| time <= window.to).or(windows.last()) else {
            return Self { window: Window::default(), all: Vec::new() };
        };
        let segment = Segment::of(recording, window, Names::of(recording));
        Self { window, all: segment.map(|segment| of_segment(&segment)).unwrap_or_default() }
    }

    pub fn holds(&self, time: u64) -> bool {
        (self.window.from..=self.window.to).contains(&time)
    }
}
