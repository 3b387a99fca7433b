//! What the registry knows about an export format.

use super::error::Error;
use super::request::Request;
use std::io::Write;
use std::path::Path;

pub struct Format {
    pub name: &'static str,
    pub summary: &'static str,
    pub writer: Writer,
    pub contents: Contents,
    /// The options of `taut export` that this format takes and that other formats do not.
    pub own_options: &'static [&'static str],
}

pub enum Writer {
    Text(fn(&Request, &mut dyn Write) -> Result<(), Error>),
    Binary(fn(&Request, &mut dyn Write) -> Result<(), Error>),
    /// The function creates the file itself.
    File(fn(&Request, &Path) -> Result<(), Error>),
    /// The first function fills an empty folder. The second tells whether a folder is an export in this format, and so
    /// may be replaced.
    Folder(fn(&Request, &Path) -> Result<(), Error>, fn(&Path) -> bool),
}

/// What an export holds, which decides how `--max-size` shrinks it.
#[derive(PartialEq)]
pub enum Contents {
    /// Shrinks by leaving out events, each of which takes at least `least_bytes`.
    Events { least_bytes: u64 },
    /// Shrinks by leaving out the lightest branches.
    Tree,
    /// Results of the whole run, which cannot be cut.
    Totals,
}
