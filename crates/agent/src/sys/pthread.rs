//! libc's own `pthread_create`, which both the agent's wrapper and its helper threads call.

use super::loader::Next;
use core::ffi::{c_int, c_void};
use libc::{pthread_attr_t, pthread_t};

pub type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
pub type Create = unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int;

// SAFETY: this is the signature of `pthread_create`.
pub static CREATE_THREAD: Next<Create> = unsafe { Next::new(c"pthread_create") };
