//! Numbering one program image's messages and collectives, so that a reader can join them with their partners'.
//!
//! Messages with the same communicator, peer and tag match in the order in which they were posted. A request may
//! be posted by one thread and completed by another, so calls are held back until they can be put in order.

use super::receives::Receives;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use taut_recording::{
    self as model, Communicator, CommunicatorId, CommunicatorKind, Needs, Phase, ProcessId, Route, RouteId,
    TransferCall, Way, Writer,
};
use taut_wire::record::{Members, Transfer};
use taut_wire::wrapped::{ANY, Mode, Scope, Step};

const MAX_ROUTES: usize = 1 << 16;
const MAX_REQUESTS: usize = 1 << 20;

struct Queued {
    call: TransferCall,
    transfer: Transfer,
    shares_call: bool,
    is_hidden: bool,
}

struct Numbering {
    id: RouteId,
    next: u64,
    receives: Receives,
}

/// A transfer that has been posted and has not ended.
#[derive(Clone, Copy)]
enum Open {
    Numbered {
        route: RouteId,
        number: u64,
        needs: Needs,
    },
    /// `order` is its place among all that were posted.
    Receive {
        communicator: CommunicatorId,
        peer: i32,
        tag: i32,
        order: u64,
        posted: u64,
    },
}

pub struct Transfers {
    process: ProcessId,
    queued: Vec<Queued>,
    joined: Vec<Members>,
    short_names: FxHashMap<u64, u32>,
    /// A handle has been used again, so some routes are of a communicator that is gone.
    has_dead_routes: bool,
    /// By handle, with its key.
    communicators: FxHashMap<u64, (CommunicatorId, u64)>,
    /// How many have been made with the same members, or from the same parent.
    made: FxHashMap<(u64, u32), u64>,
    routes: FxHashMap<Route, usize>,
    numberings: Vec<Numbering>,
    /// By handle.
    requests: FxHashMap<u64, Open>,
    /// A library gives one handle to all requests that are done at once, so later ones wait in line.
    later_requests: FxHashMap<u64, VecDeque<Open>>,
    open_requests: usize,
    persistent: FxHashMap<u64, (Transfer, CommunicatorId)>,
    posted_receives: u64,
    /// Why numbers can no longer be trusted, if so.
    doubt: Option<&'static str>,
    has_warned: bool,
}

impl Transfers {
    pub fn new(process: ProcessId) -> Self {
        let (queued, communicators, made, routes, requests, open_requests, persistent, posted_receives) =
            Default::default();
        Self {
            process,
            queued,
            joined: Vec::new(),
            short_names: FxHashMap::default(),
            has_dead_routes: false,
            communicators,
            made,
            routes,
            numberings: Vec::new(),
            requests,
            later_requests: FxHashMap::default(),
            open_requests,
            persistent,
            posted_receives,
            doubt: None,
            has_warned: false,
        }
    }

    pub fn note_loss(&mut self) {
        self.doubt.get_or_insert("it lost events");
    }

    pub fn join(&mut self, members: &Members) {
        let name = if members.scope == Scope::MpiWorld { 0 } else { 1 + (members.key % 999_999) as u32 };
        self.short_names.insert(members.handle, name);
        self.joined.push(*members);
    }

    fn define(&mut self, members: &Members, writer: &mut Writer) {
        let parent = self.communicators.get(&members.parent).map(|&(_, key)| key);
        let count = self
            .made
            .entry(parent.map_or((members.key, members.rank), |_| (members.parent, u32::MAX)))
            .or_default();
        *count += 1;
        let key = FxBuildHasher.hash_one((members.key, parent, *count));
        let kind = match members.scope {
            Scope::MpiWorld => CommunicatorKind::MpiWorld,
            Scope::Mpi => CommunicatorKind::Mpi,
            Scope::Nccl => CommunicatorKind::Nccl,
        };
        if members.handle != 0 {
            let Members { rank, size, side, .. } = *members;
            let id = writer.define(Communicator { process: self.process, kind, key, rank, size, side });
            self.has_dead_routes |= self.communicators.insert(members.handle, (id, key)).is_some();
        }
    }

    /// The same on all ranks: 0 for the world, and otherwise a few digits that stand for its members.
    #[inline]
    pub fn short_name(&self, handle: u64) -> Option<u32> {
        self.short_names.get(&handle).copied()
    }

    #[inline(always)]
    pub fn queue(&mut self, call: TransferCall, is_hidden: bool, transfers: &[Transfer]) {
        let queued = |(index, &transfer): (usize, &Transfer)| Queued {
            call,
            transfer,
            shares_call: index > 0,
            is_hidden,
        };
        self.queued.extend(transfers.iter().enumerate().map(queued));
    }

    /// Every call that ended before `horizon` has been queued.
    pub fn write_until(&mut self, horizon: u64, writer: &mut Writer) {
        let mut queued = std::mem::take(&mut self.queued);
        if !queued.is_sorted_by_key(|queued| queued.call.end) {
            queued.sort_by_key(|queued| queued.call.end);
        }
        let (due, mut shares_call) = (queued.partition_point(|queued| queued.call.end < horizon), false);
        let mut joined = std::mem::take(&mut self.joined);
        joined.sort_by_key(|members| std::cmp::Reverse(members.ticks));
        for item in &queued[..if writer.keeps_events() { due } else { 0 }] {
            while let Some(members) = joined.pop_if(|members| members.ticks < item.call.start) {
                self.define(&members, writer);
            }
            shares_call &= item.shares_call;
            if let Some(transfer) = self.take(item, writer) {
                writer.transfer(&model::Transfer { shares_call, ..transfer });
                shares_call = true;
            }
        }
        while let Some(members) = joined.pop_if(|members| members.ticks < horizon) {
            self.define(&members, writer);
        }
        self.joined = joined;
        if let Some(why) = self.doubt.filter(|_| due > 0 && !self.has_warned) {
            self.has_warned = true;
            writer.warn(format!("some messages of a rank are not linked to their partners, since {why}"));
        }
        queued.drain(..due);
        self.queued = queued;
    }

    #[inline(always)]
    fn take(&mut self, item: &Queued, writer: &mut Writer) -> Option<model::Transfer> {
        let (transfer, request) = (&item.transfer, item.transfer.request);
        match transfer.step {
            Step::Failed => {
                self.doubt.get_or_insert("one of its receives failed");
                None
            }
            Step::Start => {
                let &(model, communicator) = self.persistent.get(&request)?;
                self.post(item, &Transfer { mode: Mode::Started, ..model }, communicator, writer)
            }
            Step::Free | Step::Cancelled | Step::Complete => {
                if transfer.step == Step::Free {
                    self.persistent.remove(&request);
                }
                let open = self.take_request(request).filter(|_| self.doubt.is_none())?;
                self.end(item, open, writer)
            }
            _ => {
                let &(communicator, _) = self.communicators.get(&transfer.communicator)?;
                if transfer.mode != Mode::Persistent {
                    return self.post(item, transfer, communicator, writer);
                }
                if self.persistent.len() < MAX_REQUESTS {
                    self.persistent.insert(request, (*transfer, communicator));
                }
                None
            }
        }
    }

    #[inline(always)]
    fn post(
        &mut self,
        item: &Queued,
        transfer: &Transfer,
        communicator: CommunicatorId,
        writer: &mut Writer,
    ) -> Option<model::Transfer> {
        let (Transfer { step, mode, request, peer, tag, bytes, .. }, posted) = (*transfer, item.call.start);
        let (way, needs) = match step {
            Step::Peek | Step::Receive if self.doubt.is_some() => return None,
            Step::Peek => {
                let route = self.route(communicator, Way::Receive { peer: peer as u32, tag }, writer)?;
                return Some(item.as_written(
                    route.id,
                    route.receives.next_number(),
                    Phase::Peek,
                    Needs::Some,
                ));
            }
            Step::Receive => {
                self.posted_receives += 1;
                let order = self.posted_receives;
                let open = Open::Receive { communicator, peer, tag, order, posted };
                if mode != Mode::Started {
                    return self.end(item, open, writer);
                }
                if peer != ANY && tag != ANY {
                    self.route(communicator, Way::Receive { peer: peer as u32, tag }, writer)?
                        .receives
                        .post(order);
                }
                self.add_request(request, open);
                return None;
            }
            Step::Send => (Way::Send { peer: peer as u32, tag }, Needs::Some),
            Step::All => (Way::Collective, Needs::All),
            Step::FromRoot => (Way::Collective, Needs::Root),
            Step::Root => (Way::Collective, Needs::IsRoot),
            _ => (Way::Collective, Needs::Some),
        };
        let is_trusted = self.doubt.is_none();
        let Some(route) = is_trusted.then(|| self.route(communicator, way, writer)).flatten() else {
            let way = (step == Step::Send).then_some(Way::Unnumbered { peer: peer as u32 })?;
            let route = self.route(communicator, way, writer)?.id;
            return Some(model::Transfer { bytes, ..item.as_written(route, 0, Phase::Whole, needs) });
        };
        route.next += 1;
        let (route, number) = (route.id, route.next - 1);
        if mode == Mode::Started {
            self.add_request(request, Open::Numbered { route, number, needs });
        }
        let phase = if mode == Mode::Started { Phase::Post } else { Phase::Whole };
        Some(model::Transfer { bytes, ..item.as_written(route, number, phase, needs) })
    }

    #[inline(always)]
    fn end(&mut self, item: &Queued, open: Open, writer: &mut Writer) -> Option<model::Transfer> {
        let (communicator, peer, tag, order, posted) = match open {
            Open::Numbered { route, number, needs } => {
                return Some(item.as_written(route, number, Phase::End, needs));
            }
            Open::Receive { communicator, peer, tag, order, posted } => {
                (communicator, peer, tag, order, posted)
            }
        };
        let (status, is_wild) = (&item.transfer, peer == ANY || tag == ANY);
        let has_come = !matches!(status.step, Step::Cancelled | Step::Free);
        let (peer, tag) = if is_wild && has_come { (status.peer, status.tag) } else { (peer, tag) };
        let way = (has_come || !is_wild).then_some(Way::Receive { peer: peer as u32, tag })?;
        let route = self.route(communicator, way, writer)?;
        if status.step == Step::Cancelled {
            route.receives.cancel(order);
            return None;
        }
        let (route, number) = (route.id, route.receives.end(order));
        if !has_come {
            // Its message will come at a time that nobody learns.
            writer.transfer(&model::Transfer {
                is_timed: false,
                ..item.as_written(route, number, Phase::Post, Needs::Some)
            });
            return Some(item.as_written(route, number, Phase::End, Needs::Some));
        }
        Some(model::Transfer { posted, ..item.as_written(route, number, Phase::Whole, Needs::Some) })
    }

    #[inline(always)]
    fn route(
        &mut self,
        communicator: CommunicatorId,
        way: Way,
        writer: &mut Writer,
    ) -> Option<&mut Numbering> {
        let route = Route { communicator, way };
        let place = self.routes.get(&route).copied().or_else(|| self.add_route(route, writer))?;
        self.numberings.get_mut(place)
    }

    #[cold]
    fn add_route(&mut self, route: Route, writer: &mut Writer) -> Option<usize> {
        if self.routes.len() >= MAX_ROUTES && std::mem::take(&mut self.has_dead_routes) {
            self.drop_dead_routes();
        }
        if self.routes.len() >= MAX_ROUTES && !matches!(route.way, Way::Unnumbered { .. }) {
            if !std::mem::replace(&mut self.has_warned, true) {
                writer.warn("a rank used over 65,536 pairs of peer and tag; messages with further ones are not linked");
            }
            return None;
        }
        self.routes.insert(route, self.numberings.len());
        self.numberings.push(Numbering { id: writer.define(route), next: 0, receives: Receives::default() });
        Some(self.numberings.len() - 1)
    }

    fn drop_dead_routes(&mut self) {
        let receiving = self.requests.values().filter_map(|open| match open {
            Open::Receive { communicator, .. } => Some(*communicator),
            Open::Numbered { .. } => None,
        });
        let persistent = self.persistent.values().map(|&(_, communicator)| communicator);
        let living: FxHashSet<_> =
            self.communicators.values().map(|&(id, _)| id).chain(receiving).chain(persistent).collect();
        let mut old: Vec<_> = self.numberings.drain(..).map(Some).collect();
        self.routes.retain(|route, place| {
            let kept = old[std::mem::replace(place, self.numberings.len())]
                .take()
                .filter(|_| living.contains(&route.communicator));
            kept.map(|numbering| self.numberings.push(numbering)).is_some()
        });
    }

    #[inline(always)]
    fn add_request(&mut self, handle: u64, open: Open) {
        self.open_requests += 1;
        if self.open_requests > MAX_REQUESTS {
            self.doubt.get_or_insert("it has over a million requests open");
            return;
        }
        if let Some(earlier) = self.requests.insert(handle, open) {
            self.requests.insert(handle, earlier);
            self.later_requests.entry(handle).or_default().push_back(open);
        }
    }

    #[inline(always)]
    fn take_request(&mut self, handle: u64) -> Option<Open> {
        let open = self.requests.remove(&handle)?;
        self.open_requests -= 1;
        if self.open_requests > self.requests.len()
            && let Some(next) = self.later_requests.get_mut(&handle).and_then(VecDeque::pop_front)
        {
            self.requests.insert(handle, next);
        }
        Some(open)
    }
}

impl Queued {
    #[inline(always)]
    fn as_written(&self, route: RouteId, number: u64, phase: Phase, needs: Needs) -> model::Transfer {
        model::Transfer {
            route,
            number,
            phase,
            needs,
            bytes: if phase == Phase::Whole { self.transfer.bytes } else { 0 },
            posted: self.call.start,
            call: self.call,
            shares_call: false,
            is_timed: !self.is_hidden && (self.transfer.mode != Mode::Immediate || phase == Phase::Post),
        }
    }
}
