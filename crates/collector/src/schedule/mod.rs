//! Whether each thread runs, waits for a CPU or is blocked, and in which stack it blocks.

mod books;
mod polling;
mod waits;

pub use books::{Books, Ledger};
pub use polling::{Polling, Progress, list_maps, stat};
pub use waits::{BLOCKED_STACKS, Waits, waiting_at};
