//! What the registry knows about an import format, and what its reader is given.

use super::model::Imported;
use std::io::Read;
use std::path::Path;

pub struct Format {
    /// As it reads in a sentence, such as "a profile of Coz".
    pub name: &'static str,
    /// Advice for when no format recognises a file, if a file of this format can easily lose what marks it.
    pub hint: Option<&'static str>,
    pub recognises: fn(&Input) -> bool,
    pub read: Parsing,
}

/// Adds a file's contents to those of the files before it.
pub enum Parsing {
    Whole(fn(&Input, &mut Imported) -> Result<(), Problem>),
    /// For files of any size. The format is recognised by the file's start alone, and reads its unpacked bytes.
    Stream(fn(&Path, &mut dyn Read, &mut Imported) -> Result<(), Problem>),
}

/// A file, unpacked and decoded.
pub struct Input<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

/// The number of the line at fault, if there is one, and what is wrong and how to mend it.
pub struct Problem(pub Option<u64>, pub String);

impl Input<'_> {
    /// Enough of the text to recognise a format by.
    pub fn start(&self) -> &str {
        &self.text[..self.text.floor_char_boundary(1 << 16)]
    }

    /// The lines that are not empty, trimmed and numbered. A line may end as on Unix, Windows or old Macs.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &str)> {
        let lines = self.text.lines().flat_map(|line| line.split('\r')).map(str::trim);
        (1..).zip(lines).filter(|(_, line)| !line.is_empty())
    }
}
