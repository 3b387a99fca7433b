//! What calls of MPI, and kernels of NCCL, waited for on other ranks.

use super::gather::{Events, Model};
use super::plan::{Dependency, LaneId, Plan, Point, TimeKind};
use super::streams::Collective;
use crate::job::{Endpoint, Links, Peer};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use taut_recording::{
    Category, CommunicatorKind, Error, Needs, Part, Phase, Recording, Transfer, Way, Window,
};

#[derive(Clone, Copy)]
struct Posting {
    number: u64,
    point: Point,
    is_root: bool,
}

/// The last arrival at a collective, and the root's.
type Arrivals = (Point, Option<Point>);

struct Messages<'a> {
    links: Links<'a>,
    /// By part and route, in the order of their numbers.
    postings: Vec<Vec<Vec<Posting>>>,
    /// By group and number.
    barriers: FxHashMap<(u32, u64), Arrivals>,
    /// By lane: its calls of MPI, in order.
    mpi_calls: Vec<Vec<(u64, u64)>>,
}

/// A lane, and a stretch of it.
type Waiter = (LaneId, (u64, u64));

/// What one part's transfers need.
#[derive(Default)]
struct Found {
    /// Each with its number of `dependencies`.
    calls: Vec<(Waiter, u32)>,
    dependencies: Vec<Dependency>,
    of_kernels: BTreeMap<Waiter, Vec<Dependency>>,
    without_partner: u64,
}

/// By the lane that launched them, in order.
pub type Collectives = FxHashMap<LaneId, Vec<Collective>>;

fn is_queued(transfer: &Transfer, events: &Events) -> bool {
    events.catalog[events.catalog[transfer.route].communicator].kind == CommunicatorKind::Nccl
}

/// What waits for a transfer: its call with any polling before it, or for NCCL the thread's next kernel of NCCL's.
fn waiter(transfer: &Transfer, events: &Events, kernels: &Collectives) -> Option<Waiter> {
    let (call, lane) = (transfer.call, events.lane_of_track(transfer.call.track)?);
    if is_queued(transfer, events) {
        let own = kernels.get(&lane)?;
        let kernel = own.get(own.partition_point(|kernel| kernel.launch.time < call.start))?;
        return Some((kernel.lane, (kernel.start + 1, kernel.end)));
    }
    let polling =
        if transfer.is_timed { &[][..] } else { &events.threads[events.thread(lane).0 as usize].polling };
    let around = polling.get(polling.partition_point(|&(_, end)| end <= call.start));
    Some((lane, (around.map_or(call.start, |&(start, _)| start.min(call.start)), call.end)))
}

/// By route.
fn postings(
    part: &Part,
    events: &Events,
    kernels: &Collectives,
    window: Window,
) -> Result<Vec<Vec<Posting>>, Error> {
    let mut routes = vec![Vec::new(); part.catalog.routes.len()];
    part.transfers_in(window).read(usize::MAX, |transfer| {
        if matches!(transfer.phase, Phase::Post | Phase::Whole)
            && window.clip(transfer.posted, transfer.call.end).is_some()
            && let Some((lane, (start, _))) = waiter(transfer, events, kernels)
        {
            let point =
                Point { lane, time: if is_queued(transfer, events) { start } else { transfer.posted } };
            routes[transfer.route.0 as usize].push(Posting {
                number: transfer.number,
                point,
                is_root: transfer.needs == Needs::IsRoot,
            });
        }
    })?;
    routes.iter_mut().for_each(|route| route.sort_by_key(|posting| posting.number));
    Ok(routes)
}

/// Returns how many transfers have a partner that is not in the recording.
pub fn connect(
    Model { plan, contents, names }: &mut Model,
    recording: &Recording,
    parts: &[Events],
    kernels: &Collectives,
) -> Result<u64, Error> {
    let (window, all) = (plan.window, || recording.parts.par_iter().zip(parts));
    let postings =
        all().map(|(part, events)| postings(part, events, kernels, window)).collect::<Result<_, _>>()?;
    let mpi_calls = contents.iter().map(|lane| {
        let calls = lane.spans.iter().filter(|span| names.labels.all[span.label as usize].1 == Category::Mpi);
        calls.map(|span| (span.start, span.end)).collect()
    });
    let (links, barriers, mpi_calls) = (Links::of(recording), FxHashMap::default(), mpi_calls.collect());
    let mut messages = Messages { links, postings, barriers, mpi_calls };
    (0..messages.links.group_count()).for_each(|group| messages.meet(plan, group));
    let found: Vec<_> =
        all().map(|(part, events)| messages.find(part, events, kernels, window)).collect::<Result<_, _>>()?;
    let without_partner = found.iter().map(|found| found.without_partner).sum();
    for Found { calls, dependencies, of_kernels, .. } in found {
        let mut rest = &dependencies[..];
        for ((lane, stretch), count) in calls {
            let own = rest.split_off(..count as usize).unwrap_or_default();
            if !own.is_empty() || stretch.1 > window.to {
                plan.call(lane, stretch, TimeKind::Communication, own);
            }
        }
        for ((lane, (start, _)), dependencies) in
            of_kernels.into_iter().filter(|(_, dependencies)| !dependencies.is_empty())
        {
            let end = dependencies.iter().map(|dependency| dependency.point.time).fold(start + 1, u64::max);
            plan.wait(lane, (start, end), TimeKind::Communication, 0, dependencies)
                .into_iter()
                .for_each(|wait| wait.then = TimeKind::Communication);
        }
    }
    Ok(without_partner)
}

impl Messages<'_> {
    fn posting(&self, end: Endpoint, number: u64) -> Option<Posting> {
        let all = &self.postings[end.part as usize][end.route as usize];
        let usual = all
            .get(number.wrapping_sub(all.first()?.number) as usize)
            .filter(|posting| posting.number == number);
        usual.or_else(|| all.get(all.binary_search_by_key(&number, |posting| posting.number).ok()?)).copied()
    }

    fn meet(&mut self, plan: &mut Plan, group: u32) {
        let mut by_number = BTreeMap::<u64, (Vec<Dependency>, Option<Point>)>::new();
        for posting in self
            .links
            .members(group)
            .iter()
            .flat_map(|end| &self.postings[end.part as usize][end.route as usize])
        {
            let (arrivals, root) = by_number.entry(posting.number).or_default();
            arrivals.push(posting.point.known());
            *root = root.or(posting.is_root.then_some(posting.point));
        }
        let shared = by_number.into_iter().filter(|(_, (arrivals, _))| arrivals.len() > 1);
        self.barriers.extend(
            shared.map(|(number, (arrivals, root))| ((group, number), (plan.barrier(&arrivals), root))),
        );
    }

    fn find(
        &self,
        part: &Part,
        events: &Events,
        kernels: &Collectives,
        window: Window,
    ) -> Result<Found, Error> {
        let mut found = Found::default();
        part.transfers_in(window).read(usize::MAX, |transfer| {
            let has_ended = transfer.phase != Phase::Post
                && window.clip(transfer.call.start, transfer.call.end).is_some();
            let Some(own @ (_, stretch)) = has_ended.then(|| waiter(transfer, events, kernels)).flatten()
            else {
                return;
            };
            let (end, is_queued) =
                (Endpoint { part: events.part, route: transfer.route.0 }, is_queued(transfer, events));
            found.without_partner += u64::from(self.links.peer(end) == Peer::None);
            let dependency = self.dependency(transfer, end, stretch, is_queued);
            if is_queued {
                return found
                    .of_kernels
                    .entry(own)
                    .or_default()
                    .extend(dependency.filter(|dependency| dependency.point.time < stretch.1));
            }
            match found.calls.last_mut().filter(|(last, _)| *last == own) {
                Some((_, count)) => *count += u32::from(dependency.is_some()),
                None => found.calls.push((own, dependency.is_some().into())),
            }
            found.dependencies.extend(dependency);
        })?;
        Ok(found)
    }

    /// When a thread that is outside MPI at `time` next calls it. Most libraries move a message only inside their calls.
    fn next_progress(&self, lane: LaneId, time: u64) -> Option<Point> {
        let calls = &self.mpi_calls[lane as usize];
        calls
            .get(calls.partition_point(|&(_, end)| end <= time))
            .map(|&(start, _)| Point { lane, time: start })
    }

    /// A send needs its receiver, and a part of a collective the last member, only if it was still there when that came.
    fn dependency(
        &self,
        transfer: &Transfer,
        own: Endpoint,
        (start, end): (u64, u64),
        is_queued: bool,
    ) -> Option<Dependency> {
        let if_awaited = |point: Point| (point.time > start && point.time <= end).then(|| point.inferred());
        match self.links.peer(own) {
            Peer::None => None,
            Peer::Pair(other) => {
                let point = self.posting(other, transfer.number)?.point;
                let is_send = matches!(
                    self.links.recording.parts[own.part as usize].catalog[transfer.route].way,
                    Way::Send { .. }
                );
                let progress = || self.next_progress(point.lane, start).filter(|_| point.time <= start);
                if is_send {
                    if_awaited(point).or_else(|| if_awaited(progress()?))
                } else {
                    Some(point.known())
                }
            }
            Peer::Group(group) => match (transfer.needs, *self.barriers.get(&(group, transfer.number))?) {
                (dependencies, (last, _)) if dependencies == Needs::All || is_queued => Some(last.known()),
                (Needs::Root, (_, Some(root))) => Some(root.known()),
                (_, (last, _)) => if_awaited(last),
            },
        }
    }
}
