//! OMPT, the tool interface of OpenMP 5. The numbers are those of `omp-tools.h`.

use super::{BARRIER, OpenMpState, PARALLEL, TASK_WAIT, send_step};
use crate::features::wrappers::span::{About, Label, Span, recording};
use crate::ring::arena::records;
use crate::sys::Environment;
use crate::sys::loader::{Scope, is_agent};
use crate::thread::{CurrentThread, trace};
use core::ffi::{c_char, c_int, c_uint};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::wrapped::{ParallelStep, Source};

const BEGIN: c_int = 1;

/// `ompt_data_t`, the word that a tool may keep with each region and task. The agent keeps the address of the code
/// there, and in the bits above it a count for a region or flags for a task.
type Data<'a> = Option<&'a AtomicU64>;

const PLACE_MASK: u64 = (1 << 48) - 1;
/// The task is explicit, and not a thread's share of a region.
const EXPLICIT: u64 = 1 << 63;
/// The task has a span open. An explicit task may lie under other tasks on its thread's stack.
const OPEN: u64 = 1 << 62;
/// A share whose thread is at the region's last barrier.
const ARRIVED: u64 = 1 << 61;
const IN_LOOP: u64 = 1 << 60;
/// A share keeps its region's count, which identifies the region.
const TEAM_MASK: u64 = IN_LOOP - 1;

/// The return address of the agent's own call that passes on a region started under one of libgomp's names.
static WRAPPERS_CALL: AtomicUsize = AtomicUsize::new(0);

fn load(data: Data) -> u64 {
    data.map_or(0, |data| data.load(Relaxed))
}

fn store(data: Data, value: u64) {
    data.inspect(|data| data.store(value, Relaxed));
}

fn place(value: u64) -> usize {
    (value & PLACE_MASK) as usize
}

fn program_code(code: usize) -> u64 {
    let outlined =
        || Some(recording(Features::of(Source::OpenMp))?.feature::<OpenMpState>().outlined_function.get());
    (code == 0 || is_agent(code)).then(outlined).flatten().unwrap_or(code) as u64 & PLACE_MASK
}

fn begin(label: &Label, thread: CurrentThread, value: u64) {
    label.begin_about(thread, About::Code(place(value)));
}

fn end() {
    Span::innermost().into_iter().for_each(Span::end);
}

extern "C" fn on_parallel_begin(_: Data, _: usize, region: Data, _: c_uint, _: c_int, code: usize) {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    if is_agent(code) {
        WRAPPERS_CALL.store(code, Relaxed);
    }
    store(region, (program_code(code) | COUNT.fetch_add(1, Relaxed) << 48) & TEAM_MASK);
}

extern "C" fn on_parallel_end(region: Data, _: Data, _: c_int, _: usize) {
    recording(Features::of(Source::OpenMp))
        .inspect(|&thread| send_step(thread, ParallelStep::End, load(region), place(load(region))));
}

extern "C" fn on_share(endpoint: c_int, region: Data, share: Data, _: c_uint, index: c_uint, flags: c_int) {
    const INITIAL: c_int = 1;
    let Some(thread) = recording(Features::of(Source::OpenMp)).filter(|_| flags & INITIAL == 0) else {
        return;
    };
    if endpoint == BEGIN {
        store(share, load(region) | OPEN);
        begin(&PARALLEL, thread, load(region));
    } else if index == 0 && load(share) & OPEN != 0 {
        // A team of one has no barrier.
        leave_loop(share);
        end();
    }
}

extern "C" fn on_wait(kind: c_int, endpoint: c_int, region: Data, task: Data, code: usize) {
    const IMPLICIT: c_int = 2;
    const TASK_WAIT_OR_GROUP: [c_int; 2] = [5, 6];
    const END_OF_PARALLEL: c_int = 9;
    let (Some(thread), value) = (recording(Features::of(Source::OpenMp)), load(task)) else { return };
    // Before OpenMP 5.1 the last barrier has no kind of its own, but it has the region's address or none.
    let is_last = kind == END_OF_PARALLEL
        || kind == IMPLICIT && [0, place(load(region)), WRAPPERS_CALL.load(Relaxed)].contains(&code);
    if value & OPEN == 0 || region.is_none() {
        // The wait is outside any region, or this is the end of the last barrier, which comes when the next region
        // begins.
    } else if endpoint != BEGIN {
        end();
    } else if is_last {
        leave_loop(task);
        store(task, load(task) & !OPEN | ARRIVED);
        end();
        send_step(thread, ParallelStep::Arrive, value & TEAM_MASK, place(value));
    } else {
        begin(if TASK_WAIT_OR_GROUP.contains(&kind) { &TASK_WAIT } else { &BARRIER }, thread, value);
    }
}

extern "C" fn on_work(kind: c_int, endpoint: c_int, _: Data, task: Data, _: u64, code: usize) {
    static LOOP: Label = Label::new(Source::OpenMp, c"omp loop");
    // Since 5.2, a loop's kind gives its schedule.
    let is_loop = matches!(kind, 1 | 10..=13);
    let Some(thread) = recording(Features::of(Source::OpenMp)).filter(|_| is_loop && load(task) & OPEN != 0)
    else {
        return;
    };
    leave_loop(task);
    if endpoint == BEGIN {
        store(task, load(task) | IN_LOOP);
        begin(&LOOP, thread, code as u64);
    }
}

/// A loop that is cancelled reports no end.
fn leave_loop(task: Data) {
    if load(task) & IN_LOOP != 0 {
        store(task, load(task) & !IN_LOOP);
        end();
    }
}

extern "C" fn on_task_create(_: Data, _: usize, task: Data, flags: c_int, _: c_int, code: usize) {
    const EXPLICIT_TASK: c_int = 4;
    if flags & EXPLICIT_TASK != 0 {
        store(task, program_code(code) | EXPLICIT);
    }
}

extern "C" fn on_task_switch(prior: Data, _: c_int, next: Data) {
    static TASK: Label = Label::new(Source::OpenMp, c"omp task");
    let (Some(thread), from, to) =
        (recording(Features::of(Source::OpenMp)).filter(|_| next.is_some()), load(prior), load(next))
    else {
        return;
    };
    if to & (EXPLICIT | OPEN) == EXPLICIT {
        if from & ARRIVED != 0 {
            send_step(thread, ParallelStep::Depart, from & TEAM_MASK, place(from));
        }
        store(next, to | OPEN);
        begin(&TASK, thread, to);
    } else if from & (EXPLICIT | OPEN) == EXPLICIT | OPEN {
        store(prior, from & !OPEN);
        end();
        if to & ARRIVED != 0 {
            send_step(thread, ParallelStep::Arrive, to & TEAM_MASK, place(to));
        }
    }
}

type SetCallback = extern "C" fn(c_int, *const ()) -> c_int;

extern "C" fn initialize(
    lookup: extern "C" fn(*const c_char) -> Option<SetCallback>,
    _: c_int,
    _: Data,
) -> c_int {
    let callbacks = [
        (3, on_parallel_begin as *const ()),
        (4, on_parallel_end as _),
        (5, on_task_create as _),
        (6, on_task_switch as _),
        (7, on_share as _),
        (16, on_wait as _),
        (20, on_work as _),
    ];
    let Some(set) = lookup(c"ompt_set_callback".as_ptr()) else { return 0 };
    callbacks.into_iter().for_each(|(event, callback)| _ = set(event, callback));
    1
}

extern "C" fn finalize(_: Data) {}

/// `ompt_start_tool_result_t`.
#[repr(C)]
struct Tool {
    initialize: extern "C" fn(extern "C" fn(*const c_char) -> Option<SetCallback>, c_int, Data) -> c_int,
    finalize: extern "C" fn(Data),
    data: AtomicU64,
}

/// A runtime takes one tool. If the program has its own, that tool comes first.
#[unsafe(no_mangle)]
extern "C" fn ompt_start_tool(version: c_uint, runtime: *const c_char) -> *const Tool {
    type Start = extern "C" fn(c_uint, *const c_char) -> *const Tool;
    static TOOL: Tool = Tool { initialize, finalize, data: AtomicU64::new(0) };
    // SAFETY: this is its signature.
    let start = Scope::NEXT
        .find(c"ompt_start_tool")
        .map(|next| unsafe { core::mem::transmute::<usize, Start>(next) });
    let theirs = start.map_or(core::ptr::null(), |start| start(version, runtime));
    // ThreadSanitizer needs the tool that the runtime loads if there is no other.
    let has_own = !theirs.is_null()
        || !Environment::current().bytes(c"OMP_TOOL_LIBRARIES").is_empty()
        || Scope::GLOBAL.find(c"__tsan_init").is_some();
    if !records(Features::of(Source::OpenMp)) {
        return theirs;
    } else if has_own {
        trace::warn(b"OpenMP is not recorded, since the program uses another OMPT tool");
        return theirs;
    }
    &TOOL
}
