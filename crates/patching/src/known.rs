//! Binaries and functions that are known by name to need care.

use crate::Refusal;
use taut_symbols::{Binary, SymbolTable};
use taut_wire::probe::internal_probe;

/// The loader calls it for debuggers, once it has mapped a library and before that runs.
pub const LOADER_HOOK: &str = "_dl_debug_state";
pub const ENTER_HOOK: &str = "__cyg_profile_func_enter";

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

pub fn is_loader(file_name: &str) -> bool {
    file_name.starts_with("ld-") && file_name.contains(".so")
}

/// Its functions are traced where they are called, since many are chosen at load time or run with no thread state.
pub fn is_c_library(file_name: &str) -> bool {
    let stem = file_name.split(['.', '-']).next().unwrap_or_default();
    ["libc", "libm", "libmvec", "libpthread", "libdl", "librt"].contains(&stem)
}

/// Taut itself, and what unwinds or watches the program.
pub fn is_never_patched(file_name: &str) -> bool {
    let tools =
        ["taut-agent", "libgcc_s", "libunwind", "libasan", "libtsan", "liblsan", "libubsan", "libclang_rt"];
    is_c_library(file_name) || starts_with_any(file_name, &tools)
}

/// Such a runtime finds its frames by their return addresses.
pub fn has_own_runtime(binary: &Binary, symbols: &SymbolTable) -> bool {
    let marks: [&[u8]; 4] =
        [b"caml_startup", b"hs_init_ghc", b"JVM_StartThread", b"_ZN2v87Isolate3NewERKNS0_12CreateParamsE"];
    binary.has_section(".gopclntab") || symbols.functions().any(|function| marks.contains(&function.symbol))
}

/// What Taut wants to hear of a call to it, whatever the user traces.
pub fn watched_as(symbol: &str) -> Option<u32> {
    match symbol {
        ENTER_HOOK => Some(internal_probe::HOOK_ENTER),
        "__cyg_profile_func_exit" => Some(internal_probe::HOOK_EXIT),
        "__cxa_throw"
        | "__cxa_rethrow"
        | "__cxa_begin_catch"
        | "_Unwind_RaiseException"
        | "_Unwind_Resume"
        | "longjmp"
        | "_longjmp"
        | "siglongjmp"
        | "__longjmp_chk" => Some(internal_probe::NONLOCAL_EXIT),
        _ if symbol.ends_with("__rust_panic_cleanup") => Some(internal_probe::NONLOCAL_EXIT),
        _ => None,
    }
}

/// What it finds depends on the binary that its return address lies in.
pub fn searches_from_caller(symbol: &str) -> bool {
    ["dlopen", "dlmopen", "dlsym", "dlvsym"].contains(&symbol)
}

/// Its return address must be the true one.
pub fn refusal(symbol: &str) -> Option<Refusal> {
    const NAMES: [&str; 18] = [
        "dlopen",
        "dlmopen",
        "dlsym",
        "dlvsym",
        "backtrace",
        "mcount",
        "_mcount",
        "__fentry__",
        "setjmp",
        "_setjmp",
        "__sigsetjmp",
        "vfork",
        "getcontext",
        "setcontext",
        "swapcontext",
        "__libc_start_main",
        "__tls_get_addr",
        "__gmon_start__",
    ];
    const STARTS: [&str; 9] = [
        "_Unwind_",
        "uw_",
        "unw_",
        "__unw_",
        "_ZN9libunwind",
        "__morestack",
        "__x86_",
        "__llvm_retpoline",
        "__cyg_profile",
    ];
    (NAMES.contains(&symbol) || starts_with_any(symbol, &STARTS)).then_some(Refusal::KnowsItsCaller)
}
