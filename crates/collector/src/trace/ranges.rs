//! Ranges that one thread starts and any thread may stop.

use rustc_hash::FxHashMap;
use taut_recording::{Category, Clock, ProcessId, Span, StringId, Track, TrackId, TrackKind, Writer};

const MAX_OPEN: usize = 1 << 16;

#[derive(Default)]
pub struct Ranges {
    open: FxHashMap<u64, Span>,
    track: Option<TrackId>,
    /// A stop may have been dropped, and counted, so a range that seems open may not be.
    pub has_lost_events: bool,
}

impl Ranges {
    pub fn track(&mut self, process: ProcessId, writer: &mut Writer) -> TrackId {
        *self.track.get_or_insert_with(|| {
            writer.define(Track { process, kind: TrackKind::Ranges, clock: Clock::Ticks })
        })
    }

    pub fn start(&mut self, process: ProcessId, id: u64, name: StringId, ticks: u64, writer: &mut Writer) {
        self.meet(process, id, Some(name), ticks, writer);
    }

    pub fn stop(&mut self, process: ProcessId, id: u64, ticks: u64, writer: &mut Writer) {
        self.meet(process, id, None, ticks, writer);
    }

    /// The two ends come through different rings, so either can be read first.
    fn meet(&mut self, process: ProcessId, id: u64, name: Option<StringId>, ticks: u64, writer: &mut Writer) {
        let track = self.track(process, writer);
        if self.has_lost_events && self.open.len() == MAX_OPEN {
            self.open.clear();
        }
        match (self.open.remove(&id), name) {
            (Some(stopped), Some(name)) if !stopped.is_unfinished => {
                writer.span(&Span { name, start: ticks, ..stopped })
            }
            (Some(started), None) if started.is_unfinished => {
                writer.span(&Span { end: ticks, is_unfinished: false, ..started })
            }
            _ if self.open.len() == MAX_OPEN => {
                writer.lose("ranges beyond 65,536 open at once", name.is_some().into())
            }
            _ => {
                let (category, is_unfinished) = (Category::Region, name.is_some());
                let name = name.unwrap_or(StringId(0));
                self.open.insert(
                    id,
                    Span {
                        track,
                        name,
                        category,
                        start: ticks,
                        end: ticks,
                        depth: 0,
                        is_unfinished,
                        detail: None,
                    },
                );
            }
        }
    }

    pub fn name_if_open(&self, id: u64) -> Option<StringId> {
        self.open.get(&id).filter(|span| span.is_unfinished).map(|span| span.name)
    }

    pub fn open_spans(&self, ticks: u64) -> impl Iterator<Item = Span> {
        self.open
            .values()
            .filter(|span| span.is_unfinished && !self.has_lost_events)
            .map(move |span| Span { end: ticks, ..span.clone() })
    }
}
