//! The shapes of an operator's arguments. They are read from memory, since asking a tensor can run Python's code.

use super::layout::Layout;
use crate::thread::TraceWriter;
use taut_wire::pytorch::{Input, InputKind, MAX_INPUT_WORDS};
use taut_wire::record::TorchInputs;

const TENSOR_TAG: u32 = 1;
const INT_TAG: u32 = 5;
/// A tensor of more dimensions keeps its sizes elsewhere.
const INLINE_SIZES: usize = 5;
/// Where a list keeps the bounds of its items.
const LIST_ITEMS: usize = 16;

/// `c10::IValue`.
#[repr(C)]
pub struct Value {
    payload: usize,
    tag: u32,
}

/// `c10::ArrayRef<const IValue>`.
#[repr(C)]
pub struct Values {
    first: *const Value,
    length: usize,
}

struct Encoder<'a> {
    layout: &'a Layout,
    words: [[u8; 8]; MAX_INPUT_WORDS],
    length: usize,
    count: u32,
}

impl Values {
    /// # Safety
    /// They are alive.
    unsafe fn as_slice<'a>(&self) -> &'a [Value] {
        // SAFETY: the caller's promise.
        if self.length == 0 { &[] } else { unsafe { core::slice::from_raw_parts(self.first, self.length) } }
    }
}

impl Encoder<'_> {
    /// None if there is no room.
    fn put(
        &mut self,
        kind: InputKind,
        element: u16,
        numbers: impl ExactSizeIterator<Item = usize>,
    ) -> Option<()> {
        let room = self.words.get_mut(self.length..)?.get_mut(..numbers.len().checked_add(1)?)?;
        let input = Input { kind, element, length: numbers.len() as u16 };
        let words = core::iter::once(input.word()).chain(numbers.map(|number| number as u64));
        room.iter_mut().zip(words).for_each(|(place, word)| *place = word.to_le_bytes());
        (self.length, self.count) = (self.length + room.len(), self.count + 1);
        Some(())
    }

    /// # Safety
    /// `tensor` is a living `TensorImpl`.
    unsafe fn tensor(&mut self, tensor: *const usize) -> Option<()> {
        // SAFETY: the caller's promise, and the layout is that of the loaded release. The number of dimensions comes
        // first, and then the sizes or a pointer to them.
        unsafe {
            let start = tensor.byte_add(self.layout.sizes);
            let (dimensions, inline) = (start.read(), start.add(1));
            let sizes = if dimensions <= INLINE_SIZES { inline } else { inline.read() as *const usize };
            let element = tensor.byte_add(self.layout.element_type).cast::<u16>().read();
            self.put(InputKind::Tensor, element, (0..dimensions).map(|place| sizes.add(place).read()))
        }
    }

    /// # Safety
    /// What the value points to is alive.
    unsafe fn value(&mut self, value: &Value) -> Option<()> {
        let alone = core::iter::once(value.payload);
        // SAFETY: the caller's promise, and the tag says what the payload is.
        unsafe {
            match value.tag {
                TENSOR_TAG => self.tensor(value.payload as *const usize),
                INT_TAG => self.put(InputKind::Integers, 0, alone),
                tag if tag == self.layout.bool_tag => {
                    self.put(InputKind::Flag, 0, alone.map(|word| word & 0xff))
                }
                tag if tag == self.layout.list_tag => {
                    let [first, end] = ((value.payload + LIST_ITEMS) as *const [usize; 2]).read();
                    let length = end.wrapping_sub(first) / size_of::<Value>();
                    let items = Values { first: first as *const Value, length }.as_slice();
                    if items.iter().all(|item| item.tag == INT_TAG) {
                        return self.put(InputKind::Integers, 0, items.iter().map(|item| item.payload));
                    }
                    let bool_tag = self.layout.bool_tag;
                    let mut known = items.iter().filter(|item| [TENSOR_TAG, bool_tag].contains(&item.tag));
                    known.try_for_each(|item| self.value(item))
                }
                _ => Some(()),
            }
        }
    }
}

/// Call it inside [`TraceWriter::exclusively`].
///
/// # Safety
/// The values are those of an operator that is about to run.
#[inline(never)]
pub unsafe fn send(trace: &TraceWriter, values: Values, layout: &Layout) {
    let mut encoder = Encoder { layout, words: [[0; 8]; MAX_INPUT_WORDS], length: 0, count: 0 };
    // SAFETY: the caller's promise.
    unsafe { values.as_slice().iter().try_for_each(|value| encoder.value(value)) };
    if let Some(words) = encoder.words.get(..encoder.length).filter(|words| !words.is_empty()) {
        trace.send(&TorchInputs { count: encoder.count }, words.as_flattened(), 3);
    }
}
