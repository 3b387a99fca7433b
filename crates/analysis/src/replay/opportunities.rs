//! The things that a user could work on, and their time on a path.

use super::names::Names;
use super::path::Named;
use super::plan::TimeKind;
use super::speedups::kind_of_work_in;
use super::targets::Target;
use crate::call_tree::FunctionId;
use taut_recording::{Category, marker};

/// What has less of the path is not tried.
pub const LEAST_SHARE: f64 = 0.01;
/// A function whose own time is less of its time with callees, such as `main`, is not the one to work on.
const OWN_SHARE: f64 = 0.3;

pub struct Candidate {
    pub target: Target,
    pub name: String,
    pub kind: &'static str,
    pub module: Option<String>,
}

#[derive(Clone, Copy)]
enum Item {
    Function(FunctionId),
    Span(usize),
    TimeKind(TimeKind),
    Program(usize),
}

/// The paths of one run. They share these names, and `baseline` is the recorded path.
pub struct Paths<'a> {
    pub names: &'a Names<'a>,
    pub baseline: &'a Named,
}

impl Paths<'_> {
    fn least_ns(&self) -> f64 {
        LEAST_SHARE * self.baseline.kinds.iter().sum::<f64>()
    }

    /// The same items come in the same order for any path.
    fn items(&self, named: &Named) -> Vec<(Item, f64)> {
        let has_samples = self.baseline.functions.iter().any(|times| times.total > 0.0);
        let is_work = |label: &(String, Category)| match label.1 {
            Category::GpuKernel | Category::GpuCopy | Category::Mpi | Category::Gloo | Category::Io => true,
            Category::GpuApi => kind_of_work_in(label).is_none(),
            // Without samples, spans are all that has a name.
            _ => !has_samples,
        };
        let is_code = |name: &str| ![marker::UNKNOWN, marker::UNSAMPLED, marker::CUT].contains(&name);
        let functions = self
            .names
            .tree
            .functions()
            .zip(&named.functions)
            .filter(|((_, function), _)| is_code(&function.name));
        let spans = self
            .names
            .labels
            .all
            .iter()
            .zip(&named.spans)
            .enumerate()
            .filter(|(_, (label, _))| is_work(label));
        let has_programs = self.is_of_many_programs();
        let programs = named.programs.iter().enumerate().filter(|_| has_programs);
        (functions.map(|((id, _), times)| (Item::Function(id), times.own_on_path)))
            .chain(spans.map(|(label, (_, times))| (Item::Span(label), times.on_path)))
            .chain(programs.map(|(place, &ns)| (Item::Program(place), ns)))
            .chain([(Item::TimeKind(TimeKind::LaunchLatency), named.kinds[TimeKind::LaunchLatency as usize])])
            .collect()
    }

    /// As a build or a pipeline is, and a program with its launcher is not.
    fn is_of_many_programs(&self) -> bool {
        let times = &self.baseline.programs_cpu;
        let least = 3.0 * LEAST_SHARE * times.iter().sum::<f64>();
        times.iter().filter(|&&ns| ns > least).count() > 1
    }

    fn candidate(&self, item: Item) -> Candidate {
        let (target, name, kind, module) = match item {
            Item::Function(id) => {
                let function = self.names.tree.function_with_id(id);
                (
                    Target::Functions([id].into_iter().collect()),
                    &*function.name,
                    "sampled",
                    Some(function.module.clone()),
                )
            }
            Item::Span(label) => {
                let (name, category) = &self.names.labels.all[label];
                (
                    Target::Spans((0..self.names.labels.all.len()).map(|other| other == label).collect()),
                    &**name,
                    category.name(),
                    None,
                )
            }
            Item::Program(place) => {
                (Target::Programs(vec![place]), &*self.names.programs[place], "program", None)
            }
            Item::TimeKind(kind) => (Target::TimeKind(kind), kind.name(), "category", None),
        };
        Candidate { target, name: name.into(), kind, module }
    }

    /// What has most of a path, above what it has of the recorded path if `is_new`.
    pub fn limit(&self, named: &Named, is_new: bool) -> Option<String> {
        let mut items = self.items(named);
        items
            .iter_mut()
            .zip(self.items(self.baseline))
            .filter(|_| is_new)
            .for_each(|(item, (_, ns))| item.1 -= ns);
        let (item, ns) = items.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let (kind, kinds_ns) =
            TimeKind::ALL.into_iter().zip(named.kinds).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let item = (ns >= self.least_ns())
            .then_some(item)
            .or((kinds_ns >= self.least_ns()).then_some(Item::TimeKind(kind)));
        item.map(|item| self.candidate(item).name)
    }

    /// The most promising first. Work off the path counts too as far as the path waits for a core.
    pub fn candidates(&self, count: usize) -> Vec<Candidate> {
        let named = self.baseline;
        let for_core =
            named.kinds[TimeKind::WaitingForCpu as usize] / named.programs_cpu.iter().sum::<f64>().max(1.0);
        let weigh = |(item, ns): (Item, f64)| {
            let (with_others, cpu_ns) = match item {
                Item::Function(id) => {
                    let times = named.functions[id.0];
                    (times.on_path + for_core * times.total, times.own_cpu)
                }
                Item::Span(label) => (ns + named.spans[label].handed_on_path, 0.0),
                Item::Program(place) => (ns, named.programs_cpu[place]),
                Item::TimeKind(_) => (ns, 0.0),
            };
            let ns = ns + for_core * cpu_ns;
            (ns >= self.least_ns() && ns >= OWN_SHARE * with_others).then_some((item, ns))
        };
        let mut items = Vec::from_iter(self.items(named).into_iter().filter_map(weigh));
        items.sort_by(|a, b| b.1.total_cmp(&a.1));
        items.into_iter().take(count).map(|(item, _)| self.candidate(item)).collect()
    }
}
