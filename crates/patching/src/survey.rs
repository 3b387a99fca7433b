//! What is to be done with one binary.

use crate::arch::inspect::Inspector;
use crate::arch::stub::{self, Origin, Site};
use crate::arch::sweep::Sweep;
use crate::functions::{self, Function};
use crate::{Method, Refusal, Selection, known};
use rustc_hash::FxHashMap;
use taut_symbols::{Binary, Import, Linkage, SymbolTable, UnwindTable};
use taut_wire::probe::{MAX_FUNCTIONS, Patch, internal_probe};

/// A function that the user has asked for.
pub struct Finding {
    pub name: String,
    /// None for an import.
    pub address: Option<u64>,
    pub bytes: u64,
    pub verdict: Result<Method, Refusal>,
}

enum Purpose {
    Finding(usize),
    Watch(u32),
}

#[derive(Default)]
pub struct Survey {
    pub findings: Vec<Finding>,
    /// The names that were not asked for, to suggest if nothing is.
    pub other_names: Vec<String>,
    /// It is the dynamic loader, and cannot be made to tell of libraries that are loaded later.
    pub is_mute_loader: bool,
    sites: Vec<(Purpose, Site)>,
}

impl Survey {
    pub fn of(binary: &Binary, selection: &Selection) -> Self {
        let (path, file_name) =
            (binary.path.to_string_lossy(), binary.path.file_name().unwrap_or_default().to_string_lossy());
        let mut survey = Self::default();
        if known::is_never_patched(&file_name) {
            return survey;
        }
        let (is_loader, linkage) = (known::is_loader(&file_name), Linkage::read(binary));
        let is_wanted = |import: &&Import| {
            let library = import.library.as_deref().filter(|library| known::is_c_library(library));
            library.is_some_and(|library| selection.has_module(library))
                && selection.has_function(&import.symbol)
        };
        let is_excluded = selection.excluded_modules.iter().any(|pattern| pattern.is_match(&path));
        let may_import = !is_loader && !selection.is_coverage && !is_excluded;
        let imports: Vec<_> =
            linkage.imports.iter().filter(|import| may_import && is_wanted(import)).collect();
        let is_chosen = !is_loader && selection.has_module(&path);
        if !is_chosen && !is_loader && imports.is_empty() {
            return survey;
        }
        let (symbols, mut unwind) = (SymbolTable::read(binary), UnwindTable::read(binary));
        let mut functions = functions::list(&symbols, &unwind);
        functions.retain(|function| !binary.is_in_linkage_table(function.start));
        let chosen = if is_chosen { survey.choose(&functions, &file_name, selection) } else { Vec::new() };
        survey.other_names.extend(
            linkage
                .imports
                .iter()
                .filter(|import| import.library.is_some())
                .map(|import| import.symbol.clone()),
        );
        if chosen.is_empty() && imports.is_empty() && !is_loader {
            return survey;
        }
        let own_runtime = known::has_own_runtime(binary, &symbols).then_some(Refusal::OwnRuntime);
        if let Some(why) = own_runtime.or(linkage.has_text_relocations.then_some(Refusal::TextRelocations)) {
            survey.findings.iter_mut().for_each(|finding| finding.verdict = Err(why));
            return survey;
        }
        let sweep = Sweep::of(binary, &functions, &linkage);
        let mut inspector = Inspector::new(binary, &sweep, &functions, &mut unwind);
        if is_loader {
            survey.watch_loader(&functions, &mut inspector);
        } else {
            survey.plan_functions(&chosen, &mut inspector, selection);
            survey.plan_imports(&imports, &sweep, selection);
            if !selection.is_coverage {
                survey.watch_leaps(&functions, &mut inspector);
            }
        }
        survey
    }

    /// Adds a finding for each function that it returns.
    fn choose<'a>(
        &mut self,
        functions: &'a [Function<'a>],
        file_name: &str,
        selection: &Selection,
    ) -> Vec<&'a Function<'a>> {
        let is_chosen = |function: &&Function| {
            let (names, bytes) = (function.names(file_name), function.end - function.start);
            let Some(name) = names
                .iter()
                .find(|name| selection.is_large_enough(name, bytes) && selection.has_function(name))
            else {
                self.other_names.extend(names.into_iter().filter(|_| !function.symbols.is_empty()));
                return false;
            };
            self.findings.push(Finding {
                name: name.clone(),
                address: Some(function.start),
                bytes,
                verdict: Ok(Method::Patched),
            });
            true
        };
        functions.iter().filter(|function| !function.is_fragment()).filter(is_chosen).collect()
    }

    fn plan_functions(&mut self, chosen: &[&Function], inspector: &mut Inspector, selection: &Selection) {
        for (index, (function, finding)) in chosen.iter().zip(&mut self.findings).enumerate() {
            let is_timed = !selection.is_coverage;
            let by_name = function.symbols.iter().filter(|_| is_timed).find_map(|symbol| {
                known::watched_as(symbol).map(|_| Refusal::Watched).or_else(|| known::refusal(symbol))
            });
            let planned = by_name.map_or_else(|| inspector.plan(function, is_timed), Err);
            finding.verdict = planned.map(|(method, site)| {
                self.sites.push((Purpose::Finding(index), site));
                method
            });
        }
    }

    fn plan_imports(&mut self, wanted: &[&Import], sweep: &Sweep, selection: &Selection) {
        let mut findings = FxHashMap::default();
        for (import, site) in &sweep.import_sites {
            let watch = known::watched_as(&import.symbol)
                .filter(|&id| id != internal_probe::NONLOCAL_EXIT || !selection.is_coverage);
            let finding = wanted.iter().any(|wanted| wanted.slot == import.slot).then(|| {
                *findings.entry(&import.symbol).or_insert_with(|| {
                    let refusal = watch.map(|_| Refusal::Watched).or_else(|| known::refusal(&import.symbol));
                    let verdict = refusal.map_or(Ok(Method::Import), Err);
                    self.findings.push(Finding {
                        name: import.symbol.clone(),
                        address: None,
                        bytes: 0,
                        verdict,
                    });
                    self.findings.len() - 1
                })
            });
            let traced = finding.filter(|&index| self.findings[index].verdict.is_ok()).map(Purpose::Finding);
            self.sites.extend(watch.map(Purpose::Watch).or(traced).map(|purpose| (purpose, site.clone())));
        }
    }

    fn watch_leaps(&mut self, functions: &[Function], inspector: &mut Inspector) {
        let leaps = |function: &&Function| {
            function
                .symbols
                .iter()
                .any(|symbol| known::watched_as(symbol) == Some(internal_probe::NONLOCAL_EXIT))
        };
        let sites =
            functions.iter().filter(leaps).filter_map(|function| inspector.plan(function, false).ok());
        self.sites.extend(sites.map(|(_, site)| (Purpose::Watch(internal_probe::NONLOCAL_EXIT), site)));
    }

    fn watch_loader(&mut self, functions: &[Function], inspector: &mut Inspector) {
        let hook = functions
            .iter()
            .find(|function| function.symbols.iter().any(|symbol| symbol == known::LOADER_HOOK));
        let site = hook.and_then(|hook| inspector.plan(hook, false).ok());
        self.sites.extend(site.map(|(_, site)| (Purpose::Watch(internal_probe::LOADER), site)));
        self.is_mute_loader = self.sites.is_empty();
    }

    /// The patches, where the findings have ids from `first_id` on, and for each what its stub stands for.
    pub fn patches(&mut self, first_id: usize) -> (Vec<Patch>, Vec<Origin>) {
        let room = MAX_FUNCTIONS.saturating_sub(first_id);
        self.findings.iter_mut().skip(room).for_each(|finding| finding.verdict = Err(Refusal::TooMany));
        let numbered = self.sites.iter().filter_map(|(purpose, site)| match *purpose {
            Purpose::Finding(index) => (index < room).then_some(((first_id + index) as u32, site)),
            Purpose::Watch(id) => Some((id, site)),
        });
        stub::assemble(&Vec::from_iter(numbered))
    }
}
