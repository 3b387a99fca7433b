//! What one ring says of PyTorch's operators and layers.

use super::TorchTables;
use super::origins::{Origin, Origins};
use crate::spans::call_tree::{CallTree, Label};
use crate::spans::open_spans::OpenSpans;
use rustc_hash::FxHashSet;
use taut_recording::{BACKWARD_NODE, Category, EventEncoder, STACK_ATTRIBUTE, StackId, StringId};
use taut_wire::Ticks;
use taut_wire::pytorch::{NAME_SLOTS, Sequence};
use taut_wire::record::{TorchInputs, TorchName, family};

struct Named {
    label: Label,
    /// Of an operator.
    text: String,
}

/// A node of the backward pass that is running.
struct Node {
    /// How many spans are open, up to the one around the node.
    depth: usize,
    /// How many spans of layers were opened for it.
    layers: usize,
    stack: Option<StackId>,
}

#[derive(Default)]
pub struct TorchCalls {
    /// By slot.
    names: Vec<Option<Named>>,
    /// The names that start with [`BACKWARD_NODE`].
    node_names: FxHashSet<StringId>,
    /// For the operator that begins next.
    pub sequence: Option<Sequence>,
    inputs: Option<(u32, Vec<u8>)>,
    /// PyTorch's number for this thread.
    thread: Option<u16>,
    /// Outermost first. Checkpointing runs one backward pass inside another.
    nodes: Vec<Node>,
    last_origin: Option<Origin>,
    /// The open operators that have shapes: how many spans lie under each, and its name without and with them.
    shaped: Vec<(usize, StringId, StringId)>,
}

impl TorchCalls {
    /// Whether nothing is waiting for the next start.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.sequence.is_none() && self.inputs.is_none()
    }

    /// The spans that it refers to are gone.
    pub fn forget_thread(&mut self) {
        *self = Self {
            names: std::mem::take(&mut self.names),
            node_names: std::mem::take(&mut self.node_names),
            ..Self::default()
        };
    }

    /// Whether it is a node whose forward operator is in another thread's ring.
    pub fn is_from_other_thread(&self, sequence: Sequence) -> bool {
        sequence.is_backward
            && sequence.number != Sequence::ACCUMULATION
            && self.thread != Some(sequence.thread)
    }

    pub fn define(
        &mut self,
        name: TorchName,
        text: &[u8],
        tables: &mut TorchTables,
        encoder: &mut EventEncoder,
    ) -> Option<()> {
        let slot = Some(name.slot as usize).filter(|&slot| slot < NAME_SLOTS)?;
        let named = if name.model == 0 {
            let text = String::from_utf8_lossy(text).into_owned();
            let name = encoder.interner.string(&text);
            self.node_names.extend(text.starts_with(BACKWARD_NODE).then_some(name));
            Named { label: Label { name, category: Category::Operator }, text }
        } else {
            let name = tables.models.define(name.model, text, encoder);
            Named { label: Label { name, category: Category::Layer }, text: String::new() }
        };
        self.names.resize_with(self.names.len().max(slot + 1), || None);
        self.names[slot] = Some(named);
        Some(())
    }

    pub fn set_inputs(&mut self, inputs: TorchInputs, words: &[u8]) {
        self.inputs = Some((inputs.count, words.into()));
    }

    /// The family and the label of the span that begins with this slot.
    pub fn label(
        &mut self,
        slot: usize,
        open: &OpenSpans,
        tables: &mut TorchTables,
        encoder: &mut EventEncoder,
    ) -> Option<(u8, Label)> {
        let Named { label, ref text } = *self.names.get(slot)?.as_ref()?;
        if label.category == Category::Layer {
            // What checkpointing computes again is a cost of the backward pass.
            let is_in_node = open.labels().any(|own| self.node_names.contains(&own.name));
            let name = tables.models.backward_name(label.name).filter(|_| is_in_node).unwrap_or(label.name);
            return Some((family::LAYER, Label { name, ..label }));
        }
        let Some((count, words)) = self.inputs.take() else { return Some((family::OPERATOR, label)) };
        self.shaped.retain(|&(depth, _, name)| open.label_at(depth).is_some_and(|own| own.name == name));
        // An operator that calls itself keeps its first shapes, so that its time is not counted under two names.
        let outer = self.shaped.iter().find(|(_, plain, _)| *plain == label.name).map(|&(.., name)| name);
        let name = outer.or_else(|| tables.shapes.name(label.name, text, count, words, encoder))?;
        self.shaped.push((open.len(), label.name, name));
        Some((family::OPERATOR, Label { name, ..label }))
    }

    pub fn on_forward(
        &mut self,
        (sequence, stack): (Sequence, Option<StackId>),
        open: &OpenSpans,
        origins: &mut Origins,
        tables: &TorchTables,
    ) {
        self.thread = Some(sequence.thread);
        // The layers of a node that runs a forward pass stay open during the backward pass of that.
        let of_nodes = self.nodes.iter().map(|node| node.layers).sum();
        let layers = open.labels().filter(|label| label.category == Category::Layer).skip(of_nodes);
        let names = layers.map(|label| tables.models.backward_name(label.name).unwrap_or(label.name));
        origins.add(sequence, names, stack);
    }

    /// Opens the spans of the node's layers. They last until the span around the node ends, since that also adds up
    /// the node's gradients. None if spans are nested too deeply.
    pub fn on_backward(
        &mut self,
        (sequence, start): (Sequence, Ticks),
        open: &mut OpenSpans,
        origins: &Origins,
        call_tree: &mut CallTree,
        encoder: &mut EventEncoder,
    ) -> Option<()> {
        // The engine adds to a parameter's gradient right after the node that has computed it.
        if sequence.number != Sequence::ACCUMULATION {
            self.last_origin = origins.of(sequence);
        }
        let is_in_node = open.top().data.label.is_some_and(|label| self.node_names.contains(&label.name));
        let Some(origin) = self.last_origin.filter(|_| is_in_node) else { return Some(()) };
        // The extra also keeps the span's end from the fast path.
        let attributes = &mut open.extra()?.detail.attributes;
        attributes
            .extend(origin.stack.map(|stack| (encoder.interner.string(STACK_ATTRIBUTE), stack.0.into())));
        let layers = Vec::from_iter(origins.layers(origin));
        self.nodes.push(Node { depth: open.len(), layers: layers.len(), stack: origin.stack });
        layers.into_iter().rev().try_for_each(|name| {
            let label = Some(Label { name, category: Category::Layer });
            open.begin(family::LAYER, label, open.node(label, call_tree), start)
        })
    }

    /// For the end of an operator: how many spans of layers must end first.
    pub fn layers_to_end(&mut self, open: &OpenSpans) -> usize {
        let ended = self.nodes.pop_if(|node| node.depth + node.layers >= open.len());
        ended.map_or(0, |node| open.len().saturating_sub(node.depth))
    }

    /// The stack of the forward operator whose backward pass is running.
    pub fn backward_stack(&self) -> Option<StackId> {
        self.nodes.last()?.stack
    }
}
