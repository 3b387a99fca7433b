//! A span for each call of a `torch.nn.Module`.
//!
//! A hook on a module, or a wrapper in Python, would change what `torch.compile` compiles. So the agent replaces only
//! the native pointer through which the interpreter runs `Module.__call__`, which no Python code can see.

use super::python_api::{self, Call, Gil, Object};
use super::{layer_names, names, operators};
use crate::features::{python, regions};
use crate::ring::arena;
use crate::sys::loader::Binary;
use crate::thread::{self, FeatureState, Place};
use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use taut_wire::record::family::LAYER;

/// The interpreter's own function for the call. 0 until it has been replaced.
static REAL_CALL: AtomicUsize = AtomicUsize::new(0);

/// The address of the outermost module that the thread is in, while it is in any.
struct Outermost(Cell<usize>);

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for Outermost {
    const PLACE: Place = Place::TORCH_MODEL;
}

/// Returns whether layers can be recorded in this interpreter.
pub fn prepare() -> bool {
    python::has_global_lock() == Some(true) && python_api::bind() && layer_names::prepare().is_some()
}

/// `torch.nn` has not been imported yet. The binding gives up the interpreter's lock before each operator, so that is a
/// moment at which the lock is held, and it comes before any layer has a tensor to work on.
pub fn watch(binding: &Binary) {
    for import in binding.imports().filter(|import| import.symbol() == c"PyEval_SaveThread") {
        // SAFETY: it calls the function that the import stands for.
        unsafe { binding.rebind(&import, before_operator as unsafe extern "C" fn() -> usize as usize) };
    }
}

unsafe extern "C" fn before_operator() -> usize {
    // SAFETY: only a thread that holds the lock may give it up, and nothing is used after that.
    unsafe {
        let Some(gil) = Gil::assume() else { return 0 };
        if REAL_CALL.load(Relaxed) == 0 {
            install(gil);
        }
        operators::follow_request();
        gil.save_thread()
    }
}

#[cold]
fn install(gil: Gil) -> Option<()> {
    gil.quietly(|| {
        let class = gil.attribute(gil.imported_module(c"torch.nn.modules.module")?, c"Module")?;
        let function = gil.attribute(class, c"_wrapped_call_impl")?;
        REAL_CALL.store(gil.call_of(function)?, Relaxed);
        // SAFETY: `call_module` passes each call on.
        unsafe { gil.set_call(function, call_module) };
        Some(())
    })
}

/// Holds nothing that needs dropping, since a thread that ends within Python unwinds through it.
unsafe extern "C" fn call_module(
    function: Object,
    arguments: *const Object,
    count: usize,
    keywords: usize,
) -> usize {
    /// The top bit of the count is a flag.
    const COUNT: usize = usize::MAX >> 1;
    // SAFETY: Python's own call, passed on. It holds the lock, and its arguments are alive.
    unsafe {
        let is_recorded = count & COUNT > 0 && !arena::is_suspended();
        let place = Gil::assume().filter(|_| is_recorded).and_then(|gil| begin(gil, arguments.read()));
        let result = core::mem::transmute::<usize, Call>(REAL_CALL.load(Relaxed))(
            function, arguments, count, keywords,
        );
        if let Some((place, thread)) = place.zip(thread::existing()) {
            python::on_layer_end(&thread, place);
            regions::end(LAYER);
        }
        result
    }
}

/// Returns what [`python::on_layer_end`] takes.
#[inline(never)]
fn begin(gil: Gil, module: Object) -> Option<usize> {
    let thread = thread::current_or_count_lost()?;
    let Outermost(outermost) = thread.feature();
    if thread.trace.depth(LAYER).get() == 0 {
        outermost.set(module.address());
    }
    layer_names::with_name(gil, module, outermost.get(), |name| {
        let place = python::on_layer_start(&thread);
        names::begin(&thread, LAYER, name);
        place
    })
}
