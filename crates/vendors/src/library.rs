//! Libraries that are loaded at run time, and never unloaded.

use core::ffi::{CStr, c_char, c_int, c_void};

#[derive(Clone, Copy)]
pub struct Library(*mut c_void);

impl Library {
    pub fn open(path: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: `path` is a string. A failure is cleared, or the program's next `dlerror` would see it.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags);
            libc::dlerror();
            (!handle.is_null()).then_some(Self(handle))
        }
    }

    /// # Safety
    /// It is a handle that `dlsym` takes, for good.
    pub unsafe fn from_handle(handle: *mut c_void) -> Self {
        Self(handle)
    }

    /// # Safety
    /// `F` is the type of the function called `name`.
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        // SAFETY: the caller's promise.
        unsafe { function(self.0, name) }
    }
}

/// # Safety
/// `library` is a handle that `dlsym` takes, and `F` is the type of the function called `name`.
pub unsafe fn function<F: Copy>(library: *mut c_void, name: &CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
    // SAFETY: the caller's promise. A failure is cleared, or the program's next `dlerror` would see it.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        if address.is_null() {
            libc::dlerror();
            return None;
        }
        Some(core::mem::transmute_copy(&address))
    }
}

/// Empty for null.
///
/// # Safety
/// `start` is null, or a string that lives for `'a`.
pub unsafe fn text<'a>(start: *const c_char) -> &'a CStr {
    // SAFETY: the caller's promise.
    if start.is_null() { c"" } else { unsafe { CStr::from_ptr(start) } }
}
