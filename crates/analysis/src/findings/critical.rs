//! The time that matters in a segment: its critical path, or in a server all that its requests need.

use super::view::{Sited, View};
use crate::intervals::Overlaps;
use crate::replay::{NO_PROFILE, PathStep, TimeKind};
use crate::sites::WaitKind;
use crate::steps::Server;

pub struct Critical<'a> {
    view: &'a View<'a>,
    /// By node.
    pub ns: Vec<f64>,
    /// By profile: the time that matters for each nanosecond of its samples.
    shares: Vec<f64>,
}

impl<'a> Critical<'a> {
    pub fn of(view: &'a View<'a>, path: &[PathStep]) -> Self {
        let (graph, profiles) = (&view.segment.graph, &view.segment.profiles);
        let mut ns =
            view.run.server.map_or_else(|| vec![0.0; graph.nodes.len()], |server| busy_ns(view, server));
        path.iter().filter(|_| view.run.server.is_none()).for_each(|step| ns[step.node as usize] += step.ns);
        let mut shares = vec![0.0; profiles.weights.len()];
        for (&profile, ns) in profiles.of_nodes.iter().zip(&ns).filter(|(profile, _)| **profile != NO_PROFILE)
        {
            shares[profile as usize] += ns / profiles.weights[profile as usize];
        }
        Self { view, ns, shares }
    }

    /// Each with the time that it stands for.
    pub fn samples(&self) -> impl Iterator<Item = (Sited<'a>, f64)> {
        let weigh = |own: Sited<'a>| {
            let profile = self.view.segment.profiles.of_samples[own.lane][own.index];
            (own, self.shares[profile as usize] * own.weight().max(1.0))
        };
        self.view.threads().flat_map(|lane| self.view.samples(lane)).map(weigh).filter(|&(_, ns)| ns > 0.0)
    }

    pub fn nodes_of(&self, lane: usize) -> impl Iterator<Item = (usize, f64)> {
        self.view.segment.nodes_of(lane).map(|node| (node, self.ns[node])).filter(|&(_, ns)| ns > 0.0)
    }
}

/// By node: a server's work, and its waits for locks, disks and other servers. Waiting for a request is none of these.
pub fn busy_ns(view: &View, server: &Server) -> Vec<f64> {
    let (graph, mut all) = (&view.segment.graph, vec![0.0; view.segment.graph.nodes.len()]);
    for lane in view.threads() {
        let replies =
            view.thread(lane).and_then(|thread| server.replies.get(&thread)).filter(|_| view.part(lane) == 0);
        let mut replies = Overlaps::new(replies.map_or(&[][..], Vec::as_slice));
        let work_ns: f64 = view
            .segment
            .nodes_of(lane)
            .filter(|&node| graph.nodes[node].is_work)
            .map(|node| view.length(node))
            .sum();
        // A thread that only ever sleeps keeps time, and answers nothing.
        let is_serving = view.samples(lane).any(|own| own.site.is_users && !own.sample.is_blocked)
            && work_ns > view.run.length_ns() / 1000.0;
        for node in view.segment.nodes_of(lane).filter(|&node| graph.nodes[node].kind != TimeKind::Unrecorded)
        {
            let is_needed = || {
                view.wait_site(lane, node).is_some_and(|site| match site.wait {
                    Some(WaitKind::Gil | WaitKind::Disk) => true,
                    Some(WaitKind::Sleep) => is_serving && site.is_users && site.caller.is_some(),
                    _ => false,
                })
            };
            let is_busy =
                graph.nodes[node].is_work || graph.acquires.contains_key(&(node as u32)) || is_needed();
            let for_reply = if graph.is_sleep(node) { replies.with(graph.stretch(node)) } else { 0 };
            all[node] = if is_busy { view.length(node) } else { for_reply as f64 };
        }
    }
    all
}
