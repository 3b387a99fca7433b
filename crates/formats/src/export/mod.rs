//! Writing a recording in other tools' formats.
//!
//! A format is a module with a `FORMAT` constant, and one line in [`FORMATS`]. The help, the cuts and the size budget
//! of `taut export` follow from that.

// What the formats share.
mod budget;
pub mod call_trees;
mod cut;
mod error;
mod format;
mod message;
mod protobuf;
mod request;
mod stacks;

// The formats.
mod coz;
mod ctf;
mod firefox;
mod folded;
mod hatchet;
mod lcov;
mod perfetto;
mod pprof;
mod rocpd;
mod tables;

pub use budget::fit;
pub use cut::{Cut, OTHER_KINDS};
pub use error::Error;
pub use format::{Contents, Format, Writer};
pub use request::{Request, caveats};
pub use tables::{TABLES, sqlite::query};

/// In the order in which the help lists them.
pub static FORMATS: &[Format] = &[
    perfetto::FORMAT,
    ctf::FORMAT,
    firefox::FORMAT,
    rocpd::FORMAT,
    tables::sqlite::FORMAT,
    tables::parquet::FORMAT,
    folded::FORMAT,
    pprof::FORMAT,
    hatchet::FORMAT,
    coz::FORMAT,
    lcov::FORMAT,
];

impl Format {
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.name.eq_ignore_ascii_case(name))
    }
}
