//! What each process had live at the peak of its host's heap and of each GPU, as Perfetto's heap profiles.

use super::PartWriter;
use super::callstacks::Callstacks;
use super::proto::{self, Clock, ClockSnapshot, HeapSample, ProcessHeapSamples, ProfilePacket, TracePacket};
use std::collections::BTreeMap;
use taut_analysis::memory::Usage;
use taut_recording::{StackId, ThreadId};

impl PartWriter<'_, '_> {
    pub(super) fn heaps(&mut self, usage: &Usage, part: u32) {
        let mut dumps = BTreeMap::<_, BTreeMap<StackId, u64>>::new();
        for own in usage.sites_of(part).iter().filter(|own| own.site.kind.is_in_use()) {
            if let Some(stack) = own.site.stack.filter(|_| own.bytes.peak_bytes > 0) {
                let bytes = dumps.entry((own.site.process, own.pool)).or_default().entry(stack).or_default();
                *bytes = bytes.saturating_add(own.bytes.peak_bytes);
            }
        }
        let threads = BTreeMap::from_iter(
            (0..).map(ThreadId).zip(&self.catalog.threads).map(|(id, own)| (own.process, id)),
        );
        for ((process, pool), stacks) in dumps {
            let Some(&thread) = threads.get(&process) else { continue };
            let (pool, mut callstacks) =
                (&usage.pools[pool], Callstacks::new(self.catalog, self.stream.sequence(None)));
            let clocks = proto::CLOCKS.map(|clock_id| Clock { clock_id, timestamp: Some(0) }).into();
            let clock_snapshot = Some(Box::new(ClockSnapshot { clocks }));
            callstacks.sequence.send(0, TracePacket { clock_snapshot, ..Default::default() }, self.stream);
            let sample = |(stack, self_allocated)| HeapSample {
                callstack_id: callstacks.callstack(stack),
                self_allocated,
                alloc_count: 1,
            };
            let dump = ProcessHeapSamples {
                pid: self.tracks.thread(thread).pid.into(),
                samples: stacks.into_iter().map(sample).collect(),
                timestamp: pool.peak_time,
                heap_name: pool.gpu.map_or("heap".into(), |(.., gpu)| format!("GPU {gpu}")),
            };
            let profile_packet = Some(Box::new(ProfilePacket { process_dumps: vec![dump], index: Some(0) }));
            callstacks.sequence.send(
                pool.peak_time,
                TracePacket { profile_packet, ..Default::default() },
                self.stream,
            );
        }
    }
}
