//! What is read of a running program.

pub trait StackMemory {
    /// None if the stack at `address` was not copied.
    fn word(&mut self, address: u64) -> Option<u64>;
}

/// The memory of a process as it is now.
pub trait LiveMemory {
    /// None unless all of it could be read.
    fn fill(&self, address: u64, into: &mut [u8]) -> Option<()>;

    fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    /// An unsigned number of up to eight bytes.
    fn number(&self, address: u64, bytes: usize) -> Option<u64> {
        let mut word = [0; 8];
        self.fill(address, word.get_mut(..bytes)?).map(|()| u64::from_le_bytes(word))
    }

    fn pointer(&self, address: u64) -> Option<u64> {
        self.number(address, 8)
    }
}

/// Memory that starts at address 0.
#[cfg(test)]
impl LiveMemory for Vec<u8> {
    fn fill(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.get(address as usize..)?.get(..into.len()).map(|bytes| into.copy_from_slice(bytes))
    }
}
