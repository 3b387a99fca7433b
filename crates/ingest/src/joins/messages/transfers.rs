//! Numbering one program image's messages and collectives, so that a reader can join them with their partners'.
//!
//! Messages with the same communicator, peer and tag match in the order in which they were posted. A request may
//! be posted by one thread and completed by another, so calls are held back until they can be put in order.

use super::communicators::Communicators;
use super::pending::OpenReceives;
use super::wildcards::Receive;
use super::writer::TransferWriter;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use taut_recording::{
    self as model, CommunicatorId, EventEncoder, Needs, Phase, ProcessId, Route, RouteId, TransferCall, Way,
};
use taut_wire::Ticks;
use taut_wire::record::Transfer;
use taut_wire::wrapped::{TransferMode, TransferStep};

const MAX_REQUESTS: usize = 1 << 20;

struct Queued {
    call: TransferCall,
    transfer: Transfer,
    shares_call: bool,
    is_hidden: bool,
}

/// A transfer that has been posted and has not ended.
#[derive(Clone, Copy)]
enum OpenRequest {
    Numbered { route: RouteId, number: u64, needs: Needs },
    Receive { receive: Receive, posted: u64 },
}

pub struct Transfers {
    pub communicators: Communicators,
    queued: Vec<Queued>,
    writer: TransferWriter,
    /// By handle.
    requests: FxHashMap<u64, OpenRequest>,
    /// A library gives one handle to all requests that are done at once, so later ones wait in line.
    later_requests: FxHashMap<u64, VecDeque<OpenRequest>>,
    open_requests: usize,
    persistent: FxHashMap<u64, (Transfer, CommunicatorId)>,
    posted_receives: u64,
    open_receives: OpenReceives,
    /// Why numbers can no longer be trusted, if so.
    doubt: Option<&'static str>,
    has_warned: bool,
}

impl Transfers {
    pub fn new(process: ProcessId) -> Self {
        let (queued, writer, requests, later_requests, open_requests, persistent, posted_receives) =
            Default::default();
        Self {
            communicators: Communicators::new(process),
            queued,
            writer,
            requests,
            later_requests,
            open_requests,
            persistent,
            posted_receives,
            open_receives: OpenReceives::default(),
            doubt: None,
            has_warned: false,
        }
    }

    pub fn note_loss(&mut self) {
        self.doubt.get_or_insert("it lost events");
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
    pub fn write_until(&mut self, horizon: Ticks, encoder: &mut EventEncoder) {
        let mut queued = std::mem::take(&mut self.queued);
        if !queued.is_sorted_by_key(|queued| queued.call.end) {
            queued.sort_by_key(|queued| queued.call.end);
        }
        let due = queued.partition_point(|queued| Ticks::from_raw(queued.call.end) < horizon);
        for item in &queued[..if encoder.keeps_events() { due } else { 0 }] {
            self.communicators.define_before(Ticks::from_raw(item.call.start), encoder);
            if !item.shares_call {
                self.writer.next_call(encoder);
            }
            self.take(item, encoder);
        }
        self.writer.next_call(encoder);
        if horizon == Ticks::MAX || self.doubt.is_some() {
            self.writer.write_held(0, encoder);
        }
        if self.writer.routes.has_grown() {
            self.shrink_routes();
        }
        self.communicators.define_before(horizon, encoder);
        let unknown =
            self.writer.has_left_out.then_some("it never learnt which message an earlier receive took");
        if let Some(why) = self.doubt.filter(|_| due > 0).or(unknown).filter(|_| !self.has_warned) {
            self.has_warned = true;
            encoder
                .interner
                .warn(format!("some messages of a rank are not linked to their partners, since {why}"));
        }
        queued[..due].last().inspect(|last| self.open_receives.note_transfer(Ticks::from_raw(last.call.end)));
        queued.drain(..due);
        self.queued = queued;
    }

    pub fn write_open_receives(&mut self, quiet_since: Ticks, encoder: &mut EventEncoder) {
        let open = self.requests.values().filter_map(|open| match *open {
            OpenRequest::Receive { receive, .. } => Some(receive),
            OpenRequest::Numbered { .. } => None,
        });
        self.open_receives.write_if_quiet(quiet_since, self.communicators.process, open, encoder);
    }

    #[inline(always)]
    fn take(&mut self, item: &Queued, encoder: &mut EventEncoder) -> Option<()> {
        let (transfer, request) = (&item.transfer, item.transfer.request);
        match transfer.step {
            TransferStep::Failed if transfer.communicator == 0 => {
                self.doubt.get_or_insert("a call failed without saying which of its requests it completed");
            }
            TransferStep::Start => {
                let &(model, communicator) = self.persistent.get(&request)?;
                self.post(item, &Transfer { mode: TransferMode::Started, ..model }, communicator, encoder);
            }
            TransferStep::Free | TransferStep::Cancelled | TransferStep::Complete => {
                if transfer.step == TransferStep::Free {
                    self.persistent.remove(&request);
                }
                let open = self.take_request(request).filter(|_| self.doubt.is_none())?;
                self.end(item, open, encoder);
            }
            _ => {
                let communicator = self.communicators.id(transfer.communicator)?;
                if transfer.mode != TransferMode::Persistent {
                    self.post(item, transfer, communicator, encoder);
                } else if self.persistent.len() < MAX_REQUESTS {
                    self.persistent.insert(request, (*transfer, communicator));
                }
            }
        }
        Some(())
    }

    #[inline(always)]
    fn post(
        &mut self,
        item: &Queued,
        transfer: &Transfer,
        communicator: CommunicatorId,
        encoder: &mut EventEncoder,
    ) {
        let Transfer { step, mode, request, peer, tag, bytes, .. } = *transfer;
        let (way, needs) = match (step, self.doubt) {
            (TransferStep::Send, Some(_)) => (Way::Unnumbered { peer: peer as u32 }, Needs::Some),
            (_, Some(_)) => return,
            (TransferStep::Peek | TransferStep::Receive | TransferStep::Failed, _) => {
                self.posted_receives += 1;
                let receive = Receive { communicator, peer, tag, order: self.posted_receives };
                return self.post_receive(item, transfer, receive, encoder);
            }
            (TransferStep::Send, _) => (Way::Send { peer: peer as u32, tag }, Needs::Some),
            (TransferStep::All, _) => (Way::Collective, Needs::All),
            (TransferStep::FromRoot, _) => (Way::Collective, Needs::Root),
            (TransferStep::Root, _) => (Way::Collective, Needs::IsRoot),
            _ => (Way::Collective, Needs::Some),
        };
        let route = self.writer.routes.get(Route { communicator, way }, encoder);
        let (route, number) = (route.id, route.numbers.end(0));
        let is_open = mode == TransferMode::Started && self.doubt.is_none();
        if is_open {
            self.add_request(request, OpenRequest::Numbered { route, number, needs });
        }
        let written = item.as_written(if is_open { Phase::Post } else { Phase::Whole }, needs);
        self.writer.put(model::Transfer { route, number, bytes, ..written }, None, encoder);
    }

    #[inline(always)]
    fn post_receive(
        &mut self,
        item: &Queued,
        transfer: &Transfer,
        receive: Receive,
        encoder: &mut EventEncoder,
    ) {
        match (transfer.step, transfer.mode) {
            (TransferStep::Failed, _) => self.writer.give_up(&receive),
            (TransferStep::Peek, _) => {
                self.writer.put(item.as_written(Phase::Peek, Needs::Some), Some(receive), encoder)
            }
            (_, TransferMode::Started) => {
                match receive.is_wild() {
                    true => self.writer.open_wildcard(&receive),
                    false => self.writer.routes.get(receive.route(), encoder).numbers.post(receive.order),
                }
                self.add_request(transfer.request, OpenRequest::Receive { receive, posted: item.call.start });
            }
            _ => self.writer.put(item.as_written(Phase::Whole, Needs::Some), Some(receive), encoder),
        }
    }

    #[inline(always)]
    fn end(&mut self, item: &Queued, open: OpenRequest, encoder: &mut EventEncoder) {
        let (mut receive, posted) = match open {
            OpenRequest::Numbered { route, number, needs } => {
                let written = model::Transfer { route, number, ..item.as_written(Phase::End, needs) };
                return self.writer.put(written, None, encoder);
            }
            OpenRequest::Receive { receive, posted } => (receive, posted),
        };
        let Transfer { step, peer, tag, .. } = item.transfer;
        if receive.is_wild() {
            if step == TransferStep::Free {
                return self.writer.give_up(&receive);
            }
            if !self.writer.close_wildcard(&receive) || step == TransferStep::Cancelled {
                return;
            }
            receive = Receive { peer, tag, ..receive };
            self.writer.routes.get(receive.route(), encoder).numbers.post(receive.order);
        }
        let written = match step {
            TransferStep::Cancelled => {
                return self.writer.routes.get(receive.route(), encoder).numbers.cancel(receive.order);
            }
            TransferStep::Free => item.as_written(Phase::End, Needs::Some),
            _ => model::Transfer { posted, ..item.as_written(Phase::Whole, Needs::Some) },
        };
        self.writer.put(written, Some(receive), encoder);
    }

    #[cold]
    fn shrink_routes(&mut self) {
        let open = self.requests.values().chain(self.later_requests.values().flatten());
        let receiving = open.filter_map(|open| match open {
            OpenRequest::Receive { receive, .. } => Some(receive.communicator),
            OpenRequest::Numbered { .. } => None,
        });
        let persistent = self.persistent.values().map(|&(_, communicator)| communicator);
        let used = receiving.chain(persistent).chain(self.writer.held_communicators());
        let living = self.communicators.ids().chain(used).collect();
        self.writer.routes.shrink(&living);
    }

    #[inline(always)]
    fn add_request(&mut self, handle: u64, open: OpenRequest) {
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
    fn take_request(&mut self, handle: u64) -> Option<OpenRequest> {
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
    /// With no route or number yet.
    #[inline(always)]
    fn as_written(&self, phase: Phase, needs: Needs) -> model::Transfer {
        model::Transfer {
            route: RouteId(0),
            number: 0,
            phase,
            needs,
            bytes: if phase == Phase::Whole { self.transfer.bytes } else { 0 },
            posted: self.call.start,
            call: self.call,
            shares_call: false,
            is_timed: !self.is_hidden
                && (self.transfer.mode != TransferMode::Immediate || phase == Phase::Post),
        }
    }
}
