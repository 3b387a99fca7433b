//! A global that is initialised at run time.

use super::memory;
use core::marker::PhantomData;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering};

/// A value that is set once and never dropped. Unlike a lock, it is safe to read in a signal handler.
pub struct Once<T: 'static> {
    value: AtomicPtr<T>,
    /// Every thread can get a reference to the value, so `Once<T>` is `Sync` only if `T` is.
    shared: PhantomData<&'static T>,
}

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self { value: AtomicPtr::new(null_mut()), shared: PhantomData }
    }

    /// If threads race to set the value, the last one wins. References to the other values stay valid.
    pub fn set(&self, value: T) -> Option<&'static T> {
        self.value.store(from_ref(memory::leak(value)?).cast_mut(), Ordering::Release);
        self.get()
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: null, or a value that `set` leaked.
        unsafe { self.value.load(Ordering::Acquire).as_ref() }
    }
}
