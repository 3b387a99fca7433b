//! Whether each thread runs, waits for a CPU or is blocked, and which stacks stand for that time.
//!
//! The totals come from the scheduler and the kernel's clocks. Samples only divide them.

mod books;
mod cpu_time;
mod ledger;
mod pieces;
mod polled_time;
mod polling;
mod process_clock;
mod short_threads;
#[cfg(test)]
mod tests;
mod unfollowed;
mod wait_time;
mod waits;

pub use books::Books;
pub use cpu_time::{Sampler, Taken};
pub use ledger::{Ledger, MarkerStacks};
pub use polled_time::{Progress, Totals};
pub use polling::{Polling, list_maps, stat, totals};
pub use process_clock::{ProcessClock, read_cpu_clock, tick_ns};
pub use short_threads::ShortThreads;
pub use unfollowed::{Exiting, LastThread, Unfollowed};
pub use waits::{BLOCKED_STACKS, LOOK_BUDGET_NS, Waits, waiting_at};
