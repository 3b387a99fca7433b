//! Threads are ready to run and have no core: there are too many of them, idle ones spin, or other jobs run.

use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::load::Load;
use crate::findings::tally::{Tally, location_of};
use crate::findings::view::View;
use crate::intervals::Overlaps;
use crate::replay::{Change, TimeKind, tail};
use crate::words::counted;
use rustc_hash::FxHashMap;

/// A woken thread that takes longer to run has waited for a core.
const WAKING_NS: u64 = 200_000;

const LONGEST_WAKING_NS: u64 = 100_000_000;

#[derive(Default)]
pub struct Oversubscription {
    /// The critical time without a core, by what had the cores.
    for_threads_ns: f64,
    for_spinning_ns: f64,
    for_others_ns: f64,
    /// The first of those, multiplied by the threads that wanted a core.
    thread_ns: f64,
    cores: usize,
    workers: Tally,
    spinners: Tally,
}

/// The stretches of a lane's critical time in which it had no core, and the share of each that is critical.
fn without_core<'a>(
    view: &'a View,
    critical: &'a Critical,
    lane: usize,
) -> impl Iterator<Item = ((u64, u64), f64)> {
    let (graph, preempted) = (&view.segment.graph, &view.segment.contents[lane].preempted);
    critical.nodes_of(lane).flat_map(move |(node, ns)| {
        let (own, (start, end)) = (
            graph.nodes[node],
            if graph.nodes[node].is_work { graph.stretch(node) } else { tail(graph, node) },
        );
        let is_waking = !own.is_work && own.kind == TimeKind::WaitingForCpu;
        let late = (is_waking && (WAKING_NS..LONGEST_WAKING_NS).contains(&(end - start)))
            .then(|| (start + WAKING_NS, end));
        let later = preempted[preempted.partition_point(|stretch| stretch.1 <= start)..].iter();
        let inside = later
            .take_while(move |stretch| stretch.0 < end && !is_waking)
            .map(move |own| (own.0.max(start), own.1.min(end)));
        inside.chain(late).map(move |stretch| (stretch, (ns / (end - start).max(1) as f64).min(1.0)))
    })
}

impl Rule for Oversubscription {
    fn observe(&mut self, view: &View, critical: &Critical) {
        let (placements, mut loads) = (&view.segment.placements, FxHashMap::default());
        let spinning =
            |lane: usize| view.all_samples(lane).filter(|own| !own.sample.is_blocked && own.site.is_spinning);
        for lane in view.threads() {
            let (cores, mut preempted) =
                (view.cores(lane), Overlaps::new(&view.segment.contents[lane].preempted));
            for ((start, end), share) in without_core(view, critical, lane) {
                let (working, spinners) = &*loads.entry(placements[lane]).or_insert_with(|| {
                    let peers = || view.threads().filter(|&other| placements[other] == placements[lane]);
                    let spins = peers()
                        .flat_map(spinning)
                        .map(|own| (own.sample.time.saturating_sub(own.sample.weight), own.sample.time));
                    (Load::of_work(view, peers()), Load::of(spins))
                });
                let (ns, time) = (share * (end - start) as f64, start.midpoint(end));
                // A thread that is preempted is in the middle of its work, and counts in the load already.
                let is_preempted = preempted.with((start, end)) > 0;
                let others = working.at(time).saturating_sub(usize::from(is_preempted));
                if others >= cores {
                    (self.for_threads_ns, self.thread_ns, self.cores) =
                        (self.for_threads_ns + ns, self.thread_ns + ns * (others + 1) as f64, cores);
                } else if others + spinners.at(time) >= cores {
                    (self.for_spinning_ns, self.cores) = (self.for_spinning_ns + ns, cores);
                } else if is_preempted {
                    // A late wake-up with cores to spare may have any cause.
                    self.for_others_ns += ns;
                }
            }
            spinning(lane).for_each(|own| self.spinners.add(own.site, own.weight()));
        }
        critical
            .samples()
            .filter(|(own, _)| own.is_work())
            .for_each(|(own, ns)| self.workers.add(own.site, ns));
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let (cores, sites) = (counted(self.cores, "core", "cores"), totals.sites);
        let waiting = |ns| format!("Threads are ready and have no core for {}.", totals.share(ns));
        let for_others_ns = self.for_others_ns - totals.run.collector_ns();
        let most_ns = self.for_threads_ns.max(self.for_spinning_ns).max(for_others_ns);
        let finding = |title: &str, evidence, remedy: String| {
            Finding::new(Kind::Oversubscription, title.into(), evidence, remedy).about(title)
        };
        let enough_cores = |_: &View| Change { more_cores: 1.0, ..Change::default() };
        let proposal = if most_ns < 0.1 * totals.whole_ns || totals.run.server.is_some() {
            return Vec::new();
        } else if most_ns == self.for_threads_ns {
            let threads = (self.thread_ns / most_ns).round();
            let evidence = format!("{} About {threads} of them share {cores}.", waiting(most_ns));
            let finding = finding(
                "There are more busy threads than cores.",
                evidence,
                format!("Give the job {threads} cores, and check its affinity"),
            );
            Proposal::new(finding.at(self.workers.top().filter(|site| site.is_users), sites), enough_cores)
        } else if most_ns == self.for_spinning_ns {
            let spinner = self.spinners.top();
            let place = spinner.map(|site| format!(", in {}", location_of(&site, sites))).unwrap_or_default();
            let evidence = format!("{} Others only wait, but spin on the {cores}{place}.", waiting(most_ns));
            let remedy = "Start no more threads or ranks than cores, or let idle ones sleep".into();
            let finding = finding("Idle threads spin on cores that others need.", evidence, remedy);
            Proposal {
                is_beyond_replay: true,
                sure_share: 0.8,
                ..Proposal::new(finding.at(spinner.filter(|site| site.is_users), sites), enough_cores)
            }
        } else {
            let evidence = format!("{} The job's own threads do not fill its cores then.", waiting(most_ns));
            let finding = finding(
                "Other jobs take this job's cores.",
                evidence,
                "Run it on cores of its own, or raise its CPU quota".into(),
            );
            Proposal { is_beyond_replay: true, ..Proposal::new(finding, |_| Change::default()) }
        };
        vec![proposal]
    }
}
