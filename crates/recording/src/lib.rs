//! Taut's vendor-neutral event model, and its file format. `docs/recording-format.md` has the bytes.
//!
//! A recording is a folder with one append-only file, a [`Part`], per collector. A part holds
//! *definitions* (threads, names, stacks), which a reader keeps in a [`Catalog`], and *events*, which
//! refer to them by number and are streamed.

#![forbid(unsafe_code)]

mod catalog;
mod chunk;
mod clock;
mod codec;
mod definition;
mod error;
mod event;
mod excerpt;
mod experiment;
mod fold;
mod folder;
mod gpu;
mod liveness;
mod names;
pub mod nesting;
mod ranks;
mod reader;
mod secrets;
mod sink;
mod source;
mod suggest;
mod syncer;
mod tally;
mod transfer;
mod transfer_reader;
mod writer;

pub use catalog::*;
pub use chunk::FORMAT_VERSION;
pub use clock::{Clock, Correction, SyncPoint};
pub use codec::SpanRun;
pub use definition::*;
pub use error::Error;
pub use event::*;
pub use excerpt::Trim;
pub use experiment::*;
pub use folder::{Destination, newest_in, parts_in};
pub use gpu::*;
pub use liveness::stays_in_use;
pub use names::*;
pub use reader::{Part, Progress, Recording, Window, run_of};
pub use secrets::{command_line, mask_arguments, mask_text};
pub use suggest::near_matches;
pub use tally::*;
pub use transfer::*;
pub use transfer_reader::Transfers;
pub use writer::Writer;
