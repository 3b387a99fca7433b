//! Threads queue for a lock, or for Python's interpreter.

use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::{Tally, call_of, heaviest, location_of, name_of, ranked};
use crate::findings::view::View;
use crate::replay::Change;
use crate::sites::{RoutineId, Site, WaitKind};
use crate::words::time_of_ns;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

const CANDIDATES: usize = 2;

/// Locks have no names, so one goes by the function that waits for it most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Resource {
    Gil,
    Lock(Option<RoutineId>),
}

#[derive(Default)]
struct Queue {
    waiters: Tally,
    holders: Tally,
    threads: FxHashSet<(u32, u32)>,
}

#[derive(Default)]
pub struct Locks(FxHashMap<Resource, Queue>);

/// A wait for a lock, or the taking of one that was free.
struct Acquisition {
    lane: usize,
    node: usize,
    site: Option<Site>,
    resource: Resource,
}

fn resource_at(site: &Site) -> Option<Resource> {
    match site.wait? {
        WaitKind::Gil => Some(Resource::Gil),
        WaitKind::Lock => Some(Resource::Lock(site.routine())),
        _ => None,
    }
}

/// Where calls came too fast to be recorded, only the stack says that a wait was for a lock.
fn acquisitions(view: &View) -> Vec<Acquisition> {
    let (graph, mut found) = (&view.segment.graph, Vec::new());
    let mut votes = FxHashMap::<u32, FxHashMap<Option<Resource>, f64>>::default();
    for (lane, node) in
        view.threads().flat_map(|lane| view.segment.nodes_of(lane).map(move |node| (lane, node)))
    {
        let site = (!graph.nodes[node].is_work && view.length(node) > 0.0)
            .then(|| view.wait_site(lane, node))
            .flatten();
        let lock = graph.acquires.get(&(node as u32)).map(|&section| graph.locks[section as usize]);
        let own = site.and_then(|site| {
            resource_at(&site).or(lock.and(site.wait.is_none().then(|| Resource::Lock(site.routine()))))
        });
        lock.zip(site).inspect(|&(lock, _)| {
            *votes.entry(lock).or_default().entry(own).or_default() += view.length(node)
        });
        found.extend((lock.is_some() || own.is_some()).then_some((lane, node, site, lock, own)));
    }
    let of_locks =
        FxHashMap::from_iter(votes.into_iter().filter_map(|(lock, votes)| Some((lock, heaviest(votes)?.0?))));
    let acquisition = |(lane, node, site, lock, own): (_, _, _, Option<u32>, Option<Resource>)| {
        Some(Acquisition {
            lane,
            node,
            site,
            resource: lock.and_then(|lock| of_locks.get(&lock).copied()).or(own)?,
        })
    };
    found.into_iter().filter_map(acquisition).collect()
}

impl Rule for Locks {
    fn observe(&mut self, view: &View, _: &Critical) {
        let graph = &view.segment.graph;
        let ends = graph
            .releases
            .iter()
            .flat_map(|(&node, sections)| sections.iter().map(move |&section| (section, node)));
        let ends = FxHashMap::from_iter(ends);
        for Acquisition { lane, node, site, resource } in acquisitions(view) {
            let queue = self.0.entry(resource).or_default();
            queue.waiters.add(site.unwrap_or_default(), view.length(node));
            queue.threads.extend(
                view.thread(lane)
                    .filter(|_| view.length(node) > 0.0)
                    .map(|thread| (view.part(lane), thread.0)),
            );
            if let Some(&end) = graph.acquires.get(&(node as u32)).and_then(|section| ends.get(section)) {
                let held = view.samples_in(lane, (graph.nodes[node].time, graph.nodes[end as usize].time));
                held.for_each(|own| queue.holders.add(own.site, own.weight()));
            }
        }
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let longest = ranked(self.0.iter().map(|(&resource, queue)| (resource, queue.waiters.total())));
        let notable = longest.into_iter().take(CANDIDATES).filter(|&(_, ns)| totals.is_notable(ns));
        notable.map(|(resource, _)| self.0[&resource].propose(resource, totals)).collect()
    }
}

impl Queue {
    fn propose(&self, resource: Resource, totals: &Totals) -> Proposal {
        let (sites, waiter, holder) = (totals.sites, self.waiters.top_line(), self.holders.top());
        let waiting = format!(
            "{} threads wait for it for {} in all",
            self.threads.len(),
            time_of_ns(self.waiters.total())
        );
        let finding = match resource {
            Resource::Gil => {
                let site = holder.or(waiter);
                let holding = site
                    .map(|site| format!(", mostly while one runs {}", name_of(&site, sites)))
                    .unwrap_or_default();
                let remedy = "Use processes in place of threads, or a library that releases the GIL";
                Finding::new(
                    Kind::Gil,
                    "Threads queue for Python's GIL.".into(),
                    format!("{waiting}{holding}."),
                    remedy,
                )
                .at(site, sites)
            }
            Resource::Lock(routine) => {
                // The useful line is in the function that took the lock.
                let outer = holder.map(|site| {
                    match site
                        .caller
                        .filter(|caller| Some(caller.routine) == routine && site.routine() != routine)
                    {
                        Some(caller) => Site { place: Some(caller), call: site.routine(), ..site },
                        None => site,
                    }
                });
                let at = waiter.map(|site| format!(", in {}", location_of(&site, sites))).unwrap_or_default();
                let holding = outer
                    .map(|site| format!(" Its holder is mostly in {}.", call_of(&site, sites)))
                    .unwrap_or_default();
                let remedy = "Move that work out of the lock, or give each thread its own data";
                let finding = Finding::new(
                    Kind::LockContention,
                    "Threads queue for a lock.".into(),
                    format!("{waiting}{at}.{holding}"),
                    remedy,
                );
                let site = outer
                    .filter(|site| site.is_users || waiter.is_none_or(|waiter| !waiter.is_users))
                    .or(waiter);
                finding.at(site, sites).about(routine.map_or("", |routine| &sites[routine].name))
            }
        };
        let explains = [self.holders.routines(), self.waiters.routines()].concat();
        Proposal {
            sure_share: 0.9,
            explains,
            ..Proposal::new(finding, move |view| without_lock(view, resource))
        }
    }
}

/// Taking and releasing it costs nothing either.
fn without_lock(view: &View, resource: Resource) -> Change {
    let mut change = view.without(|own| resource_at(&own.site) == Some(resource));
    let mut first_tries = BTreeMap::new();
    let (freed, others): (Vec<_>, _) =
        acquisitions(view).into_iter().partition(|own| own.resource == resource);
    let kept =
        FxHashSet::from_iter(others.iter().filter(|own| own.resource != Resource::Gil).map(|own| own.node));
    for own in freed {
        change.free(own.node);
        first_tries.entry(own.lane).or_insert(view.segment.graph.stretch(own.node).0);
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (lane, first_try) in first_tries {
        let work = view.samples(lane).filter(|own| own.is_work());
        if let Some((routine, _)) = heaviest(work.filter_map(|own| Some((own.routine?, own.weight())))) {
            alike
                .entry((view.part(lane), view.segment.processes[lane], routine))
                .or_default()
                .push((lane, first_try));
        }
    }
    for workers in alike.values().filter(|workers| workers.len() > 1) {
        workers.iter().for_each(|&(lane, _)| free_handovers(view, lane, &kept, &mut change));
        share_evenly(view, workers, &mut change);
    }
    change
}

/// Passing a lock on brings other brief waits with it, as for the GIL. They would keep the threads in their old order.
/// `kept` has the nodes that take other locks, which stay however brief.
fn free_handovers(view: &View, lane: usize, kept: &FxHashSet<usize>, change: &mut Change) {
    const BRIEF_NS: f64 = 200_000.0;
    let graph = &view.segment.graph;
    let is_handover = |&node: &usize| {
        !graph.nodes[node].is_work
            && !kept.contains(&node)
            && view.length(node) < BRIEF_NS
            && view.wait_site(lane, node).is_none_or(|site| site.wait == Some(WaitKind::Gil))
    };
    view.segment.nodes_of(lane).filter(is_handover).for_each(|node| change.free(node));
}

/// Workers that start and end together take their tasks as they go. An unfair lock gave some of them more, or all, and
/// without it each would get as many. `workers` has each one's lane, and when it first asked for the lock.
fn share_evenly(view: &View, workers: &[(usize, u64)], change: &mut Change) {
    const TOGETHER: f64 = 0.15;
    let work = |lane: usize| view.samples(lane).filter(|own| own.is_work());
    let lives = Vec::from_iter(workers.iter().filter_map(|&(lane, first_try)| {
        Some((work(lane).next()?.sample.time.min(first_try), work(lane).last()?.sample.time))
    }));
    let (start, end) = lives.iter().fold((u64::MAX, 0), |all, own| (all.0.min(own.0), all.1.max(own.1)));
    let is_near = |a: u64, b: u64| a.abs_diff(b) as f64 <= TOGETHER * end.saturating_sub(start) as f64;
    if lives.iter().all(|&(first, last)| is_near(first, start) && is_near(last, end)) {
        let shares = Vec::from_iter(
            workers.iter().map(|&(lane, _)| (lane, work(lane).map(|own| own.weight()).sum::<f64>().max(1.0))),
        );
        let mean_ns = shares.iter().map(|&(_, ns)| ns).sum::<f64>() / shares.len() as f64;
        shares
            .into_iter()
            .for_each(|(lane, ns)| change.scale(view.segment, lane, &[(start, end)], mean_ns / ns));
    }
}
