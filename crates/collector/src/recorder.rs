//! Turns rounds into the recording, and sees to it that the file is never far behind the program.

use crate::clock::{self, MILLISECOND, Pace};
use crate::component::Config;
use crate::drain::Round;
use crate::history::History;
use crate::metrics::Pollers;
use crate::trace::Traces;
use rustc_hash::FxHashSet;
use taut_recording::{SyncPoint, Writer};

/// With the agent's own 250 ms between flushes of GPU records, a kill loses less than a second.
const CHECKPOINT_PERIOD_NS: u64 = 400 * MILLISECOND;

pub struct Recorder {
    pub writer: Writer,
    pub history: History,
    pub ring_wait_ns: u64,
    traces: Traces,
    pollers: Pollers,
    pace: Pace,
    last_checkpoint: u64,
    scribbled_pids: FxHashSet<u32>,
}

impl Recorder {
    pub fn new(config: &Config, start: SyncPoint, history: History, writer: Writer) -> Self {
        Self {
            writer,
            history,
            ring_wait_ns: 0,
            traces: Traces::default(),
            pollers: Pollers::new(config),
            pace: Pace { start, latest: start },
            // The first comes early, so that even a run that is killed at once names its processes.
            last_checkpoint: start.monotonic.saturating_sub(CHECKPOINT_PERIOD_NS * 3 / 4),
            scribbled_pids: FxHashSet::default(),
        }
    }

    pub fn take(&mut self, round: Round) {
        self.pace.latest = clock::sync_point();
        self.history.advance(round.observations, round.watermark, &mut self.writer);
        self.history.look_around(&mut self.writer);
        for batch in &round.traces {
            if !self.traces.take(batch, &mut self.history.tasks, self.pace, &mut self.writer) {
                self.warn_of_scribbling(batch.pid);
            }
            self.flush_if_full();
        }
        self.traces.end_round(self.pace, &mut self.writer);
        round.scribbled_pids.into_iter().for_each(|pid| self.warn_of_scribbling(pid));
        self.writer.lose(
            "events that found their ring full (raise agent.ring-kib or agent.patience-ms)",
            round.lost_in_rings,
        );
        self.ring_wait_ns = self.ring_wait_ns.saturating_add(round.ring_wait_ns);
        round.losses.into_iter().for_each(|(cause, count)| self.writer.lose(cause, count));
        let taken_until = if round.has_skipped_traces { 0 } else { round.watermark };
        for (end, process) in self.history.tasks.forget_before(taken_until) {
            self.traces.forget(process, self.pace.ticks_at(end), &mut self.writer);
        }
        self.pollers.poll_due(self.pace.latest.monotonic, &self.history.tasks, &mut self.writer);
        if round.watermark.saturating_sub(self.last_checkpoint) >= CHECKPOINT_PERIOD_NS {
            self.last_checkpoint = round.watermark;
            self.history.checkpoint(round.watermark, &mut self.writer);
            self.flush();
        }
        self.flush_if_full();
    }

    fn warn_of_scribbling(&mut self, pid: u32) {
        if self.scribbled_pids.insert(pid) {
            self.writer.warn(format!(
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
        self.writer.flush(now, self.traces.open_spans(now.ticks));
    }

    /// Ends all that is still open, at the program's `end`.
    pub fn close(&mut self, end: u64) {
        self.history.finish(end, &mut self.writer);
        let end_ticks = self.pace.ticks_at(end);
        self.traces.interrupt_all(end_ticks, &self.history.tasks, self.pace, &mut self.writer);
        for (end, process) in self.history.tasks.forget_before(u64::MAX) {
            self.traces.forget(process, self.pace.ticks_at(end), &mut self.writer);
        }
        std::mem::take(&mut self.traces).finish(end_ticks, &mut self.writer);
    }
}
