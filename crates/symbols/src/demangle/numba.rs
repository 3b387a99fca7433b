//! Numba's functions, by their dotted names. It mangles them as C++, with a version and its options as ABI tags.

use super::split_counted;

const WRAPPER: &str = " [Numba's wrapper]";

/// Whether a demangled name is that of the code which unpacks Python's arguments for a function.
pub fn is_wrapper(name: &str) -> bool {
    name.ends_with(WRAPPER)
}

pub fn demangle(symbol: &str) -> Option<String> {
    if symbol.contains("__numba_parfor_gufunc_") {
        return Some("numba.prange".into());
    }
    let plain = symbol.strip_prefix("cfunc.");
    let (mut rest, mut names) = (plain.unwrap_or(symbol).strip_prefix("_ZN")?, Vec::new());
    while let Some((name, after)) = split_counted(rest) {
        names.push(name);
        rest = after;
    }
    let (version, _) = split_counted(rest.strip_prefix('B')?)?;
    version.strip_prefix('v')?.parse::<u64>().ok()?;
    let is_wrapper = plain.is_some() || names.first() == Some(&"cpython");
    let own = Vec::from_iter(names.into_iter().skip_while(|name| ["cpython", "__main__"].contains(name)));
    let name = own.join(".").replace("_3c", "<").replace("_3e", ">").replace("_24", "$");
    Some(name + if is_wrapper { WRAPPER } else { "" })
}
