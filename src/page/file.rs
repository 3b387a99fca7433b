//! The page as one file, which needs no server and no network.

use super::content::Content;
use super::source::Source;
use super::{PageData, html, timeline_of};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_analysis::Summary;
use taut_analysis::timeline::{Lane, LaneKind, Timeline, View};
use taut_recording::{Error, Recording, Window};

const MAX_LANES: usize = 500;
const MAX_BLOCKS: usize = 100_000;
/// The busiest threads have a flame chart.
const CHARTS: usize = 4;
const MAX_SOURCE_BYTES: usize = 8 << 20;

pub struct FileRequest<'a> {
    pub title: &'a str,
    pub window: Window,
    pub with_source: bool,
}

#[derive(Serialize)]
pub struct Overview<'a> {
    lanes: Vec<&'a Lane>,
    omitted_lanes: usize,
    resolution: u64,
    view: View<'a>,
}

impl<'a> Overview<'a> {
    fn of(timeline: &'a Timeline, window: Window) -> Result<Self, Error> {
        let mut chosen = Vec::from_iter(0..timeline.lanes.len());
        chosen.sort_by_key(|&lane| {
            (
                timeline.lanes[lane].kind == LaneKind::Counter,
                timeline.lanes[lane].is_folded,
                std::cmp::Reverse(timeline.lanes[lane].events),
            )
        });
        chosen.truncate(MAX_LANES);
        let mut charts = chosen.clone();
        charts.retain(|&lane| timeline.lanes[lane].kind == LaneKind::Thread);
        charts.sort_by(|&a, &b| timeline.lanes[b].busy_ns().total_cmp(&timeline.lanes[a].busy_ns()));
        charts.truncate(CHARTS);
        chosen.sort_unstable();
        let events: u64 = chosen.iter().map(|&lane| timeline.lanes[lane].events).sum();
        let mut resolution =
            if events <= MAX_BLOCKS as u64 { 0 } else { (window.to - window.from) / MAX_BLOCKS as u64 + 1 };
        loop {
            let mut view = timeline.view(&chosen, &charts, window, resolution)?;
            let blocks: usize = view.rows.iter().map(|row| row.blocks.len()).sum();
            if blocks <= MAX_BLOCKS || resolution > window.to {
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
            resolution = resolution.max(1) * (blocks / MAX_BLOCKS + 1) as u64;
        }
    }
}

/// The files with the most time, as many as fit.
fn sources(recording: &Recording, content: &Content) -> BTreeMap<String, Source> {
    let (mut files, mut bytes) = (Vec::from_iter(&content.line_times), 0);
    files.sort_by_cached_key(|(_, lines)| std::cmp::Reverse(lines.values().flatten().max().copied()));
    let read = files
        .into_iter()
        .filter_map(|(file, _)| Some((file.clone(), Source::read_named(recording, file).ok()?)));
    read.take_while(|(_, source)| {
        bytes += source.lines.iter().map(String::len).sum::<usize>();
        bytes <= MAX_SOURCE_BYTES
    })
    .collect()
}

pub fn as_file(
    FileRequest { title, window, with_source }: FileRequest,
    recording: &Recording,
    summary: Summary,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<String, Error> {
    let (is_part, window) =
        (window != Window::default(), Window { to: window.to.min(recording.end()), ..window });
    let (timeline, content) = (timeline_of(recording, 1, progress)?, Content::of(summary, recording, None)?);
    Ok(html(&PageData {
        title,
        from: window.from,
        to: window.to,
        part_of: is_part.then(|| recording.end()),
        sources: with_source.then(|| sources(recording, &content)),
        content,
        preview_every: 1,
        overview: Some(Overview::of(&timeline, window)?),
    }))
}
