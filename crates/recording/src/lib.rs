//! Taut's vendor-neutral event model, and its file format. `docs/recording-format.md` has the bytes.
//!
//! A recording is a folder with one append-only file, a [`Part`], per collector. A part holds
//! *definitions* (threads, names, stacks), which a reader keeps in a [`Catalog`], and *events*, which
//! refer to them by number and are streamed.

#![forbid(unsafe_code)]

mod error;
mod folder;
mod format;
mod model;
pub mod nesting;
mod read;
mod secrets;
mod suggest;
mod write;

pub use error::Error;
pub use folder::liveness::stays_in_use;
pub use folder::{Destination, newest_in, parts_in};
pub use format::chunk::FORMAT_VERSION;
pub use format::events::SpanRun;
pub use format::part_header::run_of;
pub use model::*;
pub use read::*;
pub use secrets::{command_line, mask_arguments, mask_source, mask_text};
pub use suggest::near_matches;
pub use write::{EventEncoder, Interner, Trim, Writer};
