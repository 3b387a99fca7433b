//! MPI, for the standard ABI of MPI 5, that of Open MPI, and that of MPICH, which Intel MPI, Cray MPICH and MVAPICH
//! share.
//!
//! Each function is wrapped under its `MPI_` and its `PMPI_` name. The Fortran bindings call one or the other,
//! so they need no wrappers of their own. Only a thread's outermost call is recorded, so it counts once through
//! any number of layers. Taut asks the library only what it can answer without communicating.

mod communicators;
mod describe;
mod forward;
mod library;
mod outermost;
mod requests;
mod roles;
mod table;

use crate::features::wrappers::arguments;
use crate::features::wrappers::library_copies::{LibraryCopies, LibraryCopy};
use crate::features::wrappers::source::{LibrarySymbols, WrappedSource};
use crate::features::wrappers::span::{Label, recording};
use crate::sys::{self, Text};
use crate::thread::{FeatureState, Place, Thread, trace};
use library::MpiLibrary;
use roles::MpiRole;
use taut_wire::Features;
use taut_wire::wrapped::Source;

/// The longest call has 13 arguments.
type Arguments = arguments::Arguments<7>;

/// `MPI_ERR_INTERN` in Open MPI, and an error in every other MPI.
const NO_LIBRARY: usize = 17;

/// Bits that say under which of its names a function was called.
mod form {
    pub const PROFILING: usize = 1;
    /// With the suffix `_c`, whose counts have 64 bits.
    pub const LARGE: usize = 2;
}

static LIBRARIES: LibraryCopies<MpiLibrary> = LibraryCopies::new();

pub const SOURCE: WrappedSource = WrappedSource {
    library: Some(LibrarySymbols { mark: c"MPI_Init", prefixes: &[b"MPI_", b"PMPI_"] }),
    on_process_start,
    on_thread_exit,
    ..WrappedSource::DEFAULT
};

fn on_process_start() {
    outermost::resolve_real_jumps();
    LIBRARIES.on_process_start();
}

fn on_thread_exit(thread: &Thread) {
    let state = thread.feature::<MpiState>();
    state.outermost.leave();
    state.scratch.release();
}

struct MpiState {
    outermost: outermost::Outermost,
    scratch: requests::Scratch,
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for MpiState {
    const PLACE: Place = Place::of_source(Source::Mpi);
}

struct MpiFunction {
    label: Label,
    role: MpiRole,
}

impl MpiFunction {
    fn symbol(&self, form: usize) -> Text<48> {
        let part = |bit: usize, text: &'static [u8]| if form & bit != 0 { text } else { b"" };
        Text::of(&[part(form::PROFILING, b"P"), self.label.name.to_bytes(), part(form::LARGE, b"_c")])
    }

    #[inline(always)]
    fn real(&self, form: usize, library: &LibraryCopy<MpiLibrary>) -> Option<usize> {
        library.function(&self.label, form, || self.symbol(form))
    }

    /// # Safety
    /// The arguments are those of a call to that form of this function.
    #[inline(never)]
    unsafe fn call(&'static self, form: usize, arguments: &mut Arguments) -> usize {
        let Some(library) = LIBRARIES.used_by(arguments.caller()) else { return NO_LIBRARY };
        let Some(real) = self.real(form, library) else { return NO_LIBRARY };
        let thread = recording(Features::of(Source::Mpi)).filter(|_| !library.details.is_stand_in);
        // SAFETY: the caller's promise.
        unsafe {
            let Some(thread) = thread else { return arguments.pass_to(real) };
            let state = thread.feature::<MpiState>();
            if !state.outermost.enter(self, arguments) {
                return state.outermost.around_inner(|| arguments.pass_to(real));
            }
            let span = self.label.begin(thread);
            if matches!(self.role, MpiRole::Init | MpiRole::Abort) {
                self.before_rare_call(library);
            }
            let result = match &library.details.abi {
                Some(abi) => {
                    let is_large = form & form::LARGE != 0;
                    describe::MpiCall { abi, arguments, is_large, span }.make(
                        real,
                        &self.role,
                        &state.scratch,
                    )
                }
                None => arguments.pass_to(real),
            };
            span.end();
            state.outermost.leave();
            result
        }
    }

    #[cold]
    fn before_rare_call(&self, library: &LibraryCopy<MpiLibrary>) {
        /// Longer than any collector goes without writing.
        const FLUSH_WAIT_NS: u64 = 600_000_000;
        if let MpiRole::Abort = self.role {
            // The launcher may now kill every rank's collector at once.
            trace::warn(b"it called MPI_Abort");
            return sys::wait_while(&Default::default(), 0, FLUSH_WAIT_NS);
        }
        if library.details.abi.is_none() {
            trace::warn(
                b"its MPI has an ABI that Taut does not know, so its calls have no bytes, peers or links",
            );
        }
    }
}
