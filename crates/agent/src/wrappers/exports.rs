//! The agent shows the loader only the wrappers of functions that the program has.
//!
//! A program may learn whether it has a library from `dlsym`, from a weak symbol, or by loading a plug-in that needs
//! it. So at the start the agent takes every other wrapper out of its own hash table, and the loader gives all those
//! answers as in a bare run. [`late`] wraps the libraries that are loaded after that.

use super::late;
use super::loaded::{Binary, Import, find_binary, is_agent};
use super::symbols::Name;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How the names start of what the agent implements itself. Every other export is a wrapper.
const OWN: [&[u8]; 7] =
    [b"taut_", b"roctx", b"kokkosp_", b"ompt_", b"InitializeInjection", b"_coz_", b"__gmon_start__"];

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
        is_musl &= !symbols.defines(Name::new(c"gnu_get_libc_version"));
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
            .for_each(|(export, _)| unsafe { export.hide() });
    };
    agent.while_writable(exports.hashes(), hide);
    // The binaries that the program is linked with were bound before the agent could run.
    find_binary(|binary| {
        let is_false = |import: &Import| {
            is_agent(import.target())
                && import.is_weak()
                && exports.hidden(Name::new(import.symbol())).is_some()
        };
        // SAFETY: that is what a weak symbol is without the agent.
        binary.imports().filter(is_false).for_each(|import| unsafe { binary.rebind(&import, 0) });
        None::<()>
    });
    if is_musl {
        late::wrap_new_under_musl();
    }
}
