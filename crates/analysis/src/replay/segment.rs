//! One stretch of a run, in memory: its graph, and what gives its time names.

use super::activity::Activity;
use super::channels::{self, Peers};
use super::cores::{self, Placement};
use super::gather::{self, Contents, Events, Model, Owner};
use super::graph::Graph;
use super::names::Names;
use super::pauses::{self, Pause};
use super::plan::{Dependency, Plan, Point};
use super::polling::Poller;
use super::profiles::Profiles;
use super::{
    barriers, deadlines, inference, lifecycle, lock_holders, locks, messages, overhead, pools, spinning,
    streams, teams, timers, wakeups,
};
use rayon::prelude::*;
use taut_recording::{Error, ProcessId, Recording, SyncOperation, Window};

/// What a segment found out about the recording.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub has_states: bool,
    pub has_gpu_work: bool,
    pub has_launches: bool,
    pub transfers_without_partner: u64,
    pub thinned_calls: u64,
}

pub struct Segment<'a> {
    pub window: Window,
    pub graph: Graph,
    /// By lane.
    pub contents: Vec<Contents>,
    pub processes: Vec<ProcessId>,
    /// By lane, for the lanes of threads, which come first.
    pub placements: Vec<Placement>,
    pub names: Names<'a>,
    pub profiles: Profiles,
    /// By node: the share of its time that is the program's own.
    pub net_shares: Vec<f32>,
    pub evidence: Evidence,
}

impl<'a> Segment<'a> {
    pub fn of(recording: &'a Recording, window: Window, names: Names<'a>) -> Result<Self, Error> {
        let (mut run, mut parts) = gather::gather(recording, window, names)?;
        let mut evidence = evidence_of(&parts);
        let mut collectives = messages::Collectives::default();
        for events in &mut parts {
            for (process, gpu) in std::mem::take(&mut events.gpus) {
                let (kernels, ends) = streams::connect(&mut run, events, gpu);
                kernels
                    .into_iter()
                    .for_each(|kernel| collectives.entry(kernel.launch.lane).or_default().push(kernel));
                events.gpu_ends.insert(process, ends);
            }
        }
        evidence.transfers_without_partner = messages::connect(&mut run, recording, &parts, &collectives)?;
        parts.iter().for_each(|events| super::handovers::connect(&mut run, events));
        let (teams, peers) = (barriers::connect(&mut run, &parts), Peers::of(&parts));
        run.plan.settle();
        let mut last = connect_threads(&mut run, &mut parts, &peers);
        run.plan.settle();
        lock_holders::infer(&mut run);
        pools::connect(&mut run, &parts, &peers, &teams);
        let placements = cores::placements(&parts);
        drop(parts);

        let Model { mut plan, mut contents, mut names } = run;
        let streams = (0..).zip(&plan.lanes).skip(placements.len());
        last.extend(streams.map(|(lane, own)| Point { lane, time: own.end }.known()));
        plan.barrier_at(window.to, &last);
        plan.settle();
        let put_in_order = |lane: &mut Contents| {
            lane.spans.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
            lane.handed.sort_unstable();
        };
        let (mut graph, ()) =
            rayon::join(|| Graph::of(plan), || contents.par_iter_mut().for_each(put_in_order));
        timers::keep_needed(&mut graph);
        teams::adopt_callers(&mut contents, &mut names.tree);
        let net_shares = || overhead::net_shares(&graph, &contents, &names.labels.all, recording);
        let (net_shares, profiles) = rayon::join(net_shares, || Profiles::of(&graph, &contents));
        let process = |lane: &Contents| match (lane.owner, &recording.parts[lane.part as usize].catalog) {
            (Owner::Thread(thread), catalog) => catalog[thread].process,
            (Owner::Stream(track), catalog) => catalog[track].process,
        };
        let processes = contents.iter().map(process).collect();
        Ok(Self { window, graph, contents, processes, placements, names, profiles, net_shares, evidence })
    }

    /// Those that end a stretch of the lane.
    pub fn nodes_of(&self, lane: usize) -> std::ops::Range<usize> {
        let nodes = &self.graph.lanes[lane];
        nodes.start + 1..nodes.end
    }

    /// The place of a lane's program in the names.
    pub fn program(&self, lane: usize) -> usize {
        self.names.program(self.contents[lane].part, self.processes[lane])
    }

    /// The same, and then the place of its build job's file.
    pub fn programs(&self, lane: usize) -> impl Iterator<Item = usize> {
        [self.program(lane)]
            .into_iter()
            .chain(self.names.build_job(self.contents[lane].part, self.processes[lane]))
    }
}

fn evidence_of(parts: &[Events]) -> Evidence {
    let work = || parts.iter().flat_map(|events| events.gpus.values()).flat_map(|gpu| &gpu.work);
    let calls = parts.iter().flat_map(|events| &events.threads).flat_map(|thread| &thread.sync_calls);
    Evidence {
        has_states: parts.iter().any(Events::has_states),
        has_gpu_work: work().next().is_some(),
        has_launches: work().any(|work| work.launch.is_some()),
        transfers_without_partner: 0,
        thinned_calls: calls
            .filter(|call| call.operation == SyncOperation::Thinned)
            .fold(0, |sum, call| call.amount.saturating_add(sum)),
    }
}

/// Adds the waits of threads that no span explains. Returns what the end of the run needs.
fn connect_threads(run: &mut Model, parts: &mut [Events], peers: &Peers) -> Vec<Dependency> {
    let Model { plan, contents, names } = run;
    let mut all = Vec::from_iter(parts.iter_mut().flat_map(|events| pauses::find(plan, contents, events)));
    let (from, mut lock_count) = (plan.window.from, 0);
    let locks_of_parts = Vec::from_iter(parts.iter().map(locks::find));
    parts
        .iter()
        .zip(&locks_of_parts)
        .for_each(|(events, locks)| wakeups::pair_objects(events, locks, &mut all));
    channels::pair(parts, peers, &mut all, from);
    for events in &*parts {
        events.lanes().for_each(|lane| all[lane as usize].sort_by_key(|pause| (pause.start, pause.end)));
        wakeups::pair_children(events, &mut all, from);
        for lane in events.lanes() {
            let (own, place, period_ns) =
                (&mut all[lane as usize], lane as usize, events.catalog.run.sample_period_ns);
            own.sort_by_key(|pause| (pause.start, pause.end));
            spinning::add_pauses(own, &mut contents[place], &plan.lanes[place], &names.tree, period_ns);
            pauses::put_in_order(own, plan, lane);
        }
    }
    // The critical sections are waits too, so they join the plan only after the inference that searches it.
    let mut sections = Plan {
        window: plan.window,
        lanes: plan.lanes.iter().map(|_| Default::default()).collect(),
        ..Plan::default()
    };
    let mut activities = Vec::new();
    for (events, locks) in parts.iter().zip(&locks_of_parts) {
        locks::connect(&mut sections, events, locks, &mut all, &mut lock_count);
        wakeups::pair_polls(events, &mut all);
        let activity = Activity::of(events, contents, &all);
        inference::infer(plan, events, &activity, &mut all[places(events)]);
        events.lanes().for_each(|lane| spinning::connect(&mut all[lane as usize], lane, &activity, events));
        activities.push(activity);
    }
    let meetings = timers::mark(plan, contents, &activities, &mut all);
    let (awaited, mut last) = (awaited(plan, &sections, &all), Vec::new());
    activities.iter().for_each(|activity| merge_polls(plan, contents, activity, &awaited, &mut all));
    meetings.connect(&mut all);
    for activity in &activities {
        last.extend(lifecycle::connect(plan, activity.events, &all[places(activity.events)]));
    }
    plan.sections = sections.sections;
    plan.lanes.iter_mut().zip(sections.lanes).for_each(|(own, other)| own.waits.extend(other.waits));
    last
}

fn places(events: &Events) -> std::ops::Range<usize> {
    events.first_lane as usize..events.lanes().end as usize
}

/// By lane, for the lanes that have timeouts: the times that other lanes are known to wait for, in order.
fn awaited(plan: &Plan, sections: &Plan, all: &[Vec<Pause>]) -> Vec<Option<Vec<u64>>> {
    let mut awaited = Vec::from_iter(all.iter().map(|own| own.iter().any(Pause::is_timeout).then(Vec::new)));
    let causes = all.iter().flatten().filter(|pause| pause.section.is_none()).filter_map(|pause| pause.cause);
    let of_pauses = causes.filter(|cause| !cause.is_inferred).map(|cause| cause.point);
    let of_spans = plan.dependencies.iter().map(|dependency| dependency.point);
    for point in of_pauses.chain(of_spans).chain(locks::releases_after_sleeps(sections, all)) {
        if let Some(Some(times)) = awaited.get_mut(point.lane as usize) {
            times.push(point.time);
        }
    }
    awaited.iter_mut().flatten().for_each(|times| times.sort_unstable());
    awaited
}

fn merge_polls(
    plan: &Plan,
    contents: &[Contents],
    activity: &Activity,
    awaited: &[Option<Vec<u64>>],
    all: &mut [Vec<Pause>],
) {
    let events = activity.events;
    for (lane, awaited) in events.lanes().filter_map(|lane| Some((lane, awaited[lane as usize].as_ref()?))) {
        let (info, thread, place) =
            (&events.catalog[events.thread(lane)], events.of_lane(lane), lane as usize);
        let (end, is_cut_off) = (plan.lanes[place].end, info.end.is_none_or(|end| end > plan.window.to));
        all[place] = Poller { lane, thread, contents: &contents[place], activity, awaited, end, is_cut_off }
            .merge(&all[place]);
        deadlines::connect(&mut all[place], thread, lane, info.start);
    }
}
