//! What the ids of traced functions stand for, and what the user is to be told of the selection.

use crate::input::PatchPlan;
use crate::settings::Settings;
use crate::stacks::{Module, Stacks};
use rustc_hash::{FxHashMap, FxHashSet};

use taut_patching::{Finding, Refusal, Selection};
use taut_recording::{Definition, EventEncoder, LocationId, StringId, near_matches};
use taut_wire::probe::internal_probe;

/// Enough to find the one that a mistyped pattern meant.
const MAX_OTHER_NAMES: usize = 200_000;

/// The message for a pattern that matches no function which `state` describes.
pub fn no_match(option: &str, pattern: &str, state: &str, other_names: &[String]) -> String {
    let hint = match other_names
        .iter()
        .any(|name| regex::Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(name)))
    {
        true => "The filters leave out all that it matches.".into(),
        false => near_matches(pattern, other_names.iter().map(String::as_str)).unwrap_or_else(|| match option {
            "--functions" => "One that is inlined everywhere, or whose symbol is stripped, has no name. For Python, use --python-functions.".into(),
            _ => "The pattern is searched in the qualified name, which has no module.".into(),
        }),
    };
    format!("{option} `{pattern}` matches no function that {state}. {hint}")
}

struct Covered {
    location: LocationId,
    calls: u64,
    written: u64,
}

pub struct FunctionTable {
    selection: Selection,
    /// The ids of the functions that the agents are yet to be told to only count.
    pub newly_throttled: Vec<usize>,
    /// By id.
    names: Vec<String>,
    /// By id, once it has been called.
    pub strings: Vec<Option<StringId>>,
    covered: Vec<Option<Covered>>,
    ids_by_name: FxHashMap<StringId, Vec<usize>>,
    /// A function that is shorter on average is throttled.
    pub small_ns: Option<u64>,
    refused: Vec<(Refusal, String)>,
    other_names: Vec<String>,
    /// The places of the patterns that have matched Python code.
    python_matches: FxHashSet<usize>,
}

impl FunctionTable {
    pub fn new(settings: &Settings) -> Self {
        Self {
            selection: settings.selection.clone(),
            newly_throttled: Vec::new(),
            names: vec![String::new(); internal_probe::COUNT as usize],
            strings: Vec::new(),
            covered: Vec::new(),
            ids_by_name: FxHashMap::default(),
            small_ns: settings.throttle_below_ns,
            refused: Vec::new(),
            other_names: Vec::new(),
            python_matches: FxHashSet::default(),
        }
    }

    pub fn add_plan(&mut self, plan: PatchPlan, stacks: &mut Stacks, encoder: &mut EventEncoder) {
        let (order, binary, survey, origins) = match plan {
            PatchPlan::Failure(warning) => return encoder.interner.warn(warning),
            PatchPlan::Binary { order, binary, survey, origins } => (order, binary, survey, origins),
        };
        if survey.is_mute_loader {
            encoder.interner.warn(
                "the dynamic loader cannot be watched, so libraries that are loaded later are not traced",
            );
        }
        stacks.stub_origins.insert(order, origins.into());
        let room = MAX_OTHER_NAMES.saturating_sub(self.other_names.len());
        self.other_names.extend(survey.other_names.into_iter().take(room));
        let module = Module::new(&binary.path.clone(), Some(*binary));
        for finding in survey.findings {
            let address = finding.address.filter(|_| self.selection.is_coverage);
            let location = address.map(|address| {
                module.with_site(address, &mut stacks.line_requests, encoder, |site| site.location)
            });
            self.add(finding, location, encoder);
        }
    }
    fn add(&mut self, finding: Finding, location: Option<LocationId>, encoder: &mut EventEncoder) {
        if let Some(location) = location {
            encoder.interner.note(Definition::Covered {
                location,
                calls: finding.verdict.map(|_| 0).map_err(|why| why.to_string()),
            });
            self.covered.resize_with(self.names.len(), || None);
            self.covered.push(Some(Covered { location, calls: 0, written: 0 }));
        }
        self.refused.extend(finding.verdict.err().map(|why| (why, finding.name.clone())));
        self.names.push(finding.name);
    }

    /// None if no function has that id.
    pub fn name(&mut self, id: usize, encoder: &mut EventEncoder) -> Option<StringId> {
        let text = self.names.get(id).filter(|_| id >= internal_probe::COUNT as usize)?;
        self.strings.resize(self.names.len(), None);
        Some(*self.strings[id].get_or_insert_with(|| {
            let name = encoder.interner.string(text);
            self.ids_by_name.entry(name).or_default().push(id);
            name
        }))
    }

    /// Counts a call, if coverage is what the function is traced for.
    #[inline(always)]
    pub fn cover(&mut self, id: usize) -> bool {
        self.covered.get_mut(id).and_then(Option::as_mut).map(|covered| covered.calls += 1).is_some()
    }

    pub fn has_coverage(&self) -> bool {
        self.covered.iter().any(Option::is_some)
    }

    pub fn write_coverage(&mut self, encoder: &mut EventEncoder) {
        for covered in self.covered.iter_mut().flatten().filter(|covered| covered.calls != covered.written) {
            covered.written = covered.calls;
            encoder
                .interner
                .note(Definition::Covered { location: covered.location, calls: Ok(covered.calls) });
        }
    }

    #[cold]
    pub fn throttle(&mut self, name: StringId) {
        self.newly_throttled.extend(self.ids_by_name.get(&name).into_iter().flatten());
    }
    pub fn wants_python(&mut self, name: &str, file: &str) -> bool {
        let is_wanted = self.selection.has_python(name, file);
        let patterns = self.selection.python_functions.iter().enumerate();
        self.python_matches.extend(
            patterns
                .filter(|(_, pattern)| is_wanted && taut_patching::is_match(pattern, name))
                .map(|(place, _)| place),
        );
        if !is_wanted && self.other_names.len() < MAX_OTHER_NAMES {
            self.other_names.push(name.into());
        }
        is_wanted
    }

    /// Tells the user which patterns matched nothing, and which functions could not be traced.
    pub fn finish(&mut self, encoder: &mut EventEncoder) {
        self.write_coverage(encoder);

        let names = &self.names[internal_probe::COUNT as usize..];
        let native = self
            .selection
            .functions
            .iter()
            .filter(|pattern| !names.iter().any(|name| taut_patching::is_match(pattern, name)));
        let python = self
            .selection
            .python_functions
            .iter()
            .enumerate()
            .filter(|(place, _)| !self.python_matches.contains(place));
        let unmatched = native
            .map(|pattern| ("--functions", pattern, "was loaded"))
            .chain(python.map(|(_, pattern)| ("--python-functions", pattern, "was traced")));
        for (option, pattern, state) in unmatched {
            let is_narrowed = !self.selection.modules.is_empty();
            let note = if is_narrowed { " Only what --modules matches was searched." } else { "" };
            encoder.interner.warn(no_match(option, pattern.as_str(), state, &self.other_names) + note);
        }
        if self.selection.is_coverage && self.selection.functions.is_empty() && names.is_empty() {
            encoder.interner.warn(
                "--coverage found no function outside the system's libraries. Name a library with --modules",
            );
        }
        self.refused.sort();
        let commonest = self.refused.chunk_by(|a, b| a.0 == b.0).max_by_key(|same| same.len());
        if let Some((why, name)) = commonest.and_then(<[_]>::first) {
            let (refused, all) = (self.refused.len(), names.len());
            encoder.interner.warn(match refused {
                1 => format!("`{name}` is not traced: {why}"),
                _ => format!("{refused} of the {all} selected functions are not traced, such as `{name}`: {why}. --dry-run lists them"),
            });
        }
    }
}
