//! Ranges that one thread starts and any thread may stop.

use super::call_tree::CallTree;
use rustc_hash::FxHashMap;
use taut_recording::{Category, Clock, EventEncoder, ProcessId, Span, StringId, Track, TrackId, TrackKind};
use taut_wire::Ticks;

const MAX_OPEN: usize = 1 << 20;

/// The two ends come through different rings, so either can be read first.
#[derive(Clone, Copy)]
enum Half {
    /// It has no name if the recording was paused.
    Start(Option<StringId>, Ticks),
    Stop(Ticks),
}

pub struct Ranges {
    process: ProcessId,
    halves: FxHashMap<u64, Half>,
    track: Option<TrackId>,
    /// A stop may have been dropped, and counted, so a range that seems open may not be.
    pub has_lost_events: bool,
}

fn span(track: TrackId, name: StringId, start: Ticks, end: Ticks, is_unfinished: bool) -> Span {
    let (start, end) = (start.raw(), end.raw());
    Span { track, name, category: Category::Region, start, end, depth: 0, is_unfinished, detail: None }
}

impl Ranges {
    pub fn new(process: ProcessId) -> Self {
        Self { process, halves: FxHashMap::default(), track: None, has_lost_events: false }
    }

    pub fn track(&mut self, encoder: &mut EventEncoder) -> TrackId {
        *self.track.get_or_insert_with(|| {
            encoder.interner.define(Track {
                process: self.process,
                kind: TrackKind::Ranges,
                clock: Clock::Ticks,
            })
        })
    }

    pub fn start(
        &mut self,
        id: u64,
        name: Option<StringId>,
        ticks: Ticks,
        call_tree: &mut CallTree,
        encoder: &mut EventEncoder,
    ) {
        self.pair(id, Half::Start(name, ticks), call_tree, encoder);
    }

    pub fn stop(&mut self, id: u64, ticks: Ticks, call_tree: &mut CallTree, encoder: &mut EventEncoder) {
        self.pair(id, Half::Stop(ticks), call_tree, encoder);
    }

    fn pair(&mut self, id: u64, half: Half, call_tree: &mut CallTree, encoder: &mut EventEncoder) {
        let track = self.track(encoder);
        if self.has_lost_events && self.halves.len() == MAX_OPEN {
            self.halves.clear();
        }
        match (self.halves.remove(&id), half) {
            (Some(Half::Stop(end)), Half::Start(name, start))
            | (Some(Half::Start(name, start)), Half::Stop(end)) => {
                name.inspect(|&name| call_tree.write_range(&span(track, name, start, end, false), encoder));
            }
            _ if self.halves.len() == MAX_OPEN => encoder
                .interner
                .lose("ranges beyond a million open at once", matches!(half, Half::Start(..)).into()),
            _ => drop(self.halves.insert(id, half)),
        }
    }

    pub fn name_if_open(&self, id: u64) -> Option<StringId> {
        if let Half::Start(name, _) = self.halves.get(&id)? { *name } else { None }
    }

    pub fn open_spans(&self, ticks: Ticks) -> impl Iterator<Item = Span> {
        self.halves.values().filter(|_| !self.has_lost_events).filter_map(move |half| match *half {
            Half::Start(name, start) => Some(span(self.track?, name?, start, ticks, true)),
            Half::Stop(_) => None,
        })
    }
}
