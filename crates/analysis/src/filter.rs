//! Narrowing an analysis to some processes, some threads and a window of time.

use crate::error::{Error, NoMatch};
use taut_recording::{
    Catalog, Detail, Event, Link, ProcessId, Recording, ThreadId, TrackId, TrackKind, Window, near_matches,
};

/// An empty list selects everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Each pattern is a pid, `rank N`, or a part of a command line.
    pub processes: Vec<String>,
    /// Each pattern is a thread id, or a part of a thread's name.
    pub threads: Vec<String>,
    pub window: Window,
}

/// From the first start of the spans with this name to their last end.
pub fn window_of_spans(recording: &Recording, name: &str) -> Result<Window, Error> {
    if recording.parts.iter().any(|part| part.catalog.is_summary_only) {
        return Err(NoMatch::OnlyTotals.into());
    }
    let mut found = Window { from: u64::MAX, to: 0 };
    for part in &recording.parts {
        let is_named = Vec::from_iter(part.catalog.strings.iter().map(|text| text == name));
        if is_named.contains(&true) {
            part.read(Window::default(), &|_| (), |event| match event {
                Event::Span(span) if is_named[span.name.0 as usize] => {
                    found = Window { from: found.from.min(span.start), to: found.to.max(span.end) }
                }
                _ => {}
            })?;
        }
    }
    if found.from <= found.to {
        return Ok(found);
    }
    let spans = recording
        .parts
        .iter()
        .flat_map(|part| part.catalog.calls.iter().map(|call| &part.catalog[call.name]));
    let hint = near_matches(name, spans).unwrap_or("`taut report -n 0` lists them".into());
    Err(NoMatch::Span { name: name.into(), hint }.into())
}

fn matches(pattern: &str, id: u32, name: &str) -> bool {
    pattern.trim().parse().map_or_else(|_| name.contains(pattern), |number: u32| number == id)
}

fn is_rank(pattern: &str, rank: Option<u32>) -> bool {
    rank.is_some() && pattern.strip_prefix("rank").and_then(|number| number.trim().parse().ok()) == rank
}

impl Filter {
    /// Whether the filter selects whole processes over the whole run, so that the collector's span totals can answer
    /// it.
    pub fn fits_totals(&self) -> bool {
        self.threads.is_empty() && self.window == Window::default()
    }

    pub(crate) fn check(&self, recording: &Recording) -> Result<(), NoMatch> {
        if !self.fits_totals() && recording.parts.iter().any(|part| part.catalog.is_summary_only) {
            return Err(NoMatch::OnlyTotals);
        }
        let finds = |filter: Filter, found: fn(Selection) -> Vec<bool>| {
            recording.parts.iter().any(|part| found(filter.select(&part.catalog)).contains(&true))
        };
        let process_alone =
            |pattern: &String| Filter { processes: vec![pattern.clone()], ..Filter::default() };
        if let Some(pattern) =
            self.processes.iter().find(|&p| !finds(process_alone(p), |chosen| chosen.processes))
        {
            return Err(NoMatch::Process(pattern.clone()));
        }
        let thread_alone = |pattern: &String| Filter { threads: vec![pattern.clone()], ..self.clone() };
        if let Some(pattern) = self.threads.iter().find(|&p| !finds(thread_alone(p), |chosen| chosen.threads))
        {
            return Err(NoMatch::Thread(pattern.clone()));
        }
        if self.window.from > recording.end() || self.window.from >= self.window.to {
            return Err(NoMatch::Time(crate::seconds(recording.end())));
        }
        Ok(())
    }

    pub(crate) fn select<'a>(&self, catalog: &'a Catalog) -> Selection<'a> {
        let any = |patterns: &[String], id, name| {
            patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, id, catalog.text(name)))
        };
        let mut processes: Vec<_> = catalog
            .processes
            .iter()
            .map(|process| {
                let is_named = any(&self.processes, process.pid, process.command)
                    || self.processes.iter().any(|pattern| is_rank(pattern, process.rank));
                is_named && !process.is_left_out
            })
            .collect();
        let threads: Vec<_> = (catalog.threads.iter())
            .map(|thread| {
                processes[thread.process.0 as usize]
                    && !thread.is_helper
                    && !thread.is_left_out
                    && any(&self.threads, thread.tid, thread.name)
            })
            .collect();
        let is_by_thread = !self.threads.is_empty();
        if is_by_thread {
            processes.fill(false);
            for (thread, _) in catalog.threads.iter().zip(&threads).filter(|(_, is_chosen)| **is_chosen) {
                processes[thread.process.0 as usize] = true;
            }
        }
        let tracks = (catalog.tracks.iter())
            .map(|track| match track.kind {
                TrackKind::Thread(thread) => threads[thread.0 as usize],
                _ => processes[track.process.0 as usize] && !is_by_thread,
            })
            .collect();
        Selection { catalog, window: self.window, processes, threads, tracks }
    }
}

/// A filter, applied to one part. Taut's own threads are never selected.
pub(crate) struct Selection<'a> {
    pub catalog: &'a Catalog,
    pub window: Window,
    processes: Vec<bool>,
    threads: Vec<bool>,
    tracks: Vec<bool>,
}

impl Selection<'_> {
    pub fn has_process(&self, process: ProcessId) -> bool {
        self.processes[process.0 as usize]
    }

    #[inline]
    pub fn has_thread(&self, thread: ThreadId) -> bool {
        self.threads[thread.0 as usize]
    }

    /// Work on a device goes with the thread that launched it.
    #[inline]
    pub fn has_work(&self, track: TrackId, detail: Option<&Detail>) -> bool {
        self.tracks[track.0 as usize]
            || matches!(detail.and_then(|detail| detail.link), Some(Link::Effect { track, .. }) if self.tracks[track.0 as usize])
    }
}
