//! Exports and imports, one module for each format. A new export is a module and a line in [`FORMATS`].

#![forbid(unsafe_code)]

mod coz;
mod folded;
mod import;
mod lcov;
mod perfetto;

pub use import::{Import, ImportError};

use std::borrow::Cow;
use std::io::{self, Write};
use taut_recording::{Progress, Recording};

pub static FORMATS: [Format; 4] = [
    Format {
        name: "perfetto",
        summary: "The whole timeline, for ui.perfetto.dev",
        is_binary: true,
        passes: 2,
        write: perfetto::write,
    },
    Format {
        name: "folded",
        summary: "One line for each stack, for flame graph tools",
        is_binary: false,
        passes: 1,
        write: folded::write,
    },
    Format {
        name: "coz",
        summary: "Causal experiments, for Coz's viewer",
        is_binary: false,
        passes: 0,
        write: coz::write,
    },
    Format {
        name: "lcov",
        summary: "Which functions ran, for genhtml and coverage services",
        is_binary: false,
        passes: 0,
        write: lcov::write,
    },
];

pub struct Format {
    pub name: &'static str,
    pub summary: &'static str,
    pub is_binary: bool,
    /// How many times it reads the events.
    pub passes: u64,
    pub write: fn(&Request, &mut dyn Write) -> Result<(), Error>,
}

pub struct Request<'a> {
    pub recording: &'a Recording,
    /// For formats that hold one weight: `cpu`, `blocked` or a CPU event.
    pub metric: Option<&'a str>,
    pub progress: Progress<'a>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recording(#[from] taut_recording::Error),
    #[error(transparent)]
    Analysis(#[from] taut_analysis::Error),
    #[error(transparent)]
    Write(#[from] io::Error),
    #[error("the recording holds no causal experiment. Make one with `taut causal -- CMD`")]
    NoExperiments,
    #[error("the recording holds no coverage. Make one with `taut record --coverage -- CMD`")]
    NoCoverage,
    #[error(
        "no counted function has a source line. Build with -g and record again, or use `taut report --coverage`"
    )]
    NoSourceLines,
    #[error("the recording has only totals, and no timeline. Record without --summary-only")]
    NoTimeline,
}

/// What a reader of any export has to know: each loss and each warning, as a sentence.
pub fn caveats(recording: &Recording) -> Vec<String> {
    let losses = recording.losses().into_iter().map(|(cause, count)| format!("lost {count} {cause}"));
    let clocks = taut_analysis::clock_rows(recording).into_iter().skip(1).map(|clock| clock.error_seconds);
    let clocks = clocks.reduce(|a, b| Some(a?.max(b?))).map(|worst| match worst {
        Some(seconds) => format!("the hosts' clocks are aligned to within {:.1} us", seconds * 1e6),
        None => "no bound is known for some hosts' clocks, so times across hosts may be off".into(),
    });
    losses.chain(taut_analysis::warnings(recording)).chain(clocks).collect()
}

/// Spells out the characters that would end a line, steer a terminal or reorder the text around them.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_special = |character: char| {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_special) {
        return text.into();
    }
    let spell = |character: char| {
        if is_special(character) { character.escape_default().to_string() } else { character.into() }
    };
    text.chars().map(spell).collect::<String>().into()
}
