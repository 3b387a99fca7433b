//! What one ring says of wrapped calls: their names, and what comes just before their start and their end.

use super::call_tree::Label;
use super::context::{AttributeNames, Context};
use super::libraries;
use crate::joins::messages::Transfers;
use rustc_hash::FxHashMap;
use taut_recording::{HOLDER_ATTRIBUTE, OBJECT_ATTRIBUTE, StringId, TransferCall};
use taut_wire::record::{Message, Transfer, Word};
use taut_wire::wrapped::{Attribute, CALL_IDS, TransferStep};

/// Past this many they are forgotten, and looked up again.
const MAX_PLACES: usize = 1 << 14;
/// More than one call can complete.
const MAX_TRANSFERS: usize = 1 << 22;

#[derive(Default)]
pub struct WrappedCalls {
    /// By id.
    calls: Vec<Option<(String, Label)>>,
    by_place: FxHashMap<(usize, u64), StringId>,
    /// For the call that begins next.
    name: Option<StringId>,
    place: Option<u64>,
    /// For the call that ends next.
    pub attributes: Vec<(StringId, u64)>,
    transfers: Vec<Transfer>,
}

impl WrappedCalls {
    /// Whether nothing is waiting for the next start or end.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.name.is_none() && self.place.is_none() && self.attributes.is_empty() && self.transfers.is_empty()
    }

    pub fn label(&mut self, id: usize, context: &mut Context) -> Option<Label> {
        let (text, label) = self.calls.get(id)?.as_ref()?;
        if self.by_place.len() == MAX_PLACES {
            self.by_place.clear();
        }
        let at_place = self.place.take().map(|place| {
            let name = || context.name_at(text, place);
            *self.by_place.entry((id, place)).or_insert_with(name)
        });
        Some(Label { name: self.name.take().or(at_place).unwrap_or(label.name), ..*label })
    }

    pub fn attribute(&mut self, word: Word, context: &mut Context) -> Option<()> {
        let name = match Attribute::from_number(word.name().into()) {
            Attribute::CodeAddress => {
                return {
                    self.place = Some(word.value());
                    Some(())
                };
            }
            Attribute::Bytes => context.tables.names.bytes,
            Attribute::Peer => context.tables.names.peer,
            Attribute::Object => context.encoder.interner.string(OBJECT_ATTRIBUTE),
            Attribute::Holder => context.encoder.interner.string(HOLDER_ATTRIBUTE),
            Attribute::Node => context.encoder.interner.string("node"),
        };
        (self.attributes.len() < 16).then(|| self.attributes.push((name, word.value())))
    }

    #[inline]
    pub fn transfer(&mut self, transfer: Transfer) -> Option<()> {
        (self.transfers.len() < MAX_TRANSFERS).then(|| self.transfers.push(transfer))
    }

    pub fn message(&mut self, message: Message, text: &[u8], context: &mut Context) -> Option<()> {
        match message {
            Message::CallName(call) if (call.id as usize) < CALL_IDS => {
                let text = String::from_utf8_lossy(text).into_owned();
                let label = Label {
                    name: context.encoder.interner.string(&text),
                    category: libraries::category(call.source),
                };
                self.calls.resize(self.calls.len().max(call.id as usize + 1), None);
                self.calls[call.id as usize] = Some((text, label));
            }
            Message::CallSubject(subject) => {
                let (call, _) = self.calls.get(subject.id as usize)?.as_ref()?;
                self.name = Some(
                    context.encoder.interner.string(&format!("{call} {}", String::from_utf8_lossy(text))),
                );
            }
            Message::NewCommunicator(members) => context.image.transfers.communicators.join(&members),
            Message::ParallelRegion(team) => context.image.barriers.note(team, context.owner),
            _ => return None,
        }
        Some(())
    }

    /// Hands on the transfers of the call that has ended, and adds what they say to its attributes.
    #[inline]
    pub fn end(
        &mut self,
        call: TransferCall,
        is_hidden: bool,
        names: &AttributeNames,
        transfers: &mut Transfers,
    ) {
        let mut messages = self.transfers.iter().filter(|transfer| transfer.communicator != 0);
        if let Some(first) = messages.next() {
            let (attributes, count) = describe(first, messages.next(), names, transfers);
            self.attributes.extend(&attributes[..count]);
        }
        transfers.queue(call, is_hidden, &self.transfers);
        self.transfers.clear();
    }

    pub fn forget_pending(&mut self) {
        (self.name, self.place) = (None, None);
        self.attributes.clear();
        self.transfers.clear();
    }
}

/// The attributes of a call that made this transfer, or also received a second, and how many they are.
#[inline(always)]
pub fn describe(
    first: &Transfer,
    second: Option<&Transfer>,
    names: &AttributeNames,
    transfers: &Transfers,
) -> ([(StringId, u64); 5], usize) {
    let (mut attributes, mut count) = ([(names.bytes, 0); 5], 0);
    if first.communicator == 0 {
        return (attributes, count);
    }
    let mut note = |name, value: i64| {
        attributes[count.min(4)] = (name, value as u64);
        count += usize::from(value >= 0);
    };
    // A receive that is only posted has no size yet.
    let is_empty = first.step == TransferStep::Some && first.bytes == 0;
    let has_size = !is_empty
        && first.step != TransferStep::Peek
        && (first.step != TransferStep::Receive || first.request == 0);
    let bytes = second.map_or(0, |second| second.bytes).saturating_add(first.bytes);
    note(names.bytes, if has_size { bytes as i64 } else { -1 });
    note(names.peer, first.peer.into());
    note(names.tag, first.tag.into());
    note(names.source, second.map_or(-1, |second| second.peer.into()));
    note(names.communicator, transfers.communicators.short_name(first.communicator).map_or(-1, i64::from));
    (attributes, count)
}
