//! A wrapped function, and one call of it that is under way.

use crate::arch::abi::ARGUMENT_REGISTERS;
use crate::sys::loader::{Real, next_definition};
use core::ffi::{CStr, c_int};

pub struct Function {
    name: &'static CStr,
    real: Real,
}

impl Function {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, real: Real::unknown() }
    }

    #[inline(always)]
    pub fn real(&self) -> Option<usize> {
        self.real.get_or(|| other_wrapper(self.name).or_else(|| next_definition(self.name)))
    }
}

/// Two builds of the agent have further wrappers of some of these functions, which come before the real ones.
fn other_wrapper(name: &CStr) -> Option<usize> {
    let sources: &[fn(&CStr) -> Option<usize>] = &[
        #[cfg(feature = "causal")]
        crate::features::causal::wrapper_of,
        #[cfg(feature = "on-request")]
        crate::features::wrappers::sources::files::wrapper_of,
        #[cfg(feature = "on-request")]
        crate::features::wrappers::sources::locks::wrapper_of,
    ];
    sources.iter().find_map(|wrapper_of| wrapper_of(name))
}

#[derive(Clone, Copy)]
pub struct Call {
    real: usize,
    arguments: [usize; ARGUMENT_REGISTERS],
}

impl Call {
    /// # Safety
    /// `real` is a function that the program has just called with these arguments, or with the first few of them.
    #[inline(always)]
    pub unsafe fn new(real: usize, arguments: [usize; ARGUMENT_REGISTERS]) -> Self {
        Self { real, arguments }
    }

    #[inline(always)]
    pub fn word(&self, place: u8) -> usize {
        self.arguments.get(usize::from(place)).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn int(&self, place: u8) -> c_int {
        self.word(place) as c_int
    }

    /// Makes the real call. Call it once.
    #[inline(always)]
    pub fn pass_on(&self) -> usize {
        type Any = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: the promise made to `new`. A function ignores the arguments that it does not have.
        unsafe { core::mem::transmute::<usize, Any>(self.real)(a, b, c, d, e, f) }
    }
}
