//! Ranks, or the threads of a team, wait for the same few of them.

use super::groups::{Group, GroupKind, groups, holds_up};
use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::{Tally, name_of, ranked};
use crate::findings::view::Sited;
use crate::findings::view::View;
use crate::intervals::{Overlaps, is_within, total_ns};
use crate::replay::Change;
use crate::sites::RoutineId;
use crate::words::{self, time_of_ns};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A surplus must be this many standard errors of its sampling.
const SIGNIFICANT_ERRORS: f64 = 3.0;

#[derive(Default)]
pub struct Imbalance(BTreeMap<GroupKind, Surplus>);

#[derive(Default)]
struct Surplus {
    /// The work beyond the mean, by where it is and by the rank or the thread that has it.
    sites: Tally,
    by_member: Vec<(u32, f64)>,
    /// Of the mean member.
    work_ns: f64,
    idle_ns: f64,
    members: usize,
}

/// What each member's work would be multiplied by, if it were spread evenly.
struct Evened {
    /// By member and function. A team's functions count as one, since its first thread has other callers than the rest.
    factors: Vec<FxHashMap<Option<RoutineId>, f64>>,
    work_ns: f64,
    idle_ns: f64,
}

fn uneven_groups(view: &View) -> Vec<Group> {
    groups(view)
        .into_iter()
        .filter(|group| group.kind != GroupKind::Workers || group.works_at_once(view))
        .collect()
}

fn key(group: &Group, own: &Sited) -> Option<RoutineId> {
    own.site.routine().filter(|_| group.kind != GroupKind::Team)
}

/// Work can only move into time that the others spend waiting.
fn evened(view: &View, group: &Group) -> Evened {
    let (graph, count) = (&view.segment.graph, group.members.len() as f64);
    let (mut means, mut busy_ns) = (FxHashMap::<_, f64>::default(), 0.0);
    let times = Vec::from_iter(group.members.iter().map(|lanes| {
        let (mut own, mut inside) = (FxHashMap::<_, (f64, f64)>::default(), Overlaps::new(&group.stretches));
        for sample in group.work(view, lanes[0]) {
            let sums = own.entry(key(group, &sample)).or_default();
            // A wait is timed, and not sampled.
            *sums = (
                sums.0 + sample.weight(),
                sums.1 + if sample.sample.is_blocked { 0.0 } else { sample.weight().powi(2) },
            );
            *means.entry(key(group, &sample)).or_default() += sample.weight() / count;
            busy_ns += if sample.sample.is_blocked { sample.weight() / count } else { 0.0 };
        }
        let nodes = view.segment.nodes_of(lanes[0]).filter(|&node| graph.nodes[node].is_work);
        busy_ns += nodes.map(|node| inside.with(graph.stretch(node)) as f64).sum::<f64>() / count;
        own
    }));
    let idle_ns = (total_ns(&group.stretches) as f64 - busy_ns).max(0.0);
    // With a core each, the others do their new share while they would have waited.
    let share_cores = group.kind != GroupKind::Ranks && group.members.len() > view.cores(group.members[0][0]);
    let factors = times.iter().map(|own| {
        let differs = |(key, (ns, variance)): &(&Option<RoutineId>, &(f64, f64))| {
            (ns - means[key]).abs() > SIGNIFICANT_ERRORS * variance.sqrt() / 2.0
        };
        let surplus_ns: f64 =
            own.iter().filter(differs).map(|(key, (ns, _))| (ns - means[key]).max(0.0)).sum();
        let moved = if share_cores { 1.0 } else { (idle_ns * (count - 1.0) / surplus_ns).min(1.0) };
        let factor =
            |(key, (ns, _)): (&Option<RoutineId>, &(f64, f64))| (*key, 1.0 - moved * (1.0 - means[key] / ns));
        own.iter().filter(differs).map(factor).filter(|&(_, factor)| factor < 1.0 || share_cores).collect()
    });
    Evened { factors: factors.collect(), work_ns: means.values().sum(), idle_ns }
}

fn spread_evenly(view: &View, kind: GroupKind) -> Change {
    let all = Vec::from_iter(
        uneven_groups(view)
            .into_iter()
            .filter(|group| group.kind == kind)
            .map(|group| (evened(view, &group), group)),
    );
    let mut of_lanes = vec![None; view.threads().end];
    for (evened, group) in &all {
        for (lanes, factors) in group.members.iter().zip(&evened.factors) {
            lanes.iter().for_each(|&lane| of_lanes[lane] = Some((group, factors)));
        }
    }
    view.change(|own| {
        let own_group = of_lanes[own.lane]
            .filter(|(group, _)| holds_up(&own) && is_within(&group.stretches, own.sample.time));
        own_group.and_then(|(group, factors)| factors.get(&key(group, &own)).copied()).unwrap_or(1.0)
    })
}

impl Rule for Imbalance {
    fn observe(&mut self, view: &View, _: &Critical) {
        for group in uneven_groups(view) {
            let (evened, surplus) = (evened(view, &group), self.0.entry(group.kind).or_default());
            (surplus.work_ns, surplus.idle_ns) =
                (surplus.work_ns + evened.work_ns, surplus.idle_ns + evened.idle_ns);
            surplus.members = surplus.members.max(group.members.len());
            for (lanes, factors) in group.members.iter().zip(&evened.factors) {
                let mut own_ns = 0.0;
                for own in group.work(view, lanes[0]) {
                    let ns = own.weight()
                        * factors.get(&key(&group, &own)).map_or(0.0, |factor| (1.0 - factor).max(0.0));
                    surplus.sites.add(own.site, ns);
                    own_ns += ns;
                }
                let tid = view.thread(lanes[0]).map(|thread| view.catalog(lanes[0])[thread].tid);
                let member = if group.kind == GroupKind::Ranks { view.process(lanes[0]).rank } else { tid };
                surplus.by_member.extend(member.filter(|_| own_ns > 0.0).map(|member| (member, own_ns)));
            }
        }
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        self.0.iter().filter_map(|(&kind, surplus)| surplus.propose(kind, totals)).collect()
    }
}

impl Surplus {
    fn propose(&self, kind: GroupKind, totals: &Totals) -> Option<Proposal> {
        let (site, members) = (self.sites.top(), ranked(self.by_member.iter().copied()));
        let &(first, most_ns) = members.first().filter(|_| totals.is_notable(self.sites.total()))?;
        let late = Vec::from_iter(
            members.iter().take_while(|(_, ns)| *ns >= most_ns / 2.0).map(|&(member, _)| member),
        );
        let (title, who, remedy) = match kind {
            GroupKind::Ranks => (
                format!("The other ranks wait for {}.", words::ranks(late.clone())),
                format!("Rank {first}"),
                "Spread that work evenly over the ranks",
            ),
            GroupKind::Team => (
                "An OpenMP team waits for its slowest thread.".into(),
                format!("Thread {first}"),
                "Even out the loop, as with `schedule(dynamic)`",
            ),
            GroupKind::Workers => (
                "The work is spread unevenly over the workers.".into(),
                format!("Thread {first}"),
                "Hand out smaller pieces, or even ones",
            ),
        };
        let evidence = format!(
            "{who} works {} longer than the mean of {}{}. On average {} are idle for {} of their time.",
            time_of_ns(most_ns),
            time_of_ns(self.work_ns),
            site.map(|site| format!(", in {}", name_of(&site, totals.sites))).unwrap_or_default(),
            if self.members == 2 { "the two".into() } else { format!("all {}", self.members) },
            words::share(self.idle_ns, self.idle_ns + self.work_ns)
        );
        let mut finding = Finding::new(Kind::Imbalance, title, evidence, remedy).at(site, totals.sites);
        finding.ranks = if kind == GroupKind::Ranks { late } else { Vec::new() };
        finding.ranks.sort_unstable();
        let yields_to = &[(Kind::LockContention, 0.8), (Kind::Gil, 0.8)];
        Some(Proposal {
            explains: self.sites.routines(),
            yields_to,
            ..Proposal::new(finding, move |view| spread_evenly(view, kind))
        })
    }
}
