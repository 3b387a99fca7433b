//! The `taut` command: arguments and terminal output. The work is done in `crates/`.

#![forbid(unsafe_code)]

mod commands;
mod page;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    let Err(error) = commands::run() else { return ExitCode::SUCCESS };
    // The reader has seen enough, as with `taut report | head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    for line in taut_recording::mask_text(&error.to_string()).lines() {
        let _ = writeln!(io::stderr(), "taut: {}", taut_formats::printable(line));
    }
    commands::exit_status(&error).into()
}
