use cpp_demangle::{DemangleOptions, ParseOptions};

/// Template-heavy code nests deeper than the demangler's default allows.
const RECURSION_LIMIT: u32 = 256;
/// A short symbol can expand exponentially. Past this it stays as it is.
const MAX_NAME_BYTES: usize = 256 << 10;

/// The name as its language spells it. The pieces and copies that a compiler makes of a function
/// (`solve.cold`, `solve.isra.0`) get the function's own name.
pub fn demangle(symbol: &str) -> String {
    let symbol = symbol.split_once('@').map_or(symbol, |(name, _version)| name);
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    let symbol = without_clone_suffix(symbol);
    demangle_cpp(symbol).unwrap_or_else(|| symbol.into())
}

fn without_clone_suffix(symbol: &str) -> &str {
    const CLONES: [&str; 8] =
        ["cold", "isra", "constprop", "part", "lto_priv", "llvm", "localalias", "__uniq"];
    let is_clone =
        |suffix: &str| suffix.split('.').all(|word| CLONES.contains(&word) || word.parse::<u128>().is_ok());
    match symbol.split_once('.') {
        Some((name, suffix)) if is_clone(suffix) && !name.is_empty() => name,
        _ => symbol,
    }
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    symbol.strip_prefix("_Z")?;
    let parsed = cpp_demangle::Symbol::new_with_options(
        symbol,
        &ParseOptions::default().recursion_limit(RECURSION_LIMIT),
    );
    let options = DemangleOptions::default().no_return_type().recursion_limit(RECURSION_LIMIT);
    let mut name = Bounded(String::new());
    parsed.ok()?.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_their_source() {
        for (symbol, name) in [
            ("_ZN4grid5solveEid", "grid::solve(int, double)"),
            ("_ZN4grid5solveEid.isra.0.cold", "grid::solve(int, double)"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            ("_ZN3app4grid5solve17h0123456789abcdefE", "app::grid::solve"),
            ("_RNvNtCs1234_3app4grid5solve", "app::grid::solve"),
            ("solve.constprop.0", "solve"),
            ("solve._omp_fn.0", "solve._omp_fn.0"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("main.worker", "main.worker"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
