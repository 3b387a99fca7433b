//! One segment of a run, as the rules see it: lanes, their waits, and the site of each sample.

use super::run::Run;
use crate::replay::{Change, NO_PROFILE, Owner, Sample, Segment};
use crate::sites::{Site, SiteId, Sites};
use std::ops::Range;
use taut_recording::{Catalog, ProcessInfo, ThreadId};

pub struct View<'a> {
    pub segment: &'a Segment<'a>,
    pub run: &'a Run<'a>,
    pub sites: &'a Sites,
    /// By lane and sample.
    of_samples: Vec<Vec<SiteId>>,
}

/// A sample that stands for work, or for a wait on nothing that was recorded.
#[derive(Clone, Copy)]
pub struct Sited<'a> {
    pub lane: usize,
    /// Among the lane's samples.
    pub index: usize,
    pub sample: &'a Sample,
    pub site: Site,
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
        stacks.for_each(|stack| _ = sites.add(lane.part, stack, run.catalog(lane.part)));
    }
}

impl<'a> View<'a> {
    pub fn new(segment: &'a Segment<'a>, run: &'a Run<'a>, sites: &'a Sites) -> Self {
        let lanes = segment.contents.iter();
        let of_samples =
            lanes.map(|lane| lane.samples.iter().map(|sample| sites.of(lane.part, sample.source)).collect());
        let mut view = Self { segment, run, sites, of_samples: of_samples.collect() };
        view.threads().for_each(|lane| view.lend_sites_to_team(lane));
        view
    }

    /// A library's OpenMP workers do the work of the user's line that started their team.
    fn lend_sites_to_team(&mut self, master: usize) {
        let (segment, shares) = (self.segment, Vec::from_iter(self.team_shares(master)));
        let own =
            self.samples(master).filter(|own| own.site.is_users && own.site.call.is_some() && own.is_work());
        let own = Vec::from_iter(
            own.take_while(|_| !shares.is_empty())
                .map(|own| (own.sample.time, self.of_samples[master][own.index])),
        );
        for (worker, stretch) in shares {
            for index in self.places_in(worker, stretch) {
                let (site, time) = (
                    self.sites[self.of_samples[worker][index]],
                    segment.contents[worker].samples[index].time,
                );
                let next = own.partition_point(|&(at, _)| at < time);
                let nearest =
                    own[next.saturating_sub(1)..].iter().take(2).min_by_key(|(at, _)| at.abs_diff(time));
                if let Some(&(_, lent)) = nearest.filter(|_| !site.is_users && !site.is_spinning) {
                    self.of_samples[worker][index] = lent;
                }
            }
        }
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
        Sited { lane, index, sample, site: self.sites[self.of_samples[lane][index]] }
    }

    /// Also those that fell in a wait for another thread.
    pub fn all_samples(&self, lane: usize) -> impl Iterator<Item = Sited<'a>> {
        (0..self.of_samples[lane].len()).map(move |index| self.sited(lane, index))
    }

    pub fn samples(&self, lane: usize) -> impl Iterator<Item = Sited<'a>> {
        let profiles = &self.segment.profiles.of_samples[lane];
        self.all_samples(lane).filter(|own| profiles[own.index] != NO_PROFILE)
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
