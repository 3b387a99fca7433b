//! A recording as short lines of text, with times in microseconds.

use std::collections::BTreeMap;
use taut_recording::{
    Catalog, Event, Link, MetricId, Part, Recording, SnapshotCause, Span, TrackId, TrackKind, Transfer, Way,
    Window,
};

pub struct Snapshot {
    part: Part,
    events: Vec<Event>,
    _folder: tempfile::TempDir,
}

fn us(ns: u64) -> u64 {
    (ns + 500) / 1000
}

impl Snapshot {
    pub fn new(mut recording: Recording, folder: tempfile::TempDir) -> Self {
        let (part, mut events) = (recording.parts.remove(0), Vec::new());
        part.read(Window::default(), &|_| (), |event| events.push(event.clone())).unwrap();
        Self { part, events, _folder: folder }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.part.catalog
    }

    /// The bytes in use after each change that was written, and all that were allocated.
    pub fn memory(&self) -> (Vec<u64>, u64) {
        let (mut live, mut totals, mut allocated) = (BTreeMap::new(), Vec::new(), 0);
        let read = self.part.read_memory(|snapshot| {
            if snapshot.cause == SnapshotCause::Change {
                let levels =
                    snapshot.levels.iter().filter(|level| self.catalog()[level.site].kind.is_in_use());
                live.extend(
                    levels
                        .inspect(|level| allocated += level.allocated_bytes)
                        .map(|level| (level.site, level.live_bytes)),
                );
                totals.push(live.values().sum());
            }
        });
        read.map(|()| (totals, allocated)).unwrap()
    }

    /// Those of every thread that had the id, in order. An estimated state has a tilde.
    pub fn states(&self, tid: u32) -> String {
        let of_thread = self.events.iter().filter_map(|event| match event {
            Event::State(state) if self.catalog()[state.thread].tid == tid => Some(state),
            _ => None,
        });
        let mut states = Vec::from_iter(of_thread);
        states.sort_by_key(|state| state.start);
        let runs = states
            .chunk_by(|a, b| (a.end, a.activity, a.is_estimated) == (b.start, b.activity, b.is_estimated));
        let text = |run: &[&taut_recording::State]| {
            let mark = if run[0].is_estimated { "~" } else { "" };
            format!("{mark}{:?} {}-{}", run[0].activity, us(run[0].start), us(run[run.len() - 1].end))
        };
        Vec::from_iter(runs.map(text)).join(", ").to_lowercase()
    }

    /// The weight of the samples of a metric, by their innermost function.
    pub fn weights(&self, metric: MetricId) -> String {
        let mut sums = BTreeMap::<&str, u64>::new();
        for event in &self.events {
            if let Event::Sample(sample) = event
                && sample.metric == metric
            {
                let leaf = self.catalog().frames(sample.stack).next().unwrap();
                *sums.entry(&self.catalog()[leaf.function]).or_default() += sample.weight;
            }
        }
        Vec::from_iter(sums.iter().map(|(name, &ns)| format!("{name} {}", us(ns)))).join(", ")
    }

    fn track(&self, track: TrackId) -> String {
        match self.catalog()[track].kind {
            TrackKind::Thread(thread) => self.catalog()[thread].tid.to_string(),
            TrackKind::Stream { .. } => "gpu".into(),
            _ => "ranges".into(),
        }
    }

    fn span(&self, span: &Span) -> String {
        let (catalog, indent) = (self.catalog(), "  ".repeat(span.depth as usize));
        let mut text = format!(
            "{}: {indent}{} {}-{}",
            self.track(span.track),
            &catalog[span.name],
            us(span.start),
            us(span.end)
        );
        if span.is_unfinished {
            text += " unfinished";
        }
        if let Some(Link::Effect { track, caused_at, scope, .. }) =
            span.detail.as_ref().and_then(|detail| detail.link)
        {
            text += &format!(" from {} at {}", self.track(track), us(caused_at));
            text.extend(
                scope
                    .into_iter()
                    .flat_map(|scope| catalog.regions(scope))
                    .map(|name| format!(" in {}", &catalog[name])),
            );
        }
        text
    }

    /// In the order of their starts, each indented by its depth.
    pub fn spans(&self) -> Vec<String> {
        let mut spans = Vec::from_iter(self.events.iter().filter_map(|event| match event {
            Event::Span(span) => Some(span),
            _ => None,
        }));
        spans.sort_by_key(|span| (us(span.start), span.depth, span.track));
        spans.into_iter().map(|span| self.span(span)).collect()
    }

    /// Each path of the call tree, with its count and its total and self times.
    pub fn calls(&self) -> Vec<String> {
        let (catalog, mut paths) = (self.catalog(), Vec::<String>::new());
        for call in &catalog.calls {
            let callers =
                call.caller.map_or(String::new(), |caller| format!("{}/", paths[caller.0 as usize]));
            paths.push(callers + &catalog[call.name]);
        }
        let rows = paths.iter().zip(catalog.calls_with_totals());
        rows.map(|(path, (_, totals))| {
            format!("{path} x{} {} {}", totals.count, us(totals.total_ns), us(totals.self_ns))
        })
        .collect()
    }

    /// Each message with its number on its route, and the end of the call that reported it.
    pub fn messages(&self) -> Vec<String> {
        let mut all = Vec::new();
        let text = |transfer: &Transfer| match self.catalog()[transfer.route].way {
            Way::Send { peer, tag } => {
                format!("send to {peer} tag {tag} #{} at {}", transfer.number, us(transfer.call.end))
            }
            Way::Receive { peer, tag } => {
                format!("receive from {peer} tag {tag} #{} at {}", transfer.number, us(transfer.call.end))
            }
            other => format!("{other:?}"),
        };
        self.part.transfers().read(usize::MAX, |transfer| all.push(text(transfer))).unwrap();
        all
    }

    /// Each process with its command, its life and the pid of its parent.
    pub fn processes(&self) -> Vec<String> {
        let catalog = self.catalog();
        let text = |process: &taut_recording::ProcessInfo| {
            let end = process.end.map_or(String::new(), |end| us(end).to_string());
            let parent =
                process.parent.map_or(String::new(), |parent| format!(" child of {}", catalog[parent].pid));
            format!("{} {} {}-{end}{parent}", process.pid, catalog.text(process.command), us(process.start))
        };
        catalog.processes.iter().map(text).collect()
    }

    #[track_caller]
    pub fn assert_warns(&self, words: &str) {
        assert!(
            self.catalog().warnings.iter().any(|warning| warning.contains(words)),
            "{:?}",
            self.catalog().warnings
        );
    }
}
