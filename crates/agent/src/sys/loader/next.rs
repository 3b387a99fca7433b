//! The functions of libc and other libraries that the agent's wrappers hide.

use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use taut_vendors::function;

/// A function of known type that follows the agent in the global scope. It is looked up on first use.
pub struct Next<F> {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    /// # Safety
    /// `F` is the type of the function called `name`.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        Self { name, address: AtomicPtr::new(null_mut()), signature: PhantomData }
    }

    pub fn get(&self) -> Option<F> {
        let mut address = self.address.load(Ordering::Relaxed);
        if address.is_null() {
            // SAFETY: only the address is taken.
            address = unsafe { function(libc::RTLD_NEXT, self.name) }?;
            self.address.store(address, Ordering::Relaxed);
        }
        // SAFETY: the promise made to `new`.
        Some(unsafe { core::mem::transmute_copy(&address) })
    }
}

/// The cached address of a hidden function, for callers that look the function up themselves. Zero is unknown.
pub struct Real(AtomicUsize);

impl Real {
    #[cfg(feature = "on-request")]
    pub const fn unknown() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline(always)]
    pub fn get_or(&self, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
        #[cold]
        fn first_time(real: &Real, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
            find().inspect(|&address| real.0.store(address, Ordering::Relaxed))
        }
        match self.0.load(Ordering::Relaxed) {
            0 => first_time(self, find),
            address => Some(address),
        }
    }
}
