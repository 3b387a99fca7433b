//! MPI, for the standard ABI of MPI 5, that of Open MPI, and that of MPICH, which Intel MPI, Cray MPICH and MVAPICH share.
//!
//! Each function is wrapped under its `MPI_` and its `PMPI_` name. The Fortran bindings call one or the other,
//! so they need no wrappers of their own. Only a thread's outermost call is recorded, so it counts once through
//! any number of layers. Taut asks the library only what it can answer without communicating.

mod communicators;
mod describe;
mod library;
mod outermost;
mod requests;
mod table;

use super::arguments;
use super::provider::{Instance, Provider};
use super::span::{Label, recording};
use crate::system::{self, Text};
use crate::trace;
use library::Library;
use table::Role;
use taut_wire::Features;
use taut_wire::wrapped::Source;

/// The longest call has 13.
type Arguments = arguments::Arguments<7>;

/// `MPI_ERR_INTERN` in Open MPI, and an error in every other.
const NO_LIBRARY: usize = 17;

/// Bits that say under which of its names a function was called.
mod form {
    pub const PROFILING: usize = 1;
    /// With the suffix `_c`, whose counts have 64 bits.
    pub const LARGE: usize = 2;
}

static LIBRARIES: Provider<Library> = Provider::new();

pub fn on_process_start() {
    outermost::find_real_jumps();
    LIBRARIES.on_process_start();
}

pub struct State {
    outermost: outermost::Outermost,
    scratch: requests::Scratch,
}

impl State {
    pub fn reset(&self) {
        self.outermost.leave();
        self.scratch.release();
    }
}

struct Function {
    label: Label,
    role: Role,
}

impl Function {
    fn symbol(&self, form: usize) -> Text<48> {
        let part = |bit: usize, text: &'static [u8]| if form & bit != 0 { text } else { b"" };
        Text::of(&[part(form::PROFILING, b"P"), self.label.name.to_bytes(), part(form::LARGE, b"_c")])
    }

    #[inline(always)]
    fn real(&self, form: usize, library: &Instance<Library>) -> Option<usize> {
        library.function(&self.label, form, || self.symbol(form))
    }

    /// # Safety
    /// The arguments are those of a call to that form of it.
    #[inline(never)]
    unsafe fn call(&'static self, form: usize, arguments: &mut Arguments) -> usize {
        let Some(library) = LIBRARIES.used_by(arguments.caller()) else { return NO_LIBRARY };
        let Some(real) = self.real(form, library) else { return NO_LIBRARY };
        let thread = recording(Features::of(Source::Mpi)).filter(|_| !library.facts.is_stand_in);
        // SAFETY: the caller's promise.
        unsafe {
            let Some(thread) = thread else { return arguments.pass_to(real) };
            let state = &thread.wrapped.mpi;
            if !state.outermost.enter(self, arguments) {
                return state.outermost.around_inner(|| arguments.pass_to(real));
            }
            let span = self.label.begin(thread);
            if matches!(self.role, Role::Init | Role::Abort) {
                self.before_rare_call(library);
            }
            let result = match &library.facts.abi {
                Some(abi) => {
                    let is_large = form & form::LARGE != 0;
                    describe::Call { abi, arguments, is_large, span }.make(real, &self.role, &state.scratch)
                }
                None => arguments.pass_to(real),
            };
            span.end();
            state.outermost.leave();
            result
        }
    }

    #[cold]
    fn before_rare_call(&self, library: &Instance<Library>) {
        /// Longer than any collector goes without writing.
        const LAST_WORDS_NS: u64 = 600_000_000;
        if let Role::Abort = self.role {
            // The launcher may now kill every rank's collector at once.
            trace::notice(b"it called MPI_Abort");
            return system::wait_while(&Default::default(), 0, LAST_WORDS_NS);
        }
        if library.facts.abi.is_none() {
            trace::notice(
                b"its MPI has an ABI that Taut does not know, so its calls have no bytes, peers or links",
            );
        }
    }
}
