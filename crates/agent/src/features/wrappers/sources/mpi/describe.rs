//! Telling the collector what a call moved, from its arguments and statuses.

use super::library::{Abi, Failure, Handle, ask};
use super::roles::{Amount, MpiRole, Origin};
use super::{Arguments, communicators};
use crate::features::wrappers::span::Span;
use crate::ring::arena;
use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use taut_wire::record::{NewCommunicator, Transfer};
use taut_wire::wrapped::{ANY, Attribute, BlockingCall, BlockingKind, TransferMode, TransferStep};

/// A program that uses only sessions has no world to find a communicator's members in.
static HAS_WORLD: AtomicBool = AtomicBool::new(false);

pub struct MpiCall<'a> {
    pub abi: &'a Abi,
    pub arguments: &'a mut Arguments,
    pub is_large: bool,
    pub span: Span,
}

// Each unsafe method needs the arguments to be those of a function with the role that it is given.
impl MpiCall<'_> {
    #[inline(always)]
    pub unsafe fn describe(&self, role: &MpiRole) {
        let (abi, arguments) = (self.abi, &*self.arguments);
        // SAFETY: the caller's promise.
        unsafe {
            match *role {
                MpiRole::Plain | MpiRole::Abort | MpiRole::Free | MpiRole::Complete { .. } => {}
                MpiRole::Send(mode) => self.send(mode, 5),
                MpiRole::Receive(mode) => self.receive(TransferStep::Receive, mode, 5, 6),
                MpiRole::Exchange { mode, communicator } => {
                    // One request stands for both the send and the receive, and its completion is reported for the
                    // receive.
                    self.send(
                        if mode == TransferMode::Blocking { mode } else { TransferMode::Immediate },
                        communicator,
                    );
                    self.receive(TransferStep::Receive, mode, communicator, communicator + 1);
                }
                MpiRole::Probe { flag: Some(flag), .. } if arguments.item::<c_int>(flag, 0) == 0 => {}
                MpiRole::Probe { step, flag, status } => self.receive(
                    step,
                    flag.map_or(TransferMode::Blocking, |_| TransferMode::Immediate),
                    2,
                    status,
                ),
                MpiRole::Start => self.send_request_step(TransferStep::Start, 0, 0),
                MpiRole::StartAll => (0..arguments.int(0) as usize)
                    .for_each(|index| self.send_request_step(TransferStep::Start, 1, index)),
                MpiRole::Collective { .. } => self.collective(role),
                MpiRole::Moves { count, target } => {
                    self.span.note(Attribute::Bytes, self.bytes(self.count(count), self.handle(count + 1)));
                    let target = target.map(|target| arguments.int(target)).filter(|&target| target >= 0);
                    target.inspect(|&target| self.span.note(Attribute::Peer, target as u64));
                }
                MpiRole::Init => {
                    HAS_WORLD.store(true, Relaxed);
                    for handle in [abi.world, abi.own] {
                        self.span.send(&communicators::members(abi, handle, handle, 0));
                    }
                }
                MpiRole::Finalize => self.send_joined(abi.world),
                MpiRole::Creates { made, origin } => {
                    self.send_created(abi.handle_in(arguments.word(made), 0), origin)
                }
            }
        }
    }

    /// It reads no memory and asks the library nothing, so it is safe before the library has checked the arguments.
    #[inline(always)]
    pub fn blocking_call(&self, role: &MpiRole) -> BlockingCall {
        use TransferMode::Blocking;
        let on =
            |kind, place| BlockingCall { kind, communicator: self.handle(place) as u64, peer: ANY, tag: ANY };
        let message = |kind, place| {
            let [peer, tag] = [place - 2, place - 1].map(|place| self.arguments.int(place).max(ANY));
            BlockingCall { peer, tag, ..on(kind, place) }
        };
        match *role {
            MpiRole::Send(Blocking) => message(BlockingKind::Send, 5),
            MpiRole::Receive(Blocking) => message(BlockingKind::Receive, 5),
            MpiRole::Exchange { mode: Blocking, communicator } => {
                message(BlockingKind::Receive, communicator)
            }
            MpiRole::Probe { flag: None, .. } => message(BlockingKind::Receive, 2),
            MpiRole::Collective { mode: Blocking, communicator, .. } => {
                on(BlockingKind::Collective, communicator)
            }
            MpiRole::Creates { origin: Origin::Parent | Origin::Bridge, .. } => {
                on(BlockingKind::Collective, 0)
            }
            MpiRole::Finalize => {
                BlockingCall { communicator: self.abi.world as u64, ..on(BlockingKind::Collective, 0) }
            }
            _ => BlockingCall::default(),
        }
    }

    #[inline(always)]
    fn handle(&self, place: u8) -> Handle {
        self.abi.handle(self.arguments.word(place))
    }

    #[inline(always)]
    fn count(&self, place: u8) -> u64 {
        if self.is_large { self.arguments.word(place) as u64 } else { self.arguments.int(place) as u64 }
    }

    unsafe fn count_in(&self, place: u8, index: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_large {
                self.arguments.item(place, index)
            } else {
                self.arguments.item::<u32>(place, index).into()
            }
        }
    }

    /// With a count of 0 the type need not be valid.
    #[inline(always)]
    unsafe fn bytes(&self, count: u64, datatype: Handle) -> u64 {
        // SAFETY: the caller's promise.
        if count == 0 { 0 } else { count.wrapping_mul(unsafe { ask(self.abi.type_size, datatype) } as u64) }
    }

    /// `result` is the place of the request, in a mode that has one.
    #[inline(always)]
    unsafe fn transfer(
        &self,
        step: TransferStep,
        mode: TransferMode,
        communicator: u8,
        result: u8,
    ) -> Transfer {
        let has_request = matches!(mode, TransferMode::Started | TransferMode::Persistent);
        // SAFETY: the caller's promise.
        let request =
            unsafe { if has_request { self.abi.handle_in(self.arguments.word(result), 0) } else { 0 } };
        let (communicator, request) = (self.handle(communicator) as u64, request as u64);
        Transfer { step, mode, communicator, request, peer: ANY, tag: ANY, bytes: 0 }
    }

    /// Every send starts with its buffer, count, type, peer and tag.
    #[inline(always)]
    unsafe fn send(&self, mode: TransferMode, communicator: u8) {
        let (peer, tag) = (self.arguments.int(3), self.arguments.int(4));
        if peer >= 0 {
            // SAFETY: the caller's promise.
            unsafe {
                let bytes = self.bytes(self.count(1), self.handle(2));
                self.span.send(&Transfer {
                    peer,
                    tag,
                    bytes,
                    ..self.transfer(TransferStep::Send, mode, communicator, 6)
                });
            }
        }
    }

    /// The peer and the tag come just before the communicator. `result` is the place of the status or the request.
    #[inline(always)]
    unsafe fn receive(&self, step: TransferStep, mode: TransferMode, communicator: u8, result: u8) {
        let (peer, tag) = (self.arguments.int(communicator - 2), self.arguments.int(communicator - 1));
        if peer == self.abi.no_process {
            return;
        }
        // SAFETY: the caller's promise.
        unsafe {
            let transfer = self.transfer(step, mode, communicator, result);
            self.span.send(&if matches!(mode, TransferMode::Started | TransferMode::Persistent) {
                Transfer { peer: peer.max(ANY), tag: tag.max(ANY), ..transfer }
            } else {
                let status = self.abi.status_in(self.arguments.word(result), 0);
                // Not every library fills in the status of a message that was truncated.
                let (peer, tag) = if peer | tag < 0 { (status.source, status.tag) } else { (peer, tag) };
                Transfer { peer, tag, bytes: status.bytes, ..transfer }
            });
        }
    }

    pub unsafe fn send_request_step(&self, step: TransferStep, place: u8, index: usize) {
        // SAFETY: the caller's promise.
        let request = unsafe { self.abi.handle_in(self.arguments.word(place), index) } as u64;
        self.span.send(&Transfer { step, mode: TransferMode::Immediate, request, ..Transfer::default() });
    }

    #[cold]
    pub fn has_received_anyway(&self, role: &MpiRole, error: c_int) -> bool {
        let failure = role.receiving_communicator().map(|_| self.abi.failure(error));
        if !matches!(failure, None | Some(Failure::Truncated | Failure::Refused)) {
            self.send_failure(role);
        }
        failure == Some(Failure::Truncated)
    }

    /// Says which messages the call may have received unseen, if any.
    #[cold]
    pub fn send_failure(&self, role: &MpiRole) {
        let anything = Transfer { step: TransferStep::Failed, ..Transfer::default() };
        if let Some(place) = role.receiving_communicator() {
            let [peer, tag] = [place - 2, place - 1].map(|place| self.arguments.int(place).max(ANY));
            self.span.send(&Transfer { communicator: self.handle(place) as u64, peer, tag, ..anything });
        } else if let MpiRole::Complete { .. } = role {
            self.span.send(&anything);
        }
    }

    /// All members take part, so the call may wait for a late member.
    fn send_joined(&self, communicator: Handle) {
        let communicator = communicator as u64;
        self.span.send(&Transfer {
            step: TransferStep::Some,
            communicator,
            peer: ANY,
            tag: ANY,
            ..Transfer::default()
        });
    }

    unsafe fn send_created(&self, made: Handle, origin: Origin) {
        let first = self.handle(0);
        if matches!(origin, Origin::Parent | Origin::Bridge) {
            self.send_joined(first);
        }
        let parent = if matches!(origin, Origin::Parent | Origin::StartedCopy) { first } else { 0 };
        if made == self.abi.no_communicator {
            // The parent's members must all count the same calls, whether or not they are in the result.
            let (parent, ticks) = (parent as u64, arena::ticks());
            self.span.send(&NewCommunicator { parent, ticks, ..NewCommunicator::default() });
        } else if HAS_WORLD.load(Relaxed) {
            let like = if origin == Origin::StartedCopy { first } else { made };
            // SAFETY: the caller's promise.
            self.span.send(&unsafe { communicators::members(self.abi, made, like, parent) });
        }
    }

    #[inline(never)]
    unsafe fn collective(&self, role: &MpiRole) {
        let MpiRole::Collective { step, mode, communicator, is_rooted, amount } = *role else { return };
        let root = if is_rooted { self.arguments.int(communicator - 1) } else { ANY };
        let (handle, request) =
            (self.handle(communicator), communicator + 1 + u8::from(mode == TransferMode::Persistent));
        // SAFETY: the caller's promise. An intercommunicator gives the arguments other meanings, so they are not read.
        unsafe {
            let is_inter = ask(self.abi.is_inter, handle) != 0;
            let bytes = if is_inter { 0 } else { self.amount(amount, handle) };
            let step = match step {
                _ if is_inter => TransferStep::Some,
                TransferStep::FromRoot if root == ask(self.abi.rank, handle) => TransferStep::Root,
                // With nothing to move, a library may return at once.
                TransferStep::All if bytes == 0 && !matches!(amount, Amount::Nothing) => TransferStep::Some,
                step => step,
            };
            self.span.send(&Transfer {
                peer: root.max(ANY),
                bytes,
                ..self.transfer(step, mode, communicator, request)
            });
        }
    }

    unsafe fn amount(&self, amount: &Amount, communicator: Handle) -> u64 {
        // SAFETY: the caller's promise. An array of counts has one for each member.
        unsafe {
            let members = || 0..ask(self.abi.size, communicator) as usize;
            match *amount {
                Amount::Nothing => 0,
                Amount::Items(count) => self.bytes(self.count(count), self.handle(count + 1)),
                Amount::ForEach(count) => {
                    self.bytes(self.count(count).wrapping_mul(members().len() as u64), self.handle(count + 1))
                }
                Amount::Own { counts, datatype } => self.bytes(
                    self.count_in(counts, ask(self.abi.rank, communicator) as usize),
                    self.handle(datatype),
                ),
                Amount::Summed { counts, datatype } => {
                    let count =
                        members().fold(0u64, |sum, member| sum.wrapping_add(self.count_in(counts, member)));
                    self.bytes(count, self.handle(datatype))
                }
                Amount::Mixed { counts, datatypes } => members().fold(0, |sum, member| {
                    let datatype = self.abi.handle_in(self.arguments.word(datatypes), member);
                    self.bytes(self.count_in(counts, member), datatype).wrapping_add(sum)
                }),
                Amount::Buffer { buffer, in_place } => {
                    let own = Amount::Items(buffer + 1);
                    let is_in_place = self.arguments.word(buffer) == self.abi.in_place;
                    self.amount(if is_in_place { in_place } else { &own }, communicator)
                }
            }
        }
    }
}
