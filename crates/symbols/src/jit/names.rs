//! What the names in perf maps and jitdumps say, in the spelling of each runtime.

use crate::demangle::{demangle, demangle_julia};
use crate::source_frame::SourceFrame;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Program,
    /// The runtime's own glue.
    Stub,
    /// A kernel that a library has made for itself.
    Library,
    /// It only passes a call on to CPython's interpreter.
    PythonTrampoline,
}

/// The line is that at which the function starts.
pub fn describe(name: &str) -> (Origin, SourceFrame) {
    const STUBS: [&str; 7] = [
        "Builtin:",
        "BytecodeHandler:",
        "Stub:",
        "Handler:",
        "stub<",
        "GenerateResolveStub",
        "GenerateDispatchStub",
    ];
    let named = |function: String| SourceFrame { function: Some(function), ..SourceFrame::default() };
    // An `@` is here a part of the name, and starts no version.
    let symbol = || if name.contains('@') { name.into() } else { demangle(name) };
    match () {
        _ if name.starts_with("py::") => (Origin::PythonTrampoline, named(name.into())),
        _ if STUBS.iter().any(|prefix| name.starts_with(prefix)) => (Origin::Stub, named(name.into())),
        _ => (
            Origin::Program,
            javascript(name).unwrap_or_else(|| {
                named(dotnet(name).or_else(|| demangle_julia(name)).unwrap_or_else(symbol))
            }),
        ),
    }
}

/// `JS:*heavy /app/main.js:5:15`. The mark is that of the compiler, and a function has one name under all of them.
fn javascript(name: &str) -> Option<SourceFrame> {
    const KINDS: [&str; 6] = ["JS", "LazyCompile", "Function", "InterpretedFunction", "Script", "Eval"];
    let (_, rest) = name.split_once(':').filter(|(kind, _)| KINDS.contains(kind))?;
    let rest = rest.trim_start_matches(['*', '~', '^', '+', '\'']);
    // Both the name and the path may have spaces.
    let path_start =
        [" /", " file:", " node:"].iter().filter_map(|start| rest.find(start)).min().or(rest.rfind(' '));
    let (function, place) = rest.split_at(path_start.unwrap_or(rest.len()));
    let (file, line) = match Vec::from_iter(place.trim_start().rsplitn(3, ':'))[..] {
        [_column, line, file] => {
            (Some(file.trim_start_matches("file://").to_string()), line.parse().unwrap_or(0))
        }
        _ => (None, 0),
    };
    let function = match (function, &file) {
        ("", Some(file)) => format!("(anonymous at {}:{line})", file.rsplit('/').next().unwrap_or_default()),
        ("", None) => "(anonymous)".into(),
        _ => function.into(),
    };
    Some(SourceFrame { function: Some(function), file, line })
}

/// `int64 [app] Grid::Heavy(int32)[OptimizedTier1]`
fn dotnet(name: &str) -> Option<String> {
    let (head, _) = name.strip_suffix(']')?.split_once('(')?;
    let (_, method) = head.rsplit_once("] ")?;
    method.contains("::").then(|| method.replace("::", "."))
}

#[cfg(test)]
mod tests {
    use super::describe;

    #[test]
    fn a_function_has_one_name_under_each_compiler() {
        for (name, function, file, line) in [
            ("JS:*heavy /my app/main.js:5:15", "heavy", Some("/my app/main.js"), 5),
            ("LazyCompile:~get size file:///app/a.mjs:7:1", "get size", Some("/app/a.mjs"), 7),
            ("JS:^ node:internal/main:1:1", "(anonymous at main:1)", Some("node:internal/main"), 1),
            ("int64 [app] Grid::Heavy(int32)[OptimizedTier1]", "Grid.Heavy", None, 0),
            ("julia_heavy_12", "heavy", None, 0),
            ("block in each@/app/a.rb:3", "block in each@/app/a.rb:3", None, 0),
            ("RegExp:a b", "RegExp:a b", None, 0),
        ] {
            let frame = describe(name).1;
            assert_eq!(
                (frame.function.as_deref(), frame.file.as_deref(), frame.line),
                (Some(function), file, line)
            );
        }
    }
}
