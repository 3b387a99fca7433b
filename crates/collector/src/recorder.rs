//! Turns rounds into the recording, and sees to it that the file is never far behind the program.

use crate::clock::{self, MILLISECOND, Pace};
use crate::drain::Round;
use crate::history::History;
use crate::launch::Ending;
use crate::metrics::Pollers;
use crate::trace::Traces;
use crate::trimmer::Trimmer;
use rustc_hash::FxHashSet;
use taut_recording::{Event, SyncPoint, Writer};
use taut_wire::Ticks;

/// With the agent's own 250 ms between flushes of GPU records, a kill loses less than a second.
const CHECKPOINT_PERIOD_NS: u64 = 400 * MILLISECOND;
/// Totals are written ever less often, so that they take little room however long the run is: when it has
/// doubled, or if they are all that is kept, grown by this part of itself.
const SUMMARY_GROWTH_DIVISOR: u64 = 16;

pub struct Recorder {
    pub writer: Writer,
    pub history: History,
    pub ring_wait_ns: u64,
    traces: Traces,
    pollers: Pollers,
    trimmer: Trimmer,
    pace: Pace,
    last_checkpoint: u64,
    last_watermark: u64,
    totals_due: u64,
    scribbled_pids: FxHashSet<u32>,
}

impl Recorder {
    pub fn new(
        pollers: Pollers,
        start: SyncPoint,
        history: History,
        traces: Traces,
        trimmer: Trimmer,
        writer: Writer,
    ) -> Self {
        Self {
            writer,
            history,
            ring_wait_ns: 0,
            traces,
            pollers,
            trimmer,
            pace: Pace { start, latest: start },
            // The first comes early, so that even a run that is killed at once names its processes.
            last_checkpoint: start.monotonic.saturating_sub(CHECKPOINT_PERIOD_NS * 3 / 4),
            last_watermark: 0,
            totals_due: 0,
            scribbled_pids: FxHashSet::default(),
        }
    }

    pub fn take(&mut self, round: Round) {
        self.pace.latest = clock::sync_point();
        self.traces.functions.receive(&mut self.history.stacks, &mut self.writer.events);
        self.history.advance(round.observations, round.watermark, &mut self.writer.events);
        self.history.look_around(&mut self.writer.events);
        let notices_before = self.traces.different_notices();
        for batch in &round.traces {
            if !self.traces.take(batch, &mut self.history, self.pace, &mut self.writer.events) {
                self.warn_of_scribbling(batch.pid);
            }
            self.flush_if_full();
        }
        let emptied_since = if round.has_skipped_traces {
            0
        } else {
            std::mem::replace(&mut self.last_watermark, round.watermark)
        };
        self.traces.end_round(emptied_since, &mut self.history, self.pace, &mut self.writer.events);
        round.scribbled_pids.into_iter().for_each(|pid| self.warn_of_scribbling(pid));
        self.writer.interner.lose(
            "events that found their ring full (raise agent.ring-kib or agent.patience-ms)",
            round.lost_in_rings,
        );
        self.ring_wait_ns = self.ring_wait_ns.saturating_add(round.ring_wait_ns);
        round.losses.into_iter().for_each(|(cause, count)| self.writer.interner.lose(cause, count));
        let taken_until = if round.has_skipped_traces { 0 } else { round.watermark };
        for (end, process) in self.history.tasks.forget_before(taken_until) {
            self.traces.forget(process, end, self.pace, &mut self.writer.events);
        }
        self.pollers.poll_due(self.pace.latest.monotonic, &self.history.tasks, &mut self.writer.events);
        if round.watermark.saturating_sub(self.last_checkpoint) >= CHECKPOINT_PERIOD_NS {
            self.checkpoint(round.watermark);
        } else if self.traces.different_notices() > notices_before {
            // It may be a program's last words, as before `MPI_Abort`.
            self.flush();
        }
        self.flush_if_full();
    }

    fn checkpoint(&mut self, now: u64) {
        let (keeps_events, are_totals_due) = (self.writer.events.keeps_events(), now >= self.totals_due);
        self.last_checkpoint = now;
        if are_totals_due {
            self.totals_due = now
                + now.saturating_sub(self.pace.start.monotonic)
                    / if keeps_events { 1 } else { SUMMARY_GROWTH_DIVISOR };
            self.traces.write_totals(self.pace, &mut self.writer.events);
        }
        if keeps_events || are_totals_due {
            self.history.checkpoint(&mut self.writer.events);
            self.flush();
            self.trimmer.follow(self.history.tasks.gate.opened, now, self.pace, &self.writer);
        }
    }

    fn warn_of_scribbling(&mut self, pid: u32) {
        if self.scribbled_pids.insert(pid) {
            self.writer.interner.warn(format!(
                "process {pid} overwrote Taut's shared memory, so an unknown number of its events is lost"
            ));
        }
    }

    fn flush_if_full(&mut self) {
        if self.writer.is_full() {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let now = clock::sync_point();
        if self.writer.events.keeps_events() {
            let spans = self.traces.open_spans(Ticks::from_raw(now.ticks)).into_iter().map(Event::Span);
            self.writer.flush(now, spans.chain(self.history.open_waits()));
        } else {
            self.writer.flush(now, []);
        }
    }

    /// Ends all that is still open. The program may run on.
    pub fn close(&mut self, ending: &Ending) {
        self.pollers.finish(&mut self.writer.events);
        self.history.finish(ending, &mut self.writer.events);
        self.traces.finish(ending.time, &mut self.history, self.pace, &mut self.writer.events);
    }

    /// Call it once all events are flushed.
    pub fn trim(&mut self, end: u64) {
        self.trimmer.finish(self.history.tasks.gate.opened, end, self.pace, &self.writer);
    }
}
