//! The tables about GPUs.

pub mod autograd;
pub mod busy;
pub mod counters;
pub mod energy;
pub mod python_lines;
