//! A function, a library call, a kernel, a file of a build or a stage of a pipeline that takes much of the time.

use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::{Tally, call_of, heaviest, name_of, ranked};
use crate::findings::view::Sited;
use crate::findings::view::View;
use crate::replay::{Change, Target};
use crate::sites::{RoutineId, Site, Sites};
use crate::words::{self, time_of_ns};
use rustc_hash::FxHashMap;
use taut_recording::{Category, program_name};

/// What is left of its time in the replay.
const HALF: f64 = 0.5;
/// Less has too few samples.
const SHORTEST_NS: f64 = 10e6;
const CANDIDATES: usize = 4;

#[derive(Default)]
pub struct HotCode {
    code: Tally,
    programs: FxHashMap<Program, f64>,
    /// By name.
    kernels: FxHashMap<String, Kernel>,
}

/// Processes whose functions are not the user's to work on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Program {
    Compiling(String),
    Stage(String),
    /// Its samples have no name at all.
    Unnamed(String),
}

#[derive(Default)]
struct Kernel {
    critical_ns: f64,
    total_ns: f64,
    count: u64,
    is_copy: bool,
    launchers: Tally,
}

/// A function with the library calls that it makes, or one line of it.
#[derive(Clone, Copy)]
struct Topic {
    routine: RoutineId,
    line: Option<u32>,
}

impl Topic {
    fn has(self, site: &Site) -> bool {
        site.place.is_some_and(|place| {
            place.routine == self.routine && self.line.is_none_or(|line| line == place.line)
        })
    }
}

fn program(view: &View, own: Sited) -> Option<Program> {
    let (part, process) = (view.part(own.lane), view.segment.processes[own.lane]);
    let name = || program_name(view.catalog(own.lane).text(view.process(own.lane).command));
    match view.run.build_job(part, process).filter(|job| job.is_compiling) {
        Some(job) => Some(Program::Compiling(job.name.clone())),
        None if !own.site.is_users && view.run.stages[part as usize].contains(&process) => {
            Some(Program::Stage(name()))
        }
        None => (own.site.place.is_none() && !name().starts_with("python")).then(|| Program::Unnamed(name())),
    }
}

impl Rule for HotCode {
    fn observe(&mut self, view: &View, critical: &Critical) {
        for (own, ns) in critical.samples().filter(|(own, _)| own.is_work()) {
            match program(view, own) {
                Some(program) => *self.programs.entry(program).or_default() += ns,
                None => self.code.add(own.site, ns),
            }
        }
        self.observe_kernels(view, critical);
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let is_notable = |ns: f64| totals.is_notable(ns) && ns >= SHORTEST_NS;
        let code = self.topics(totals.sites).into_iter().filter(|&(_, ns)| is_notable(ns));
        let code = code.take(CANDIDATES).map(|(topic, ns)| (ns, self.of_code(topic, ns, totals)));
        let programs = ranked(self.programs.clone()).into_iter().take(CANDIDATES);
        // To make the only program faster is no advice.
        let is_a_part = |(program, ns): &(Program, f64)| {
            !matches!(program, Program::Unnamed(_)) || (0.2..0.8).contains(&(ns / totals.whole_ns))
        };
        let programs = programs
            .filter(|(_, ns)| is_notable(*ns))
            .filter(is_a_part)
            .map(|(program, ns)| (ns, of_program(program, ns, totals)));
        let kernels = self.kernels.iter().filter(|(_, kernel)| is_notable(kernel.critical_ns));
        let kernels = kernels.map(|(name, kernel)| (kernel.critical_ns, of_kernel(name, kernel, totals)));
        let mut all = Vec::from_iter(code.chain(programs).chain(kernels));
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        all.into_iter().take(CANDIDATES).map(|(_, proposal)| proposal).collect()
    }
}

impl HotCode {
    fn observe_kernels(&mut self, view: &View, critical: &Critical) {
        let (graph, labels) = (&view.segment.graph, &view.segment.names.labels.all);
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
        for (label, (critical_ns, total_ns, count)) in by_label {
            let (name, category) = &labels[label as usize];
            if !name.starts_with("nccl") {
                let own = self.kernels.entry(name.clone()).or_default();
                (own.critical_ns, own.total_ns, own.count) =
                    (own.critical_ns + critical_ns, own.total_ns + total_ns, own.count + count);
                own.is_copy = *category == Category::GpuCopy;
            }
        }
        for (lane, contents) in view.segment.contents.iter().enumerate() {
            for (&stack, &ns) in &contents.launched {
                let leaf =
                    view.catalog(lane).frames(stack).next().map(|frame| &view.catalog(lane)[frame.function]);
                let site = view.sites[view.sites.of(contents.part, stack)];
                leaf.and_then(|name| self.kernels.get_mut(name))
                    .into_iter()
                    .for_each(|own| own.launchers.add(Site { call: None, ..site }, ns as f64));
            }
        }
    }

    /// A function goes by one line if that line's library call has most of its time. So does each line of Python's top
    /// level. The heaviest comes first.
    fn topics(&self, sites: &Sites) -> Vec<(Topic, f64)> {
        const TRIED: usize = 16;
        let key = |site: &Site| {
            site.place.map(|place| (place.routine, sites.name(place.routine).is_none().then_some(place.line)))
        };
        let topic = |((routine, line), ns): ((RoutineId, Option<u32>), f64)| {
            let own = self.code.only(|site| Topic { routine, line }.has(site));
            let calls = own.iter().filter(|(site, _)| site.is_users && site.call.is_some());
            match heaviest(calls.filter_map(|(site, ns)| Some((site.place?.line, ns)))) {
                Some((line, call_ns)) if call_ns >= ns / 2.0 => {
                    let topic = Topic { routine, line: Some(line) };
                    (topic, own.only(|site| topic.has(site)).total())
                }
                _ => (Topic { routine, line }, ns),
            }
        };
        let functions = ranked(self.code.iter().filter_map(|(site, ns)| Some((key(&site)?, ns))));
        let mut all = Vec::from_iter(functions.into_iter().take(TRIED).map(topic));
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        all
    }

    fn of_code(&self, topic: Topic, ns: f64, totals: &Totals) -> Proposal {
        let (own, sites) = (self.code.only(|site| topic.has(site)), totals.sites);
        let site = own.top_line().unwrap_or_default();
        let name = if topic.line.is_some() { call_of(&site, sites) } else { name_of(&site, sites) };
        let mut evidence = format!("It runs for {} in all", time_of_ns(ns));
        let callers =
            ranked(own.iter().filter_map(|(site, ns)| Some((sites.name(site.caller?.routine)?, ns))));
        let callers = Vec::from_iter(callers.into_iter().take(3).filter(|&(_, own_ns)| own_ns >= ns / 10.0));
        if name != name_of(&site, sites) {
            evidence += &format!(", called by {}", name_of(&site, sites));
        } else if callers.len() > 1 {
            let each =
                callers.iter().map(|(name, own_ns)| format!("`{name}` ({})", words::share(*own_ns, ns)));
            evidence += &format!(", for {}", words::listed(each));
        } else if !site.is_users {
            evidence += &format!(", in {}", sites[topic.routine].module);
        }
        let garbage_ns = own.only(|site| site.is_collecting_garbage).total();
        if garbage_ns >= ns / 5.0 {
            evidence += &format!(". {} of that is garbage collection", words::share(garbage_ns, ns));
        }
        let title = format!("{} takes {}.", words::capitalised(&name), totals.share(ns));
        let remedy = if site.is_users && topic.line.is_none() {
            "Make it twice as fast"
        } else {
            "Give it half the work"
        };
        let finding =
            Finding::new(Kind::HotCode, title, evidence + ".", remedy).at(Some(site), sites).about(name);
        let halve = move |view: &View| {
            view.change(|own| if own.is_work() && topic.has(&own.site) { HALF } else { 1.0 })
        };
        Proposal { explains: vec![topic.routine], ..Proposal::new(finding, halve) }
    }
}

fn of_program(wanted: Program, ns: f64, totals: &Totals) -> Proposal {
    let (name, what, remedy) = match &wanted {
        Program::Compiling(name) => {
            (name, "Compiling", "Split the file, or halve its time with fewer headers or less optimisation")
        }
        Program::Stage(name) => {
            (name, "The stage", "Make this stage twice as fast, as with more threads or a lighter setting")
        }
        Program::Unnamed(name) => (name, "The program", "Give it half the work"),
    };
    let title = format!("{what} `{name}` takes {}.", totals.share(ns));
    let finding =
        Finding::new(Kind::HotCode, title, format!("The run waits for it for {}.", time_of_ns(ns)), remedy);
    let finding = Finding { file: matches!(wanted, Program::Compiling(_)).then(|| name.clone()), ..finding }
        .about(name);
    Proposal::new(finding, move |view| {
        view.change(
            |own| if own.is_work() && program(view, own).as_ref() == Some(&wanted) { HALF } else { 1.0 },
        )
    })
}

fn of_kernel(name: &str, kernel: &Kernel, totals: &Totals) -> Proposal {
    let (what, remedy) = match kernel.is_copy {
        true => ("GPU's", "Copy half as much, or from pinned memory"),
        false => ("kernel", "Make it twice as fast; `--gpu-counters all` shows what limits it"),
    };
    let title = format!("The {what} `{name}` takes {}.", totals.share(kernel.critical_ns));
    let mean = time_of_ns(kernel.total_ns / kernel.count as f64);
    let evidence =
        format!("It runs {}, for {mean} on average.", words::counted(kernel.count as usize, "time", "times"));
    let finding = Finding::new(Kind::HotCode, title, evidence, remedy)
        .at(kernel.launchers.top_line(), totals.sites)
        .about(name);
    let (finding, name) =
        (Finding { function: finding.function.or(Some(name.into())), ..finding }, name.to_owned());
    let halve = move |view: &View| -> Change {
        let chosen = view.segment.names.labels.all.iter().map(|(own, _)| *own == name).collect();
        view.segment.change(&[(Target::Spans(chosen), HALF)])
    };
    Proposal::new(finding, halve)
}
