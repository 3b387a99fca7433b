//! What compilers at run time tell of the code that they generate. The program controls all of it, so each reader has limits.

mod gdb;
pub mod hotspot;
mod jitdump;
mod names;
mod perf_map;

pub use gdb::GdbInterface;
pub use jitdump::JitDump;
pub use names::{Origin, describe};
pub use perf_map::PerfMap;

use std::ops::Range;
use std::sync::Arc;

/// A longer name is cut.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub code: Range<u64>,
    /// As the runtime wrote it.
    pub name: String,
    /// When it was loaded, by `CLOCK_MONOTONIC`.
    pub time: Option<u64>,
    /// Each with how far into the code it starts, in that order.
    pub lines: Vec<(u64, Arc<str>, u32)>,
}

impl Function {
    pub fn new(start: u64, bytes: u64, name: &[u8]) -> Option<Self> {
        let name = String::from_utf8_lossy(name.get(..MAX_NAME_BYTES).unwrap_or(name)).into();
        Some(Self { code: start..start.checked_add(bytes)?, name, time: None, lines: Vec::new() })
    }
}

/// A file of names that its runtime goes on writing.
pub trait NameFormat {
    /// Takes whole records from the front of `bytes`, and returns how many bytes those were. A record that makes no sense
    /// is an error, which says why.
    fn read(&mut self, bytes: &[u8], functions: &mut Vec<Function>) -> Result<usize, String>;

    /// The file is complete, and ends with these bytes that `read` has left.
    fn finish(&self, _rest: &[u8], _functions: &mut Vec<Function>) -> Result<(), String> {
        Ok(())
    }
}
