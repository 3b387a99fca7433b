//! Linking events that different threads, processes or devices report.

pub mod gpu;
pub mod messages;
pub mod openmp;
