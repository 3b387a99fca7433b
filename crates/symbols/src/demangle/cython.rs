//! Cython's functions, named as Python's are: `function` or `Class.method`.
//!
//! A symbol has a prefix, then each package, the module and each class after its length, and then the function. The
//! name of a `def` follows a counter, which can look like a length.

use super::split_counted;

/// Each prefix, and whether a counter comes before the function's name.
const KINDS: [(&str, bool); 4] =
    [("__pyx_f_", false), ("__pyx_pf_", true), ("__pyx_pw_", true), ("__pyx_gb_", true)];

fn split_prefix(symbol: &str) -> Option<(&str, bool)> {
    // A specialisation for fused types has its numbers in front.
    let symbol =
        symbol.strip_prefix("__pyx_fuse_").map_or(Some(symbol), |rest| rest.get(rest.find("__pyx_")?..))?;
    KINDS.into_iter().find_map(|(prefix, has_counter)| Some((symbol.strip_prefix(prefix)?, has_counter)))
}

/// Whether the symbol is that of a function in the source, and not of a helper. It may be mangled as C++.
pub fn is_from_source(symbol: &str) -> bool {
    symbol.find("__pyx_").is_some_and(|start| split_prefix(&symbol[start..]).is_some())
}

fn split_scope(text: &str) -> Option<(&str, &str)> {
    let (scope, rest) = split_counted(text)?;
    Some((scope, rest.strip_prefix('_').filter(|rest| !rest.is_empty())?))
}

pub fn demangle(symbol: &str, module: &str) -> Option<String> {
    let (mut rest, has_counter) = split_prefix(symbol)?;
    let (mut is_in_module, mut names) = (false, Vec::new());
    while let Some((scope, after)) = split_scope(rest) {
        let is_class = scope.trim_start_matches('_').starts_with(char::is_uppercase);
        let is_followed_by_number = after.starts_with(|first: char| first.is_ascii_digit());
        if is_in_module && has_counter && !is_class && !is_followed_by_number {
            break;
        }
        names.extend((is_in_module || is_class && scope != module).then_some(scope));
        (rest, is_in_module) = (after, is_in_module || scope == module);
    }
    names.push(rest.trim_start_matches(|first: char| has_counter && first.is_ascii_digit()));
    Some(names.join("."))
}
