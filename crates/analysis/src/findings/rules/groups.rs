//! Ranks, teams and workers that are meant to share one piece of work.

use crate::findings::load::Load;
use crate::findings::tally::heaviest;
use crate::findings::view::{Sited, View};
use crate::intervals::{is_within, union};
use crate::sites::{RoutineId, WaitKind};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupKind {
    Ranks,
    /// Of OpenMP.
    Team,
    /// Threads or processes that run the same function at the same time.
    Workers,
}

pub struct Group {
    pub kind: GroupKind,
    /// The lanes of each member, of which the first is measured.
    pub members: Vec<Vec<usize>>,
    /// When the members should all be at work. In order.
    pub stretches: Vec<(u64, u64)>,
    /// The function that workers have in common.
    routine: Option<RoutineId>,
}

/// A sleep or a read of its own holds a member up as work does.
pub fn holds_up(own: &Sited) -> bool {
    use WaitKind::*;
    own.is_work()
        || own.sample.is_blocked
            && own.site.is_users
            && own.site.start_up.is_none()
            && matches!(own.site.wait, Some(Sleep | Disk | Read | Write))
}

impl Group {
    /// The samples of a member's share of the work.
    pub fn work<'a>(&'a self, view: &'a View, lane: usize) -> impl Iterator<Item = Sited<'a>> {
        let samples = view.samples_with_waits_in(lane, self.routine);
        samples.filter(|own| holds_up(own) && is_within(&self.stretches, own.sample.time))
    }

    /// Threads that only ever take turns are held back by something else than their shares of the work.
    pub fn works_at_once(&self, view: &View) -> bool {
        const FEWEST_SAMPLES: usize = 8;
        let load = Load::of_work(view, self.members.iter().map(|lanes| lanes[0]));
        let work = |lanes: &Vec<usize>| Vec::from_iter(self.work(view, lanes[0]));
        let mut shares = Vec::from_iter(self.members.iter().map(work));
        shares.sort_by_key(Vec::len);
        let Some((longest, others)) = shares.split_last() else { return false };
        let is_beside = |own: &&Sited| own.sample.is_blocked || load.at(own.sample.time) > 1;
        let has_enough = longest.len() >= FEWEST_SAMPLES || longest.iter().any(|own| own.sample.is_blocked);
        has_enough
            && 2 * others.iter().flatten().filter(is_beside).count() >= others.iter().map(Vec::len).sum()
    }
}

pub fn groups(view: &View) -> Vec<Group> {
    let teams = teams(view);
    let in_teams = FxHashSet::from_iter(teams.iter().flat_map(|team| team.members.concat()));
    let is_free = |lane: &usize| !in_teams.contains(lane) && !view.is_compiling(*lane);
    let workers = workers(view, view.threads().filter(is_free));
    ranks(view).into_iter().chain(teams).chain(workers).collect()
}

fn ranks(view: &View) -> Option<Group> {
    let mut by_rank = BTreeMap::<u32, Vec<(f64, usize)>>::new();
    for (lane, rank) in view.threads().filter_map(|lane| Some((lane, view.process(lane).rank?))) {
        let running = view.all_samples(lane).filter(|own| !own.sample.is_blocked || holds_up(own));
        let is_first = view.thread(lane).is_some_and(|thread| view.catalog(lane)[thread].index == 0);
        by_rank
            .entry(rank)
            .or_default()
            .push((running.map(|own| own.weight()).sum::<f64>() * if is_first { 2.0 } else { 1.0 }, lane));
    }
    let members = Vec::from_iter(by_rank.into_values().map(|mut lanes| {
        lanes.sort_by(|a, b| b.0.total_cmp(&a.0));
        Vec::from_iter(lanes.into_iter().map(|(_, lane)| lane))
    }));
    let window = view.segment.window;
    let start = members.iter().map(|lanes| view.process(lanes[0]).start).min()?.max(window.from);
    let end =
        members.iter().map(|lanes| view.process(lanes[0]).end.unwrap_or(window.to)).max()?.min(window.to);
    (members.len() > 1 && start < end).then(|| Group {
        kind: GroupKind::Ranks,
        members,
        stretches: vec![(start, end)],
        routine: None,
    })
}

fn teams(view: &View) -> Vec<Group> {
    let team = |master: usize| {
        let (workers, mut stretches): (std::collections::BTreeSet<_>, Vec<_>) =
            view.team_shares(master).unzip();
        stretches.sort_unstable();
        let members = [master].into_iter().chain(workers).map(|lane| vec![lane]).collect();
        (!stretches.is_empty()).then(|| Group {
            kind: GroupKind::Team,
            members,
            stretches: union(stretches.into_iter()),
            routine: None,
        })
    };
    view.threads().filter_map(team).collect()
}

fn workers(view: &View, lanes: impl Iterator<Item = usize>) -> Vec<Group> {
    let mut alike = BTreeMap::<_, Vec<(u64, u64, usize)>>::new();
    for lane in lanes {
        let work = view.samples(lane).filter(holds_up);
        let Some((routine, _)) = heaviest(work.filter_map(|own| Some((own.routine?, own.weight())))) else {
            continue;
        };
        let in_it = || {
            view.samples_with_waits_in(lane, Some(routine))
                .filter(|own| holds_up(own) && own.routine == Some(routine))
        };
        let start = in_it().next().map_or(0, |own| own.sample.time.saturating_sub(own.sample.weight));
        let (process, end) = (view.process(lane), in_it().last().map_or(0, |own| own.sample.time));
        let key = (view.part(lane), process.rank, view.catalog(lane).text(process.command), routine);
        alike.entry(key).or_default().push((start, end, lane));
    }
    let mut groups = Vec::new();
    for ((.., routine), mut all) in alike {
        all.sort_unstable();
        let mut rest = &all[..];
        while let [(start, first_end, _), ..] = *rest {
            // One that starts after the first has ended is of another round.
            let wave =
                rest.split_off(..rest.partition_point(|own| own.0 < first_end).max(1)).unwrap_or_default();
            let end = wave.iter().map(|own| own.1).fold(start, u64::max);
            let members = Vec::from_iter(wave.iter().map(|own| vec![own.2]));
            groups.extend((members.len() > 1).then(|| Group {
                kind: GroupKind::Workers,
                members,
                stretches: vec![(start, end)],
                routine: Some(routine),
            }));
        }
    }
    groups
}
