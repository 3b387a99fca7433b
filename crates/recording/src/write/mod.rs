//! Writing a part. Any number of threads may share its [`Interner`], and each has an [`EventEncoder`] of its own.

mod appender;
mod encoder;
mod interner;
mod running_sums;
mod sink;
mod syncer;
mod trim;
mod writer;

pub use encoder::EventEncoder;
pub use interner::Interner;
pub use trim::Trim;
pub use writer::Writer;
