//! The host waits for the GPU in each step, and so cannot prepare the next while the GPU works.

use super::gpu_activity::{GpuUse, UPLOAD, copies, gpu_waits, is_gpu_wait, launching, launching_at_most};
use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::{Tally, call_of, location_of, ranked};
use crate::findings::view::View;
use crate::intervals::without;
use crate::replay::Change;
use crate::sites::WaitKind;
use crate::torch_names;

const FEWEST_WAITS: usize = 5;

#[derive(Default)]
pub struct Synchronisation {
    gpu: GpuUse,
    waits: Tally,
    count: usize,
    waited_ns: f64,
    /// By the operator of PyTorch's that waited, and what for.
    operators: Vec<((String, Cause), f64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cause {
    /// A number, as with `.item()`, `print` or an `if`.
    ReadBack,
    /// A copy to the GPU. It waits for the stream unless it is from pinned memory and does not block.
    Upload,
    Other,
}

fn operator_of(view: &View, lane: usize, node: usize, uploads: &[u64]) -> Option<(String, Cause)> {
    let span = view.operator_at(lane, view.segment.graph.stretch(node).0 + 1)?.span;
    let name = torch_names::operator(view.label(span.label));
    let has_upload =
        uploads.get(uploads.partition_point(|&time| time < span.start)).is_some_and(|&time| time <= span.end);
    let cause = match name {
        "aten::item" | "aten::is_nonzero" | "aten::_local_scalar_dense" => Cause::ReadBack,
        _ if has_upload => Cause::Upload,
        _ => Cause::Other,
    };
    Some((name.into(), cause))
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
            let mut uploads = Vec::from_iter(copies(view, lane, UPLOAD).map(|(time, _)| time));
            uploads.sort_unstable();
            let operators = waits
                .iter()
                .filter_map(|&node| Some((operator_of(view, lane, node, &uploads)?, view.length(node))));
            self.operators = ranked(operators.chain(std::mem::take(&mut self.operators)));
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
        let operator = self
            .operators
            .first()
            .filter(|(_, ns)| *ns >= self.waited_ns / 2.0)
            .map(|(operator, _)| operator);
        let call = operator.map(|(name, _)| format!("`{name}`")).or(site.map(|site| call_of(&site, sites)));
        let call = call.map(|call| format!(" in {call}")).unwrap_or_default();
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
        let remedy = match operator.map(|&(_, cause)| cause) {
            Some(Cause::ReadBack) => {
                "Keep the value on the GPU, and call `.item()` or print it only now and then"
            }
            Some(Cause::Upload) => {
                "Copy with `non_blocking=True` from pinned memory, as the DataLoader's `pin_memory` gives"
            }
            _ => "Read results back less often, and copy from pinned memory without blocking",
        };
        let finding = Finding::new(Kind::Synchronisation, title, evidence, remedy).at(site, sites);
        let proposal = Proposal::new(finding, without_waits);
        vec![Proposal { fills_gpu: true, at_best: Some(Box::new(without_read_backs)), ..proposal }]
    }
}

fn without_waits(view: &View) -> Change {
    let mut change = Change::blank(view.segment);
    gpu_waits(view).for_each(|node| change.free(node));
    change
}

/// A result that is not read back also needs no work on the host.
fn without_read_backs(view: &View) -> Change {
    let mut change = without_waits(view);
    for (lane, pair) in launching_at_most(view).into_iter().zip(launching(view)).enumerate() {
        if let (Some(with_results), Some(launches)) = pair {
            change.scale(view.segment, lane, &without(with_results.iter().copied(), launches.to_vec()), 0.0);
        }
    }
    change
}
