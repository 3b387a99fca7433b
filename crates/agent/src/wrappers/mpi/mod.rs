//! MPI, for the ABIs of Open MPI and of MPICH, which Intel MPI, Cray MPICH and MVAPICH share.
//!
//! Each function is wrapped under its `MPI_` and its `PMPI_` name. The Fortran bindings call one or the other,
//! so they need no wrappers of their own. Only a thread's outermost call is recorded, so it counts once through
//! any number of layers. Taut asks the library only what it can answer without communicating.

mod communicators;
mod describe;
mod library;
mod requests;
mod table;

use super::arguments;
use super::loaded;
use super::provider::{Instance, Provider};
use super::span::{Label, Span, recording};
use crate::system::{self, Text};
use crate::trace;
use core::cell::Cell;
use library::Library;
use table::Role;
use taut_wire::control::feature::MPI;
use taut_wire::record::Transfer;
use taut_wire::wrapped::Step;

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

pub static LIBRARIES: Provider<Library> = Provider::new();

pub struct State {
    /// Of the call under way: where its return address lies, or 0, and what it is.
    outermost: Cell<(usize, usize)>,
    scratch: requests::Scratch,
}

impl State {
    pub fn reset(&self) {
        self.outermost.take();
        self.scratch.release();
    }

    /// Returns whether the call is the thread's outermost.
    #[inline(always)]
    fn enter(&self, arguments: &Arguments) -> bool {
        let here = (arguments.return_address.addr(), arguments.caller());
        let is_outermost = self.outermost.get().0 == 0 || self.was_abandoned(here.0);
        if is_outermost {
            self.outermost.set(here);
        }
        is_outermost
    }

    /// An error handler may leave a call by an exception or a `longjmp`.
    #[cold]
    fn was_abandoned(&self, here: usize) -> bool {
        let (slot, address) = self.outermost.get();
        // SAFETY: it lies above this frame, on a stack that the thread has used.
        let is_abandoned = here >= slot || unsafe { (slot as *const usize).read_volatile() } != address;
        if let Some(span) = Span::innermost().filter(|_| is_abandoned) {
            span.tell(&Transfer { step: Step::Failed, ..Transfer::default() });
            span.end();
            trace::notice(
                b"an MPI call was left by an exception or a jump, and counts as lasting until the next",
            );
        }
        is_abandoned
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
    unsafe fn call(&self, form: usize, arguments: &mut Arguments) -> usize {
        let Some(library) = LIBRARIES.used_by(arguments.caller()) else { return NO_LIBRARY };
        let Some(real) = self.real(form, library) else { return NO_LIBRARY };
        let thread =
            recording(MPI).filter(|thread| !library.facts.is_stand_in && thread.wrapped.mpi.enter(arguments));
        // SAFETY: the caller's promise.
        unsafe {
            let Some(thread) = thread else { return arguments.pass_to(real) };
            let state = &thread.wrapped.mpi;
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
            state.outermost.take();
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
        wrap_newer_functions(library);
        if library.facts.abi.is_none() {
            trace::notice(
                b"its MPI has neither Open MPI's nor MPICH's ABI, so its calls have no bytes, peers or links",
            );
        }
    }
}

/// The functions of MPI 4 are not exported. A program that looks whether they exist, as mpi4py does, would find
/// Taut's and call them, with a library that has none. Instead the calls to them are redirected once the library
/// is known, in each binary that is loaded by then.
fn wrap_newer_functions(library: &Instance<Library>) {
    let newer = || {
        table::NEWER.iter().copied().flatten().flat_map(|(function, first_form, wrappers)| {
            (*first_form..).zip(wrappers).map(move |(form, &wrapper)| (function, form, wrapper as usize))
        })
    };
    // The loader cannot be asked while its list is held.
    let mut exists = [false; 1024];
    newer()
        .zip(&mut exists)
        .for_each(|((function, form, _), exists)| *exists = function.real(form, library).is_some());
    if !exists.contains(&true) {
        return;
    }
    loaded::find_binary(|binary| {
        for import in binary.imports().filter(|import| import.target() != 0) {
            let symbol = import.symbol().to_bytes();
            let Some(name) = symbol.strip_prefix(b"P").unwrap_or(symbol).strip_prefix(b"MPI_") else {
                continue;
            };
            let is_it = |(function, form, _): &(&&Function, usize, usize)| {
                function.label.name.to_bytes().ends_with(name.strip_suffix(b"_c").unwrap_or(name))
                    && function.symbol(*form).as_bytes() == symbol
            };
            // SAFETY: the wrapper is that of the function with this symbol.
            newer()
                .zip(exists)
                .filter_map(|(newer, exists)| exists.then_some(newer))
                .find(is_it)
                .inspect(|&(_, _, wrapper)| unsafe { binary.rebind(&import, wrapper) });
        }
        None::<()>
    });
}
