//! The scopes in which `dlsym` looks for a symbol.
//!
//! `RTLD_NEXT` finds only what is in the global scope. Python loads its extensions, and with them MPI, NCCL
//! and OpenMP, each in a scope of its own.

use super::binary::{Binary, find_binary, is_agent};
use crate::sys::errno::keeping_errno;
use crate::sys::text::Text;
use core::ffi::{CStr, c_void};
use taut_vendors::function;
use taut_wire::probe::PATH_BYTES;

/// A place to look up symbols. It keeps its library loaded.
#[derive(Clone, Copy, PartialEq)]
pub struct Scope(*mut c_void);

// SAFETY: a handle from `dlopen` may be used from any thread.
unsafe impl Sync for Scope {}

impl Scope {
    /// What comes after the agent in the global scope.
    pub const NEXT: Self = Self(libc::RTLD_NEXT);
    pub const GLOBAL: Self = Self(libc::RTLD_DEFAULT);

    /// Whether `dlsym` searches the global scope, with the agent in it, when it is given this handle.
    pub fn is_global(handle: *mut c_void) -> bool {
        // SAFETY: this only gives the program's own handle, which is never unloaded.
        handle == Self::GLOBAL.0 || handle == unsafe { libc::dlopen(core::ptr::null(), libc::RTLD_LAZY) }
    }

    /// Whether the library at `code`, or a library that it depends on, has the symbol.
    pub fn is_around(code: usize, symbol: &CStr) -> bool {
        let own = Self::of(|binary| binary.range().contains(&code)).flatten();
        own.is_some_and(|own| own.find(symbol).is_some() || own.close())
    }

    /// The scope of the first binary that `is_wanted`: the binary and its dependencies. None if no binary is wanted,
    /// and `Some(None)` if that binary has no scope of its own, as with the program itself.
    pub fn of(mut is_wanted: impl FnMut(&Binary) -> bool) -> Option<Option<Self>> {
        let path = find_binary(|binary| {
            is_wanted(binary).then(|| Text::<PATH_BYTES>::of(&[binary.path().to_bytes()]))
        })?;
        // SAFETY: the path is a string, and nothing is loaded. A failure is cleared, or the program would see it.
        let handle = keeping_errno(|| unsafe {
            let is_library = path.as_bytes().contains(&b'/');
            let handle = is_library
                .then(|| libc::dlopen(path.as_c_str().as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
            libc::dlerror();
            handle
        });
        Some(handle.filter(|handle| !handle.is_null()).map(Self))
    }

    /// The global scope if it has the symbol, and else the first library whose own scope does.
    pub fn with(symbol: &CStr) -> Option<Self> {
        if Self::NEXT.find(symbol).is_some() {
            return Some(Self::NEXT);
        }
        let nth = |mut left: usize| Self::of(|_| left.checked_sub(1).map(|fewer| left = fewer).is_none());
        (0..).map_while(nth).flatten().find(|scope| scope.find(symbol).is_some() || scope.close())
    }

    pub fn library(self) -> taut_vendors::Library {
        // SAFETY: a scope that has been handed out is never closed.
        unsafe { taut_vendors::Library::from_handle(self.0) }
    }

    /// Returns false, so that a search can close a scope and go on.
    fn close(self) -> bool {
        // SAFETY: `of` opened it, and whoever loaded the library still holds it.
        unsafe { libc::dlclose(self.0) };
        false
    }

    /// The address of the symbol. The agent's own wrappers are never returned.
    pub fn find(self, symbol: &CStr) -> Option<usize> {
        // SAFETY: the handle is one that `dlsym` takes, and only the address is taken.
        keeping_errno(|| unsafe { function::<usize>(self.0, symbol) }).filter(|&at| !is_agent(at))
    }
}
