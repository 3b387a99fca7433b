//! What calls of MPI, and kernels of NCCL, waited for on other ranks.

use super::gather::Facts;
use super::plan::{Kind, LaneId, Need, Plan, Point};
use super::streams::Collective;
use crate::job::{End, Link, Links};
use rustc_hash::FxHashMap;
use taut_recording::{CommunicatorKind, Error, Needs, Phase, Recording, Transfer, Way};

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
    meetings: FxHashMap<(u32, u64), Option<Arrivals>>,
}

/// By the lane that launched them, in order.
pub type Collectives = FxHashMap<LaneId, Vec<Collective>>;

/// The stretch that waits for a transfer: its call, or for NCCL the next of its kernels that the thread launched.
fn waiter(transfer: &Transfer, facts: &Facts, kernels: &Collectives) -> Option<(LaneId, (u64, u64))> {
    let (call, lane) = (transfer.call, facts.lane_of_track(transfer.call.track)?);
    if facts.catalog[facts.catalog[transfer.route].communicator].kind == CommunicatorKind::Nccl {
        let own = kernels.get(&lane)?;
        let kernel = own.get(own.partition_point(|kernel| kernel.launch.time < call.start))?;
        return Some((kernel.lane, (kernel.start + 1, kernel.end)));
    }
    let polling = &facts.threads[facts.thread(lane).0 as usize].polling;
    let around = polling.get(polling.partition_point(|&(_, end)| end <= call.start));
    Some((lane, (around.map_or(call.start, |&(start, _)| start.min(call.start)), call.end)))
}

/// Returns how many calls had a partner that is not in the recording.
pub fn connect(
    plan: &mut Plan,
    recording: &Recording,
    parts: &[Facts],
    kernels: &Collectives,
) -> Result<u64, Error> {
    let (mut messages, window) = (
        Messages { links: Links::of(recording), postings: Vec::new(), meetings: FxHashMap::default() },
        plan.window,
    );
    let is_queued = |transfer: &Transfer, facts: &Facts| {
        facts.catalog[facts.catalog[transfer.route].communicator].kind == CommunicatorKind::Nccl
    };
    for (part, facts) in recording.parts.iter().zip(parts) {
        let mut routes = vec![Vec::new(); part.catalog.routes.len()];
        part.transfers().read(usize::MAX, |transfer| {
            if matches!(transfer.phase, Phase::Post | Phase::Whole)
                && transfer.call.end >= window.from
                && transfer.posted <= window.to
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
        messages.postings.push(routes);
    }
    let (mut unknown, mut of_kernels) = (0, std::collections::BTreeMap::<_, Vec<Need>>::new());
    for (part, facts) in recording.parts.iter().zip(parts) {
        let (mut call, mut needs) = (None, Vec::new());
        let end_call = |plan: &mut Plan, call: Option<(LaneId, (u64, u64))>, needs: &mut Vec<Need>| {
            if let Some((lane, stretch)) = call.filter(|(_, (_, end))| !needs.is_empty() || *end > window.to)
            {
                plan.call(lane, stretch, Kind::Communication, needs);
            }
            needs.clear();
        };
        part.transfers().read(usize::MAX, |transfer| {
            let is_inside = window.clip(transfer.call.start, transfer.call.end).is_some();
            let Some(own) =
                waiter(transfer, facts, kernels).filter(|_| is_inside && transfer.phase != Phase::Post)
            else {
                return;
            };
            let end = End { part: facts.part, route: transfer.route.0 };
            unknown += u64::from(messages.links.link(end) == Link::None);
            let need = messages.need(plan, transfer, end, own.1, is_queued(transfer, facts));
            if is_queued(transfer, facts) {
                return of_kernels
                    .entry(own)
                    .or_default()
                    .extend(need.filter(|need| need.point.time < own.1.1));
            }
            if call != Some(own) {
                end_call(plan, call.replace(own), &mut needs);
            }
            needs.extend(need);
        })?;
        end_call(plan, call, &mut needs);
    }
    for ((lane, (start, _)), needs) in of_kernels.into_iter().filter(|(_, needs)| !needs.is_empty()) {
        let end = needs.iter().map(|need| need.point.time).fold(start + 1, u64::max);
        plan.wait(lane, (start, end), Kind::Communication, 0, needs)
            .into_iter()
            .for_each(|wait| wait.then = Kind::Communication);
    }
    Ok(unknown)
}

impl Messages<'_> {
    fn posting(&self, end: End, number: u64) -> Option<Posting> {
        let all = &self.postings[end.part as usize][end.route as usize];
        let usual = all
            .get(number.wrapping_sub(all.first()?.number) as usize)
            .filter(|posting| posting.number == number);
        usual.or_else(|| all.get(all.binary_search_by_key(&number, |posting| posting.number).ok()?)).copied()
    }

    fn arrivals(&mut self, plan: &mut Plan, group: u32, number: u64) -> Option<Arrivals> {
        if let Some(&known) = self.meetings.get(&(group, number)) {
            return known;
        }
        let all =
            Vec::from_iter(self.links.members(group).iter().filter_map(|&end| self.posting(end, number)));
        let root = all.iter().find(|posting| posting.is_root).map(|posting| posting.point);
        let arrivals = (all.len() > 1)
            .then(|| (plan.meeting(&Vec::from_iter(all.iter().map(|posting| posting.point.known()))), root));
        *self.meetings.entry((group, number)).or_insert(arrivals)
    }

    /// A send needs its receiver, and a part of a collective the last member, only if it was still there when that came.
    fn need(
        &mut self,
        plan: &mut Plan,
        transfer: &Transfer,
        own: End,
        (start, end): (u64, u64),
        is_queued: bool,
    ) -> Option<Need> {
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
            Link::Group(group) => match (transfer.needs, self.arrivals(plan, group, transfer.number)?) {
                (needs, (last, _)) if needs == Needs::All || is_queued => Some(last.known()),
                (Needs::Root, (_, Some(root))) => Some(root.known()),
                (_, (last, _)) => if_awaited(last),
            },
        }
    }
}
