//! Samples of one metric, as Perfetto's call-stack samples.

use super::callstacks::Callstacks;
use super::proto::{self, PerfSample, PerfSampleDefaults, Timebase, TracePacket};
use super::stream::Stream;
use super::tracks::Task;
use rustc_hash::FxHashMap;
use taut_recording::{Catalog, MetricId, Sample, ThreadId};

/// The weights of a damaged recording may be huge. So there are at most this many copies, and some more for each sample.
const FIRST_COPIES: u64 = 1_000_000;
const COPIES_PER_SAMPLE: u64 = 100;

pub struct Profile<'a> {
    catalog: &'a Catalog,
    callstacks: Callstacks<'a>,
    /// Perfetto's samples have no weight, so a heavy sample is repeated. This is the weight that each thread has left
    /// over.
    remainders: FxHashMap<ThreadId, u64>,
    copies_left: u64,
}

impl<'a> Profile<'a> {
    pub fn new(catalog: &'a Catalog, metric: MetricId, stream: &mut Stream) -> Self {
        let timebase = Some(Timebase { name: catalog[metric].name.clone() });
        let defaults =
            proto::TracePacketDefaults { perf_sample_defaults: Some(PerfSampleDefaults { timebase }) };
        Self {
            catalog,
            callstacks: Callstacks::new(catalog, stream.sequence(Some(defaults))),
            remainders: FxHashMap::default(),
            copies_left: FIRST_COPIES,
        }
    }

    pub fn sample(&mut self, sample: &Sample, task: Task, stream: &mut Stream) {
        let period =
            if sample.metric == MetricId::CPU { self.catalog.run.sample_period_ns } else { sample.weight };
        let remainder = self.remainders.entry(sample.thread).or_insert(period / 2);
        let weight = remainder.saturating_add(sample.weight);
        let Some(copies) = weight.checked_div(period) else { return };
        *remainder = weight % period;
        self.copies_left += COPIES_PER_SAMPLE;
        let copies = copies.min(self.copies_left);
        self.copies_left -= copies;
        for earlier in (0..copies).rev() {
            let callstack_iid = self.callstacks.callstack(sample.stack);
            let perf_sample =
                Some(PerfSample { pid: task.pid, tid: task.tid, callstack_iid, cpu_mode: proto::USER_MODE });
            let time = sample.time.saturating_sub(earlier * period);
            self.callstacks.sequence.send(time, TracePacket { perf_sample, ..Default::default() }, stream);
        }
    }
}
