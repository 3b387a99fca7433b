//! From symbols to the names in the source.

mod cython;
mod fortran;
mod numba;

pub(crate) use cython::is_from_source as is_from_cython_source;
pub use fortran::is_program as is_fortran_program;
pub use numba::is_wrapper as is_numba_wrapper;

use cpp_demangle::{DemangleOptions, ParseOptions};

/// Template-heavy code nests deeper than the demangler's default allows.
const RECURSION_LIMIT: u32 = 256;
/// A short symbol can expand exponentially. Past this it stays as it is.
const MAX_NAME_BYTES: usize = 256 << 10;

/// The name as its language spells it. The pieces and copies that a compiler makes of a function
/// (`solve.cold`, `solve.isra.0`) get the function's own name.
pub fn demangle(symbol: &str) -> String {
    demangle_in(symbol, "")
}

/// `module` is the name of the symbol's binary, up to the first dot.
pub fn demangle_in(symbol: &str, module: &str) -> String {
    let symbol = symbol.split_once('@').map_or(symbol, |(name, _version)| name);
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    let symbol = without_clone_suffix(symbol);
    let name = numba::demangle(symbol)
        .or_else(|| demangle_cpp(symbol))
        .or_else(|| fortran::demangle(symbol))
        .unwrap_or_else(|| symbol.into());
    // Cython can also write C++.
    cython::demangle(name.split('(').next().unwrap_or_default(), module).unwrap_or(name)
}

/// `julia_NAME_NUMBER`. A function in C may look the same, so this is only for code that may be Julia's.
pub(crate) fn demangle_julia(symbol: &str) -> Option<String> {
    let rest = ["julia_", "japi1_", "japi3_"].into_iter().find_map(|prefix| symbol.strip_prefix(prefix))?;
    let (name, number) = rest.rsplit_once('_')?;
    number.parse::<u64>().is_ok().then(|| name.into())
}

/// Splits off a name that follows its length, as in `5solve`.
fn split_counted(text: &str) -> Option<(&str, &str)> {
    let (length, rest) = text.split_at(text.find(|own: char| !own.is_ascii_digit())?);
    rest.split_at_checked(length.parse().ok()?)
}

fn without_clone_suffix(symbol: &str) -> &str {
    const CLONES: [&str; 8] =
        ["cold", "isra", "constprop", "part", "lto_priv", "llvm", "localalias", "__uniq"];
    let is_clone =
        |suffix: &str| suffix.split('.').all(|word| CLONES.contains(&word) || word.parse::<u128>().is_ok());
    // A name may have dots of its own, and then a bare number is a part of it.
    let starts_suffix = |&(place, dot): &(usize, usize)| {
        let suffix = &symbol[dot + 1..];
        dot > 0 && is_clone(suffix) && (place == 0 || !suffix.starts_with(|own: char| own.is_ascii_digit()))
    };
    let mut dots = symbol.match_indices('.').map(|(dot, _)| dot).enumerate().take(16);
    dots.find(starts_suffix).map_or(symbol, |(_, dot)| &symbol[..dot])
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
    use super::demangle_in;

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
            ("__solver_MOD_relax", "solver::relax"),
            ("__solver.steps_MOD_relax.isra.0", "solver::relax"),
            ("solver_mp_relax_", "solver::relax"),
            ("_QMsolverPrelax", "solver::relax"),
            ("_QMsolverFrelaxPsweep", "solver::relax::sweep"),
            ("dgemm_", "dgemm_"),
            ("__kmp_mp_barrier", "__kmp_mp_barrier"),
            ("__pyx_f_4grid_5algos_heavy", "heavy"),
            ("__pyx_pf_4grid_5algos_9groupsort_rows", "groupsort_rows"),
            ("__pyx_pw_4grid_5algos_6Solver_3step", "Solver.step"),
            ("__pyx_fuse_1__pyx_f_4grid_5algos_6Solver__step", "Solver._step"),
            ("_ZL21__pyx_f_5algos_heavy2l", "heavy2"),
            ("__pyx_f_5other_6shared_helper", "helper"),
            ("__pyx_tp_new_5algos_Solver", "__pyx_tp_new_5algos_Solver"),
            ("_ZN8__main__5heavyB2v1B8c8tJTIeFEx", "heavy"),
            ("_ZN4grid4make12_3clocals_3e4stepB2v7B4c8tJEx", "grid.make.<locals>.step"),
            ("_ZN7cpython8__main__5heavyB2v1B4c8tJEx", "heavy [Numba's wrapper]"),
            ("_ZN4grid4nameB5cxx11Ev", "grid::name[abi:cxx11]()"),
            ("__gufunc__._ZN13_3cdynamic_3e28__numba_parfor_gufunc_0x7f81B2v5B4c8tJEx", "numba.prange"),
            ("julia_row_4", "julia_row_4"),
        ] {
            assert_eq!(demangle_in(symbol, "algos"), name);
        }
    }
}
