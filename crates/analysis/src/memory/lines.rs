//! The line of the user's code that each site belongs to.

use crate::sites::Sites;
use rustc_hash::FxHashMap;
use serde::Serialize;
use taut_recording::{MemorySite, Recording, marker};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Line {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Line {
    /// Such as `etl.py:9`.
    pub fn place(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?.rsplit('/').next()?, self.line?))
    }

    /// For a sentence, such as ``etl.py:9 in `enrich` ``.
    pub fn describe(&self) -> String {
        match self.place() {
            Some(place) if self.function.starts_with('<') => place,
            Some(place) => format!("{place} in `{}`", self.function),
            None => format!("`{}`", self.function),
        }
    }
}

/// Numbers the lines, across parts.
#[derive(Default)]
pub struct Lines {
    pub all: Vec<Line>,
    numbers: FxHashMap<Line, usize>,
    sites: Sites,
}

impl Lines {
    pub fn number(&mut self, part: u32, site: MemorySite, recording: &Recording) -> usize {
        let catalog = &recording.parts[part as usize].catalog;
        let own = site.stack.map(|stack| self.sites.add(part, stack, catalog));
        let line = match own.and_then(|own| self.sites[own].place) {
            Some(place) => {
                let routine = &self.sites[place.routine];
                let line = Some(place.line).filter(|&line| line > 0);
                Line { function: routine.name.clone(), file: routine.file.clone(), line }
            }
            // Code with no symbols goes by its binary.
            None => {
                let modules = site.stack.into_iter().flat_map(|stack| catalog.unwind(stack));
                let mut names =
                    modules.filter_map(|location| Some(catalog[catalog[location].module?].file_name()));
                let name = names.find(|name| !crate::system_code::is_system_library(name));
                Line { function: name.unwrap_or(marker::UNKNOWN).into(), file: None, line: None }
            }
        };
        *self.numbers.entry(line).or_insert_with_key(|line| {
            self.all.push(line.clone());
            self.all.len() - 1
        })
    }
}
