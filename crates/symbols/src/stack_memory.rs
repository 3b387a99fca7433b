//! What unwinding needs of a thread's stack.

pub trait StackMemory {
    /// None if the stack at `address` was not copied.
    fn word(&mut self, address: u64) -> Option<u64>;
}
