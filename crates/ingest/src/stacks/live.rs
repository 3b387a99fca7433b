//! Reading the program as it is now, for the parts of a stack that no sample holds.

pub trait LiveProcesses {
    /// Returns how many bytes could be read.
    fn read_memory(&self, pid: u32, address: u64, into: &mut [u8]) -> usize;
    /// Whether the thread is on a CPU or waiting for one.
    fn is_running(&self, pid: u32, tid: u32) -> bool;
}

/// The memory of one process.
#[derive(Clone, Copy)]
pub struct ProcessMemory<'a> {
    pub live: &'a dyn LiveProcesses,
    pub pid: u32,
}

impl taut_wire::python::Memory for ProcessMemory<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        (self.live.read_memory(self.pid, address, into) == into.len()).then_some(())
    }
}
