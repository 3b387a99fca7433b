//! The code that is worth an experiment, found in a recording's samples.

use crate::system_code::{
    COMPILER_RUNTIMES, is_python_library, is_system_function, is_system_library, starts_with_any,
};
use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use taut_recording::{
    AGENT_FILE_PREFIX, Catalog, Event, Frame, FrameKind, LocationId, MetricId, Part, Window,
};

/// Code with a smaller share of the CPU time is a candidate only if the user names it.
const LEAST_SHARE: f64 = 0.02;
/// A function and its callee that share this much of their time are one candidate.
const SAME_SHARE: f64 = 0.95;
const MAX_CANDIDATES: usize = 24;
/// Two sampled addresses of a line or an inlined call that are this close together form one range.
const BRIDGED_BYTES: u64 = 64;

/// Which code may be sped up. An empty list of inclusions allows all.
#[derive(Clone, Debug, Default)]
pub struct TargetScope {
    /// The targets are source lines instead of functions.
    pub by_line: bool,
    pub functions: Vec<Regex>,
    pub binaries: Vec<Regex>,
    /// Matched against `FILE:LINE`.
    pub sources: Vec<Regex>,
    pub excluded_functions: Vec<Regex>,
    pub excluded_binaries: Vec<Regex>,
    pub excluded_sources: Vec<Regex>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub name: String,
    /// Its share of the CPU time, with its callees.
    pub share: f64,
    pub code: Vec<CodeRange>,
    /// Each by its name and its file.
    pub python_functions: Vec<(String, String)>,
}

/// A range of addresses as the ELF file gives them, before relocation.
#[derive(Clone, Debug, PartialEq)]
pub struct CodeRange {
    pub binary: String,
    pub start: u64,
    /// None stands for the whole function around `start`.
    pub end: Option<u64>,
}

impl TargetScope {
    /// Whether the user has named the targets. If so, no target is dropped for being small or for duplicating another.
    pub fn names_targets(&self) -> bool {
        if self.by_line { !self.sources.is_empty() } else { !self.functions.is_empty() }
    }

    /// A message for each included pattern that matches neither the sampled code nor an `earlier` candidate.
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
                let hint = taut_recording::near_matches(pattern.as_str(), names)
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
        let is_python = frame.kind == FrameKind::Python;
        // The agent finds no Python line on a stack, and no generated code.
        (!(is_python && self.by_line) && (is_python || binary.starts_with('/'))).then_some(())?;
        let is_others = is_runtime(function, binary)
            || is_python && (is_python_library(binary) || function == "<module>");
        let is_named = self.names_targets() || !self.binaries.is_empty();
        let is_allowed = allows(&self.functions, &self.excluded_functions, function)
            && allows(&self.binaries, &self.excluded_binaries, binary)
            && allows(&self.sources, &self.excluded_sources, line.as_deref().unwrap_or(""))
            && (is_named || !is_others && (self.by_line || function != "main"));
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
    is_system_library(module)
        || starts_with_any(module, COMPILER_RUNTIMES)
        || starts_with_any(module, &["libpython", "python3"])
}

#[derive(Default)]
struct TargetTime {
    ns: f64,
    is_ever_native: bool,
    /// The time of each target that lies directly inside this target on the stack.
    callees: FxHashMap<usize, f64>,
    /// Each location of the target, and whether the target is the whole function there.
    locations: Vec<(LocationId, bool)>,
}

/// The candidates in the part's samples, with the most CPU time first.
pub fn candidates(part: &Part, scope: &TargetScope) -> Result<Vec<Candidate>, taut_recording::Error> {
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
    // An experiment's pauses spin in the agent's signal handler, and are not time of the code that they interrupt.
    weights.retain(|&stack, _| {
        !catalog.unwind(stack).find(|location| !is_in_library(location)).is_some_and(is_agents)
    });
    let (mut names, mut times) = (BTreeMap::new(), Vec::<TargetTime>::new());
    let mut targets_at = |id: LocationId| {
        let binary = catalog[id].module.map(|module| catalog[module].path.as_str());
        let mut index_of = |frame: &Frame| {
            let index = *names.entry(scope.target(frame, binary?, catalog)?).or_insert(times.len());
            times.resize_with(times.len().max(index + 1), TargetTime::default);
            times[index].is_ever_native |= frame.kind != FrameKind::Inlined;
            times[index].locations.push((id, frame.kind == FrameKind::Native && !scope.by_line));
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
            times[target].ns += ns;
            callee
                .replace(target)
                .into_iter()
                .for_each(|callee| *times[target].callees.entry(callee).or_default() += ns);
        }
    }
    let (whole, duplicates) = (weights.values().sum::<f64>(), duplicates(&times));
    let is_wanted = |&(_, index): &(String, usize)| {
        times[index].ns > 0.0
            && (scope.names_targets()
                || times[index].ns >= LEAST_SHARE * whole && !duplicates.contains(&index))
    };
    let mut wanted: Vec<_> = names.into_iter().filter(is_wanted).collect();
    wanted.sort_by(|a, b| times[b.1].ns.total_cmp(&times[a.1].ns));
    let candidate = |(name, index): (String, usize)| {
        let frame = |location: LocationId| catalog[location].frames[0];
        let (python, native): (Vec<_>, Vec<_>) =
            times[index].locations.iter().partition(|&&(id, _)| frame(id).kind == FrameKind::Python);
        let files = BTreeSet::from_iter(python.iter().map(|&(id, _)| catalog.text(frame(id).file)));
        let python_functions = files.into_iter().map(|file| (name.clone(), file.into())).collect();
        Candidate { name, share: times[index].ns / whole, code: code(&native, catalog), python_functions }
    };
    Ok(wanted.into_iter().take(MAX_CANDIDATES).map(candidate).collect())
}

/// The targets to drop. In a chain of calls that all have the same time, the innermost function that is not inlined
/// stands for the others.
fn duplicates(times: &[TargetTime]) -> FxHashSet<usize> {
    let same_callee = |caller: usize| {
        let is_same =
            |&(&callee, &ns): &(&usize, &f64)| ns >= SAME_SHARE * times[caller].ns.max(times[callee].ns);
        times[caller].callees.iter().find(is_same).map(|(&callee, _)| callee)
    };
    let (mut duplicates, mut kept) = (FxHashSet::default(), FxHashSet::default());
    let inner: FxHashSet<_> = (0..times.len()).filter_map(same_callee).collect();
    for outermost in (0..times.len()).filter(|target| !inner.contains(target)) {
        let chain: Vec<_> =
            std::iter::successors(Some(outermost), |&caller| same_callee(caller)).take(times.len()).collect();
        kept.extend(chain.iter().rfind(|&&target| times[target].is_ever_native).or(chain.first()).copied());
        duplicates.extend(chain);
    }
    &duplicates - &kept
}

/// Only sampled addresses are known to belong to a line or an inlined call, but they are where its time goes.
fn code(locations: &[(LocationId, bool)], catalog: &Catalog) -> Vec<CodeRange> {
    let own: FxHashMap<_, _> = locations.iter().copied().collect();
    let modules: FxHashSet<_> = locations.iter().map(|&(id, _)| catalog[id].module).collect();
    let nearby = (0..)
        .map(LocationId)
        .zip(&catalog.locations)
        .filter(|(_, location)| modules.contains(&location.module));
    let mut nearby: Vec<_> = nearby
        .filter_map(|(id, location)| Some((location.module?, location.address, own.get(&id))))
        .collect();
    nearby.sort_unstable();
    let (mut code, mut before) = (Vec::<CodeRange>::new(), None);
    for (module, address, is_whole) in nearby {
        let previous = std::mem::replace(&mut before, is_whole.map(|&is_whole| (module, address, is_whole)));
        let Some(&is_whole) = is_whole else { continue };
        let goes_on = previous.is_some_and(|(in_module, at, was_whole)| {
            (in_module, was_whole) == (module, is_whole) && address - at <= BRIDGED_BYTES
        });
        match code.last_mut().filter(|_| goes_on) {
            Some(last) => last.end = last.end.map(|_| address + 1),
            None => code.push(CodeRange {
                binary: catalog[module].path.clone(),
                start: address,
                end: (!is_whole).then_some(address + 1),
            }),
        }
    }
    code
}
