//! The steps of a round, in the order in which the collector calls them.

use crate::input::{PatchPlan, RingBatch, Round, RunEnd};
use crate::settings::Settings;
use crate::spans::{SpanDecoder, SpanJob};
use crate::stacks::{LiveProcesses, ModuleLoader, Stacks};
use crate::tracker::ProcessTracker;
use rustc_hash::FxHashSet;
use taut_recording::{Event, EventEncoder, SyncPoint};
use taut_wire::Ticks;

pub struct Ingest {
    pub tracker: ProcessTracker,
    pub spans: SpanDecoder,
    /// The watermark of the last round that emptied the trace rings.
    last_full_round: u64,
    corrupt_pids: FxHashSet<u32>,
}

impl Ingest {
    pub fn new(
        settings: &Settings,
        start: SyncPoint,
        loader: Box<dyn ModuleLoader>,
        live: Box<dyn LiveProcesses>,
        encoder: &mut EventEncoder,
    ) -> Self {
        let stacks = Stacks::new(settings, loader, live, encoder);
        Self {
            tracker: ProcessTracker::new(settings, start, stacks, encoder),
            spans: SpanDecoder::new(settings, encoder),
            last_full_round: 0,
            corrupt_pids: FxHashSet::default(),
        }
    }

    /// A plan must be added before any call of its functions is decoded.
    pub fn add_plan(&mut self, plan: PatchPlan, encoder: &mut EventEncoder) {
        self.spans.add_plan(plan, &mut self.tracker.stacks, encoder);
    }

    /// Takes the round's observations, and applies all that are older than its watermark.
    pub fn begin_round(&mut self, round: &mut Round, now: SyncPoint, encoder: &mut EventEncoder) {
        self.tracker.calibration.latest = now;
        self.spans.set_suspended_ns(round.suspended_ns);
        self.tracker.observe(std::mem::take(&mut round.observations));
        self.tracker.advance(round.watermark, encoder);
    }

    /// Decodes most of a flood of spans, in jobs that `run` may give to several threads.
    pub fn decode_floods(
        &mut self,
        round: &mut Round,
        run: impl FnOnce(&mut [SpanJob]),
        encoder: &mut EventEncoder,
    ) {
        self.spans.decode_floods(&mut round.traces, run, &mut self.tracker, encoder);
    }

    /// Call it for each of the round's traces.
    pub fn decode(&mut self, batch: &RingBatch, encoder: &mut EventEncoder) {
        if !self.spans.decode(batch, &mut self.tracker, encoder) {
            self.warn_of_corruption(batch.pid, encoder);
        }
    }

    pub fn end_round(&mut self, round: &Round, encoder: &mut EventEncoder) {
        let (emptied_since, decoded_until) = match round.has_skipped_traces {
            true => (0, 0),
            false => (std::mem::replace(&mut self.last_full_round, round.watermark), round.watermark),
        };
        if !round.has_skipped_traces {
            self.spans
                .catch_up(&mut self.tracker, encoder)
                .into_iter()
                .for_each(|pid| self.warn_of_corruption(pid, encoder));
        }
        self.spans.end_round(emptied_since, &mut self.tracker, encoder);
        self.tracker.advance_memory(emptied_since, encoder);
        self.spans.forget_ended(decoded_until, &mut self.tracker, encoder);
        round.corrupt_pids.iter().for_each(|&pid| self.warn_of_corruption(pid, encoder));
        encoder.interner.lose(
            "events that found their ring full (raise agent.ring-kib or agent.patience-ms)",
            round.lost_in_rings,
        );
        round.losses.iter().for_each(|&(cause, count)| encoder.interner.lose(cause, count));
    }

    /// Writes the totals of calls and of coverage that have changed.
    pub fn write_totals(&mut self, encoder: &mut EventEncoder) {
        self.spans.write_totals(self.tracker.calibration, encoder);
    }

    /// The spans and waits that have begun and not ended, as if the recording stopped at `ticks`.
    pub fn open_events(&self, ticks: Ticks) -> impl Iterator<Item = Event> {
        self.spans.open_spans(ticks).map(Event::Span).chain(self.tracker.open_waits())
    }

    /// Ends all that is still open. `is_alive` tells whether the process with a pid runs on.
    pub fn finish(&mut self, end: RunEnd, is_alive: impl Fn(u32) -> bool, encoder: &mut EventEncoder) {
        self.tracker.finish(end, is_alive, encoder);
        self.spans.finish(end.time, &mut self.tracker, encoder);
        self.tracker.advance_memory(u64::MAX, encoder);
    }

    fn warn_of_corruption(&mut self, pid: u32, encoder: &mut EventEncoder) {
        if self.corrupt_pids.insert(pid) {
            encoder.interner.warn(format!(
                "process {pid} overwrote Taut's shared memory, so an unknown number of its events is lost"
            ));
        }
    }
}
