//! Constructed streams of observations, replayed through ingestion and read back from the recording that it wrote.
//!
//! No clock runs and no process is started, so each test has one right answer. Times are in microseconds.

mod joins;
mod lifecycle;
mod memory;
mod pauses;
mod pytorch;
mod sampling;
mod scheduling;
mod snapshot;
mod spans;
mod stream;
