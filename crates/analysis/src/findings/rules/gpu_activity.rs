//! When the host launches GPU work and when it waits for it, for the three rules on idle GPUs.

use super::Totals;
use crate::findings::view::View;
use crate::intervals::{covered_ns, union};
use crate::replay::TimeKind;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The host's time between two launches is the cost of launching if it is shorter, and other work if it is longer.
const LAUNCH_GAP_NS: u64 = 1_000_000;

type Stretches = Rc<[(u64, u64)]>;

/// By lane, for the threads that launch: when their process launches without a pause. In order.
pub fn launching(view: &View) -> Vec<Option<Stretches>> {
    let launches = |lane: usize| {
        let handed = view.segment.contents[lane].handed.iter();
        handed.filter(|&&(_, other, _)| view.streams().contains(&(other as usize))).map(|&(time, ..)| time)
    };
    let process = |lane: usize| (view.part(lane), view.segment.processes[lane]);
    let mut times = FxHashMap::<_, Vec<u64>>::default();
    view.threads().for_each(|lane| times.entry(process(lane)).or_default().extend(launches(lane)));
    let stretches = FxHashMap::from_iter(times.into_iter().map(|(process, mut times)| {
        times.sort_unstable();
        let gaps = times
            .windows(2)
            .map(|pair| (pair[0], pair[1]))
            .filter(|(start, end)| end - start < LAUNCH_GAP_NS);
        (process, Stretches::from(union(gaps)))
    }));
    view.threads().map(|lane| launches(lane).next().map(|_| stretches[&process(lane)].clone())).collect()
}

/// Whether a thread's node is a wait for a GPU.
pub fn is_gpu_wait(view: &View, node: usize) -> bool {
    let own = view.segment.graph.nodes[node];
    !own.is_work && own.kind == TimeKind::LaunchLatency
}

pub fn gpu_waits<'a>(view: &'a View) -> impl Iterator<Item = usize> + 'a {
    view.threads().flat_map(|lane| view.segment.nodes_of(lane)).filter(|&node| is_gpu_wait(view, node))
}

/// How much the GPUs did.
#[derive(Default)]
pub struct GpuUse {
    busy_ns: f64,
    /// Summed over the processes that use a GPU.
    whole_ns: f64,
    pub work_ns: f64,
    pub launches: u64,
}

impl GpuUse {
    pub fn observe(&mut self, view: &View) {
        let mut by_process = FxHashMap::<_, Vec<_>>::default();
        for lane in view.streams() {
            let work = view.segment.contents[lane].spans.iter().map(|span| (span.start, span.end));
            by_process.entry((view.part(lane), view.segment.processes[lane])).or_default().extend(work);
        }
        self.whole_ns +=
            by_process.len().max(1) as f64 * (view.segment.window.to - view.segment.window.from) as f64;
        for work in by_process.into_values() {
            (self.launches, self.work_ns) =
                (self.launches + work.len() as u64, self.work_ns + crate::intervals::total_ns(&work) as f64);
            self.busy_ns += covered_ns(work) as f64;
        }
    }

    pub fn sentence(&self, totals: &Totals) -> String {
        format!("The GPU is busy for {}.", totals.share(totals.whole_ns * self.busy_ns / self.whole_ns))
    }
}
