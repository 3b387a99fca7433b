//! A stack as the page shows it.

use crate::sites::is_users_frame;
use serde::Serialize;
use taut_recording::{Catalog, StackId};

#[derive(Serialize)]
pub struct StackFrame<'a> {
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: u32,
    /// It is in the user's own code.
    pub is_users: bool,
}

/// Innermost first.
pub fn frames(stack: StackId, catalog: &Catalog) -> Vec<StackFrame<'_>> {
    let locations = catalog.unwind(stack).map(|location| &catalog[location]);
    let frames =
        locations.flat_map(|location| location.frames.iter().rev().map(move |frame| (frame, location)));
    frames
        .map(|(frame, location)| StackFrame {
            function: &catalog[frame.function],
            file: frame.file.map(|file| &catalog[file]),
            line: frame.line,
            is_users: is_users_frame(frame, location, catalog),
        })
        .collect()
}
