//! The critical path as tables, and as stretches for a timeline.

use super::gather::Owner;
use super::plan::TimeKind;
use super::segment::Segment;
use super::timing::Step;
use super::{Error, Opportunity, Replay};
use crate::call_tree::Function;
use serde::Serialize;

#[derive(Serialize)]
pub struct CriticalPath {
    /// Always false, since the whole window is replayed.
    pub is_excerpt: bool,
    pub from_seconds: f64,
    pub wall_seconds: f64,
    /// They add up to the wall time. The longest comes first, here and in the other lists.
    pub parts: Vec<PartRow>,
    /// On lanes that the path leaves by a dependency that was inferred.
    pub inferred_seconds: f64,
    pub functions: Vec<PathFunction>,
    pub spans: Vec<PathSpan>,
    pub opportunities: Vec<Opportunity>,
    pub cautions: Vec<String>,
    #[serde(skip)]
    pub stretches: Vec<PathStretch>,
}

#[derive(Serialize)]
pub struct PartRow {
    pub kind: TimeKind,
    pub title: &'static str,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct PathFunction {
    #[serde(flatten)]
    pub function: Function,
    /// These two with callees, and without the time in which it waits for something that was recorded.
    pub path_seconds: f64,
    pub total_seconds: f64,
    /// With only those callees that are libraries of the system or of Python.
    pub own_path_seconds: f64,
    /// The part of that in which its process's GPUs had nothing to do.
    pub gpu_idle_seconds: f64,
}

#[derive(Serialize)]
pub struct PathSpan {
    pub name: String,
    pub category: &'static str,
    pub path_seconds: f64,
    /// Of the GPU work and the OpenMP teams that it started.
    pub launched_path_seconds: f64,
    pub total_seconds: f64,
}

#[derive(Clone, Copy)]
pub struct PathStretch {
    pub part: u32,
    pub owner: Owner,
    pub start: u64,
    pub end: u64,
    pub kind: TimeKind,
    pub is_inferred: bool,
}

impl Owner {
    /// The key of the lane that shows it on a timeline.
    pub fn lane_key(self, part: usize) -> String {
        match self {
            Self::Thread(thread) => format!("{part}t{}", thread.0),
            Self::Stream(track) => format!("{part}s{}", track.0),
        }
    }
}

impl Segment<'_> {
    /// In order, without gaps or overlaps.
    pub fn stretches_of(&self, path: &[Step]) -> Vec<PathStretch> {
        let mut all = Vec::<PathStretch>::new();
        for step in path {
            let (node, Some(lane)) = (self.graph.nodes[step.node as usize], self.graph.lane_of(step.node))
            else {
                continue;
            };
            let (contents, Step { ns, is_inferred, .. }) = (&self.contents[lane as usize], *step);
            let next = PathStretch {
                part: contents.part,
                owner: contents.owner,
                start: node.time.saturating_sub(ns as u64),
                end: node.time,
                kind: node.kind,
                is_inferred,
            };
            match all.last_mut().filter(|last| {
                (last.part, last.owner, last.kind, last.end) == (next.part, next.owner, next.kind, next.start)
            }) {
                Some(last) => last.end = next.end,
                None => all.push(next),
            }
        }
        all
    }
}

impl Replay<'_> {
    /// With that many of the best opportunities.
    pub fn critical_path(&mut self, opportunities: usize) -> Result<CriticalPath, Error> {
        let opportunities = self.opportunities(opportunities)?;
        let (named, names) = (&self.baseline, self.names());
        let parts = TimeKind::ALL.into_iter().zip(named.kinds).filter(|&(_, ns)| ns >= 0.5);
        let mut parts =
            Vec::from_iter(parts.map(|(kind, ns)| PartRow { kind, title: kind.title(), seconds: ns / 1e9 }));
        parts.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let functions = names.tree.functions().zip(&named.functions).filter(|(_, times)| times.total > 0.0);
        let mut functions = Vec::from_iter(functions.map(|((_, function), times)| PathFunction {
            function: function.clone(),
            path_seconds: times.on_path / 1e9,
            total_seconds: times.total / 1e9,
            own_path_seconds: times.own_on_path / 1e9,
            gpu_idle_seconds: times.own_while_gpu_idle / 1e9,
        }));
        functions.sort_by(|a, b| {
            b.own_path_seconds
                .total_cmp(&a.own_path_seconds)
                .then(b.total_seconds.total_cmp(&a.total_seconds))
        });
        let mut spans =
            Vec::from_iter(names.labels.all.iter().zip(&named.spans).map(|((name, category), times)| {
                PathSpan {
                    name: name.clone(),
                    category: category.name(),
                    path_seconds: times.on_path / 1e9,
                    launched_path_seconds: times.handed_on_path / 1e9,
                    total_seconds: times.total / 1e9,
                }
            }));
        let weight = |span: &PathSpan| span.path_seconds + span.launched_path_seconds;
        spans.sort_by(|a, b| {
            weight(b).total_cmp(&weight(a)).then(b.total_seconds.total_cmp(&a.total_seconds))
        });
        Ok(CriticalPath {
            is_excerpt: false,
            from_seconds: crate::seconds(self.window.from),
            wall_seconds: self.wall_seconds(),
            parts,
            inferred_seconds: named.inferred_ns / 1e9,
            functions,
            spans,
            opportunities,
            cautions: self.cautions(),
            stretches: self.stretches.clone(),
        })
    }
}
