//! The functions of libc and other libraries that the agent's wrappers hide.

use super::binary::find_binary;
use super::symbols::SymbolName;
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

/// The current version of the function that follows the agent, found without `dlsym`. An allocator calls locks, and
/// `dlsym` may call the allocator. Before glibc 2.36, `dlsym` also gives the oldest version of a function.
pub fn next_definition(name: &CStr) -> Option<usize> {
    let (symbol, mut is_after_agent) = (SymbolName::new(name), false);
    let found = find_binary(|binary| {
        let found = is_after_agent.then(|| binary.symbols()?.definition(symbol));
        is_after_agent |= binary.is_agent();
        found?
    })?;
    // SAFETY: only the address is taken.
    if found.is_indirect { unsafe { function(libc::RTLD_NEXT, name) } } else { Some(found.bytes.start) }
}

/// The cached address of a hidden function, for callers that look the function up themselves. Zero is unknown.
pub struct Real(AtomicUsize);

impl Real {
    pub const fn unknown() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[cfg(feature = "heap")]
    #[inline(always)]
    pub fn known(&self) -> Option<usize> {
        Some(self.0.load(Ordering::Relaxed)).filter(|&address| address != 0)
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
