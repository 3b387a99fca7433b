//! The page: served by `taut view`, or written as one file by `taut report --html`. Its own code is in `web/`.

mod content;
mod http;
mod server;

pub use server::Server;

use content::Content;
use serde::Serialize;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use taut_analysis::Summary;
use taut_analysis::timeline::{Lane, Timeline, View};
use taut_recording::{Error, Recording, Window};

const TEMPLATE: &str = include_str!("../../web/page.html");
/// Each module comes after the modules that it imports.
const MODULES: [&str; 9] = [
    include_str!("../../web/format.js"),
    include_str!("../../web/dom.js"),
    include_str!("../../web/table.js"),
    include_str!("../../web/flame.js"),
    include_str!("../../web/charts.js"),
    include_str!("../../web/sections.js"),
    include_str!("../../web/paint.js"),
    include_str!("../../web/timeline.js"),
    include_str!("../../web/main.js"),
];

/// Limits on the timeline in a page that is written as a file.
const FILE_LANES: usize = 500;
const FILE_BLOCKS: usize = 100_000;

#[derive(Serialize)]
struct PageData<'a> {
    title: &'a str,
    from: u64,
    to: u64,
    content: Content,
    /// A page from a server first shows a preview with one event in this many.
    preview_every: usize,
    /// The timeline of a file. A page from a server asks the server instead.
    overview: Option<Overview<'a>>,
}

#[derive(Serialize)]
struct Overview<'a> {
    lanes: Vec<&'a Lane>,
    omitted_lanes: usize,
    resolution: u64,
    view: View<'a>,
}

impl<'a> Overview<'a> {
    fn of(timeline: &'a Timeline, window: Window) -> Result<Self, Error> {
        let mut chosen = Vec::from_iter(0..timeline.lanes.len());
        chosen.sort_by_key(|&lane| {
            (timeline.lanes[lane].kind == "counter", std::cmp::Reverse(timeline.lanes[lane].events))
        });
        chosen.truncate(FILE_LANES);
        chosen.sort_unstable();
        let events: u64 = chosen.iter().map(|&lane| timeline.lanes[lane].events).sum();
        let mut resolution =
            if events <= FILE_BLOCKS as u64 { 0 } else { (window.to - window.from) / FILE_BLOCKS as u64 + 1 };
        loop {
            let mut view = timeline.view(&chosen, window, resolution)?;
            let blocks: usize = view.rows.iter().map(|row| row.blocks.len()).sum();
            if blocks <= FILE_BLOCKS || resolution > window.to {
                view.rows
                    .iter_mut()
                    .for_each(|row| row.lane = chosen.partition_point(|&lane| lane < row.lane));
                let lanes = chosen.iter().map(|&lane| &timeline.lanes[lane]).collect();
                return Ok(Self {
                    lanes,
                    omitted_lanes: timeline.lanes.len() - chosen.len(),
                    resolution,
                    view,
                });
            }
            resolution = resolution.max(1) * (blocks / FILE_BLOCKS + 1) as u64;
        }
    }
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

/// The page as one file, which needs no server and no network.
pub fn as_file(
    title: &str,
    recording: &Recording,
    summary: Summary,
    window: Window,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<String, Error> {
    let (timeline, window) =
        (timeline_of(recording, 1, progress)?, Window { to: window.to.min(recording.end()), ..window });
    let overview = Some(Overview::of(&timeline, window)?);
    Ok(html(&PageData {
        title,
        from: window.from,
        to: window.to,
        content: Content::of(summary, recording)?,
        preview_every: 1,
        overview,
    }))
}

/// A recording of totals shows only its counters. Its other events stand for long intervals, and have no true times.
fn timeline_of<'a>(
    recording: &'a Recording,
    every: usize,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Timeline<'a>, Error> {
    let mut timeline = Timeline::of(recording, every, progress)?;
    if recording.parts.iter().any(|part| part.catalog.is_summary_only) {
        timeline.lanes.retain(|lane| lane.kind == "counter");
    }
    Ok(timeline)
}
