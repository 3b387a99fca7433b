//! The functions of a binary, from its symbols and its unwind table.

use std::borrow::Cow;
use std::collections::BTreeMap;
use taut_symbols::{SymbolTable, UnwindTable, demangle_in};

#[derive(Default)]
pub struct Function<'a> {
    pub start: u64,
    pub end: u64,
    /// Empty in a stripped binary.
    pub symbols: Vec<Cow<'a, str>>,
    pub is_resolver: bool,
}

/// By rising address.
pub fn list<'a>(symbols: &'a SymbolTable, unwind: &UnwindTable) -> Vec<Function<'a>> {
    let mut functions = BTreeMap::<u64, Function>::new();
    for symbol in symbols.functions() {
        let function = functions.entry(symbol.start).or_default();
        function.end = function.end.max(symbol.start.saturating_add(symbol.size));
        function.is_resolver |= symbol.is_resolver;
        function.symbols.push(String::from_utf8_lossy(symbol.symbol));
    }
    for range in unwind.functions() {
        let function = functions.entry(range.start).or_default();
        if function.end <= range.start {
            function.end = range.end;
        }
    }
    functions
        .into_iter()
        .map(|(start, function)| Function { start, end: function.end.max(start), ..function })
        .collect()
}

impl Function<'_> {
    /// The rare paths that a compiler has moved away. They are jumped to, and are no function.
    pub fn is_fragment(&self) -> bool {
        self.symbols.iter().any(|symbol| symbol.contains(".cold"))
    }

    /// What it may be asked for by, the plainest first. Without a symbol it has the name that samples give it.
    pub fn names(&self, file_name: &str) -> Vec<String> {
        // The function calls the part that was split from it, so one name would count that call twice.
        let module = file_name.split('.').next().unwrap_or_default();
        let name = |symbol: &Cow<str>| {
            demangle_in(symbol, module) + if symbol.contains(".part.") { ".part" } else { "" }
        };
        let mut names: Vec<_> = self.symbols.iter().map(name).collect();
        names.sort_by_key(|name| (name.len() - name.trim_start_matches('_').len(), name.len()));
        // Fortran's and Cython's symbols are what users know from `nm` and from other tools.
        let is_plain = |symbol: &&Cow<str>| {
            !symbol.starts_with("_Z") && !symbol.starts_with("_R") && !symbol.contains(['.', '@'])
        };
        let symbols =
            self.symbols.iter().filter(is_plain).filter(|symbol| !names.iter().any(|name| name == *symbol));
        names.extend(Vec::from_iter(symbols.map(|symbol| symbol.to_string())));
        names.extend(names.is_empty().then(|| format!("{file_name}+{:#x}", self.start)));
        names
    }
}
