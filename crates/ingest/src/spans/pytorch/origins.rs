//! Where each node of one process's backward pass came from: the layers and the Python stack of its forward operator.

use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use taut_recording::{StackId, StringId};
use taut_wire::pytorch::Sequence;

/// For each thread. The nodes of a graph with more operators have no origin.
const MAX_OPERATORS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Origin {
    /// The innermost layer, as a place in [`Origins::layers`].
    layer: Option<u32>,
    pub stack: Option<StackId>,
}

#[derive(Default)]
pub struct Origins {
    /// By PyTorch's number of a thread: its operators, each with the number of the first node that it may have made.
    operators: FxHashMap<u16, VecDeque<(u32, Origin)>>,
    /// Each is a layer, inside the layer at that place.
    layers: Vec<(Option<u32>, StringId)>,
    places: FxHashMap<(Option<u32>, StringId), u32>,
}

impl Origins {
    /// The outermost of the `layers` comes first.
    pub fn add(
        &mut self,
        sequence: Sequence,
        layers: impl Iterator<Item = StringId>,
        stack: Option<StackId>,
    ) {
        let layer = layers.fold(None, |outer, name| {
            Some(*self.places.entry((outer, name)).or_insert_with_key(|&key| {
                self.layers.push(key);
                self.layers.len() as u32 - 1
            }))
        });
        let own = self.operators.entry(sequence.thread).or_default();
        // An operator with the same number made no node. One with a higher number is from before the count wrapped.
        while own.pop_back_if(|(number, _)| *number >= sequence.number).is_some() {}
        if own.len() == MAX_OPERATORS {
            own.pop_front();
        }
        own.push_back((sequence.number, Origin { layer, stack }));
    }

    pub fn of(&self, node: Sequence) -> Option<Origin> {
        let own = self.operators.get(&node.thread)?;
        Some(own[own.partition_point(|&(number, _)| number <= node.number).checked_sub(1)?].1)
    }

    /// Innermost first.
    pub fn layers(&self, origin: Origin) -> impl Iterator<Item = StringId> {
        let at = |place: Option<u32>| Some(self.layers[place? as usize]);
        std::iter::successors(at(origin.layer), move |&(outer, _)| at(outer)).map(|(_, name)| name)
    }
}
