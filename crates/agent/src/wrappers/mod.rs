//! Wrappers of other libraries' functions, and callbacks for their tool interfaces. Each call becomes a span.
//!
//! The wrapped functions take only integers and pointers, so one signature passes on the arguments of any.

/// Defines a function that hands its [`Arguments`] to `$body`, under a symbol if one is given. The last argument,
/// if any, is the personality routine of its frame.
macro_rules! wrapper {
    ($name:ident $(as $symbol:expr)?, $words:literal, $body:expr $(, $personality:ident)?) => {
        $(#[unsafe(export_name = $symbol)])?
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn entered(entry: &$crate::arch::Entry) -> usize {
                let body: unsafe fn(&mut $crate::wrappers::arguments::Arguments<$words>) -> usize = $body;
                // SAFETY: the arguments are those of a call to the function that `$body` stands for.
                unsafe { body(&mut $crate::wrappers::arguments::Arguments::new(entry)) }
            }
            $crate::arch::pass_entry_to!(entered $(, $personality)?)
        }
    };
}

/// A C string made of literals.
macro_rules! symbol {
    ($($part:expr),*) => {
        match core::ffi::CStr::from_bytes_until_nul(concat!($($part),*, "\0").as_bytes()) {
            Ok(symbol) => symbol,
            Err(_) => c"",
        }
    };
}

mod arguments;
mod exports;
#[cfg(feature = "on-request")]
mod files;
mod hsa;
mod kokkos;
mod late;
pub mod loaded;
#[cfg(feature = "on-request")]
mod locks;
mod mpi;
mod nccl;
#[cfg(feature = "on-request")]
mod numa;
mod openmp;
mod provider;
mod span;
mod symbols;
pub mod threads;

/// What a thread keeps for the wrappers. All zero is a valid one.
pub struct State {
    labels: span::Told,
    mpi: mpi::State,
    team: openmp::CurrentTeam,
    /// Of the region or task that this thread last passed on to an OpenMP runtime.
    outlined_function: core::cell::Cell<usize>,
    /// Of the copy that Kokkos has begun.
    copied_bytes: core::cell::Cell<u64>,
    pub is_in_nccl: core::cell::Cell<bool>,
    pub domains: crate::annotations::Domains,
}

impl State {
    /// Readies it for another thread.
    pub fn reset(&self) {
        self.mpi.reset();
        self.team.reset();
        self.is_in_nccl.set(false);
        self.domains.reset();
    }
}

/// Finds now what could not safely be looked for later: in a signal handler, or while the loader's lock is held.
pub fn on_process_start() {
    exports::hide_absent();
    threads::find_real_ones();
    openmp::RUNTIMES.on_process_start();
    mpi::on_process_start();
    kokkos::yield_to_other_tool();
    #[cfg(feature = "on-request")]
    {
        files::find_real_ones();
        locks::find_real_ones();
    }
}

/// FNV-1a, by words. Every rank must get the same. The complement keeps small numbers from cancelling to zero.
pub fn hash(seed: u64, words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(seed, |hash, word| (!hash ^ word).wrapping_mul(0x100_0000_01b3).rotate_left(29))
}
