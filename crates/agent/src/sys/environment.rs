//! Reading the process's environment variables.

use super::text::c_string;
use core::ffi::CStr;
use core::marker::PhantomData;

/// A short-lived view of the environment. The program may replace or free a value once it has control again, so
/// values borrow from this view, which can neither be a static nor go to another thread.
pub struct Environment(PhantomData<*const ()>);

impl Environment {
    pub fn current() -> Self {
        Self(PhantomData)
    }

    pub fn get(&self, name: &CStr) -> Option<&CStr> {
        // SAFETY: `getenv` returns null or a string. As for any caller of `getenv`, the program must not change the
        // variable while another thread reads it.
        unsafe { c_string(libc::getenv(name.as_ptr())) }
    }

    /// Empty if the variable is not set.
    pub fn bytes(&self, name: &CStr) -> &[u8] {
        self.get(name).unwrap_or_default().to_bytes()
    }
}
