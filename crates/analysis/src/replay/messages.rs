//! What calls of MPI, and kernels of NCCL, waited for on other ranks.

use super::gather::Facts;
use super::plan::{Kind, LaneId, Need, Plan, Point};
use super::streams::Collective;
use crate::job::{End, Link, Links};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use taut_recording::{CommunicatorKind, Error, Needs, Part, Phase, Recording, Transfer, Way, Window};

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
    meetings: FxHashMap<(u32, u64), Arrivals>,
}

/// A lane, and a stretch of it.
type Waiter = (LaneId, (u64, u64));

/// What one part's transfers need.
#[derive(Default)]
struct Found {
    /// Each with its number of `needs`.
    calls: Vec<(Waiter, u32)>,
    needs: Vec<Need>,
    of_kernels: BTreeMap<Waiter, Vec<Need>>,
    without_partner: u64,
}

/// By the lane that launched them, in order.
pub type Collectives = FxHashMap<LaneId, Vec<Collective>>;

fn is_queued(transfer: &Transfer, facts: &Facts) -> bool {
    facts.catalog[facts.catalog[transfer.route].communicator].kind == CommunicatorKind::Nccl
}

/// What waits for a transfer: its call with any polling before it, or for NCCL the thread's next kernel of NCCL's.
fn waiter(transfer: &Transfer, facts: &Facts, kernels: &Collectives) -> Option<Waiter> {
    let (call, lane) = (transfer.call, facts.lane_of_track(transfer.call.track)?);
    if is_queued(transfer, facts) {
        let own = kernels.get(&lane)?;
        let kernel = own.get(own.partition_point(|kernel| kernel.launch.time < call.start))?;
        return Some((kernel.lane, (kernel.start + 1, kernel.end)));
    }
    let polling =
        if transfer.is_timed { &[][..] } else { &facts.threads[facts.thread(lane).0 as usize].polling };
    let around = polling.get(polling.partition_point(|&(_, end)| end <= call.start));
    Some((lane, (around.map_or(call.start, |&(start, _)| start.min(call.start)), call.end)))
}

/// By route.
fn postings(
    part: &Part,
    facts: &Facts,
    kernels: &Collectives,
    window: Window,
) -> Result<Vec<Vec<Posting>>, Error> {
    let mut routes = vec![Vec::new(); part.catalog.routes.len()];
    part.transfers_in(window).read(usize::MAX, |transfer| {
        if matches!(transfer.phase, Phase::Post | Phase::Whole)
            && window.clip(transfer.posted, transfer.call.end).is_some()
            && let Some((lane, (start, _))) = waiter(transfer, facts, kernels)
        {
            let point =
                Point { lane, time: if is_queued(transfer, facts) { start } else { transfer.posted } };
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
    plan: &mut Plan,
    recording: &Recording,
    parts: &[Facts],
    kernels: &Collectives,
) -> Result<u64, Error> {
    let (window, all) = (plan.window, || recording.parts.par_iter().zip(parts));
    let postings =
        all().map(|(part, facts)| postings(part, facts, kernels, window)).collect::<Result<_, _>>()?;
    let mut messages = Messages { links: Links::of(recording), postings, meetings: FxHashMap::default() };
    (0..messages.links.group_count()).for_each(|group| messages.meet(plan, group));
    let found: Vec<_> =
        all().map(|(part, facts)| messages.find(part, facts, kernels, window)).collect::<Result<_, _>>()?;
    let without_partner = found.iter().map(|found| found.without_partner).sum();
    for Found { calls, needs, of_kernels, .. } in found {
        let mut rest = &needs[..];
        for ((lane, stretch), count) in calls {
            let own = rest.split_off(..count as usize).unwrap_or_default();
            if !own.is_empty() || stretch.1 > window.to {
                plan.call(lane, stretch, Kind::Communication, own);
            }
        }
        for ((lane, (start, _)), needs) in of_kernels.into_iter().filter(|(_, needs)| !needs.is_empty()) {
            let end = needs.iter().map(|need| need.point.time).fold(start + 1, u64::max);
            plan.wait(lane, (start, end), Kind::Communication, 0, needs)
                .into_iter()
                .for_each(|wait| wait.then = Kind::Communication);
        }
    }
    Ok(without_partner)
}

impl Messages<'_> {
    fn posting(&self, end: End, number: u64) -> Option<Posting> {
        let all = &self.postings[end.part as usize][end.route as usize];
        let usual = all
            .get(number.wrapping_sub(all.first()?.number) as usize)
            .filter(|posting| posting.number == number);
        usual.or_else(|| all.get(all.binary_search_by_key(&number, |posting| posting.number).ok()?)).copied()
    }

    fn meet(&mut self, plan: &mut Plan, group: u32) {
        let mut by_number = BTreeMap::<u64, (Vec<Need>, Option<Point>)>::new();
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
        self.meetings.extend(
            shared.map(|(number, (arrivals, root))| ((group, number), (plan.meeting(&arrivals), root))),
        );
    }

    fn find(
        &self,
        part: &Part,
        facts: &Facts,
        kernels: &Collectives,
        window: Window,
    ) -> Result<Found, Error> {
        let mut found = Found::default();
        part.transfers_in(window).read(usize::MAX, |transfer| {
            let has_ended = transfer.phase != Phase::Post
                && window.clip(transfer.call.start, transfer.call.end).is_some();
            let Some(own @ (_, stretch)) = has_ended.then(|| waiter(transfer, facts, kernels)).flatten()
            else {
                return;
            };
            let (end, is_queued) =
                (End { part: facts.part, route: transfer.route.0 }, is_queued(transfer, facts));
            found.without_partner += u64::from(self.links.link(end) == Link::None);
            let need = self.need(transfer, end, stretch, is_queued);
            if is_queued {
                return found
                    .of_kernels
                    .entry(own)
                    .or_default()
                    .extend(need.filter(|need| need.point.time < stretch.1));
            }
            match found.calls.last_mut().filter(|(last, _)| *last == own) {
                Some((_, count)) => *count += u32::from(need.is_some()),
                None => found.calls.push((own, need.is_some().into())),
            }
            found.needs.extend(need);
        })?;
        Ok(found)
    }

    /// A send needs its receiver, and a part of a collective the last member, only if it was still there when that came.
    fn need(&self, transfer: &Transfer, own: End, (start, end): (u64, u64), is_queued: bool) -> Option<Need> {
        let if_awaited = |point: Point| (point.time > start && point.time <= end).then(|| point.inferred());
        match self.links.link(own) {
            Link::None => None,
            Link::Pair(other) => {
                let point = self.posting(other, transfer.number)?.point;
                let is_send = matches!(
                    self.links.recording.parts[own.part as usize].catalog[transfer.route].way,
                    Way::Send { .. }
                );
                if is_send { if_awaited(point) } else { Some(point.known()) }
            }
            Link::Group(group) => match (transfer.needs, *self.meetings.get(&(group, transfer.number))?) {
                (needs, (last, _)) if needs == Needs::All || is_queued => Some(last.known()),
                (Needs::Root, (_, Some(root))) => Some(root.known()),
                (_, (last, _)) => if_awaited(last),
            },
        }
    }
}
