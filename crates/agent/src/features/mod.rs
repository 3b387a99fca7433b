//! What the agent records. Each feature keeps its own part of the thread's state.

/// A C string made of literals.
macro_rules! symbol {
    ($($part:expr),*) => {
        match core::ffi::CStr::from_bytes_until_nul(concat!($($part),*, "\0").as_bytes()) {
            Ok(symbol) => symbol,
            Err(_) => c"",
        }
    };
}

pub mod allocations;
pub mod annotations;
#[cfg(feature = "causal")]
pub mod causal;
pub mod functions;
mod generated_code;
pub mod gpu;
#[cfg(feature = "heap")]
pub mod heap;
pub mod pauses;
pub mod python;
pub mod pytorch;
pub mod regions;
pub mod sampling;
pub mod wrappers;
