//! What calls of MPI that do not return are waiting for. A call's own record comes only at its end.

use super::communicators::Communicators;
use super::wildcards::Receive;
use crate::time::MILLISECOND;
use taut_recording::{Definition, EventEncoder, ProcessId, Route, ThreadId, Way};
use taut_wire::Ticks;
use taut_wire::wrapped::{BlockingCall, BlockingKind};

/// After this long with no event, a thread or a process may be stuck.
pub const QUIET_NS: u64 = 300 * MILLISECOND;
const MAX_OPEN_RECEIVES: usize = 64;

/// The latest call of one ring's thread.
#[derive(Default)]
pub struct LongCall {
    call: BlockingCall,
    /// When it was first seen, until it has stayed the same for long.
    since: Option<Ticks>,
    written: Option<Route>,
}

impl LongCall {
    pub fn note(&mut self, call: BlockingCall, ticks: Ticks) {
        if std::mem::replace(&mut self.call, call) != call {
            self.since = Some(ticks);
        }
    }

    /// The call, the first time that it turns out to have been the same since `quiet_since`.
    pub fn take_if_quiet(&mut self, quiet_since: Ticks) -> Option<BlockingCall> {
        self.since.take_if(|ticks| *ticks < quiet_since).map(|_| self.call)
    }

    pub fn write(
        &mut self,
        call: BlockingCall,
        thread: ThreadId,
        known: &Communicators,
        encoder: &mut EventEncoder,
    ) {
        let (peer, tag) = (call.peer as u32, call.tag);
        let way = match call.kind {
            BlockingKind::Send => Some(Way::Send { peer, tag }),
            BlockingKind::Receive => Some(Way::Receive { peer, tag }),
            BlockingKind::Collective => Some(Way::Collective),
            BlockingKind::Other => None,
        };
        let route =
            known.id(call.communicator).zip(way).map(|(communicator, way)| Route { communicator, way });
        if std::mem::replace(&mut self.written, route) != route {
            encoder.interner.note(Definition::LongCall { thread, route });
        }
    }
}

/// The open receives of one program image.
#[derive(Default)]
pub struct OpenReceives {
    /// When the last transfer ended, until the image has been quiet for long.
    latest: Option<Ticks>,
    written: Vec<Route>,
}

impl OpenReceives {
    pub fn note_transfer(&mut self, end: Ticks) {
        self.latest = Some(end);
    }

    pub fn write_if_quiet(
        &mut self,
        quiet_since: Ticks,
        process: ProcessId,
        open: impl Iterator<Item = Receive>,
        encoder: &mut EventEncoder,
    ) {
        if self.latest.take_if(|ticks| *ticks < quiet_since).is_none() {
            return;
        }
        let mut open = Vec::from_iter(open);
        open.sort_by_key(|receive| receive.order);
        let routes = Vec::from_iter(open.iter().take(MAX_OPEN_RECEIVES).map(Receive::route));
        if routes != self.written {
            self.written.clone_from(&routes);
            encoder.interner.note(Definition::OpenReceives { process, routes });
        }
    }
}
