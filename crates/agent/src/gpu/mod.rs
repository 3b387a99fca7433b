//! What the back ends for both vendors share.

pub mod counters;
pub mod managed;

/// Devices with higher numbers get no counters and no events of unified memory.
pub const MAX_DEVICES: usize = 128;

/// Has each of the agent's threads hand in what is buffered, in a process that ends with no exit handlers.
pub fn hand_in_before_exit() {
    [&crate::cuda::FLUSHER, &crate::rocm::FLUSHER, &crate::kfd::READER]
        .iter()
        .for_each(|helper| helper.finish());
}
