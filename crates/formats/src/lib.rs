//! Exports to other tools' formats, and imports of their files. Each direction has a registry of its formats.

#![forbid(unsafe_code)]

pub mod export;
pub mod import;
mod printable;

pub use printable::printable;

/// The category of the regions of a rocpd database that stand for samples of stacks.
const ROCPD_SAMPLES: &str = "timer_sampling";
