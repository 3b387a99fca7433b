//! Wrappers of other libraries' functions, and callbacks for their tool interfaces. Each call becomes a span.
//!
//! The wrapped functions take only integers and pointers, so one signature passes on the arguments of any of them.
//! [`sources`] has a module for each wrapped library.

/// Defines a function that hands its [`Arguments`] to `$body`, under a symbol if one is given. The last argument,
/// if any, is the personality routine of its frame.
macro_rules! wrapper {
    ($name:ident $(as $symbol:expr)?, $words:literal, $body:expr $(, $personality:ident)?) => {
        $(#[unsafe(export_name = $symbol)])?
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn entered(entry: &$crate::arch::CallEntry) -> usize {
                let body: unsafe fn(&mut $crate::features::wrappers::arguments::Arguments<$words>) -> usize = $body;
                // SAFETY: the arguments are those of a call to the function that `$body` stands for.
                unsafe { body(&mut $crate::features::wrappers::arguments::Arguments::new(entry)) }
            }
            $crate::arch::pass_entry_to!(entered $(, $personality)?)
        }
    };
}

mod arguments;
mod library_copies;
mod source;
mod sources;
mod span;

pub use source::LibrarySymbols;
pub use sources::nccl::is_in_nccl_call;
pub use sources::threads::around_thread_creation;
pub use sources::wakeups::{futex, ignore_locks_of};

use crate::thread::Thread;
use sources::SOURCES;

pub fn on_process_start() {
    SOURCES.iter().for_each(|source| (source.on_process_start)());
}

pub fn on_thread_exit(thread: &Thread) {
    SOURCES.iter().for_each(|source| (source.on_thread_exit)(thread));
}

/// The wrapped libraries that a program can load after its start.
pub fn libraries() -> impl Iterator<Item = &'static LibrarySymbols> + Clone {
    SOURCES.iter().filter_map(|source| source.library.as_ref())
}

/// How the names start of the tool interfaces' callbacks, which the agent exports but which wrap nothing.
pub fn tool_prefixes() -> impl Iterator<Item = &'static [u8]> {
    SOURCES.iter().filter_map(|source| source.tool_prefix)
}

/// FNV-1a, by words. Every rank must get the same result. The complement keeps small numbers from cancelling to zero.
pub fn hash(seed: u64, words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(seed, |hash, word| (!hash ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29))
}
