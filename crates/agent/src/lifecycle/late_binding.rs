//! Wrapping the calls to a library that is loaded after the start, when its wrappers are hidden.
//!
//! The loader binds the new binaries as in a bare run, and the agent then redirects their imports. The other way round,
//! to show every wrapper and correct the loader's answers, would turn each case that the agent misses into a crash.
//! This way such a case is only a gap in the recording.

use crate::arch::{CallEntry, answer_or_jump_to};
use crate::features::gpu;
use crate::features::wrappers::{self, LibrarySymbols};
use crate::sys::loader::{Binary, Import, Scope, SymbolName, Symbols, find_binary};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// The libraries whose wrappers can find the real function in any scope.
fn libraries() -> impl Iterator<Item = &'static LibrarySymbols> {
    wrappers::libraries().chain(gpu::LIBRARIES)
}

/// Until one of these libraries is loaded late, `dlsym` is left alone.
static HAS_LATE_LIBRARY: AtomicBool = AtomicBool::new(false);

/// The hidden wrapper of a function that the program now has. The first binary that defines the function decides.
/// If that binary comes before the agent, the function is not wrapped.
fn wrapper_of(name: SymbolName, exports: &Symbols) -> Option<usize> {
    let (wrapper, mut is_after_agent) = (exports.hidden(name)?, false);
    let first = find_binary(|binary| {
        is_after_agent |= binary.is_agent();
        (!binary.is_agent() && binary.symbols()?.defines(name)).then_some(is_after_agent)
    });
    first?.then_some(wrapper)
}

/// The loader has relocated the binary. Once its code has run, the pointers in its data are its own.
fn wrap_imports(binary: &Binary, has_run: bool, exports: &Symbols) {
    let real_dlsym = libc::dlsym as *const () as usize;
    // A program that is not position-independent can make its own import the address of `dlsym` for all.
    let wraps_dlsym =
        (HAS_LATE_LIBRARY.load(Relaxed) || cfg!(feature = "heap")) && !binary.range().contains(&real_dlsym);
    let wrapper = |import: &Import| {
        if libraries().any(|library| import.starts_with_any(library.prefixes)) {
            return wrapper_of(SymbolName::new(import.symbol()), exports);
        }
        let is_dlsym = wraps_dlsym && import.starts_with_any(&[b"dlsym"]) && import.symbol() == c"dlsym";
        // Another tool may have redirected the import.
        let is_plain = || import.target() == real_dlsym || binary.range().contains(&import.target());
        (is_dlsym && is_plain()).then_some(look_up as *const () as usize)
    };
    for import in binary.imports().filter(|import| import.target() != 0 && !(has_run && import.is_in_data)) {
        if let Some(wrapper) = wrapper(&import).filter(|&wrapper| wrapper != import.target()) {
            // SAFETY: the wrapper is that of the function with this name.
            unsafe { binary.rebind(&import, wrapper) };
        }
    }
}

/// The binary is relocated, and its constructors have not run under glibc.
pub fn wrap_new(binary: &Binary, exports: &Symbols) {
    let is_defined = |mark: &SymbolName| binary.symbols().is_some_and(|symbols| symbols.defines(*mark));
    let marks = libraries().map(|library| SymbolName::new(library.mark));
    if marks.filter(is_defined).any(|mark| wrapper_of(mark, exports).is_some()) {
        HAS_LATE_LIBRARY.store(true, Relaxed);
        // Only `dlopen` brings such a library, and it lets no other thread load a binary meanwhile.
        find_binary(|other| {
            (!other.is_agent()).then(|| wrap_imports(other, true, exports));
            None::<()>
        });
    }
    wrap_imports(binary, false, exports);
}

/// Stands in for `dlsym`. Where `dlsym` would find a wrapper if it were not hidden, and would otherwise find the real
/// function, the answer is the wrapper. Any other call goes on with its own return address, which `dlsym` looks at.
#[unsafe(naked)]
extern "C" fn look_up() {
    extern "C" fn entered(entry: &CallEntry) -> usize {
        let [handle, symbol, ..] = entry.registers;
        // SAFETY: `dlsym` takes a string.
        let (caller, symbol) = unsafe { (entry.return_address(), CStr::from_ptr(symbol as *const _)) };
        // SAFETY: these are the program's arguments.
        #[cfg(feature = "heap")]
        if let Some(wrapper) = unsafe { crate::features::heap::answer_for(handle, symbol) } {
            return wrapper;
        }
        let is_in_sight = |_: &usize| {
            Scope::is_global(handle as _) && Scope::NEXT.find(symbol).is_some()
                || handle == libc::RTLD_DEFAULT.addr() && Scope::is_around(caller, symbol)
        };
        let exports = Binary::agent().symbols();
        let is_of_library = libraries()
            .flat_map(|library| library.prefixes)
            .any(|start| symbol.to_bytes().starts_with(start));
        let wrapper = exports
            .filter(|_| is_of_library)
            .and_then(|exports| wrapper_of(SymbolName::new(symbol), &exports));
        wrapper.filter(is_in_sight).unwrap_or(0)
    }
    answer_or_jump_to!(entered, libc::dlsym)
}

type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;

/// What the imports of `dlopen` were bound to, under musl.
static MUSL_OPEN: AtomicUsize = AtomicUsize::new(0);

/// musl's start files call nothing. But its `dlopen` does not look at its caller, and its list of binaries only
/// grows, by those that are relocated.
pub fn wrap_new_under_musl() {
    static WRAPPED: AtomicUsize = AtomicUsize::new(0);
    let Some(exports) = Binary::agent().symbols() else { return };
    let mut count = 0;
    find_binary(|binary| {
        count += 1;
        (WRAPPED.fetch_max(count, Relaxed) < count && !binary.is_agent()).then_some(())?;
        wrap_imports(binary, true, &exports);
        for import in binary.imports().filter(|import| import.target() != 0 && import.symbol() == c"dlopen") {
            let first = MUSL_OPEN.compare_exchange(0, import.target(), Relaxed, Relaxed);
            if first.err().is_none_or(|first| first == import.target()) {
                // SAFETY: it calls the function that the import was bound to.
                unsafe { binary.rebind(&import, open_under_musl as Open as usize) };
            }
        }
        None::<()>
    });
}

unsafe extern "C" fn open_under_musl(path: *const c_char, flags: c_int) -> *mut c_void {
    // SAFETY: the program's own call, passed on to what was stored before any import led here.
    let handle = unsafe { core::mem::transmute::<usize, Open>(MUSL_OPEN.load(Relaxed))(path, flags) };
    wrap_new_under_musl();
    handle
}
