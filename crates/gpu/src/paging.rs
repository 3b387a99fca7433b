//! Migrations, faults and evictions of unified memory: pairing starts with ends, and writing them.

use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use taut_recording::{
    ADDRESS_ATTRIBUTE, BYTES_ATTRIBUTE, Category, Clock, Detail, DeviceId, EventEncoder, Mark, ProcessId,
    Span, Track, TrackId, TrackKind, paging,
};

/// How many started events may wait for their ends.
const MAX_OPEN: usize = 1 << 16;
const UNPAIRED: &str = "starts or ends of unified-memory events that the driver did not report";

/// The causes that both vendors have.
pub mod cause {
    pub const PREFETCH: &str = "prefetch";
    pub const GPU_FAULT: &str = "GPU fault";
    pub const CPU_FAULT: &str = "CPU fault";
    pub const EVICTION: &str = "eviction";
    pub const UNKNOWN: &str = "unknown cause";
}

/// A GPU's number, or none for the host.
pub type Processor = Option<u32>;

/// What a start and its end have in common: the category, the GPU, the destination and the address.
type Key = (Category, Processor, Processor, u64);

#[derive(Debug, PartialEq)]
pub struct Event {
    key: Key,
    name: String,
    attributes: Vec<(&'static str, u64)>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Start(Event),
    End(Event),
    /// An event that comes with the time of its end.
    Until(u64, Event),
    Instant(Event),
    /// The driver has dropped this many events.
    Dropped(u64),
    Nothing,
}

impl Event {
    pub fn migration(from: Processor, to: Processor, cause: &str, address: u64, bytes: u64) -> Self {
        let [source, target] = [from, to].map(|processor| processor.map_or("host", |_| "device"));
        let name = format!("migrate {source} to {target}{}{cause}", paging::BEFORE_CAUSE);
        Self { key: (Category::Migration, to.or(from), to, address), name, attributes: Vec::new() }
            .in_range(address, bytes)
            .with(paging::FROM_GPU, from)
            .with(paging::TO_GPU, to)
    }

    /// `access` is `read`, `write` or `page`.
    pub fn fault(processor: Processor, access: &str, address: u64) -> Self {
        let name = format!("{} {access} fault", processor.map_or("CPU", |_| "GPU"));
        Self {
            key: (Category::PageFault, processor, None, address),
            name,
            attributes: vec![(ADDRESS_ATTRIBUTE, address)],
        }
    }

    pub fn other(processor: Processor, name: impl Into<String>) -> Self {
        Self { key: (Category::Paging, processor, None, 0), name: name.into(), attributes: Vec::new() }
    }

    pub fn in_range(self, address: u64, bytes: u64) -> Self {
        self.with(ADDRESS_ATTRIBUTE, Some(address)).with(BYTES_ATTRIBUTE, Some(bytes))
    }

    pub fn with(mut self, name: &'static str, value: Option<impl Into<u64>>) -> Self {
        self.attributes.extend(value.map(|value| (name, value.into())));
        self
    }
}

/// Maps a GPU's number to its device, and defines the device if it is new.
pub type Devices<'a> = &'a mut dyn FnMut(u32, &mut EventEncoder) -> DeviceId;

/// Pairs and writes the paging events of one process.
pub struct Pager {
    process: ProcessId,
    open: FxHashMap<Key, VecDeque<(u64, Event)>>,
    open_count: usize,
    tracks: FxHashMap<Processor, TrackId>,
    unpaired: u64,
}

impl Pager {
    pub fn new(process: ProcessId) -> Self {
        Self { process, open: FxHashMap::default(), open_count: 0, tracks: FxHashMap::default(), unpaired: 0 }
    }

    pub fn take(&mut self, time: u64, step: Step, devices: Devices, encoder: &mut EventEncoder) {
        match step {
            Step::Start(event) => {
                if self.open_count >= MAX_OPEN {
                    self.finish(devices, encoder);
                }
                // Queues can be evicted for several reasons at once. For any other event, a second start means that
                // the first event's end was lost.
                if let Some((start, earlier)) =
                    (event.key.0 != Category::Paging).then(|| self.close(event.key)).flatten()
                {
                    self.write_span((start, None), &earlier, devices, encoder);
                }
                self.open_count += 1;
                self.open.entry(event.key).or_default().push_back((time, event));
            }
            Step::End(end) => match self.close(end.key) {
                Some((start, mut event)) => {
                    let mut more = end.attributes;
                    more.retain(|(name, _)| event.attributes.iter().all(|(known, _)| known != name));
                    event.attributes.extend(more);
                    self.write_span((start, Some(time)), &event, devices, encoder);
                }
                None => self.write_span((time, None), &end, devices, encoder),
            },
            Step::Until(end, event) => self.write_span((time, Some(end)), &event, devices, encoder),
            Step::Instant(event) => {
                let mark = self.mark(time, &event, devices, encoder);
                encoder.mark(&mark);
            }
            Step::Dropped(count) => {
                encoder.interner.lose("unified-memory events that the driver dropped", count)
            }
            Step::Nothing => {}
        }
    }

    pub fn finish(&mut self, devices: Devices, encoder: &mut EventEncoder) {
        self.open_count = 0;
        for (start, event) in std::mem::take(&mut self.open).into_values().flatten() {
            self.write_span((start, None), &event, devices, encoder);
        }
        encoder.interner.lose(UNPAIRED, std::mem::take(&mut self.unpaired));
    }

    fn close(&mut self, key: Key) -> Option<(u64, Event)> {
        let mut waiting = self.open.remove(&key)?;
        let first = waiting.pop_front();
        self.open.extend((!waiting.is_empty()).then_some((key, waiting)));
        self.open_count -= 1;
        first
    }

    fn mark(&mut self, time: u64, event: &Event, devices: Devices, encoder: &mut EventEncoder) -> Mark {
        let (process, (category, processor, ..)) = (self.process, event.key);
        let track = *self.tracks.entry(processor).or_insert_with(|| {
            let kind = TrackKind::Paging(processor.map(|number| devices(number, encoder)));
            encoder.interner.define(Track { process, kind, clock: Clock::Device })
        });
        let attributes =
            event.attributes.iter().map(|&(name, value)| (encoder.interner.string(name), value)).collect();
        let detail = Some(Box::new(Detail { link: None, attributes }));
        Mark { track, name: encoder.interner.string(&event.name), category, time, detail }
    }

    /// An event whose start or end is missing still counts, and takes no time.
    fn write_span(
        &mut self,
        (start, end): (u64, Option<u64>),
        event: &Event,
        devices: Devices,
        encoder: &mut EventEncoder,
    ) {
        let Mark { track, name, category, detail, .. } = self.mark(start, event, devices, encoder);
        self.unpaired += u64::from(end.is_none());
        let (end, is_unfinished) = (end.unwrap_or(start).max(start), end.is_none());
        encoder.span(&Span { track, name, category, start, end, depth: 0, is_unfinished, detail });
    }
}
