//! A function, a library call, a file of a build or a stage of a pipeline that takes much of the time.

use super::{Rule, Totals, optimizer};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::{Tally, call_of, heaviest, name_of, ranked};
use crate::findings::view::Sited;
use crate::findings::view::View;
use crate::sites::{RoutineId, Site, Sites};
use crate::words::{self, time_of_ns};
use rustc_hash::FxHashMap;
use taut_recording::program_name;

/// What is left of its time in the replay.
pub const HALF: f64 = 0.5;
/// Less has too few samples.
pub const SHORTEST_NS: f64 = 10e6;
pub const CANDIDATES: usize = 4;

#[derive(Default)]
pub struct HotCode {
    code: Tally,
    programs: FxHashMap<Program, f64>,
}

/// Processes whose functions are not the user's to work on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Program {
    Compiling(String),
    Stage(String),
    /// Its samples have no name at all.
    Unnamed(String),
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

/// Whether a sample is of work that no rule on PyTorch's operators or its optimizer speaks of.
fn plain_code<'a>(view: &'a View) -> impl Fn(&Sited) -> bool + 'a {
    let is_unfused = optimizer::unfused(view).is_some();
    move |own| own.is_work() && view.operator_of(own).is_none() && !(is_unfused && own.site.is_optimizer)
}

impl Rule for HotCode {
    fn observe(&mut self, view: &View, critical: &Critical) {
        let is_plain = plain_code(view);
        for (own, ns) in critical.samples().filter(|(own, _)| is_plain(own)) {
            match program(view, own) {
                Some(program) => *self.programs.entry(program).or_default() += ns,
                None => self.code.add(own.site, ns),
            }
        }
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
        let mut all = Vec::from_iter(code.chain(programs));
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        all.into_iter().take(CANDIDATES).map(|(_, proposal)| proposal).collect()
    }
}

impl HotCode {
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
            let is_plain = plain_code(view);
            view.change(|own| if is_plain(&own) && topic.has(&own.site) { HALF } else { 1.0 })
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
