//! CPython. Its frames lie on the heap and change at once, so a thread reads its own, at the moment of a sample
//! or of a GPU launch. No other thread is stopped, and the interpreter's lock is not taken.

mod calls;
mod memory;
mod stack;

use crate::ring::arena;
use crate::ring::channel::Channel;
use crate::sys::{self, Once, Text, loader};
use crate::thread::{self, FeatureState, Place, Thread, trace};
use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicU64, Ordering};
use libc::RTLD_DEFAULT;
use memory::{BlockBuffer, Checked, Direct};
use stack::CodeCache;
use taut_wire::Features;
use taut_wire::python::{Interpreter, Memory};
use taut_wire::record::{PythonRoot, Tag, Word, family};
use taut_wire::ring::RingKind;

struct Python {
    interpreter: Interpreter,
    /// `PyGILState_GetThisThreadState`, which only reads a thread-specific value.
    thread_state: extern "C" fn() -> u64,
}

static PYTHON: Once<Python> = Once::new();
/// The thread state that the collector was last told of.
static ROOT: AtomicU64 = AtomicU64::new(0);

/// What a thread keeps. All zero is a thread that has sent nothing.
struct PythonState {
    on_trace_ring: CodeCache,
    on_process_ring: CodeCache,
    buffer: BlockBuffer,
    tracer: calls::CallTracer,
    /// While an operator of PyTorch's is open whose stack has been sent: its depth, and the frame that called it.
    operator: Cell<(u32, u64)>,
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for PythonState {
    const PLACE: Place = Place::PYTHON;
}

pub fn is_present() -> bool {
    PYTHON.get().is_some()
}

pub fn on_process_start() {
    if !arena::records(Features::PYTHON | Features::PYTHON_CALLS) {
        return;
    }
    // SAFETY: this is its signature. It may be called at any time, and returns a static string.
    let version = unsafe {
        loader::function::<extern "C" fn() -> *const c_char>(RTLD_DEFAULT, c"Py_GetVersion")
            .and_then(|version| sys::c_string(version()))
    };
    let Some(version) = version else { return };
    match find(version) {
        Some(python) => {
            PYTHON.set(python);
            if arena::records(Features::PYTHON_CALLS) {
                calls::prepare();
            }
        }
        None => {
            let name = version.to_bytes().split(|&byte| byte == b'(').next().unwrap_or_default().trim_ascii();
            let why = b" shows as its native frames. Taut knows CPython 3.10 to 3.14 with the global interpreter lock";
            trace::warn(Text::<256>::of(&[b"Python ", name, why]).as_bytes());
        }
    }
}

fn find(version: &CStr) -> Option<Python> {
    let version = version.to_bytes();
    let minor = sys::parse_decimal(version.strip_prefix(b"3.")?.split(|&byte| byte == b'.').next()?)?;
    (!version.windows(14).any(|words| words == b"free-threading")).then_some(())?;
    // SAFETY: only the address of `PyCode_Type` is taken, and the field has the signature of the function.
    unsafe {
        Some(Python {
            interpreter: Interpreter::new(
                minor.try_into().ok()?,
                loader::function(RTLD_DEFAULT, c"PyCode_Type")?,
            )?,
            thread_state: loader::function(RTLD_DEFAULT, c"PyGILState_GetThisThreadState")?,
        })
    }
}

fn this_thread() -> Option<(&'static Interpreter, u64)> {
    let python = PYTHON.get().filter(|_| arena::is_known_to_record(Features::PYTHON))?;
    Some((&python.interpreter, (python.thread_state)())).filter(|&(_, state)| state != 0)
}

/// The collector finds every blocked thread's frames by starting from the state of the process's first thread.
pub fn send_root(channel: &Channel) {
    if let Some((interpreter, state)) = this_thread()
        && ROOT.load(Ordering::Relaxed) != state
        && sys::tid() == sys::pid()
    {
        ROOT.store(state, Ordering::Relaxed);
        let (minor, code_type) = (interpreter.layout.minor, interpreter.code_type);
        channel.send(&PythonRoot { time: sys::monotonic_ns(), minor, code_type, state }, &[]);
    }
}

/// For a signal handler, which may have interrupted the interpreter anywhere. Returns whether the thread runs
/// Python.
pub fn send_interrupted_stack(thread: &Thread) -> bool {
    let Some((interpreter, state)) = this_thread() else { return false };
    let (channel, python) = (&thread.process_ring, thread.feature::<PythonState>());
    let mut memory = Checked::new(&python.buffer);
    // A security policy may forbid the checked read, and then the thread is left to the usual samples.
    if memory.word(state).is_none() {
        return false;
    }
    send_root(channel);
    let room = |words| channel.has_room(words) || channel.make_room(RingKind::Process, words);
    python.on_process_ring.send_stack(interpreter, &mut memory, state, channel, &room);
    true
}

/// The innermost frame, for native code that Python has called. The functions below are all for such code, so the
/// thread's frames cannot change.
#[inline(always)]
fn calling_frame() -> Option<u64> {
    let (interpreter, state) = this_thread()?;
    // SAFETY: the thread's own state is alive.
    interpreter.current_frame(&mut unsafe { Direct::new() }, state).filter(|&frame| frame != 0)
}

/// Call it inside [`crate::thread::TraceWriter::exclusively`].
fn put_calling_stack(thread: &Thread) -> Option<()> {
    let (interpreter, state) = this_thread()?;
    let (trace, codes) = (&thread.trace, &thread.feature::<PythonState>().on_trace_ring);
    // SAFETY: the frames of this thread are whole, and keep their code alive, until this call returns.
    let mut memory = unsafe { Direct::new() };
    codes.send_stack(interpreter, &mut memory, state, &trace.channel, &|words| trace.room(words))
}

pub fn send_calling_stack() {
    if let Some((frame, thread)) = calling_frame().zip(thread::existing()) {
        let trace = &thread.trace;
        trace.exclusively(|| match thread.feature::<PythonState>().operator.get().1 == frame {
            true => trace.room(1).then(|| trace.channel.put_word(Word::with_value(Tag::PythonAgain, 0, 0))),
            false => put_calling_stack(&thread),
        });
    }
}

/// Whether Python has called an operator, and its stack has not been sent for an operator around it.
#[inline(always)]
pub fn is_at_new_call(thread: &Thread) -> bool {
    calling_frame().is_some_and(|frame| frame != thread.feature::<PythonState>().operator.get().1)
}

/// For an operator that is about to begin. Call it inside [`crate::thread::TraceWriter::exclusively`]. Returns whether
/// the stack was sent, with room for three more words.
pub fn send_operator_stack(thread: &Thread) -> bool {
    let frame = put_calling_stack(thread).filter(|()| thread.trace.room(3)).and_then(|()| calling_frame());
    let depth = thread.trace.depth(family::OPERATOR).get().wrapping_add(1);
    frame.map(|frame| thread.feature::<PythonState>().operator.set((depth, frame))).is_some()
}

#[inline(always)]
pub fn on_operator_end(thread: &Thread) {
    let operator = &thread.feature::<PythonState>().operator;
    if thread.trace.depth(family::OPERATOR).get() < operator.get().0 {
        operator.take();
    }
}
