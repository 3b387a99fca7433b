//! What the rest of the agent needs to know about a wrapped source.

use crate::thread::Thread;
use core::ffi::CStr;

pub struct WrappedSource {
    /// The library whose functions are wrapped, if a program can load it after its start.
    pub library: Option<LibrarySymbols>,
    /// How the names start of the callbacks that the source exports for a tool interface.
    pub tool_prefix: Option<&'static [u8]>,
    /// Looks up what cannot be looked up safely later: in a signal handler, or while the loader's lock is held.
    pub on_process_start: fn(),
    /// Readies the source's part of the thread's state for another thread.
    pub on_thread_exit: fn(&Thread),
}

impl WrappedSource {
    pub const DEFAULT: Self =
        Self { library: None, tool_prefix: None, on_process_start: || {}, on_thread_exit: |_| {} };
}

/// How to recognise a library, and the imports that lead to it.
pub struct LibrarySymbols {
    /// A wrapped function that the library is sure to define.
    pub mark: &'static CStr,
    /// How the names of the wrapped functions start.
    pub prefixes: &'static [&'static [u8]],
}
