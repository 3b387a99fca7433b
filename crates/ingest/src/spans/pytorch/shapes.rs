//! The name of an operator with the shapes of its arguments, such as `aten::mm(float16[8,768], float16[768,50257])`.

use super::arithmetic::{Arguments, Tensor, work};
use rustc_hash::FxHashMap;
use taut_recording::{Arithmetic, Definition, EventEncoder, Shapes, StringId};
use taut_wire::pytorch::{Input, InputKind};

/// Past this many they are forgotten, and defined again when they recur.
const MAX_KEPT: usize = 1 << 17;

#[derive(Default)]
pub struct ShapeNames {
    by_inputs: FxHashMap<(StringId, Vec<u8>), StringId>,
}

/// The name and the size of a `c10::ScalarType`.
fn element(number: u16) -> (&'static str, u64) {
    const FIRST: [(&str, u64); 12] = [
        ("uint8", 1),
        ("int8", 1),
        ("int16", 2),
        ("int32", 4),
        ("int64", 8),
        ("float16", 2),
        ("float32", 4),
        ("float64", 8),
        ("complex32", 4),
        ("complex64", 8),
        ("complex128", 16),
        ("bool", 1),
    ];
    match number {
        15 => ("bfloat16", 2),
        23..=26 => ("float8", 1),
        _ => FIRST.get(usize::from(number)).copied().unwrap_or(("tensor", 1)),
    }
}

/// None if the words make no sense.
fn arguments(count: u32, bytes: &[u8]) -> Option<Arguments> {
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
    let (mut rest, mut all) = (&words[..], Arguments::default());
    for _ in 0..count {
        let input = Input::of(*rest.split_off_first()?)?;
        let numbers = rest.split_off(..usize::from(input.length))?.to_vec();
        match (input.kind, element(input.element)) {
            (InputKind::Tensor, (element, element_bytes)) => {
                all.tensors.push(Tensor { element, element_bytes, sizes: numbers })
            }
            (InputKind::Integers, _) => all.integers.push(numbers),
            (InputKind::Flag, _) => all.flags.push(numbers != [0]),
        }
    }
    Some(all)
}

impl ShapeNames {
    /// `text` is that of `operator`, and the rest is as in a [`taut_wire::record::TorchInputs`].
    pub fn name(
        &mut self,
        operator: StringId,
        text: &str,
        count: u32,
        words: Vec<u8>,
        encoder: &mut EventEncoder,
    ) -> Option<StringId> {
        let key = (operator, words);
        if let Some(&known) = self.by_inputs.get(&key) {
            return Some(known);
        }
        if self.by_inputs.len() == MAX_KEPT {
            self.by_inputs.clear();
        }
        let (arguments, interner) = (arguments(count, &key.1)?, &encoder.interner);
        let work = work(text, &arguments);
        let listed = arguments
            .tensors
            .iter()
            .map(Tensor::to_string)
            .chain(work.iter().flat_map(|work| work.options.clone()));
        let name = match Vec::from_iter(listed).join(", ") {
            listed if listed.is_empty() => operator,
            listed => interner.string(&format!("{text}({listed})")),
        };
        if name != operator {
            let work = work.map(|work| Arithmetic {
                operations: work.operations,
                bytes: work.bytes,
                element: interner.string(work.element),
            });
            interner.note(Definition::Shapes(Shapes { name, operator, work }));
        }
        Some(*self.by_inputs.entry(key).or_insert(name))
    }
}
