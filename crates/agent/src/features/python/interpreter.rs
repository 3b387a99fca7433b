//! The process's interpreter: its version, and the few functions of it that the agent calls.

use crate::sys::{self, Once};
use core::cell::Cell;
use core::ffi::{CStr, c_char, c_int};
use taut_vendors::Library;
use taut_wire::python::{Interpreter, Memory};

pub const VERSION: &CStr = c"Py_GetVersion";
/// From this version on, a thread keeps its state in thread-local storage. In a library, reading that may allocate.
const FIRST_WITH_LOCAL_STATE: u8 = 15;

pub static PYTHON: Once<Python> = Once::new();

pub struct Python {
    pub interpreter: Interpreter,
    pub coroutine_type: u64,
    /// `PyGILState_GetThisThreadState`, which only reads a thread-specific value.
    pub thread_state: extern "C" fn() -> u64,
    pub is_initialised: extern "C" fn() -> c_int,
    /// Both only read a field of a static structure.
    main_interpreter: extern "C" fn() -> u64,
    newest_state: extern "C" fn(u64) -> u64,
}

pub fn version(library: Library) -> Option<&'static [u8]> {
    // SAFETY: this is its signature. It may be called at any time, and returns a static string.
    unsafe {
        sys::c_string(library.function::<extern "C" fn() -> *const c_char>(VERSION)?()).map(CStr::to_bytes)
    }
}

impl Python {
    /// None for an unknown version.
    pub fn find(version: &[u8], library: Library) -> Option<Self> {
        let minor = sys::parse_decimal(version.strip_prefix(b"3.")?.split(|&byte| byte == b'.').next()?)?;
        // SAFETY: of the types and of the first function only the addresses are taken. The fields have the signatures of
        // the other functions.
        unsafe {
            let is_free_threaded = library.function::<usize>(c"_Py_DecRefShared").is_some();
            Some(Self {
                interpreter: Interpreter::new(
                    minor.try_into().ok()?,
                    is_free_threaded,
                    library.function(c"PyCode_Type")?,
                )?,
                coroutine_type: library.function(c"PyCoro_Type")?,
                thread_state: library.function(c"PyGILState_GetThisThreadState")?,
                is_initialised: library.function(c"Py_IsInitialized")?,
                main_interpreter: library.function(c"PyInterpreterState_Main")?,
                newest_state: library.function(c"PyInterpreterState_ThreadHead")?,
            })
        }
    }

    /// The thread's state, for a signal handler. `last` is what the call before found.
    pub fn interrupted_state(&self, memory: &mut impl Memory, last: &Cell<u64>) -> Option<u64> {
        if self.interpreter.layout.minor < FIRST_WITH_LOCAL_STATE {
            return Some((self.thread_state)()).filter(|&state| state != 0);
        }
        // SAFETY: `pthread_self` has no preconditions.
        let thread = unsafe { libc::pthread_self() };
        // A thread that calls Python now and then gets a new state each time, and its old ones run nothing.
        let is_in_use = last.get() != 0 && self.interpreter.is_running_on(memory, last.get(), thread);
        if !is_in_use {
            let main = Some((self.main_interpreter)()).filter(|&main| main != 0)?;
            last.set(self.interpreter.state_of(memory, (self.newest_state)(main), thread).unwrap_or(0));
        }
        Some(last.get()).filter(|&state| state != 0)
    }
}
