//! Tracing every Python call, by standing in for the function that evaluates frames (PEP 523).
//!
//! Replacing the evaluator is much cheaper than a profile function, which slows every instruction, and it leaves that
//! hook to the program. The collector applies the user's filters.

use super::PythonState;
use super::interpreter::PYTHON;
use super::memory::Direct;
use crate::features::regions;
use crate::ring::arena;
use crate::sys::{self, Once, Stack};
use crate::thread::{self, Thread, trace};
use core::cell::Cell;
use core::ffi::{c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, Ordering};
use taut_vendors::Library;
use taut_wire::Features;
use taut_wire::record::{Tag, Word, family::PYTHON as FAMILY};

/// A traced call is also a native call, which since 3.11 an untraced call is not. Python may allow as few as 500
/// nested native calls.
const MAX_NATIVE_DEPTH: u32 = 200;

type Object = *mut c_void;
type Evaluate = unsafe extern "C" fn(u64, u64, c_int) -> Object;

struct Api {
    evaluate: Evaluate,
    current_interpreter: unsafe extern "C" fn() -> Object,
    evaluator: unsafe extern "C" fn(Object) -> usize,
    set_evaluator: unsafe extern "C" fn(Object, Evaluate),
    import: unsafe extern "C" fn(*const c_char) -> Object,
    call_method: unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
    release: unsafe extern "C" fn(Object),
}

static API: Once<Api> = Once::new();

pub struct CallTracer {
    native_depth: Cell<u32>,
    /// The thread that this was computed for, and the bounds of the part of its stack that is left to the program.
    reserve: Cell<(libc::pthread_t, usize, usize)>,
}

impl CallTracer {
    /// Whether a quarter of the thread's stack is in use. A program may have made it just large enough.
    #[inline(always)]
    fn is_short_of_stack(&self, depth: u32) -> bool {
        let here = (&raw const depth).addr();
        if depth == 0 {
            self.find_stack();
        }
        let (_, bottom, top) = self.reserve.get();
        (bottom..top).contains(&here)
    }

    #[inline(never)]
    fn find_stack(&self) {
        // SAFETY: `pthread_self` has no preconditions.
        let thread = unsafe { libc::pthread_self() };
        if self.reserve.get().0 != thread
            && let Some(stack) = sys::keeping_errno(Stack::of_this_thread).map(Stack::range)
        {
            self.reserve.set((thread, stack.start, stack.start + stack.len() / 4 * 3));
        }
    }
}

/// The interpreter does not exist yet. It opens a module's file as it starts, and the hook for opening files may
/// be set now.
pub fn prepare(library: Library) {
    type SetHook = unsafe extern "C" fn(unsafe extern "C" fn(Object, Object) -> Object, Object) -> c_int;
    // SAFETY: these are their signatures in each version that Taut knows.
    let hook = || unsafe {
        API.set(Api {
            evaluate: library.function(c"_PyEval_EvalFrameDefault")?,
            current_interpreter: library.function(c"PyInterpreterState_Get")?,
            evaluator: library.function(c"_PyInterpreterState_GetEvalFrameFunc")?,
            set_evaluator: library.function(c"_PyInterpreterState_SetEvalFrameFunc")?,
            import: library.function(c"PyImport_ImportModule")?,
            call_method: library.function(c"PyObject_CallMethod")?,
            release: library.function(c"Py_DecRef")?,
        })?;
        (library.function::<SetHook>(c"PyFile_SetOpenCodeHook")?(open_code, null_mut()) == 0).then_some(())
    };
    if hook().is_none() {
        trace::warn(
            b"its Python calls are not traced, since the interpreter lacks a function that this needs",
        );
    }
}

/// Installs the evaluator on its first call, and opens the file as Python does without a hook.
unsafe extern "C" fn open_code(path: Object, _: Object) -> Object {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    let Some(api) = API.get() else { return null_mut() };
    // SAFETY: Python calls this with its lock held, and a string.
    unsafe {
        if !IS_INSTALLED.swap(true, Ordering::Relaxed) {
            api.swap_evaluator(api.evaluate, evaluate);
        }
        let io = (api.import)(c"_io".as_ptr());
        if io.is_null() {
            return io;
        }
        let file = (api.call_method)(io, c"open".as_ptr(), c"Os".as_ptr(), path, c"rb".as_ptr());
        (api.release)(io);
        file
    }
}

impl Api {
    /// Leaves another tool's evaluator in place, and then returns false.
    ///
    /// # Safety
    /// The thread holds the interpreter's lock.
    unsafe fn swap_evaluator(&self, from: Evaluate, to: Evaluate) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            let interpreter = (self.current_interpreter)();
            ((self.evaluator)(interpreter) == from as usize)
                .then(|| (self.set_evaluator)(interpreter, to))
                .is_some()
        }
    }
}

/// Holds nothing that needs dropping, since a thread that ends within Python unwinds through it.
unsafe extern "C" fn evaluate(state: u64, frame: u64, is_throwing: c_int) -> Object {
    let Some(api) = API.get() else { return null_mut() };
    let thread = arena::is_known_to_record(Features::PYTHON_CALLS).then(thread::current).flatten();
    // SAFETY: Python's own call, passed on. It holds the lock, and the frame is alive.
    unsafe {
        let Some(thread) = thread else { return (api.evaluate)(state, frame, is_throwing) };
        let tracer = &thread.feature::<PythonState>().tracer;
        let depth = &tracer.native_depth;
        let outer = depth.replace(depth.get().wrapping_add(1));
        let is_suspended =
            (tracer.is_short_of_stack(outer) || outer >= MAX_NATIVE_DEPTH) && suspend_tracing(api);
        let has_begun = begin(&thread, frame);
        let result = (api.evaluate)(state, frame, is_throwing);
        if has_begun {
            regions::end(FAMILY);
        }
        // A fork within the call has wiped the count.
        depth.set(depth.get().saturating_sub(1));
        if is_suspended {
            api.swap_evaluator(api.evaluate, evaluate);
        }
        result
    }
}

/// Puts Python's own evaluator back, and returns whether it did.
///
/// # Safety
/// The thread holds the interpreter's lock.
#[cold]
unsafe fn suspend_tracing(api: &Api) -> bool {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if PYTHON.get().is_some_and(|python| python.interpreter.layout.minor == 10) {
        return false;
    }
    if !HAS_WARNED.swap(true, Ordering::Relaxed) {
        trace::warn(
            b"Python calls are neither traced nor counted while any thread is more than 200 calls deep, or has used a quarter of its stack",
        );
    }
    // SAFETY: the caller's promise.
    unsafe { api.swap_evaluator(evaluate, api.evaluate) }
}

/// # Safety
/// `frame` is about to be run.
#[inline(always)]
unsafe fn begin(thread: &Thread, frame: u64) -> bool {
    // SAFETY: the caller's promise. A frame keeps its code alive.
    let mut memory = unsafe { Direct::new() };
    let Some(python) = PYTHON.get().map(|python| &python.interpreter) else { return false };
    let Some(code) = python.called(&mut memory, frame) else { return false };
    let (trace, codes) = (&thread.trace, &thread.feature::<PythonState>().on_trace_ring);
    let word = |slot, ticks| Word::wide_at(Tag::PythonEnter, slot, ticks);
    if trace.open_fast(FAMILY, || codes.slot(code.key()), word).is_none() {
        let introduce =
            || codes.introduce(python, &mut memory, &code, &trace.channel, &|words| trace.room(words));
        trace.open(FAMILY, || codes.slot(code.key()).or_else(introduce), word);
    }
    true
}
