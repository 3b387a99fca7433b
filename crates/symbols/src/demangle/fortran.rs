//! The procedures of Fortran's modules, as `module::procedure`.

pub fn demangle(symbol: &str) -> Option<String> {
    gnu(symbol).or_else(|| intel(symbol)).or_else(|| flang(symbol))
}

/// The symbol of a main program does not have its name.
pub fn is_program(name: &str) -> bool {
    ["MAIN__", "MAIN_", "_QQmain"].contains(&name)
}

fn is_lower_case_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_lowercase()) && !name.contains(char::is_uppercase)
}

/// A submodule follows its module after a dot.
fn gnu(symbol: &str) -> Option<String> {
    let (module, procedure) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
    is_lower_case_name(module).then(|| format!("{}::{procedure}", module.split('.').next().unwrap_or(module)))
}

fn intel(symbol: &str) -> Option<String> {
    let (module, procedure) = symbol.strip_suffix('_')?.split_once("_mp_")?;
    (is_lower_case_name(module) && is_lower_case_name(procedure)).then(|| format!("{module}::{procedure}"))
}

/// A capital comes before each scope: a module, a submodule, a host procedure, and the procedure.
fn flang(symbol: &str) -> Option<String> {
    let scopes =
        symbol.strip_prefix("_Q").filter(|rest| rest.starts_with(['M', 'F', 'P']) && rest.contains('P'))?;
    let names = Vec::from_iter(scopes.split(['M', 'S', 'F', 'P']).filter(|name| !name.is_empty()));
    names.iter().all(|name| is_lower_case_name(name)).then(|| names.join("::"))
}
