//! Reading the program as it is now, for the parts of a stack that no sample holds.

use crate::input::Mapping;
use std::path::Path;

/// A file in which a runtime names the code that it generates.
#[derive(Clone, Copy)]
pub enum NameFile<'a> {
    PerfMap,
    /// At this path under the process's root.
    JitDump(&'a Path),
}

/// A file that the program may create at any time, and goes on writing.
pub trait GrowingFile {
    fn path(&self) -> &Path;
    /// Appends some of what is new, and returns whether there was any. An error says why the file cannot be used.
    fn read_more(&mut self, into: &mut Vec<u8>) -> Result<bool, String>;
}

pub trait LiveProcesses {
    /// Returns how many bytes could be read.
    fn read_memory(&self, pid: u32, address: u64, into: &mut [u8]) -> usize;
    /// Whether the thread is on a CPU or waiting for one.
    fn is_running(&self, pid: u32, tid: u32) -> bool;
    fn name_file(&self, pid: u32, file: NameFile) -> Option<Box<dyn GrowingFile>>;
    /// The nearest mapping of a file on each side of `address`, executable or not.
    fn files_beside(&self, pid: u32, address: u64) -> Vec<Mapping>;
}

/// The memory of one process.
#[derive(Clone, Copy)]
pub struct ProcessMemory<'a> {
    pub live: &'a dyn LiveProcesses,
    pub pid: u32,
}

impl taut_symbols::LiveMemory for ProcessMemory<'_> {
    fn fill(&self, address: u64, into: &mut [u8]) -> Option<()> {
        (self.live.read_memory(self.pid, address, into) == into.len()).then_some(())
    }
}

impl taut_wire::python::Memory for ProcessMemory<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        taut_symbols::LiveMemory::fill(self, address, into)
    }
}
