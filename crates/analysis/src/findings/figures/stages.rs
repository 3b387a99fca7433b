//! How long each stage of a pipeline was busy, starved and held up.

use crate::findings::run::Run;
use crate::findings::view::View;
use crate::intervals::covered_ns;
use crate::sites::WaitKind;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::ProcessId;

#[derive(Serialize)]
pub struct Stage {
    pub pid: u32,
    pub command: String,
    /// Any of its threads was at work.
    pub busy_seconds: f64,
    /// Waiting for its input.
    pub starved_seconds: f64,
    /// Waiting for the next stage to take its output.
    pub held_up_seconds: f64,
}

/// By part and process: its time at work, in reads and in writes.
#[derive(Default)]
pub struct StageTimes(BTreeMap<(u32, ProcessId), [f64; 3]>);

impl StageTimes {
    pub fn observe(&mut self, view: &View) {
        let (graph, mut work) = (&view.segment.graph, BTreeMap::<_, Vec<(u64, u64)>>::new());
        for lane in view.threads() {
            let key @ (part, process) = (view.part(lane), view.segment.processes[lane]);
            if view.run.stages[part as usize].contains(&process) {
                let nodes = view.segment.nodes_of(lane).filter(|&node| graph.nodes[node].is_work);
                work.entry(key).or_default().extend(nodes.map(|node| graph.stretch(node)));
                for own in view.all_samples(lane).filter(|own| own.sample.is_blocked) {
                    let side = [WaitKind::Read, WaitKind::Write]
                        .iter()
                        .position(|&kind| own.site.wait == Some(kind));
                    side.inspect(|side| self.0.entry(key).or_default()[1 + side] += own.weight());
                }
            }
        }
        work.into_iter().for_each(|(key, work)| self.0.entry(key).or_default()[0] += covered_ns(work) as f64);
    }

    /// One thread may read while another works, so the waits are scaled to the time in which none worked.
    pub fn stages(&self, run: &Run) -> Vec<Stage> {
        let stage =
            |(&(part, process), &[busy_ns, reading_ns, writing_ns]): (&(u32, ProcessId), &[f64; 3])| {
                let (catalog, info) = (run.catalog(part), &run.catalog(part)[process]);
                let (start, end) = run.window.clip(info.start, info.end.unwrap_or(u64::MAX))?;
                let scale = ((end.saturating_sub(start) as f64 - busy_ns)
                    / (reading_ns + writing_ns).max(1.0))
                .clamp(0.0, 1.0);
                let [busy_seconds, starved_seconds, held_up_seconds] =
                    [busy_ns, reading_ns * scale, writing_ns * scale].map(|ns| ns / 1e9);
                Some(Stage {
                    pid: info.pid,
                    command: catalog.text(info.command).into(),
                    busy_seconds,
                    starved_seconds,
                    held_up_seconds,
                })
            };
        self.0.iter().filter_map(stage).collect()
    }
}
