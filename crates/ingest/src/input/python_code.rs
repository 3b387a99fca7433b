//! A code object's name, file and lines. CPython describes the tables in `Objects/lnotab_notes.txt` (3.10)
//! and `Objects/locations.md` (since 3.11).

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

/// What the agent sends of one text at most.
const MAX_BYTES: usize = 4 << 20;

/// As [`taut_wire::python::Step`]. A stack has the innermost first.
#[derive(Clone)]
pub enum PythonStep {
    Frame { code: Arc<PythonCode>, instruction: u32 },
    Entry { address: u64 },
}

#[derive(Default)]
pub struct PythonCode {
    pub name: String,
    pub file: String,
    minor: u8,
    first_line: u32,
    line_table: Vec<u8>,
    hash: OnceLock<u64>,
}

impl PythonCode {
    pub fn new(minor: u8, first_line: u32) -> Self {
        Self { minor, first_line, ..Self::default() }
    }

    /// Takes a piece as [`taut_wire::python::Interpreter::texts`] gives it.
    pub fn append(&mut self, part: u8, width: u8, bytes: &[u8]) -> Option<()> {
        (self.name.len() + self.file.len() + self.line_table.len() < 3 * MAX_BYTES
            && [1, 2, 4].contains(&width))
        .then_some(())?;
        let number = |unit: &[u8]| unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        let characters = bytes
            .chunks(width.into())
            .map(|unit| char::from_u32(number(unit)).unwrap_or(char::REPLACEMENT_CHARACTER));
        match part {
            0 => self.name.extend(characters),
            1 => self.file.extend(characters),
            _ => self.line_table.extend(bytes),
        }
        Some(())
    }

    /// The same for the same code in any thread or process.
    pub fn hash(&self) -> u64 {
        *self.hash.get_or_init(|| {
            rustc_hash::FxBuildHasher.hash_one((&self.name, &self.file, self.first_line, &self.line_table))
        })
    }

    /// An instruction with no line of its own goes with the one before.
    pub fn line(&self, instruction: u32) -> u32 {
        let (mut line, mut end) = (self.first_line, 0u64);
        for (bytes, change) in self.ranges() {
            (line, end) = (line.saturating_add_signed(change), end + u64::from(bytes));
            if end > 2 * u64::from(instruction) {
                break;
            }
        }
        line
    }

    /// Runs of instructions: their bytes, and how their line differs from the one before.
    fn ranges(&self) -> Box<dyn Iterator<Item = (u8, i32)> + '_> {
        if self.minor == 10 {
            let range =
                |&[bytes, change]: &[u8; 2]| (bytes, if change == 0x80 { 0 } else { (change as i8).into() });
            return Box::new(self.line_table.as_chunks().0.iter().map(range));
        }
        Box::new(self.line_table.chunk_by(|_, next| next & 0x80 == 0).map(|entry| {
            let change = match entry[0] >> 3 & 15 {
                form @ 10..=12 => i32::from(form) - 10,
                13 | 14 => signed_number(&entry[1..]),
                _ => 0,
            };
            (2 * ((entry[0] & 7) + 1), change)
        }))
    }
}

/// Six bits a byte, the lowest first, and the sign in the lowest of all.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rev().fold(0u32, |number, byte| number << 6 | u32::from(byte & 0x3f));
    (number >> 1) as i32 * if number & 1 == 0 { 1 } else { -1 }
}
