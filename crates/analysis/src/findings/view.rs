//! One segment of a run, as the rules see it: lanes, their waits, and the site of each sample.

use super::run::Run;
use crate::intervals::union;
use crate::replay::{Change, NO_PROFILE, Operator, Owner, Sample, Segment};
use crate::sites::{RoutineId, Site, SiteId, Sites, StartUpKind};
use rustc_hash::FxHashMap;
use std::ops::Range;
use taut_recording::{Catalog, Category, ProcessInfo, ThreadId};

pub struct View<'a> {
    pub segment: &'a Segment<'a>,
    pub run: &'a Run<'a>,
    pub sites: &'a Sites,
    /// By lane and sample.
    of_samples: Vec<Vec<SiteId>>,
    /// The same, for the site whose place a sample has in place of its own.
    lent: Vec<Vec<Option<SiteId>>>,
    /// By lane: the thread that it works for, if it has none of the user's code.
    lenders: Vec<Option<usize>>,
    /// By lane: the start-up that all of its samples are.
    start_ups: Vec<Option<StartUpKind>>,
}

/// A sample that stands for work, or for a wait on nothing that was recorded.
#[derive(Clone, Copy)]
pub struct Sited<'a> {
    pub lane: usize,
    /// Among the lane's samples.
    pub index: usize,
    pub sample: &'a Sample,
    pub site: Site,
    /// By its own stack, also where its place is lent.
    pub routine: Option<RoutineId>,
}

impl Sited<'_> {
    pub fn weight(&self) -> f64 {
        self.sample.weight as f64
    }

    /// It is neither waiting nor starting up.
    pub fn is_work(&self) -> bool {
        !self.sample.is_blocked && !self.site.is_spinning && self.site.start_up.is_none()
    }
}

/// Call it before [`View::new`].
pub fn add_sites(segment: &Segment, run: &Run, sites: &mut Sites) {
    for lane in &segment.contents {
        let stacks = lane.samples.iter().map(|sample| sample.source).chain(lane.launched.keys().copied());
        stacks
            .chain(lane.operators.0.iter().filter_map(|own| own.forward))
            .for_each(|stack| _ = sites.add(lane.part, stack, run.catalog(lane.part)));
    }
}

impl<'a> View<'a> {
    pub fn new(segment: &'a Segment<'a>, run: &'a Run<'a>, sites: &'a Sites) -> Self {
        let lanes = segment.contents.iter();
        let of_samples =
            lanes.map(|lane| lane.samples.iter().map(|sample| sites.of(lane.part, sample.source)).collect());
        // The backward pass goes by the line of its forward operator.
        let lent = segment.contents.iter().map(|lane| {
            let forward =
                |sample: &Sample| Some(sites.of(lane.part, lane.operators.at(sample.time)?.forward?));
            lane.samples
                .iter()
                .map(|sample| forward(sample).filter(|&id| sites[id].is_users && !sample.is_blocked))
                .collect()
        });
        let lenders = vec![None; segment.contents.len()];
        let start_ups = segment.contents.iter().zip(&segment.processes).map(|(lane, &process)| {
            let job = run.build_job(lane.part, process).filter(|job| job.is_just_in_time && job.is_compiling);
            job.map(|_| StartUpKind::Compiling)
        });
        let mut view = Self {
            segment,
            run,
            sites,
            of_samples: of_samples.collect(),
            lent: lent.collect(),
            lenders,
            start_ups: start_ups.collect(),
        };
        view.lend_sites();
        view
    }

    /// A library's threads and worker processes have none of the user's code on their stacks. They work for the call
    /// that the user's thread is in at that moment.
    fn lend_sites(&mut self) {
        let segment = self.segment;
        let process = |lane: usize| (segment.contents[lane].part, segment.processes[lane]);
        let mut lenders = FxHashMap::<_, (usize, usize)>::default();
        for lane in self.threads() {
            let own = (
                self.all_samples(lane).filter(|own| own.site.is_users && own.site.call.is_some()).count(),
                lane,
            );
            lenders.entry(process(lane)).and_modify(|best| *best = own.max(*best)).or_insert(own);
        }
        let lender = |key| lenders.get(&key).filter(|(count, _)| *count > 0).map(|&(_, lane)| lane);
        let of_parent = |lane: usize| {
            lender((self.part(lane), self.process(lane).parent?))
                .filter(|_| self.process(lane).rank.is_none())
        };
        let pairs = Vec::from_iter(
            self.threads()
                .filter_map(|lane| Some((lane, lender(process(lane)).or_else(|| of_parent(lane))?))),
        );
        for (lane, lender) in pairs.into_iter().filter(|(lane, lender)| lane != lender) {
            let times = &self.segment.contents[lender].samples;
            let borrow = |own: Sited| {
                let index = times.partition_point(|sample| sample.time < own.sample.time);
                let caller = (index < times.len()).then(|| self.sited(lender, index).site)?;
                // XLA compiles on many threads, while its caller waits.
                let is_for_caller = caller
                    .start_up
                    .is_none_or(|kind| kind == StartUpKind::Compiling && times[index].is_blocked);
                (caller.is_users && caller.call.is_some() && is_for_caller).then_some((
                    own.index,
                    self.lent[lender][index].unwrap_or(self.of_samples[lender][index]),
                ))
            };
            let lent = Vec::from_iter(
                self.all_samples(lane).filter(|own| own.is_work() && !own.site.is_users).filter_map(borrow),
            );
            self.lenders[lane] =
                Some(lender).filter(|&lender| process(lender) == process(lane) && !lent.is_empty());
            lent.into_iter().for_each(|(index, site)| self.lent[lane][index] = Some(site));
        }
    }

    /// The optimizer's many small operators are left to count as its one call.
    pub fn operator_of(&self, own: &Sited) -> Option<&'a Operator> {
        self.operator_at(own.lane, own.sample.time).filter(|_| !own.site.is_optimizer)
    }

    /// The outermost operator that a thread is in, or that it works for.
    pub fn operator_at(&self, lane: usize, time: u64) -> Option<&'a Operator> {
        let at = |lane: usize| self.segment.contents[lane].operators.at(time);
        self.lenders[lane].and_then(at).or_else(|| at(lane))
    }

    pub fn label(&self, label: u32) -> &'a str {
        &self.segment.names.labels.all[label as usize].0
    }

    /// By label: whether it is a span of that category with such a name.
    pub fn labels_where(&self, category: Category, is_wanted: impl Fn(&str) -> bool) -> Vec<bool> {
        self.segment.names.labels.all.iter().map(|(name, own)| *own == category && is_wanted(name)).collect()
    }

    /// When a lane is in spans with the chosen labels. In order.
    pub fn stretches_of(&self, lane: usize, chosen: &[bool]) -> Vec<(u64, u64)> {
        let spans = self.segment.contents[lane].spans.iter().filter(|span| chosen[span.label as usize]);
        let mut all = Vec::from_iter(spans.filter_map(|span| self.segment.window.clip(span.start, span.end)));
        all.sort_unstable();
        union(all.into_iter())
    }

    /// The kernels and copies that a thread launched: when, and the label and the stretch of each.
    pub fn launches(&self, lane: usize) -> impl Iterator<Item = (u64, u32, (u64, u64))> + use<'a> {
        let (contents, streams) = (&self.segment.contents, self.streams());
        let handed =
            contents[lane].handed.iter().filter(move |&&(_, other, _)| streams.contains(&(other as usize)));
        handed.filter_map(move |&(time, other, stretch)| {
            let spans = &contents[other as usize].spans;
            // The stretch that was handed over starts when the stream fell idle.
            let span = spans.get(spans.partition_point(|span| span.end < stretch.1))?;
            Some((time, span.label, (span.start, span.end)))
        })
    }

    /// The lanes of threads, which come before those of streams.
    pub fn threads(&self) -> Range<usize> {
        0..self.segment.placements.len()
    }

    pub fn streams(&self) -> Range<usize> {
        self.segment.placements.len()..self.segment.contents.len()
    }

    pub fn part(&self, lane: usize) -> u32 {
        self.segment.contents[lane].part
    }

    pub fn catalog(&self, lane: usize) -> &'a Catalog {
        self.run.catalog(self.part(lane))
    }

    pub fn process(&self, lane: usize) -> &'a ProcessInfo {
        &self.catalog(lane)[self.segment.processes[lane]]
    }

    pub fn thread(&self, lane: usize) -> Option<ThreadId> {
        if let Owner::Thread(thread) = self.segment.contents[lane].owner { Some(thread) } else { None }
    }

    /// By its own stacks, whatever is lent to it.
    pub fn has_users_code(&self, lane: usize) -> bool {
        self.of_samples[lane].iter().any(|&site| self.sites[site].is_users)
    }

    pub fn is_compiling(&self, lane: usize) -> bool {
        self.run.build_job(self.part(lane), self.segment.processes[lane]).is_some_and(|job| job.is_compiling)
    }

    /// How many cores a thread may use, or 1 if that is not known.
    pub fn cores(&self, lane: usize) -> usize {
        self.segment.placements[lane].count.unwrap_or(1) as usize
    }

    /// Each worker's share of each OpenMP region that the lane started.
    pub fn team_shares(&self, master: usize) -> impl Iterator<Item = (usize, (u64, u64))> + use<'a> {
        let (handed, threads) = (&self.segment.contents[master].handed, self.threads());
        handed
            .iter()
            .map(|&(_, lane, stretch)| (lane as usize, stretch))
            .filter(move |(lane, _)| threads.contains(lane))
    }

    pub fn length(&self, node: usize) -> f64 {
        let (start, end) = self.segment.graph.stretch(node);
        (end - start) as f64
    }

    fn sited(&self, lane: usize, index: usize) -> Sited<'a> {
        let sample = &self.segment.contents[lane].samples[index];
        let own = self.sites[self.of_samples[lane][index]];
        let own = Site { start_up: self.start_ups[lane].or(own.start_up), ..own };
        let lent = |Site { place, call, caller, start_up, .. }| Site {
            place,
            call,
            caller,
            start_up: own.start_up.or(start_up),
            is_users: true,
            ..own
        };
        let site = self.lent[lane][index].map_or(own, |id| lent(self.sites[id]));
        Sited { lane, index, sample, site, routine: own.routine() }
    }

    /// Also those that fell in a wait for another thread.
    pub fn all_samples(&self, lane: usize) -> impl Iterator<Item = Sited<'a>> {
        (0..self.of_samples[lane].len()).map(move |index| self.sited(lane, index))
    }

    pub fn samples(&self, lane: usize) -> impl Iterator<Item = Sited<'a>> {
        self.samples_with_waits_in(lane, None)
    }

    /// Also the waits in that function, of which the replay may take some for polling.
    pub fn samples_with_waits_in(
        &self,
        lane: usize,
        routine: Option<RoutineId>,
    ) -> impl Iterator<Item = Sited<'a>> {
        let profiles = &self.segment.profiles.of_samples[lane];
        let is_wait_there =
            move |own: &Sited| own.sample.is_blocked && routine.is_some() && own.routine == routine;
        self.all_samples(lane).filter(move |own| profiles[own.index] != NO_PROFILE || is_wait_there(own))
    }

    fn places_in(&self, lane: usize, (start, end): (u64, u64)) -> Range<usize> {
        let before = |time| self.segment.contents[lane].samples.partition_point(|sample| sample.time <= time);
        before(start)..before(end)
    }

    /// Of any kind. The sample of a wait lies at its end.
    pub fn samples_in(&self, lane: usize, stretch: (u64, u64)) -> impl Iterator<Item = Sited<'a>> {
        self.places_in(lane, stretch).map(move |index| self.sited(lane, index))
    }

    /// Where a thread was during a wait.
    pub fn wait_site(&self, lane: usize, node: usize) -> Option<Site> {
        let known =
            self.samples_in(lane, self.segment.graph.stretch(node)).filter(|own| own.site != Site::default());
        known.max_by_key(|own| own.sample.weight).map(|own| own.site)
    }

    /// The time that each sample stands for is multiplied by its factor.
    pub fn change(&self, factor: impl Fn(Sited) -> f64) -> Change {
        Change::of_samples(self.segment, |lane, index| factor(self.sited(lane, index)))
    }

    /// The chosen samples take no time.
    pub fn without(&self, is_chosen: impl Fn(Sited) -> bool) -> Change {
        self.change(|own| if is_chosen(own) { 0.0 } else { 1.0 })
    }
}
