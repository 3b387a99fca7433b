//! Where each node of one process's backward pass came from: the layers and the Python stack of its forward operator.

use rustc_hash::FxHashMap;
use taut_recording::{StackId, StringId};
use taut_wire::pytorch::Sequence;

/// A process keeps two generations of this many operators. The nodes of a larger graph have no origin.
const GENERATION: u64 = 1 << 19;

#[derive(Clone, Copy)]
pub struct Origin {
    /// The innermost layer, as a place in [`Origins::layers`].
    layer: Option<u32>,
    pub stack: Option<StackId>,
}

struct Operator {
    /// The number of the first node that it may have made.
    number: u32,
    generation: u32,
    origin: Origin,
}

#[derive(Default)]
pub struct Origins {
    /// By PyTorch's number of a thread.
    operators: FxHashMap<u16, Vec<Operator>>,
    count: u64,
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
        let generation = (self.count / GENERATION) as u32;
        if self.count.is_multiple_of(GENERATION) {
            self.operators.retain(|_, own| {
                own.retain(|operator| operator.generation + 1 == generation);
                !own.is_empty()
            });
        }
        self.count += 1;
        let own = self.operators.entry(sequence.thread).or_default();
        // An operator with the same number made no node. One with a higher number is from before the count wrapped.
        while own.pop_if(|operator| operator.number >= sequence.number).is_some() {}
        own.push(Operator { number: sequence.number, generation, origin: Origin { layer, stack } });
    }

    pub fn of(&self, node: Sequence) -> Option<Origin> {
        let own = self.operators.get(&node.thread)?;
        Some(own[own.partition_point(|operator| operator.number <= node.number).checked_sub(1)?].origin)
    }

    /// Innermost first.
    pub fn layers(&self, origin: Origin) -> impl Iterator<Item = StringId> {
        let at = |place: Option<u32>| Some(self.layers[place? as usize]);
        std::iter::successors(at(origin.layer), move |&(outer, _)| at(outer)).map(|(_, name)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_come_and_go_share_one_limit() {
        let mut origins = Origins::default();
        let sequence =
            |count: u64| Sequence { is_backward: false, thread: (count >> 12) as u16, number: count as u32 };
        (0..3 * GENERATION).for_each(|count| origins.add(sequence(count), std::iter::empty(), None));
        assert_eq!(
            [GENERATION - 1, GENERATION].map(|count| origins.of(sequence(count)).is_some()),
            [false, true]
        );
    }
}
