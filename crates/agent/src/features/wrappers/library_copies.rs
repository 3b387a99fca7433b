//! Which copy of a library a call was meant for.
//!
//! Python's wheels each bring their own OpenMP, and one extension may have a serial stand-in for MPI while another
//! has the real library. A region that one copy starts, while its code asks another copy for the thread's number,
//! computes the wrong result. So each binary's calls go where its other calls do.

use super::span::Label;
use crate::sys::loader::{Real, Scope, find_binary, is_agent};
use crate::sys::{Text, memory};
use core::ffi::CStr;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering};
use taut_wire::arch::PAGE_BYTES;
use taut_wire::wrapped::CALL_IDS;

/// How many symbols may stand for one function.
pub const FORMS: usize = 4;

/// What the wrappers keep of each copy.
pub trait WrappedLibrary: Sync + 'static {
    /// A function that every complete copy of the library defines.
    const MARK: &'static CStr;
    /// How the names of the library's functions start.
    const PREFIXES: &'static [&'static [u8]];
    fn of(scope: Scope) -> Self;
}

pub struct LibraryCopy<T> {
    pub details: T,
    scope: Scope,
    mark: Option<usize>,
    /// The real functions, indexed by a label's id and then by form.
    functions: [[Real; FORMS]; CALL_IDS],
}

struct Binding<T: 'static> {
    callers: Range<usize>,
    copy: &'static LibraryCopy<T>,
    next: *const Self,
}

/// The copies of one library, and which code calls which copy.
pub struct LibraryCopies<T: WrappedLibrary>(AtomicPtr<Binding<T>>);

impl<T> LibraryCopy<T> {
    #[inline(always)]
    pub fn function(&self, label: &Label, form: usize, symbol: impl FnOnce() -> Text<48>) -> Option<usize> {
        self.functions.get(label.id() as usize)?.get(form)?.get_or(|| {
            let symbol = symbol();
            let find = |scope: Scope| scope.find(symbol.as_c_str());
            find(self.scope).or_else(|| find(Scope::with(symbol.as_c_str())?))
        })
    }

    #[inline(always)]
    pub fn named(&self, label: &Label) -> Option<usize> {
        self.function(label, 0, || Text::of(&[label.name.to_bytes()]))
    }
}

impl<T: WrappedLibrary> LibraryCopies<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// A copy that the program is linked with comes first for every binary.
    pub fn on_process_start(&self) {
        if Scope::NEXT.find(T::MARK).is_some() {
            self.bind(0..usize::MAX, Scope::NEXT);
        }
    }

    #[inline(always)]
    fn bindings(&self) -> impl Iterator<Item = &'static Binding<T>> {
        // SAFETY: the list holds only what `bind` wrote, for good.
        let at = |place: *const Binding<T>| unsafe { place.as_ref() };
        core::iter::successors(at(self.0.load(Ordering::Acquire)), move |binding| at(binding.next))
    }

    #[inline(always)]
    pub fn used_by(&self, code: usize) -> Option<&'static LibraryCopy<T>> {
        let known = self.bindings().find(|binding| binding.callers.contains(&code));
        known.map(|binding| binding.copy).or_else(|| self.find(code))
    }

    #[cold]
    fn find(&self, code: usize) -> Option<&'static LibraryCopy<T>> {
        let found = find_binary(|binary| {
            let range = Some(binary.range()).filter(|range| range.contains(&code))?;
            let is_bound = |target: usize| target != 0 && !range.contains(&target) && !is_agent(target);
            let import = binary
                .imports()
                .find(|import| is_bound(import.target()) && import.starts_with_any(T::PREFIXES));
            Some((range, import.map(|import| import.target())))
        });
        // Generated code lies in no binary.
        let page = code & !(PAGE_BYTES - 1);
        let (callers, bound_to) = found.unwrap_or((page..page.wrapping_add(PAGE_BYTES), None));
        let around = |address| Scope::of(|binary| binary.range().contains(&address)).flatten();
        // This also keeps the caller loaded, so that no other code can come to lie in its range.
        let own = around(code).filter(|_| !is_agent(code));
        let is_the_library =
            own.and_then(|own| own.find(T::MARK)).is_some_and(|mark| callers.contains(&mark));
        let marked = self.bindings().filter(|binding| binding.copy.mark.is_some());
        let in_use = marked.last().map(|binding| binding.copy.scope);
        let scopes = [bound_to.and_then(around), (!is_the_library).then_some(Scope::NEXT), own, in_use];
        let scope = scopes.into_iter().flatten().find(|scope| scope.find(T::MARK).is_some());
        // A stub may have only the few functions that its user calls.
        self.bind(callers, scope.or_else(|| Scope::with(T::MARK)).or(own).unwrap_or(Scope::NEXT))
    }

    fn bind(&self, callers: Range<usize>, scope: Scope) -> Option<&'static LibraryCopy<T>> {
        let mark = scope.find(T::MARK);
        let new = || {
            let place = memory::map_zeroed(size_of::<LibraryCopy<T>>())?.cast::<LibraryCopy<T>>().as_ptr();
            // SAFETY: fresh memory of the right size that is never unmapped, and zero is an unknown function.
            unsafe {
                (&raw mut (*place).details).write(T::of(scope));
                ((*place).scope, (*place).mark) = (scope, mark);
                place.as_ref()
            }
        };
        let is_same = |copy: &&LibraryCopy<T>| copy.mark == mark && (mark.is_some() || copy.scope == scope);
        let copy = self.bindings().map(|binding| binding.copy).find(is_same).or_else(new)?;
        let place = memory::map_zeroed(size_of::<Binding<T>>())?.cast::<Binding<T>>().as_ptr();
        let put_first = |next: *mut Binding<T>| {
            // SAFETY: fresh memory of the right size, which no other thread sees until it is in the list.
            unsafe { place.write(Binding { callers: callers.clone(), copy, next }) };
            Some(place)
        };
        let _ = self.0.fetch_update(Ordering::Release, Ordering::Acquire, put_first);
        Some(copy)
    }
}
