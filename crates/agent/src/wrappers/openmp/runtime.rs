//! Which copy of libgomp a call was meant for.
//!
//! Python's wheels each bring their own. A region that one copy starts, while its code asks another for the
//! thread's number, computes the wrong result. So each binary's calls go where its other calls do.

use crate::system;
use crate::wrappers::loaded::{Scope, find_binary, is_agent};
use core::ffi::CStr;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering};

use super::gomp::{ENTRY_COUNT, SYMBOLS};

const ANY_ENTRY: &CStr = c"GOMP_barrier";

pub struct Runtime {
    /// The code that uses it.
    callers: Range<usize>,
    /// All are found at once, so that no worker needs the loader while its master may hold the loader's lock.
    pub entries: [Option<usize>; ENTRY_COUNT],
    /// It is LLVM's or Intel's, under libgomp's names, and tells the tool interface all.
    pub has_tool_interface: bool,
    next: *const Runtime,
}

static KNOWN: AtomicPtr<Runtime> = AtomicPtr::new(null_mut());

/// A runtime that the program is linked with comes first for every binary.
pub fn on_process_start() {
    if Scope::NEXT.find(ANY_ENTRY).is_some() {
        remember(0..usize::MAX, Scope::NEXT);
    }
}

fn remember(callers: Range<usize>, scope: Scope) -> Option<&'static Runtime> {
    let place = system::map_zeroed(size_of::<Runtime>())?.cast::<Runtime>().as_ptr();
    let (entries, has_tool_interface) =
        (SYMBOLS.map(|symbol| scope.find(symbol)), scope.find(c"__kmpc_fork_call").is_some());
    let put_first = |next: *mut Runtime| {
        // SAFETY: fresh memory of the right size, which no other thread sees until it is in the list.
        unsafe { place.write(Runtime { callers: callers.clone(), entries, has_tool_interface, next }) };
        Some(place)
    };
    let _ = KNOWN.fetch_update(Ordering::Release, Ordering::Acquire, put_first);
    // SAFETY: it was just written, and is never unmapped.
    unsafe { place.as_ref() }
}

impl Runtime {
    #[inline]
    pub fn used_by(code: usize) -> Option<&'static Self> {
        // SAFETY: the list holds only what `remember` wrote, for good.
        let at = |place: *const Self| unsafe { place.as_ref() };
        let mut known = core::iter::successors(at(KNOWN.load(Ordering::Acquire)), |runtime| at(runtime.next));
        known.find(|runtime| runtime.callers.contains(&code)).or_else(|| Self::find(code))
    }

    #[cold]
    fn find(code: usize) -> Option<&'static Self> {
        let (callers, bound_to) = find_binary(|binary| {
            let range = binary.range();
            let is_openmp = |symbol: &[u8]| symbol.starts_with(b"omp_") || symbol.starts_with(b"GOMP_");
            let is_bound = |&target: &usize| target != 0 && !range.contains(&target) && !is_agent(target);
            let mut targets = (binary.imports())
                .filter(|import| is_openmp(import.symbol.to_bytes()))
                .map(|import| import.target());
            range.contains(&code).then(|| (range.clone(), targets.find(is_bound)))
        })
        .filter(|_| !is_agent(code))?;
        let around = |address| Scope::of(|binary| binary.range().contains(&address)).flatten();
        // This also keeps the caller loaded, so that no other code can come to lie in its range.
        let own = around(code);
        let is_the_runtime =
            own.and_then(|own| own.find(ANY_ENTRY)).is_some_and(|entry| callers.contains(&entry));
        let global = (!is_the_runtime).then_some(Scope::NEXT);
        let mut scopes = [bound_to.and_then(around), global, own].into_iter().flatten();
        remember(callers, scopes.find(|scope| scope.find(ANY_ENTRY).is_some())?)
    }

    /// For code that is generated, or that was linked with no runtime and relies on another library's.
    #[cold]
    pub fn any(code: usize) -> Option<&'static Self> {
        let callers = find_binary(|binary| Some(binary.range()).filter(|range| range.contains(&code)));
        remember(callers.unwrap_or(code..code.wrapping_add(1)), Scope::with(ANY_ENTRY)?)
    }
}
