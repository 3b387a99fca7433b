//! Whether a thread runs, waits for a CPU or is blocked, and which stacks account for that time.
//!
//! The totals come from the scheduler and the kernel's clocks. Samples only divide them.

mod accounting;
mod cpu_time;
mod intervals;
mod polled_time;
mod process_clock;
mod short_threads;
mod states;
mod storms;
#[cfg(test)]
mod tests;
mod wait_time;

pub use accounting::{Accounting, MarkerStacks, Output};
pub use cpu_time::{CpuSample, Sampler};
pub use process_clock::ProcessClock;
pub use short_threads::ShortThreads;
pub use states::{PolledProgress, ThreadTimes};
