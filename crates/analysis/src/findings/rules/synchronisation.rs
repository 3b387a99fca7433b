//! The host waits for the GPU in each step, and so cannot prepare the next while the GPU works.

use super::gpu_activity::{GpuUse, gpu_waits, is_gpu_wait, launching};
use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::{Tally, call_of, location_of};
use crate::findings::view::View;
use crate::replay::Change;
use crate::sites::WaitKind;

const FEWEST_WAITS: usize = 5;

#[derive(Default)]
pub struct Synchronisation {
    gpu: GpuUse,
    waits: Tally,
    count: usize,
    waited_ns: f64,
}

impl Rule for Synchronisation {
    fn observe(&mut self, view: &View, _: &Critical) {
        if view.streams().is_empty() {
            return;
        }
        self.gpu.observe(view);
        let mut longest_ns = 0.0;
        for (lane, launches) in launching(view).into_iter().enumerate() {
            let waits = Vec::from_iter(view.segment.nodes_of(lane).filter(|&node| is_gpu_wait(view, node)));
            self.count += waits.len();
            // The driver's threads follow the GPU too, and hold nobody up.
            let waits = if launches.is_some() { &waits[..] } else { &[] };
            let inside =
                waits.iter().flat_map(|&node| view.samples_in(lane, view.segment.graph.stretch(node)));
            // A framework may wait on a thread of its own, while the user's thread waits for that one.
            let named = || view.all_samples(lane).filter(|own| own.site.wait == Some(WaitKind::Gpu));
            inside
                .filter(|own| own.site.wait != Some(WaitKind::Gpu))
                .chain(named())
                .for_each(|own| self.waits.add(own.site, own.weight()));
            let users_ns: f64 = named().filter(|own| own.site.is_users).map(|own| own.weight()).sum();
            longest_ns =
                waits.iter().map(|&node| view.length(node)).sum::<f64>().max(users_ns).max(longest_ns);
        }
        self.waited_ns += longest_ns;
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        if self.count < FEWEST_WAITS || !totals.is_notable(self.waited_ns) {
            return Vec::new();
        }
        let (site, sites) = (self.waits.top_line(), totals.sites);
        let call = site.map(|site| format!(" in {}", call_of(&site, sites))).unwrap_or_default();
        let others = self.waits.only(|own| own.is_users && Some(own.place) != site.map(|site| site.place));
        let other = others.top_line().filter(|_| others.total() >= self.waits.total() / 10.0);
        let evidence = format!(
            "{} The host waits for {}{call}, and then the GPU waits for the host.{}",
            self.gpu.sentence(totals),
            totals.share(self.waited_ns),
            other
                .map(|other| format!(" It also waits in {}.", location_of(&other, sites)))
                .unwrap_or_default()
        );
        let title = "A wait for the GPU keeps the host from running ahead.".into();
        let remedy = "Read results back less often, and copy from pinned memory without blocking";
        let finding = Finding::new(Kind::Synchronisation, title, evidence, remedy).at(site, sites);
        vec![Proposal { fills_gpu: true, ..Proposal::new(finding, without_waits) }]
    }
}

fn without_waits(view: &View) -> Change {
    let mut change = Change::blank(view.segment);
    gpu_waits(view).for_each(|node| change.free(node));
    change
}
