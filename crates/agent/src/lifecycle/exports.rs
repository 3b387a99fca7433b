//! The agent shows the loader only the wrappers of functions that the program has.
//!
//! A program may learn whether it has a library from `dlsym`, from a weak symbol, or by loading a plug-in that needs
//! it. So at the start the agent takes every other wrapper out of its own hash table, and the loader gives all those
//! answers as in a bare run. [`late_binding`] wraps the libraries that are loaded after that.

use super::{late_binding, late_python, library_files};
use crate::arch::{CallEntry, pass_entry_to};
use crate::features::{python, pytorch, wrappers};
use crate::sys::loader::{Binary, Import, SymbolName, find_binary, is_agent};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How the names start of the functions that the agent implements itself. Every other export is a wrapper, or a
/// callback of a wrapped source's tool interface.
const OWN: [&[u8]; 5] = [b"taut_", b"roctx", b"InitializeInjection", b"_coz_", b"__gmon_start__"];

/// Above the number of the agent's exports.
const MAX_EXPORTS: usize = 2048;

/// Call it before any other library's constructor if possible. Only the first call does anything.
pub fn hide_absent() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.load(Relaxed) || HAS_RUN.swap(true, Relaxed) {
        return;
    }
    let agent = Binary::agent();
    let Some(exports) = agent.symbols() else { return };
    let (mut is_present, mut is_after_agent, mut is_musl) = ([false; MAX_EXPORTS], false, true);
    find_binary(|binary| {
        let symbols = binary.symbols()?;
        is_musl &= !symbols.defines(SymbolName::new(c"gnu_get_libc_version"));
        if is_after_agent {
            let unknown = exports.hashed().zip(&mut is_present).filter(|(_, is_present)| !**is_present);
            unknown.for_each(|(export, is_present)| *is_present = symbols.defines_same(&export));
        }
        is_after_agent |= binary.is_agent();
        None::<()>
    });
    let hide = || {
        let absent = exports.hashed().zip(is_present).filter(|(_, is_present)| !is_present);
        // SAFETY: the table is writable meanwhile.
        absent
            .filter(|(export, _)| !export.starts_with_any(&OWN))
            .filter(|(export, _)| !wrappers::tool_prefixes().any(|prefix| export.starts_with_any(&[prefix])))
            .for_each(|(export, _)| unsafe { export.hide() });
    };
    agent.while_writable(exports.hashes(), hide);
    // The binaries that the program is linked with were bound before the agent could run.
    find_binary(|binary| {
        let is_falsely_bound = |import: &Import| {
            is_agent(import.target())
                && import.is_weak()
                && exports.hidden(SymbolName::new(import.symbol())).is_some()
        };
        // SAFETY: without the agent, the weak symbol would be null.
        binary.imports().filter(is_falsely_bound).for_each(|import| unsafe { binary.rebind(&import, 0) });
        None::<()>
    });
    #[cfg(feature = "heap")]
    crate::features::heap::bypass_nested_wrappers(&exports);
    if is_musl {
        late_binding::wrap_new_under_musl();
    }
}

/// glibc's start files make each binary call this, if it exists, once it is relocated and before its constructors
/// run. A wrapper of `dlopen` would come too late for the constructors, and would change whose `RUNPATH` is searched.
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn __gmon_start__() {
    extern "C" fn entered(entry: &CallEntry) {
        hide_absent();
        let caller = entry.return_address();
        let Some(exports) = Binary::agent().symbols() else { return };
        let is_caller = |binary: &Binary| binary.range().contains(&caller) && !binary.is_agent();
        let prepare = |binary: &Binary| {
            late_binding::wrap_new(binary, &exports);
            pytorch::watch_tensors(binary);
            let is_late = super::HAS_LOADED.load(Relaxed);
            let file = is_late.then(|| library_files::open(binary)).flatten();
            (file, is_late && python::is_first_interpreter(binary), pytorch::Dependent::of(binary))
        };
        let (file, is_interpreter, dependent) =
            find_binary(|binary| is_caller(binary).then(|| prepare(binary))).unwrap_or_default();
        file.into_iter().for_each(library_files::hand_over);
        if is_interpreter {
            crate::sys::keeping_errno(|| late_python::on_load(caller));
        }
        if let Some(dependent) = dependent {
            super::on_load();
            crate::sys::keeping_errno(|| dependent.on_load(caller));
        }
        // Constructors allocate, and most of them run before the agent's. libc's sets the environment.
        #[cfg(feature = "heap")]
        if crate::sys::Environment::current().get(taut_wire::control::ARENA_VARIABLE).is_some() {
            super::on_load();
            crate::sys::keeping_errno(|| crate::features::heap::on_binary_load(caller));
        }
    }
    pass_entry_to!(entered)
}
