//! Turns rounds into the recording, and sees to it that the file is never far behind the program.

use super::decoders::Decoders;
use super::trimmer::Trimmer;
use crate::launch::Ending;
use crate::os::{clock, is_alive};
use crate::sources::Pollers;
use crate::sources::debug_info::SourceLines;
use crate::sources::patch_server::PatchMailbox;
use crate::sources::proc::ProcPoller;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use taut_ingest::Ingest;
use taut_ingest::input::{PatchPlan, Round, RunEnd};
use taut_ingest::time::MILLISECOND;
use taut_recording::Writer;
use taut_wire::Ticks;

/// With the agent's own 250 ms between flushes of GPU records, a kill loses less than a second.
const CHECKPOINT_PERIOD_NS: u64 = 400 * MILLISECOND;
/// Totals are written ever less often, so that they take little room however long the run is. They are due when the
/// run has doubled in length or, if totals are all that is kept, when it has grown by this part of itself.
const SUMMARY_GROWTH_DIVISOR: u64 = 16;

/// The recorder's end of the patch server.
pub struct PatchLink {
    pub mailbox: Arc<PatchMailbox>,
    pub plans: Receiver<PatchPlan>,
}

pub struct Recorder {
    pub writer: Writer,
    pub ingest: Ingest,
    /// How long the program's threads have waited for room in their rings.
    pub ring_wait_ns: u64,
    lines: SourceLines,
    patches: Option<PatchLink>,
    proc_poller: ProcPoller,
    pollers: Pollers,
    trimmer: Trimmer,
    decoders: Decoders,
    last_checkpoint: u64,
    totals_due: u64,
}

impl Recorder {
    pub fn new(
        writer: Writer,
        ingest: Ingest,
        lines: SourceLines,
        patches: Option<PatchLink>,
        pollers: Pollers,
        trimmer: Trimmer,
    ) -> Self {
        // The first checkpoint comes early, so that even a run that is killed at once names its processes.
        let last_checkpoint =
            ingest.tracker.calibration.start.monotonic.saturating_sub(CHECKPOINT_PERIOD_NS * 3 / 4);
        let proc_poller = ProcPoller::default();
        Self {
            writer,
            ingest,
            ring_wait_ns: 0,
            lines,
            patches,
            proc_poller,
            pollers,
            trimmer,
            decoders: Decoders::default(),
            last_checkpoint,
            totals_due: 0,
        }
    }

    pub fn take(&mut self, mut round: Round) {
        let (now, warnings_before) = (clock::sync_point(), self.ingest.spans.agent_warning_count());
        let encoder = &mut self.writer.events;
        for plan in self.patches.iter().flat_map(|patches| patches.plans.try_iter()) {
            self.ingest.add_plan(plan, encoder);
        }
        self.ingest.begin_round(&mut round, now, encoder);
        self.lines.exchange(std::mem::take(&mut self.ingest.tracker.stacks.line_requests), &encoder.interner);
        self.proc_poller.poll(&mut self.ingest.tracker, encoder);
        self.ingest.decode_floods(&mut round, |jobs| self.decoders.run(jobs), encoder);
        for batch in &round.traces {
            self.ingest.decode(batch, &mut self.writer.events);
            if let Some(patches) = &self.patches {
                patches.mailbox.count_only(self.ingest.spans.take_throttled_functions());
            }
            self.flush_if_full();
        }
        self.ingest.end_round(&round, &mut self.writer.events);
        self.ring_wait_ns = self.ring_wait_ns.saturating_add(round.ring_wait_ns);
        self.pollers.poll_due(now.monotonic, &self.ingest.tracker.tasks, &mut self.writer.events);
        if round.watermark.saturating_sub(self.last_checkpoint) >= CHECKPOINT_PERIOD_NS {
            self.checkpoint(round.watermark);
        } else if self.ingest.spans.agent_warning_count() > warnings_before {
            // The program may be about to be killed, as after `MPI_Abort`.
            self.flush();
        }
        self.flush_if_full();
    }

    fn checkpoint(&mut self, now: u64) {
        let (keeps_events, are_totals_due) = (self.writer.events.keeps_events(), now >= self.totals_due);
        let calibration = self.ingest.tracker.calibration;
        self.last_checkpoint = now;
        if are_totals_due {
            let divisor = if keeps_events { 1 } else { SUMMARY_GROWTH_DIVISOR };
            self.totals_due = now + now.saturating_sub(calibration.start.monotonic) / divisor;
            self.ingest.write_totals(&mut self.writer.events);
        }
        if keeps_events || are_totals_due {
            self.ingest.tracker.checkpoint(&mut self.writer.events);
            self.flush();
            self.trimmer.follow(self.ingest.tracker.tasks.pauses.opened, now, calibration, &self.writer);
        }
    }

    fn flush_if_full(&mut self) {
        if self.writer.is_full() {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let now = clock::sync_point();
        let open =
            self.writer.events.keeps_events().then(|| self.ingest.open_events(Ticks::from_raw(now.ticks)));
        self.writer.flush(now, open.into_iter().flatten());
    }

    /// Ends all that is still open. The program may run on.
    pub fn close(&mut self, ending: &Ending) {
        let end = RunEnd {
            time: ending.time,
            has_program_ended: ending.exit != taut_recording::Exit::Unknown,
            charged_ns: ending.usage.user_ns + ending.usage.system_ns,
        };
        self.pollers.finish(&mut self.writer.events);
        self.ingest.finish(end, is_alive, &mut self.writer.events);
        self.patches.iter().for_each(|patches| patches.mailbox.stop_tracing());
    }

    /// Call it once all events are flushed.
    pub fn trim(&mut self, end: u64) {
        let tracker = &self.ingest.tracker;
        self.trimmer.finish(tracker.tasks.pauses.opened, end, tracker.calibration, &self.writer);
    }

    /// Waits for the last source lines. `carry_on` is told how many addresses are left, and can give up on them.
    pub fn finish_lines(mut self, mut carry_on: impl FnMut(usize) -> bool) -> Writer {
        let (requests, interner) =
            (std::mem::take(&mut self.ingest.tracker.stacks.line_requests), self.writer.interner.clone());
        self.lines.finish(requests, &interner, |addresses_left| {
            if self.writer.is_full() {
                self.writer.flush(clock::sync_point(), []);
            }
            carry_on(addresses_left)
        });
        self.writer
    }
}
