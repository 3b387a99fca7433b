//! The page: served by `taut view`, or written as one file by `taut report --html`. Its own code is in `web/`.

mod content;
mod file;
mod flame;
mod http;
mod query;
mod server;
mod source;
mod steps;
mod viewer;

pub use file::{FileRequest, as_file};
pub use server::Server;
pub use viewer::Subject;

use content::Content;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use taut_analysis::timeline::{LaneKind, Timeline};
use taut_recording::{Error, Recording};

const TEMPLATE: &str = include_str!("../../web/page.html");
/// Each module comes after the modules that it imports.
const MODULES: [&str; 20] = [
    include_str!("../../web/format.js"),
    include_str!("../../web/dom.js"),
    include_str!("../../web/state.js"),
    include_str!("../../web/layout.js"),
    include_str!("../../web/backend.js"),
    include_str!("../../web/table.js"),
    include_str!("../../web/flame_tree.js"),
    include_str!("../../web/flame.js"),
    include_str!("../../web/charts.js"),
    include_str!("../../web/source.js"),
    include_str!("../../web/whatif.js"),
    include_str!("../../web/findings.js"),
    include_str!("../../web/steps.js"),
    include_str!("../../web/sections.js"),
    include_str!("../../web/paint.js"),
    include_str!("../../web/details.js"),
    include_str!("../../web/search.js"),
    include_str!("../../web/gestures.js"),
    include_str!("../../web/timeline.js"),
    include_str!("../../web/main.js"),
];

#[derive(Serialize)]
struct PageData<'a> {
    title: &'a str,
    from: u64,
    to: u64,
    /// The length of the recording, if the page has only a part of it.
    part_of: Option<u64>,
    content: Content,
    /// A page from a server first shows a preview with one event in this many.
    preview_every: usize,
    /// The timeline of a file, and its sources if they were asked for. A page from a server asks the server instead.
    overview: Option<file::Overview<'a>>,
    sources: Option<BTreeMap<String, source::Source>>,
}

fn html(start: &PageData) -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    let script = String::from_iter(lines.flat_map(|line| [line.trim_start_matches("export "), "\n"]));
    // With every `<` escaped, no name can close the script element that holds the data.
    let data = serde_json::to_string(start).expect("all keys are text").replace('<', "\\u003c");
    format!(
        include_str!("../../web/page.html"),
        style = include_str!("../../web/page.css"),
        data = data,
        script = script
    )
}

/// Whether the file is a page that Taut wrote.
pub fn is_page(path: &Path) -> bool {
    let mut start = [0; 200];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && TEMPLATE.as_bytes().starts_with(&start)
}

/// A recording of totals shows only its counters. Its other events stand for long intervals, and have no true times.
fn timeline_of<'a>(
    recording: &'a Recording,
    every: usize,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Timeline<'a>, Error> {
    let mut timeline = Timeline::of(recording, every, progress)?;
    if recording.parts.iter().any(|part| part.catalog.is_summary_only) {
        timeline.lanes.retain(|lane| lane.kind == LaneKind::Counter);
    }
    Ok(timeline)
}
