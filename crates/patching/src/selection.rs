//! Which functions the user wants.

use regex::Regex;

/// Patterns are searched for. An empty list of modules allows all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub functions: Vec<Regex>,
    pub python_functions: Vec<Regex>,
    pub excluded_functions: Vec<Regex>,
    /// Searched in the path of a binary or of a Python file.
    pub modules: Vec<Regex>,
    pub excluded_modules: Vec<Regex>,
    pub least_bytes: u64,
    pub of_any_size: Vec<Regex>,
    /// Calls are counted and not timed, and with no pattern, in all of the program's own functions.
    pub is_coverage: bool,
}

/// A name that is copied from a report matches too, though it has `(` or `+` in it.
pub fn is_match(pattern: &Regex, text: &str) -> bool {
    pattern.is_match(text) || pattern.as_str().contains(['(', '+', '*']) && text.contains(pattern.as_str())
}

fn any(patterns: &[Regex], text: &str) -> bool {
    patterns.iter().any(|pattern| is_match(pattern, text))
}

impl Selection {
    pub fn wants_native(&self) -> bool {
        !self.functions.is_empty() || self.is_coverage
    }

    pub(crate) fn has_module(&self, path: &str) -> bool {
        let is_installed =
            ["/lib", "/usr/lib"].iter().any(|folder| path.starts_with(folder)) && path.contains(".so");
        let by_default = !self.functions.is_empty() || !self.is_coverage || !is_installed;
        (any(&self.modules, path) || self.modules.is_empty() && by_default)
            && !any(&self.excluded_modules, path)
    }

    pub(crate) fn has_function(&self, name: &str) -> bool {
        (self.functions.is_empty() || any(&self.functions, name)) && !any(&self.excluded_functions, name)
    }

    pub(crate) fn is_large_enough(&self, name: &str, bytes: u64) -> bool {
        bytes >= self.least_bytes || any(&self.of_any_size, name)
    }

    pub fn has_python(&self, name: &str, file: &str) -> bool {
        any(&self.python_functions, name)
            && !any(&self.excluded_functions, name)
            && (self.modules.is_empty() || any(&self.modules, file))
            && !any(&self.excluded_modules, file)
    }
}
