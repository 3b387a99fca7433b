//! The trampoline of traced calls, which is written in assembly for each processor.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::{enter_address, exit_address};
