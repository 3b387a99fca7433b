//! Perfetto's tracks for one part's processes, threads and streams.

use super::proto::{CounterDescriptor, ProcessDescriptor, ThreadDescriptor, TrackDescriptor};
use super::stream::Stream;
use crate::export::Cut;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use taut_analysis::replay::Owner;
use taut_recording::{Catalog, DeviceId, ProcessId, SeriesId, ThreadId, TrackId};

/// Above every id that Linux gives out.
const FIRST_SPARE_ID: u32 = 1 << 23;

/// Perfetto takes equal ids to be the same process or thread, so an id that recurs is replaced by a spare id.
#[derive(Default)]
pub struct UniqueIds(FxHashSet<u32>);

impl UniqueIds {
    fn unique(&mut self, id: u32) -> u32 {
        let is_usable = (1..FIRST_SPARE_ID).contains(&id) && !self.0.contains(&id);
        let id = if is_usable { id } else { FIRST_SPARE_ID + self.0.len() as u32 };
        self.0.insert(id);
        id
    }
}

#[derive(Clone, Copy, Default)]
pub struct Task {
    pub uuid: u64,
    pub pid: u32,
    pub tid: u32,
}

/// What a group of tracks with the same name shows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TrackGroup {
    Track(TrackId),
    States(ThreadId),
    Waits(ThreadId),
    Counted(ProcessId, DeviceId),
    Path(Owner),
}

pub struct Tracks<'a> {
    catalog: &'a Catalog,
    processes: Vec<Task>,
    threads: Vec<Task>,
    /// For each track of a group: when its last slice ends, and its uuid.
    tracks_by_group: FxHashMap<TrackGroup, BTreeSet<(u64, u64)>>,
    series: FxHashMap<SeriesId, u64>,
    host: Option<u64>,
}

impl<'a> Tracks<'a> {
    pub fn new(catalog: &'a Catalog, cut: &Cut, ids: &mut UniqueIds, stream: &mut Stream) -> Self {
        let mut tracks = Self {
            catalog,
            processes: Vec::new(),
            threads: Vec::new(),
            tracks_by_group: FxHashMap::default(),
            series: FxHashMap::default(),
            host: None,
        };
        let label = |name: &str, real: u32, given: u32| {
            if real == given { name.into() } else { format!("{name} ({real})") }
        };
        for (id, process) in (0..).map(ProcessId).zip(&catalog.processes) {
            if !cut.has_process(id, catalog) {
                tracks.processes.push(Task::default());
                continue;
            }
            let pid = ids.unique(process.pid);
            // The viewer sorts by name, so ranks have the same number of digits.
            let digits = catalog.job_size.saturating_sub(1).to_string().len();
            let host = catalog.own_rank.map(|_| format!(" on {}", catalog.run.host)).unwrap_or_default();
            let rank = process.rank.map(|rank| format!("rank {rank:0digits$}{host}: ")).unwrap_or_default();
            let process_name = rank + &label(catalog.text(process.command), process.pid, pid);
            let uuid = stream.track(TrackDescriptor {
                process: Some(ProcessDescriptor { pid, process_name, legacy_sort_index: process.rank }),
                ..Default::default()
            });
            tracks.processes.push(Task { uuid, pid, tid: pid });
        }
        for thread in &catalog.threads {
            if !cut.has_process(thread.process, catalog) {
                tracks.threads.push(Task::default());
                continue;
            }
            let pid = tracks.process(thread.process).pid;
            let is_first = thread.index == 0 && thread.tid == catalog[thread.process].pid;
            let tid = if is_first { pid } else { ids.unique(thread.tid) };
            let descriptor =
                ThreadDescriptor { pid, tid, thread_name: label(catalog.text(thread.name), thread.tid, tid) };
            let uuid = stream.track(TrackDescriptor { thread: Some(descriptor), ..Default::default() });
            tracks.threads.push(Task { uuid, pid, tid });
        }
        tracks
    }

    fn process(&self, process: ProcessId) -> Task {
        self.processes[process.0 as usize]
    }

    pub fn thread(&self, thread: ThreadId) -> Task {
        self.threads[thread.0 as usize]
    }

    /// A track of the group that is free from `start` on. Slices on a track must nest, so a slice that only overlaps
    /// gets another track of the same name. Perfetto draws such tracks as one.
    pub fn free_track(&mut self, group: TrackGroup, (start, end): (u64, u64), stream: &mut Stream) -> u64 {
        let free = self
            .tracks_by_group
            .get(&group)
            .and_then(|tracks_by_group| tracks_by_group.range(..=(start, u64::MAX)).next_back().copied());
        let uuid = free.map_or_else(|| self.new_track(group, stream), |(_, uuid)| uuid);
        let tracks_by_group = self.tracks_by_group.entry(group).or_default();
        free.map(|free| tracks_by_group.remove(&free));
        tracks_by_group.insert((end, uuid));
        uuid
    }

    fn new_track(&self, group: TrackGroup, stream: &mut Stream) -> u64 {
        let (name, parent) = match group {
            TrackGroup::States(thread) => ("state".into(), self.thread(thread)),
            TrackGroup::Waits(thread) => ("blocked in".into(), self.thread(thread)),
            TrackGroup::Path(Owner::Thread(thread)) => ("on the critical path".into(), self.thread(thread)),
            TrackGroup::Path(Owner::Stream(track)) => (
                self.catalog.track_name(track) + ", on the critical path",
                self.process(self.catalog[track].process),
            ),
            TrackGroup::Counted(process, device) => {
                (format!("GPU {} {}: counters", device.0, self.catalog[device].name), self.process(process))
            }
            TrackGroup::Track(track) => {
                (self.catalog.track_name(track), self.process(self.catalog[track].process))
            }
        };
        stream.named_track(&name, parent.uuid)
    }

    pub fn counter(&mut self, id: SeriesId, stream: &mut Stream) -> u64 {
        if let Some(&uuid) = self.series.get(&id) {
            return uuid;
        }
        let (catalog, series) = (self.catalog, &self.catalog[id]);
        let parent_uuid = match series.process {
            Some(process) => self.process(process).uuid,
            None => {
                *self.host.get_or_insert_with(|| stream.named_track(&format!("host {}", catalog.run.host), 0))
            }
        };
        let (name, counter) =
            (catalog[series.name].into(), Some(CounterDescriptor { unit_name: catalog[series.unit].into() }));
        *self.series.entry(id).or_insert(stream.track(TrackDescriptor {
            name,
            parent_uuid,
            counter,
            ..Default::default()
        }))
    }
}
