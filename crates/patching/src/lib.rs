//! Decides which functions of a binary can be traced safely, and plans their patches. It runs nothing.
//!
//! A patch replaces a function's first five bytes with a jump to a stub, which holds the instructions that were
//! there. The C library is never patched, since the agent runs on it; calls to it are patched in their callers.
//! When in doubt a function is refused, with the reason.

#![forbid(unsafe_code)]

mod arch;
mod functions;
mod known;
mod method;
mod refusal;
mod selection;
mod survey;

pub use arch::stub::Origin;
pub use method::Method;
pub use refusal::Refusal;
pub use selection::{Selection, is_match};
pub use survey::{Finding, Survey};
