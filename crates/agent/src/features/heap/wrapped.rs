//! A function of the allocator's that the agent wraps.

use crate::sys::loader::{Real, early_definition};
use core::ffi::CStr;

/// All take only integers and pointers, and ignore the arguments that they do not have.
pub type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

pub struct Wrapped {
    pub name: &'static CStr,
    real: Real,
}

impl Wrapped {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, real: Real::unknown() }
    }

    #[inline(always)]
    pub fn real_if_known(&self) -> Option<Function> {
        // SAFETY: see `Function`.
        self.real.known().map(|real| unsafe { core::mem::transmute::<usize, Function>(real) })
    }

    pub fn real_if_named(&self, name: &CStr) -> Option<usize> {
        self.real.known().filter(|_| self.name == name)
    }

    /// Call it for each function before the process has a second thread.
    #[inline(always)]
    pub fn real(&self) -> Option<Function> {
        // SAFETY: the process has one thread, or else the function is known already.
        self.real.get_or(|| unsafe { early_definition(self.name) })?;
        self.real_if_known()
    }
}
