//! CPython. Its frames lie on the heap and change at once, so a thread reads its own, at the moment of a sample
//! or of a GPU launch. No other thread is stopped, and the interpreter's lock is not taken.

mod calls;
mod interpreter;
mod layer_callers;
mod memory;
#[cfg(feature = "causal")]
mod name_keys;
mod stack;
mod tasks;

use crate::ring::arena;
use crate::ring::channel::Channel;
use crate::sys::loader::{Binary, Scope, SymbolName};
use crate::sys::{self, Text};
use crate::thread::{self, FeatureState, Place, Thread, trace};
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use interpreter::{PYTHON, Python};
use layer_callers::LayerCallers;
use memory::{Checked, Direct, PageBuffers};
use stack::CodeCache;
use taut_wire::Features;
use taut_wire::python::{Interpreter, Memory};
use taut_wire::record::{PythonRoot, Tag, Word, family};
use taut_wire::ring::RingKind;

/// The thread state that the collector was last told of.
static ROOT: AtomicU64 = AtomicU64::new(0);
static HAS_MET_INTERPRETER: AtomicBool = AtomicBool::new(false);
static HAS_RUN: AtomicBool = AtomicBool::new(false);
/// Only then can one operator need its stack several times.
static USES_GPU: AtomicBool = AtomicBool::new(false);

/// What a thread keeps. All zero is a thread that has sent nothing.
struct PythonState {
    on_trace_ring: CodeCache,
    on_process_ring: CodeCache,
    buffers: PageBuffers,
    tracer: calls::CallTracer,
    /// The open operator of PyTorch's that Python has called last.
    call: Cell<Call>,
    /// The same among those that the backward pass refers to.
    origin: Cell<Call>,
    /// The latest stack on the trace ring is that of `call`.
    has_sent_call: Cell<bool>,
    layer_callers: LayerCallers,
    /// The state that a signal handler has last found for the thread.
    last_state: Cell<u64>,
    #[cfg(feature = "causal")]
    name_keys: name_keys::NameKeys,
}

#[derive(Clone, Copy, Default)]
struct Call {
    /// How many operators are open, with this one.
    depth: u32,
    frame: u64,
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for PythonState {
    const PLACE: Place = Place::PYTHON;
}

pub fn is_present() -> bool {
    PYTHON.get().is_some()
}

/// False of a free-threaded interpreter, and None if no known one is there.
pub fn has_global_lock() -> Option<bool> {
    PYTHON.get().map(|python| python.interpreter.layout.extra_header == 0)
}

pub fn on_process_start() {
    start(Scope::GLOBAL);
}

/// Whether a binary that is being loaded is the process's first interpreter.
pub fn is_first_interpreter(binary: &Binary) -> bool {
    !HAS_MET_INTERPRETER.load(Ordering::Relaxed)
        && binary.symbols().is_some_and(|symbols| symbols.defines(SymbolName::new(interpreter::VERSION)))
}

/// `code` lies in such a binary. The binary is kept loaded, since a signal handler may call it at any time.
pub fn on_late_load(code: usize) {
    if arena::records(Features::PYTHON | Features::PYTHON_CALLS) {
        Scope::of(|binary| binary.range().contains(&code)).flatten().into_iter().for_each(start);
    }
}

fn start(scope: Scope) {
    if !arena::records(Features::PYTHON | Features::PYTHON_CALLS) {
        return;
    }
    let Some(version) = interpreter::version(scope.library()) else { return };
    HAS_MET_INTERPRETER.store(true, Ordering::Relaxed);
    match Python::find(version, scope.library()).and_then(|python| PYTHON.set(python)) {
        Some(python) => {
            if arena::records(Features::PYTHON) {
                tasks::watch(python);
            }
            if arena::records(Features::PYTHON_CALLS) {
                calls::prepare(scope.library());
            }
        }
        None => {
            let name = version.split(|&byte| byte == b'(').next().unwrap_or_default().trim_ascii();
            let why = b" shows as its native frames. Taut knows CPython 3.10 to 3.15";
            trace::warn(Text::<256>::of(&[b"Python ", name, why]).as_bytes());
        }
    }
}

/// Whether the interpreter has begun to free all its objects. The program's own end came just before.
#[inline(always)]
pub fn is_shutting_down() -> bool {
    HAS_RUN.load(Ordering::Relaxed) && !is_running()
}

#[inline(always)]
fn is_running() -> bool {
    PYTHON.get().is_some_and(|python| (python.is_initialised)() != 0)
}

/// Call it at each allocation that is recorded, so that [`is_shutting_down`] can tell the end from the start.
#[inline(always)]
pub fn note_if_running() {
    if !HAS_RUN.load(Ordering::Relaxed) && is_running() {
        HAS_RUN.store(true, Ordering::Relaxed);
    }
}

fn this_thread() -> Option<(&'static Interpreter, u64)> {
    let python = PYTHON.get().filter(|_| arena::is_known_to_record(Features::PYTHON))?;
    Some((&python.interpreter, (python.thread_state)())).filter(|&(_, state)| state != 0)
}

/// The collector finds every blocked thread's frames by starting from the oldest state, which lasts.
fn send_root_if_oldest(state: u64, channel: &Channel) {
    let Some(python) = PYTHON.get().filter(|_| ROOT.load(Ordering::Relaxed) != state) else { return };
    // SAFETY: the thread's own state is alive. Its second word points to the next older one.
    let is_oldest =
        || ROOT.load(Ordering::Relaxed) == 0 && unsafe { Direct::new() }.word(state + 8) == Some(0);
    if sys::tid() == sys::pid() || is_oldest() {
        ROOT.store(state, Ordering::Relaxed);
        let Interpreter { layout, code_type } = python.interpreter;
        let root = PythonRoot {
            time: sys::monotonic_ns(),
            minor: layout.minor,
            is_free_threaded: (layout.extra_header > 0).into(),
            code_type,
            state,
            coroutine_type: python.coroutine_type,
            tasks: tasks::list(),
        };
        channel.send(&root, &[]);
    }
}

pub fn send_root(channel: &Channel) {
    this_thread().inspect(|&(_, state)| send_root_if_oldest(state, channel));
}

/// A program may block before its first sample.
#[inline(always)]
pub fn before_waiting(thread: &Thread) {
    if ROOT.load(Ordering::Relaxed) == 0 && is_running() {
        sys::keeping_errno(|| thread.process_ring.exclusively(|| send_root(&thread.process_ring)));
    }
}

/// For a signal handler, which may have interrupted the interpreter anywhere: the thread's state, and a safe way to read
/// it. `native_frames` is as much of the thread's own stack as is known to be in use.
fn interrupted<'a>(
    thread: &'a Thread,
    native_frames: &'a [u8],
) -> Option<(&'static Interpreter, u64, Checked<'a>)> {
    let python = PYTHON.get().filter(|_| arena::is_known_to_record(Features::PYTHON))?;
    let own = thread.feature::<PythonState>();
    let mut memory = Checked::new(&own.buffers, native_frames);
    let state = python.interrupted_state(&mut memory, &own.last_state)?;
    // A security policy may forbid the checked read, and then the thread is left to the usual samples.
    memory.word(state).map(|_| (&python.interpreter, state, memory))
}

/// For a signal handler. Returns the depth of the stack that was sent, or `None` if the thread runs no Python.
pub fn send_interrupted_stack(thread: &Thread, native_frames: &[u8]) -> Option<u64> {
    let (interpreter, state, mut memory) = interrupted(thread, native_frames)?;
    let channel = &thread.process_ring;
    send_root_if_oldest(state, channel);
    let room = |words| channel.has_room(words) || channel.make_room(RingKind::Process, words);
    let codes = &thread.feature::<PythonState>().on_process_ring;
    Some(codes.send_stack(interpreter, &mut memory, state, channel, &room).unwrap_or(0))
}

/// For a signal handler: whether the thread is in a function whose [`taut_wire::python::name_key`] is wanted.
#[cfg(feature = "causal")]
pub fn is_in_function(thread: &Thread, native_frames: &[u8], is_wanted: &dyn Fn(u64) -> bool) -> bool {
    // The handler may have interrupted other code that uses the buffers.
    let search = || {
        let (interpreter, state, mut memory) = interrupted(thread, native_frames)?;
        Some(thread.feature::<PythonState>().name_keys.any(interpreter, &mut memory, state, is_wanted))
    };
    thread.process_ring.exclusively(search).flatten() == Some(true)
}

/// The innermost frame, for native code that Python has called. The functions below are all for such code, so the
/// thread's frames cannot change.
#[inline(always)]
fn calling_frame() -> Option<u64> {
    let (interpreter, state) = this_thread()?;
    // SAFETY: the thread's own state is alive.
    interpreter.current_frame(&mut unsafe { Direct::new() }, state).filter(|&frame| frame != 0)
}

/// Call it inside [`crate::thread::TraceWriter::exclusively`]. `frame` is the innermost one.
fn put_calling_stack(thread: &Thread, frame: u64) -> Option<()> {
    let (trace, python) = (&thread.trace, thread.feature::<PythonState>());
    let is_of_call = python.call.get().frame == frame;
    if python.has_sent_call.replace(false) && is_of_call {
        trace.room(1).then(|| trace.channel.put_word(Word::with_value(Tag::PythonAgain, 0, 0)))?;
    } else {
        let (interpreter, state) = this_thread()?;
        // SAFETY: the frames of this thread are whole, and keep their code alive, until this call returns.
        let (mut memory, room) = (unsafe { Direct::new() }, |words| trace.room(words));
        let callers = &python.layer_callers;
        python.on_trace_ring.send_frames(
            interpreter,
            &mut memory,
            (state, callers),
            &trace.channel,
            &room,
        )?;
    }
    python.has_sent_call.set(is_of_call);
    Some(())
}

/// For a launch, a copy or the allocation of a tensor.
pub fn send_calling_stack() {
    if let Some((frame, thread)) = calling_frame().zip(thread::existing()) {
        if !USES_GPU.load(Ordering::Relaxed) {
            USES_GPU.store(true, Ordering::Relaxed);
        }
        thread.trace.exclusively(|| put_calling_stack(&thread, frame));
    }
}

/// Call it before a layer begins. Returns what [`on_layer_end`] takes.
#[inline(always)]
pub fn on_layer_start(thread: &Thread) -> usize {
    let callers = &thread.feature::<PythonState>().layer_callers;
    // A thread that had this state before may have ended inside a layer.
    callers.leave(thread.trace.depth(family::LAYER).get() as usize);
    callers.enter(calling_frame().unwrap_or(0))
}

#[inline(always)]
pub fn on_layer_end(thread: &Thread, place: usize) {
    thread.feature::<PythonState>().layer_callers.leave(place);
}

/// Call it before an operator begins. For one that the backward pass may refer to, it returns the frame that called
/// it, unless an operator around it has that frame too.
#[inline(always)]
pub fn on_operator_start(thread: &Thread, may_be_origin: bool) -> Option<u64> {
    let (python, depth) = (thread.feature::<PythonState>(), thread.trace.depth(family::OPERATOR).get());
    let frame = (may_be_origin || USES_GPU.load(Ordering::Relaxed)).then(calling_frame)??;
    if frame != python.call.get().frame {
        python.call.set(Call { depth: depth.wrapping_add(1), frame });
        python.has_sent_call.set(false);
    }
    (may_be_origin && frame != python.origin.get().frame).then_some(frame)
}

/// For the frame that [`on_operator_start`] has returned. Call it inside [`crate::thread::TraceWriter::exclusively`].
/// Returns whether the stack was sent, with room for three more words.
pub fn send_operator_stack(thread: &Thread, frame: u64) -> bool {
    let is_sent = put_calling_stack(thread, frame).is_some() && thread.trace.room(3);
    if is_sent {
        let depth = thread.trace.depth(family::OPERATOR).get().wrapping_add(1);
        thread.feature::<PythonState>().origin.set(Call { depth, frame });
    }
    is_sent
}

#[inline(always)]
pub fn on_operator_end(thread: &Thread) {
    let (python, depth) = (thread.feature::<PythonState>(), thread.trace.depth(family::OPERATOR).get());
    [&python.call, &python.origin]
        .into_iter()
        .filter(|call| depth < call.get().depth)
        .for_each(|call| _ = call.take());
}
