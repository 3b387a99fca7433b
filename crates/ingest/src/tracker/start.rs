//! The start of the recording: the launch of the program, or the threads that were running when Taut attached.

use super::ProcessTracker;
use crate::input::{AttachedProcess, AttachedThread, Observation, Observed};
use taut_recording::EventEncoder;

impl ProcessTracker {
    /// Applies the first observations at once, ahead of any that the kernel has made since. The chosen window of time
    /// counts from `time`.
    pub fn start(&mut self, observations: Vec<Observation>, time: u64, encoder: &mut EventEncoder) {
        observations.into_iter().for_each(|observation| self.apply(observation, encoder));
        self.window_edges = Some(self.tasks.pauses.window().edges(time).peekable());
    }

    /// The window may open and close for ever, so its edges are taken as they fall due.
    pub(super) fn add_window_edges(&mut self, until: u64) {
        while let Some((time, closes)) =
            self.window_edges.as_mut().and_then(|edges| edges.next_if(|&(time, _)| time <= until))
        {
            self.pending.push(Observation { time, pid: 0, tid: 0, what: Observed::WindowEdge { closes } });
        }
    }

    pub(super) fn on_launch(&mut self, pid: u32, arguments: &[u8], time: u64, encoder: &mut EventEncoder) {
        let process = self.tasks.process(pid, None, time, encoder);
        process.is_followed = self.lifecycle.has_perf;
        self.lifecycle.program = Some((process.id, time));
        self.tasks.thread(pid, pid, time, encoder);
        self.tasks.set_command(pid, arguments, None, encoder);
    }

    pub(super) fn on_attach_to_process(
        &mut self,
        pid: u32,
        found: &AttachedProcess,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        let process = self.tasks.process(pid, found.parent, time, encoder);
        (process.space, process.is_followed) = (Default::default(), self.lifecycle.has_perf);
        process.clock.take_if(|_| found.cpu_ns.is_none());
        if let Some((clock, cpu_ns)) = process.clock.as_mut().zip(found.cpu_ns) {
            (clock.before_attaching_ns, clock.closed_ns, clock.has_run) = (cpu_ns, cpu_ns, true);
        }
        self.tasks.set_command(pid, &found.arguments, found.rank, encoder);
        self.note_rank(pid, found.rank, time, encoder);
    }

    pub(super) fn on_attach_to_thread(
        &mut self,
        pid: u32,
        tid: u32,
        found: &AttachedThread,
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        self.scheduler.attach(
            &mut self.tasks.thread(pid, tid, time, encoder).times,
            tid,
            found,
            time,
            encoder,
        );
        self.tasks.rename(tid, encoder.interner.string(&found.name), encoder);
    }
}
