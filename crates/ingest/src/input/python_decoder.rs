//! The Python records of one ring, of either kind.

use super::python_code::{PythonCode, PythonStep};
use std::sync::Arc;
use taut_wire::python::{CODE_SLOTS, MAX_FRAMES};
use taut_wire::record::{KEPT_FRAMES_SHIFT, Message, Tag, Word};

#[derive(Default)]
pub struct PythonDecoder {
    codes: Vec<Option<Arc<PythonCode>>>,
    steps: Vec<PythonStep>,
    is_whole: bool,
}

impl PythonDecoder {
    pub fn code(&self, slot: usize) -> Option<&Arc<PythonCode>> {
        self.codes.get(slot)?.as_ref()
    }

    /// None if it is no message of Python's code, or makes no sense.
    pub fn message(&mut self, message: Message, text: &[u8]) -> Option<()> {
        self.codes.resize(CODE_SLOTS, None);
        match message {
            Message::PythonCode(code) => {
                *self.codes.get_mut(code.slot as usize)? =
                    Some(PythonCode::new(code.minor, code.first_line).into())
            }
            Message::PythonText(piece) => Arc::get_mut(self.codes.get_mut(piece.slot as usize)?.as_mut()?)?
                .append(piece.part, piece.width, text)?,
            _ => return None,
        }
        Some(())
    }

    /// None if it is no word of a stack, or makes no sense.
    pub fn word(&mut self, tag: Tag, word: Word) -> Option<()> {
        // A stack that broke off is followed by no word that would clear it.
        if std::mem::take(&mut self.is_whole) {
            self.steps.clear();
        } else if self.steps.len() >= 8 * MAX_FRAMES {
            self.steps.drain(..4 * MAX_FRAMES);
        }
        match tag {
            Tag::PythonFrame => {
                let code = self.code(word.id())?.clone();
                self.steps.push(PythonStep::Frame { code, instruction: word.wide_value() as u32 });
            }
            Tag::PythonEntry => self.steps.push(PythonStep::Entry { address: word.value() }),
            Tag::PythonStack => {
                self.steps
                    .drain(..self.steps.len().checked_sub(word.value() as usize % (1 << KEPT_FRAMES_SHIFT))?);
                self.is_whole = true;
            }
            _ => return None,
        }
        Some(())
    }

    /// The stack that was sent for the event just read. Empty if none was.
    pub fn take_stack(&mut self) -> Vec<PythonStep> {
        let steps = std::mem::take(&mut self.steps);
        if std::mem::take(&mut self.is_whole) { steps } else { Vec::new() }
    }
}
