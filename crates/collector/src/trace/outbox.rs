//! Writing transfers in the order in which their calls ended, and numbering the receives among them.
//!
//! A receive has no number while a wildcard that was posted before it may have taken a message of the same peer and
//! tag. MPI has then matched the wildcard already, but only the call that completes it says with what. Until that
//! comes, the receive and all that follows it are held.

use super::routes::Routes;
use super::wildcards::{Receive, Wildcards};
use std::collections::VecDeque;
use taut_recording::{CommunicatorId, EventEncoder, Phase, Transfer, TransferCall};

/// About 30 MB.
const MAX_HELD: usize = 1 << 18;

#[derive(Default)]
pub struct Outbox {
    pub routes: Routes,
    /// A receive has neither its route nor its number yet.
    held: VecDeque<(Transfer, Option<Receive>)>,
    /// Whether the transfers of the call at hand are held.
    is_holding: bool,
    /// Whether the first that is held is known to be unable to go.
    is_stuck: bool,
    open: Wildcards,
    /// Those that may have taken a message, and will never say.
    unknown: Wildcards,
    last_call: Option<TransferCall>,
    /// A receive has been left out, since an unknown one came before it.
    pub has_left_out: bool,
}

impl Outbox {
    pub fn open_wildcard(&mut self, wildcard: &Receive) {
        self.open.insert(wildcard);
    }

    /// Returns false if it had been given up.
    pub fn close_wildcard(&mut self, wildcard: &Receive) -> bool {
        self.is_stuck = false;
        self.open.remove(wildcard)
    }

    pub fn give_up(&mut self, receive: &Receive) {
        self.close_wildcard(receive);
        if self.unknown.before(receive).is_none() {
            self.unknown.insert(receive);
        }
    }

    pub fn held_communicators(&self) -> impl Iterator<Item = CommunicatorId> {
        self.held.iter().filter_map(|(_, receive)| Some(receive.as_ref()?.communicator))
    }

    /// A call's transfers are written together, since a reader counts its time once for each run of them.
    #[inline(always)]
    pub fn next_call(&mut self, encoder: &mut EventEncoder) {
        if !self.held.is_empty() {
            self.write_held(MAX_HELD, encoder);
        }
        self.is_holding = !self.held.is_empty() || !self.open.is_empty();
    }

    #[inline(always)]
    pub fn put(&mut self, transfer: Transfer, receive: Option<Receive>, encoder: &mut EventEncoder) {
        if self.is_holding {
            self.held.push_back((transfer, receive))
        } else {
            self.write(transfer, receive, encoder)
        }
    }

    /// Gives up on wildcards until at most `limit` transfers are held.
    pub fn write_held(&mut self, limit: usize, encoder: &mut EventEncoder) {
        while let Some(&(first, _)) = self.held.front().filter(|_| !self.is_stuck || self.held.len() > limit)
        {
            let call = || self.held.iter().take_while(|(transfer, _)| transfer.call == first.call);
            match call().find_map(|(_, receive)| self.open.before(receive.as_ref()?)) {
                Some(wildcard) if self.held.len() > limit => self.give_up(&wildcard),
                Some(_) => self.is_stuck = true,
                None => {
                    while let Some((transfer, receive)) =
                        self.held.pop_front_if(|(next, _)| next.call == first.call)
                    {
                        self.write(transfer, receive, encoder);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn write(&mut self, mut transfer: Transfer, receive: Option<Receive>, encoder: &mut EventEncoder) {
        if let Some(receive) = receive {
            let route = self.routes.get(receive.route(), encoder);
            transfer.route = route.id;
            transfer.number = match transfer.phase {
                Phase::Peek => route.numbers.number_at(receive.order),
                _ => route.numbers.end(receive.order),
            };
            if self.unknown.before(&receive).is_some() {
                self.has_left_out = true;
                return;
            }
            if transfer.phase == Phase::End {
                // Its request was freed, so its message will come at a time that nobody learns.
                self.write_numbered(Transfer { phase: Phase::Post, is_timed: false, ..transfer }, encoder);
            }
        }
        self.write_numbered(transfer, encoder);
    }

    #[inline(always)]
    fn write_numbered(&mut self, transfer: Transfer, encoder: &mut EventEncoder) {
        let shares_call = self.last_call.replace(transfer.call) == Some(transfer.call);
        encoder.transfer(&Transfer { shares_call, ..transfer });
    }
}
