//! The GPU idles while the host waits for input or prepares it, in any process.

use super::gpu_activity::{GpuUse, gpu_waits, is_gpu_wait, launching};
use super::loader::{Loading, MORE_WORKERS};
use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal, Scope};
use crate::findings::tally::{Tally, call_of, name_of};
use crate::findings::view::{Sited, View};
use crate::intervals::{Overlaps, is_within, without};
use crate::replay::{Change, TimeKind};
use crate::sites::WaitKind;
use rustc_hash::{FxHashMap, FxHashSet};
use std::iter::successors;

/// Critical time in which the host launches nothing.
#[derive(Default)]
struct Causes {
    sites: Tally,
    /// The part of that which is in threads that launch nothing.
    in_workers_ns: f64,
    by_rank: FxHashMap<u32, f64>,
}

impl Causes {
    fn append(&mut self, other: Self) {
        other.sites.iter().for_each(|(site, ns)| self.sites.add(site, ns));
        self.in_workers_ns += other.in_workers_ns;
        other.by_rank.into_iter().for_each(|(rank, ns)| *self.by_rank.entry(rank).or_default() += ns);
    }
}

#[derive(Default)]
pub struct StarvedGpu {
    gpu: GpuUse,
    causes: Causes,
    /// When the latest GPU work so far started. What follows the run's last prepares no input.
    last_work: u64,
    after_last_work: Causes,
    loading: Loading,
    /// Critical time between launches, of threads that launch and have no samples. An import may have none.
    unsampled_ns: f64,
}

impl Rule for StarvedGpu {
    fn observe(&mut self, view: &View, critical: &Critical) {
        if !view.run.has_gpu_work {
            return;
        }
        self.gpu.observe(view);
        self.loading.observe(view);
        let work = view.streams().flat_map(|lane| view.segment.contents[lane].spans.last());
        if let Some(start) = work.map(|span| span.start).max() {
            self.last_work = start;
            self.causes.append(std::mem::take(&mut self.after_last_work));
        }
        let launching = launching(view);
        for (lane, stretches) in launching.iter().enumerate() {
            let is_unsampled = view.segment.contents[lane].samples.is_empty();
            let Some(stretches) = stretches.as_ref().filter(|_| is_unsampled) else { continue };
            let mut launches = Overlaps::new(stretches);
            for (node, ns) in critical.nodes_of(lane).filter(|&(node, _)| !is_gpu_wait(view, node)) {
                let launching_ns = launches.with(view.segment.graph.stretch(node)) as f64;
                self.unsampled_ns += ns * (1.0 - launching_ns / view.length(node).max(1.0));
            }
        }
        let ancestors =
            FxHashSet::from_iter(view.threads().filter(|&lane| launching[lane].is_some()).flat_map(|lane| {
                let parents =
                    successors(view.process(lane).parent, move |&own| view.catalog(lane)[own].parent);
                parents
                    .take(view.catalog(lane).processes.len())
                    .map(move |process| (view.part(lane), process))
            }));
        // A launcher that waits for its children feeds them nothing.
        let is_launcher_waiting = |own: &Sited| {
            own.sample.is_blocked
                && !own.site.is_users
                && ancestors.contains(&(view.part(own.lane), view.segment.processes[own.lane]))
        };
        for (own, ns) in critical.samples().filter(|(own, _)| !is_launcher_waiting(own)) {
            let stretches = &launching[own.lane];
            let is_launching =
                stretches.as_ref().is_some_and(|stretches| is_within(stretches, own.sample.time));
            if !is_launching
                && own.site.start_up.is_none()
                && !matches!(own.site.wait, Some(WaitKind::Gpu | WaitKind::Mpi))
            {
                let is_late = own.sample.time > self.last_work;
                let causes = if is_late { &mut self.after_last_work } else { &mut self.causes };
                causes.sites.add(own.site, ns);
                causes.in_workers_ns += if stretches.is_none() { ns } else { 0.0 };
                view.process(own.lane).rank.inspect(|&rank| *causes.by_rank.entry(rank).or_default() += ns);
            }
        }
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let Causes { sites: causes, in_workers_ns, by_rank } = &self.causes;
        let (all_ns, sites, until) = (causes.total(), totals.sites, self.last_work);
        let site = causes.top().filter(|_| totals.is_notable(all_ns));
        // Outside the steps, nothing tells start-up from the rest of the time that has no samples.
        let is_unsampled = totals.scope == Scope::Steps && totals.is_notable(self.unsampled_ns);
        if site.is_none() && !is_unsampled {
            return Vec::new();
        }
        let (who, remedy) = match *in_workers_ns > all_ns / 2.0 {
            true => (
                "Workers that feed it",
                "Use more workers, or do less for each item, until the input is ready in time",
            ),
            false => ("The thread that feeds it", "Do that work ahead in other threads, or on the GPU"),
        };
        let remedy = if self.loading.ns > all_ns / 2.0 { MORE_WORKERS } else { remedy };
        let place = |site| {
            let call = Some(call_of(&site, sites)).filter(|call| *call != name_of(&site, sites));
            let call = call.map(|call| format!(", most of all in {call}")).unwrap_or_default();
            format!("in {}{call}", causes.leaders(totals.whole_ns, sites))
        };
        let unknown = || format!("for {}, and no sample says where", totals.share(self.unsampled_ns));
        let place = site.map_or_else(unknown, place);
        let evidence = format!(
            "{} {who} hold{} it up {place}.",
            self.gpu.sentence(totals),
            if who.starts_with("The") { "s" } else { "" }
        );
        let mut finding =
            Finding::new(Kind::StarvedGpu, "The GPU waits for its input.".into(), evidence, remedy)
                .at(site, sites);
        finding.ranks = by_rank.iter().filter(|(_, ns)| **ns > all_ns / 2.0).map(|(&rank, _)| rank).collect();
        let yields_to = &[(Kind::Synchronisation, 0.8), (Kind::Imbalance, 0.8)];
        vec![Proposal {
            sure_share: 0.9,
            fills_gpu: true,
            at_best: Some(Box::new(move |view| made_on_gpu(view, until))),
            explains: causes.routines(),
            yields_to,
            // Without the wait, the host's work would overlap the GPU's.
            follows: Some((Kind::Synchronisation, 0.5)),
            ..Proposal::new(finding, move |view| ready_in_time(view, until))
        }]
    }
}

/// Nothing on the host takes time but launching and starting up, until the last GPU work.
fn ready_in_time(view: &View, until: u64) -> Change {
    let (mut change, window) = (Change::blank(view.segment), view.segment.window);
    let starting = view.without(|own| own.site.start_up.is_none());
    for (lane, stretches) in launching(view).into_iter().enumerate() {
        let between = without(
            [(window.from, until.clamp(window.from, window.to))].into_iter(),
            stretches.map(|own| own.to_vec()).unwrap_or_default(),
        );
        change.scale(view.segment, lane, &between, 0.0);
        for node in view.segment.nodes_of(lane) {
            let has_samples = view.segment.profiles.of_nodes[node] != crate::replay::NO_PROFILE;
            let kept = if is_gpu_wait(view, node) {
                1.0
            } else if has_samples {
                starting.factors[node]
            } else {
                0.0
            };
            change.factors[node] = change.factors[node].max(kept);
        }
    }
    change
}

/// Input that is made on the GPU needs no copy, and so no wait for one.
fn made_on_gpu(view: &View, until: u64) -> Change {
    let (mut change, nodes) = (ready_in_time(view, until), &view.segment.graph.nodes);
    let copies = view
        .streams()
        .flat_map(|lane| view.segment.nodes_of(lane))
        .filter(|&node| nodes[node].kind == TimeKind::GpuCopy);
    copies.for_each(|node| change.factors[node] = 0.0);
    gpu_waits(view).for_each(|node| change.free(node));
    change
}
