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
use super::loaded::{self, Real};
use super::span::{Label, recording};
use crate::system::Text;
use core::cell::Cell;
use library::Library;
use table::Role;
use taut_wire::control::feature::MPI;

/// The longest call has 13.
type Arguments = arguments::Arguments<7>;

/// `MPI_ERR_INTERN` in Open MPI, and an error in every other.
const NO_LIBRARY: usize = 17;

/// Bits that say under which of its names a function was called.
mod form {
    pub const PROFILING: usize = 1;
    /// With the suffix `_c`, whose counts have 64 bits.
    pub const LARGE: usize = 2;
    pub const COUNT: usize = 4;
}

pub struct State {
    /// The address on the stack of the call under way, or 0. An exception can leave one here, but the next call
    /// from no deeper takes its place.
    outermost: Cell<usize>,
    scratch: requests::Scratch,
}

impl State {
    pub fn reset(&self) {
        self.outermost.set(0);
        self.scratch.release();
    }
}

struct Function {
    label: Label,
    role: Role,
    /// By form.
    real: [Real; form::COUNT],
}

impl Function {
    fn symbol(&self, form: usize) -> Text<48> {
        let part = |bit: usize, text: &'static [u8]| if form & bit != 0 { text } else { b"" };
        Text::of(&[part(form::PROFILING, b"P"), self.label.name.to_bytes(), part(form::LARGE, b"_c")])
    }

    #[inline(always)]
    fn real(&self, form: usize) -> Option<usize> {
        self.real.get(form)?.get_or(|| Library::get()?.scope.find(self.symbol(form).as_c_str()))
    }

    /// # Safety
    /// The arguments are those of a call to that form of it.
    #[inline(never)]
    unsafe fn call(&self, form: usize, arguments: &mut Arguments) -> usize {
        let Some((real, library)) = self.real(form).zip(Library::get()) else { return NO_LIBRARY };
        let here = core::ptr::from_ref(arguments).addr();
        let thread = recording(MPI).filter(|thread| here >= thread.wrapped.mpi.outermost.get());
        // SAFETY: the caller's promise.
        unsafe {
            let Some(thread) = thread else { return arguments.pass_to(real) };
            let state = &thread.wrapped.mpi;
            state.outermost.set(here);
            let span = self.label.begin(thread);
            let result = match library.abi() {
                Some(abi) => {
                    let is_large = form & form::LARGE != 0;
                    describe::Call { abi, arguments, is_large, span }.make(real, &self.role, &state.scratch)
                }
                None => arguments.pass_to(real),
            };
            span.end();
            state.outermost.set(0);
            result
        }
    }
}

/// The functions of MPI 4 are not exported. A program that looks whether they exist, as mpi4py does, would find
/// Taut's and call them, with a library that has none. Instead the calls to them are redirected once the library
/// is known, in each binary that is loaded by then.
fn wrap_newer_functions() {
    let newer = || {
        table::NEWER.iter().copied().flatten().flat_map(|(function, first_form, wrappers)| {
            (*first_form..).zip(wrappers).map(move |(form, &wrapper)| (function, form, wrapper as usize))
        })
    };
    if newer().filter(|(function, form, _)| function.real(*form).is_some()).count() == 0 {
        return;
    }
    loaded::find_binary(|binary| {
        for import in binary.imports().filter(|import| import.target() != 0) {
            let symbol = import.symbol.to_bytes();
            let Some(name) = symbol.strip_prefix(b"P").unwrap_or(symbol).strip_prefix(b"MPI_") else {
                continue;
            };
            let is_it = |(function, form, _): &(&&Function, usize, usize)| {
                function.label.name.to_bytes().ends_with(name.strip_suffix(b"_c").unwrap_or(name))
                    && function.symbol(*form).as_bytes() == symbol
                    && function.real.get(*form).and_then(|real| real.get_or(|| None)).is_some()
            };
            // SAFETY: the wrapper is that of the function with this symbol.
            newer().find(is_it).inspect(|&(_, _, wrapper)| unsafe { binary.rebind(&import, wrapper) });
        }
        None::<()>
    });
}
