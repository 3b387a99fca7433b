//! When the host launches GPU work and when it waits for it, for the three rules on idle GPUs.

use super::Totals;
use crate::findings::view::View;
use crate::intervals::{Overlaps, covered_ns, union, without};
use crate::median;
use crate::replay::TimeKind;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The host's time between two launches is the cost of launching if it is shorter, and other work if it is longer.
const LAUNCH_GAP_NS: u64 = 1_000_000;
/// Where the host uses a result or prepares an upload, the limit is this many usual gaps. No graph can hold such work.
const USUAL_GAPS: u64 = 8;
/// A shorter upload carries only a kernel's arguments, as JAX's do.
const DATA_UPLOAD_NS: u64 = 3000;

pub const UPLOAD: &str = "copy host to device";
const READ_BACK: &str = "copy device to host";

pub type Stretches = Rc<[(u64, u64)]>;

/// What the threads of one process that launch did.
#[derive(Default)]
struct Launcher {
    launches: Vec<u64>,
    uploads: Vec<u64>,
    read_backs: Vec<u64>,
    waits: Vec<(u64, u64)>,
}

impl Launcher {
    fn stretches(mut self, most_gaps: u64) -> Stretches {
        self.launches.sort_unstable();
        self.uploads.sort_unstable();
        self.read_backs.sort_unstable();
        self.waits.sort_unstable();
        let waits = union(self.waits.into_iter());
        let gaps = || self.launches.windows(2).map(|pair| (pair[0], pair[1]));
        let usual_ns = median(gaps().map(|(start, end)| end - start).filter(|&ns| ns > 0)).unwrap_or(0);
        let mut waited = Overlaps::new(&waits);
        let is_launching = |&(start, end): &(u64, u64)| {
            let waited_ns = waited.with((start, end));
            let handles_data = waited_ns > 0
                || self.read_backs.binary_search(&start).is_ok()
                || self.uploads.binary_search(&end).is_ok();
            end - start < LAUNCH_GAP_NS
                && !(handles_data && end - start - waited_ns > most_gaps.saturating_mul(usual_ns))
        };
        let stretches = union(gaps().filter(is_launching));
        without(stretches.into_iter(), waits).into()
    }
}

/// By lane, for the threads that launch: when their process launches, and neither waits nor does other work. In order.
pub fn launching(view: &View) -> Vec<Option<Stretches>> {
    launching_within(view, USUAL_GAPS)
}

/// The same, if work on results and for uploads is taken for launching too.
pub fn launching_at_most(view: &View) -> Vec<Option<Stretches>> {
    launching_within(view, u64::MAX)
}

fn launching_within(view: &View, most_gaps: u64) -> Vec<Option<Stretches>> {
    let launches = |lane: usize| {
        let handed = view.segment.contents[lane].handed.iter();
        handed.filter(|&&(_, other, _)| view.streams().contains(&(other as usize))).map(|&(time, ..)| time)
    };
    let process = |lane: usize| (view.part(lane), view.segment.processes[lane]);
    let mut launchers = FxHashMap::<_, Launcher>::default();
    for lane in view.threads().filter(|&lane| launches(lane).next().is_some()) {
        let launcher = launchers.entry(process(lane)).or_default();
        launcher.launches.extend(launches(lane));
        let of_data = copies(view, lane, UPLOAD).filter(|&(_, ns)| ns >= DATA_UPLOAD_NS);
        launcher.uploads.extend(of_data.map(|(time, _)| time));
        launcher.read_backs.extend(copies(view, lane, READ_BACK).map(|(time, _)| time));
        let waits = view.segment.nodes_of(lane).filter(|&node| is_gpu_wait(view, node));
        launcher.waits.extend(waits.map(|node| view.segment.graph.stretch(node)));
    }
    let stretches =
        FxHashMap::from_iter(launchers.into_iter().map(|(process, own)| (process, own.stretches(most_gaps))));
    view.threads().map(|lane| launches(lane).next().map(|_| stretches[&process(lane)].clone())).collect()
}

/// When a thread launched the copies of that name, and how long each took on the GPU.
pub fn copies<'a>(view: &'a View, lane: usize, name: &'a str) -> impl Iterator<Item = (u64, u64)> + 'a {
    let copies = view.launches(lane).filter(move |&(_, label, _)| view.label(label) == name);
    copies.map(|(time, _, (start, end))| (time, end - start))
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
