//! A kernel or a copy that takes much of the time, and PyTorch's float32 products that leave the Tensor Cores idle.

use super::hot_code::{CANDIDATES, HALF, SHORTEST_NS};
use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::model_tally::ModelTally;
use crate::findings::run::Run;
use crate::findings::tally::{Tally, ranked};
use crate::findings::view::View;
use crate::replay::{Change, Target};
use crate::sites::Site;
use crate::words::{self, time_of_ns};
use rustc_hash::FxHashMap;
use taut_recording::Category;

/// The share of a float32 product's time that TF32 saves: likely, and at best. The peaks differ by 2 to 8 times.
const TF32_SAVING: [f64; 2] = [0.75, 0.87];
/// A shorter product is not bound by its arithmetic.
const SHORTEST_PRODUCT_NS: f64 = 20_000.0;

#[derive(Default)]
pub struct HotKernels(FxHashMap<Subject, Kernel>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Subject {
    Named(String),
    PlainFloatProducts,
}

#[derive(Default)]
struct Kernel {
    critical_ns: f64,
    total_ns: f64,
    count: u64,
    is_copy: bool,
    launchers: Tally,
    model: ModelTally,
}

/// The data sheets of these devices give TF32 at least three times the peak of float32.
fn gains_by_tf32(run: &Run) -> bool {
    const DEVICES: [&str; 9] = ["A100", "A800", "A30", "H100", "H200", "H800", "GH200", "B200", "GB200"];
    let catalogs = || run.recording.parts.iter().map(|part| &part.catalog);
    let mut words =
        catalogs().flat_map(|catalog| &catalog.devices).flat_map(|device| device.name.split([' ', '-']));
    words.any(|word| DEVICES.contains(&word))
}

/// By label.
fn subjects(view: &View) -> Vec<Subject> {
    let labels = &view.segment.names.labels.all;
    let may_use_tf32 =
        labels.iter().any(|(_, category)| *category == Category::Operator) && gains_by_tf32(view.run);
    labels.iter().map(|(name, _)| Subject::of(name, may_use_tf32)).collect()
}

impl Subject {
    /// cuBLAS and CUTLASS say in a kernel's name which units it uses.
    fn of(name: &str, may_use_tf32: bool) -> Self {
        let is_plain = ["_sgemm_", "xmma_gemm_f32f32_f32f32_f32"].iter().any(|part| name.contains(part));
        if may_use_tf32 && is_plain { Self::PlainFloatProducts } else { Self::Named(name.into()) }
    }

    fn saving(&self, view: &View, share: f64) -> Change {
        view.segment.change(&[(Target::Spans(subjects(view).iter().map(|own| own == self).collect()), share)])
    }
}

impl Rule for HotKernels {
    fn observe(&mut self, view: &View, critical: &Critical) {
        if view.streams().is_empty() {
            return;
        }
        let (graph, labels, subjects) = (&view.segment.graph, &view.segment.names.labels.all, subjects(view));
        let mut by_label = FxHashMap::<u32, (f64, f64, u64)>::default();
        for lane in view.streams() {
            let spans = &view.segment.contents[lane].spans;
            for span in spans {
                let sums = by_label.entry(span.label).or_default();
                (sums.1, sums.2) = (sums.1 + (span.end - span.start) as f64, sums.2 + 1);
            }
            for (node, ns) in critical.nodes_of(lane).filter(|&(node, _)| graph.nodes[node].is_work) {
                let span = spans.get(spans.partition_point(|span| span.end < graph.nodes[node].time));
                span.inspect(|span| by_label.entry(span.label).or_default().0 += ns);
            }
        }
        by_label.retain(|&label, _| !crate::is_collective_kernel(view.label(label)));
        let mut by_name = FxHashMap::default();
        for (label, (critical_ns, total_ns, count)) in by_label {
            let (subject, own) =
                (&subjects[label as usize], self.0.entry(subjects[label as usize].clone()).or_default());
            (own.critical_ns, own.total_ns, own.count) =
                (own.critical_ns + critical_ns, own.total_ns + total_ns, own.count + count);
            own.is_copy = labels[label as usize].1 == Category::GpuCopy;
            by_name.insert(view.label(label), subject);
        }
        for (lane, contents) in view.segment.contents.iter().enumerate() {
            for (&stack, &ns) in &contents.launched {
                let leaf =
                    view.catalog(lane).frames(stack).next().map(|frame| &view.catalog(lane)[frame.function]);
                let site = view.sites[view.sites.of(contents.part, stack)];
                let own = leaf.and_then(|name| self.0.get_mut(*by_name.get(name)?));
                own.into_iter().for_each(|own| own.launchers.add(Site { call: None, ..site }, ns as f64));
            }
            for (time, label, (start, end)) in view.launches(lane) {
                if let Some(operator) = contents.operators.at(time)
                    && let Some(own) = self.0.get_mut(&subjects[label as usize])
                {
                    own.model.add(operator, (end - start) as f64, view);
                }
            }
        }
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let all = ranked(self.0.iter().map(|(subject, kernel)| (subject, kernel.critical_ns)));
        let notable =
            all.into_iter().take(CANDIDATES).filter(|&(_, ns)| totals.is_notable(ns) && ns >= SHORTEST_NS);
        notable.map(|(subject, _)| self.0[subject].propose(subject.clone(), totals)).collect()
    }
}

impl Kernel {
    fn propose(&self, subject: Subject, totals: &Totals) -> Proposal {
        const TUNE: &str = "Make it twice as fast; `--gpu-counters all` shows what limits it";
        let (share, mean_ns) = (totals.share(self.critical_ns), self.total_ns / self.count as f64);
        let is_known_fix = subject == Subject::PlainFloatProducts && mean_ns >= SHORTEST_PRODUCT_NS;
        let (name, title, remedy) = match &subject {
            Subject::Named(name) if self.is_copy => (
                &**name,
                format!("The GPU's `{name}` takes {share}."),
                match name.contains("host") {
                    true => "Copy half as much, or pin the host's memory if it is not pinned yet",
                    false => "Copy or fill half as much",
                },
            ),
            Subject::Named(name) => (&**name, format!("The kernel `{name}` takes {share}."), TUNE),
            Subject::PlainFloatProducts if is_known_fix => (
                "float32 products",
                format!("Products in float32 take {share}, and use no Tensor Cores."),
                "Call `torch.set_float32_matmul_precision(\"high\")`, or use `torch.autocast`",
            ),
            Subject::PlainFloatProducts => (
                "float32 products",
                format!("Small products in float32 take {share}."),
                "Give them half the work",
            ),
        };
        let runs = if matches!(subject, Subject::Named(_)) { "It runs" } else { "They run" };
        let mut evidence = format!(
            "{runs} {}, for {} on average.",
            words::counted(self.count as usize, "time", "times"),
            time_of_ns(mean_ns)
        );
        if let Some(operators) = self.model.operators(self.total_ns) {
            let layers =
                self.model.layers(self.total_ns).map(|layers| format!(", in {layers}")).unwrap_or_default();
            evidence += &format!(" Most is for {operators}{layers}.");
        }
        let finding = Finding::new(Kind::HotCode, title, evidence, remedy)
            .at(self.launchers.top_line(), totals.sites)
            .about(name);
        let finding = Finding { function: finding.function.or(Some(name.into())), ..finding };
        if !is_known_fix {
            return Proposal::new(finding, move |view| subject.saving(view, HALF));
        }
        let [likely, best] =
            TF32_SAVING.map(|share| move |view: &View| Subject::PlainFloatProducts.saving(view, share));
        Proposal {
            is_known_fix,
            sure_share: 0.7,
            at_best: Some(Box::new(best)),
            ..Proposal::new(finding, likely)
        }
    }
}
