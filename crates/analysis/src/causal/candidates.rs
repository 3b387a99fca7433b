//! The code that is worth an experiment, found in a recording's samples.

use crate::libraries::{COMPILERS_RUNTIMES, is_system_function, is_system_library, starts_with_any};
use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use taut_recording::{
    AGENT_FILE_PREFIX, Catalog, Event, Frame, FrameKind, LocationId, MetricId, Part, Window,
};

/// Code with less of the CPU time is a candidate only if it is asked for.
const LEAST_SHARE: f64 = 0.02;
/// A function and its callee that share this much of their time are one candidate.
const SAME_SHARE: f64 = 0.95;
const MAX_CANDIDATES: usize = 24;
/// What lies between two sampled addresses of a line or an inlined call, this close together, is part of it.
const BRIDGED_BYTES: u64 = 64;

/// Which code may be sped up. An empty list of inclusions allows all.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Source lines are the targets, and not functions.
    pub by_line: bool,
    pub functions: Vec<Regex>,
    pub binaries: Vec<Regex>,
    /// Searched in `FILE:LINE`.
    pub sources: Vec<Regex>,
    pub excluded_functions: Vec<Regex>,
    pub excluded_binaries: Vec<Regex>,
    pub excluded_sources: Vec<Regex>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub name: String,
    /// Of the CPU time, with callees.
    pub share: f64,
    pub code: Vec<Code>,
}

/// Addresses as the binary's file numbers them.
#[derive(Clone, Debug, PartialEq)]
pub struct Code {
    pub binary: String,
    pub start: u64,
    /// None stands for the whole function around `start`.
    pub end: Option<u64>,
}

impl Scope {
    /// The user has named the targets, so none is left out for being small or like another.
    pub fn is_chosen(&self) -> bool {
        if self.by_line { !self.sources.is_empty() } else { !self.functions.is_empty() }
    }

    /// A message for each included pattern that matches nothing in the samples, nor one of `earlier`.
    pub fn unmatched(&self, catalog: &Catalog, earlier: &[Candidate]) -> Vec<String> {
        let frames = || {
            catalog
                .locations
                .iter()
                .filter(|location| location.module.is_some())
                .flat_map(|location| &location.frames)
        };
        let functions = frames()
            .map(|frame| catalog[frame.function].to_owned())
            .chain(earlier.iter().map(|found| found.name.clone()));
        let lines = frames().filter_map(|frame| Some(format!("{}:{}", &catalog[frame.file?], frame.line)));
        let binaries = catalog.modules.iter().map(|module| module.path.clone());
        let kinds: [(_, _, BTreeSet<_>); 3] = [
            ("function", &self.functions, functions.collect()),
            ("source", &self.sources, lines.collect()),
            ("binary", &self.binaries, binaries.collect()),
        ];
        let mut messages = Vec::new();
        for (option, patterns, known) in kinds.iter().filter(|_| frames().next().is_some()) {
            for pattern in patterns.iter().filter(|pattern| !known.iter().any(|name| pattern.is_match(name)))
            {
                let names = known.iter().filter_map(|name| name.rsplit('/').next());
                let hint = crate::near_matches(pattern.as_str(), names)
                    .unwrap_or("`taut report --tree` shows what ran".into());
                messages
                    .push(format!("--{option} `{pattern}` matches no code that was seen running. {hint}"));
            }
        }
        messages
    }

    fn target(&self, frame: &Frame, binary: &str, catalog: &Catalog) -> Option<String> {
        let (function, line) =
            (&catalog[frame.function], frame.file.map(|file| format!("{}:{}", &catalog[file], frame.line)));
        let allows = |included: &[Regex], excluded: &[Regex], text: &str| {
            let any = |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(text));
            (included.is_empty() || any(included)) && !any(excluded)
        };
        let is_named = self.is_chosen() || !self.binaries.is_empty();
        let is_allowed = allows(&self.functions, &self.excluded_functions, function)
            && allows(&self.binaries, &self.excluded_binaries, binary)
            && allows(&self.sources, &self.excluded_sources, line.as_deref().unwrap_or(""))
            && (is_named || !is_runtime(function, binary) && (self.by_line || function != "main"));
        is_allowed
            .then(|| if self.by_line { line.filter(|_| frame.line > 0) } else { Some(function.into()) })?
    }
}

/// Code that users cannot change.
fn is_runtime(function: &str, binary: &str) -> bool {
    is_runtime_library(binary) || is_system_function(function) || function.starts_with("_start")
}

fn is_runtime_library(binary: &str) -> bool {
    let module = binary.rsplit('/').next().unwrap_or_default();
    is_system_library(module) || starts_with_any(module, COMPILERS_RUNTIMES)
}

#[derive(Default)]
struct Tally {
    ns: f64,
    is_ever_native: bool,
    /// By the target just inside it on the stack.
    callees: FxHashMap<usize, f64>,
    /// Each with whether the target is the whole function there.
    places: Vec<(LocationId, bool)>,
}

/// The heaviest first.
pub fn candidates(part: &Part, scope: &Scope) -> Result<Vec<Candidate>, taut_recording::Error> {
    let (catalog, mut weights) = (&part.catalog, FxHashMap::<_, f64>::default());
    part.read(Window::default(), &|_| (), |event| {
        if let Event::Sample(sample) = event
            && sample.metric == MetricId::CPU
        {
            *weights.entry(sample.stack).or_default() += sample.weight as f64;
        }
    })?;
    let is_agents = |location: LocationId| {
        catalog[location]
            .module
            .is_some_and(|module| catalog[module].file_name().starts_with(AGENT_FILE_PREFIX))
    };
    let is_in_library = |&location: &LocationId| {
        !is_agents(location)
            && is_runtime_library(catalog[location].module.map_or("", |module| &catalog[module].path))
    };
    // Pauses spin in the agent's signal handler, and are no time of the code that they interrupt.
    weights.retain(|&stack, _| {
        !catalog.unwind(stack).find(|location| !is_in_library(location)).is_some_and(is_agents)
    });
    let (mut names, mut tallies) = (BTreeMap::new(), Vec::<Tally>::new());
    let mut targets_at = |id: LocationId| {
        let binary = catalog[id].module.map(|module| catalog[module].path.as_str());
        let mut index_of = |frame: &Frame| {
            let index = *names.entry(scope.target(frame, binary?, catalog)?).or_insert(tallies.len());
            tallies.resize_with(tallies.len().max(index + 1), Tally::default);
            tallies[index].is_ever_native |= frame.kind == FrameKind::Native;
            tallies[index].places.push((id, frame.kind == FrameKind::Native && !scope.by_line));
            Some(index)
        };
        Vec::from_iter(catalog[id].frames.iter().rev().filter_map(&mut index_of))
    };
    let targets: Vec<_> = (0..catalog.locations.len() as u32).map(|id| targets_at(LocationId(id))).collect();
    for (&stack, &ns) in &weights {
        let (mut seen, mut callee) = (FxHashSet::default(), None);
        for &target in catalog
            .unwind(stack)
            .flat_map(|location| &targets[location.0 as usize])
            .filter(|&&target| seen.insert(target))
        {
            tallies[target].ns += ns;
            callee
                .replace(target)
                .into_iter()
                .for_each(|callee| *tallies[target].callees.entry(callee).or_default() += ns);
        }
    }
    let (whole, repeats) = (weights.values().sum::<f64>(), repeats(&tallies));
    let is_wanted = |&(_, index): &(String, usize)| {
        tallies[index].ns > 0.0
            && (scope.is_chosen() || tallies[index].ns >= LEAST_SHARE * whole && !repeats.contains(&index))
    };
    let mut wanted: Vec<_> = names.into_iter().filter(is_wanted).collect();
    wanted.sort_by(|a, b| tallies[b.1].ns.total_cmp(&tallies[a.1].ns));
    let candidate = |(name, index): (String, usize)| Candidate {
        name,
        share: tallies[index].ns / whole,
        code: code(&tallies[index].places, catalog),
    };
    Ok(wanted.into_iter().take(MAX_CANDIDATES).map(candidate).collect())
}

/// Of a chain of calls that all have the same time, the innermost real function stands for the rest.
fn repeats(tallies: &[Tally]) -> FxHashSet<usize> {
    let same_callee = |caller: usize| {
        let is_same =
            |&(&callee, &ns): &(&usize, &f64)| ns >= SAME_SHARE * tallies[caller].ns.max(tallies[callee].ns);
        tallies[caller].callees.iter().find(is_same).map(|(&callee, _)| callee)
    };
    let (mut repeats, mut kept) = (FxHashSet::default(), FxHashSet::default());
    let inner: FxHashSet<_> = (0..tallies.len()).filter_map(same_callee).collect();
    for outermost in (0..tallies.len()).filter(|target| !inner.contains(target)) {
        let chain: Vec<_> = std::iter::successors(Some(outermost), |&caller| same_callee(caller))
            .take(tallies.len())
            .collect();
        kept.extend(chain.iter().rfind(|&&target| tallies[target].is_ever_native).or(chain.first()).copied());
        repeats.extend(chain);
    }
    &repeats - &kept
}

/// Only sampled addresses are known to belong to a line or an inlined call, but they are where its time goes.
fn code(places: &[(LocationId, bool)], catalog: &Catalog) -> Vec<Code> {
    let own: FxHashMap<_, _> = places.iter().copied().collect();
    let modules: FxHashSet<_> = places.iter().map(|&(id, _)| catalog[id].module).collect();
    let nearby = (0..)
        .map(LocationId)
        .zip(&catalog.locations)
        .filter(|(_, location)| modules.contains(&location.module));
    let mut nearby: Vec<_> = nearby
        .filter_map(|(id, location)| Some((location.module?, location.address, own.get(&id))))
        .collect();
    nearby.sort_unstable();
    let (mut code, mut before) = (Vec::<Code>::new(), None);
    for (module, address, is_whole) in nearby {
        let previous = std::mem::replace(&mut before, is_whole.map(|&is_whole| (module, address, is_whole)));
        let Some(&is_whole) = is_whole else { continue };
        let goes_on = previous.is_some_and(|(in_module, at, was_whole)| {
            (in_module, was_whole) == (module, is_whole) && address - at <= BRIDGED_BYTES
        });
        match code.last_mut().filter(|_| goes_on) {
            Some(last) => last.end = last.end.map(|_| address + 1),
            None => code.push(Code {
                binary: catalog[module].path.clone(),
                start: address,
                end: (!is_whole).then_some(address + 1),
            }),
        }
    }
    code
}
