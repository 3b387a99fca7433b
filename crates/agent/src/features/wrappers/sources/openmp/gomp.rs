//! libgomp's entry points. The signatures are those of its `libgomp_g.h`.

use super::{BARRIER, OpenMpState, PARALLEL, TASK_WAIT, send_step};
use crate::features::wrappers::arguments::Arguments;
use crate::features::wrappers::library_copies::{LibraryCopies, WrappedLibrary};
use crate::features::wrappers::span::{About, Label, recording};
use crate::sys::loader::{Scope, is_agent};
use crate::thread::{self, CurrentThread};
use core::cell::Cell;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::wrapped::{ParallelStep, Source};

macro_rules! entries {
    (regions: $($region:ident)*; tasks: $($task:ident)*; waits: $($wait:ident $label:ident)*;) => {
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy)]
        enum GompEntry { $($region,)* $($task,)* $($wait,)* }

        const ENTRY_COUNT: usize = [$(GompEntry::$region,)* $(GompEntry::$task,)* $(GompEntry::$wait,)*].len();
        static SYMBOLS: [&CStr; ENTRY_COUNT] =
            [$(symbol!(stringify!($region)),)* $(symbol!(stringify!($task)),)* $(symbol!(stringify!($wait)),)*];

        $(const _: () = {
            // SAFETY: the first arguments of each of these functions are a function and its data.
            wrapper!(wrapped as stringify!($region), 3, |arguments| unsafe { region(GompEntry::$region, arguments) });
        };)*
        $(const _: () = {
            // SAFETY: the first argument of each of these functions is a function.
            wrapper!(wrapped as stringify!($task), 6, |arguments| unsafe { task(GompEntry::$task, arguments) });
        };)*
        $(const _: () = {
            wrapper!(wrapped as stringify!($wait), 3, |arguments| wait(GompEntry::$wait, &$label, arguments.caller()));
        };)*
    };
}

entries! {
    regions: GOMP_parallel GOMP_parallel_reductions GOMP_parallel_sections GOMP_parallel_loop_static
        GOMP_parallel_loop_dynamic GOMP_parallel_loop_guided GOMP_parallel_loop_runtime
        GOMP_parallel_loop_nonmonotonic_dynamic GOMP_parallel_loop_nonmonotonic_guided
        GOMP_parallel_loop_nonmonotonic_runtime GOMP_parallel_loop_maybe_nonmonotonic_runtime;
    tasks: GOMP_task GOMP_taskloop GOMP_taskloop_ull;
    waits: GOMP_barrier BARRIER GOMP_loop_end BARRIER GOMP_sections_end BARRIER
        GOMP_taskwait TASK_WAIT GOMP_taskgroup_end TASK_WAIT;
}

pub struct Runtime {
    /// All entry points are looked up at once, so that no worker needs the loader while its master may hold the
    /// loader's lock.
    entries: [Option<usize>; ENTRY_COUNT],
    /// The runtime is LLVM's or Intel's under libgomp's names, and reports everything through its tool interface.
    has_tool_interface: bool,
}

impl WrappedLibrary for Runtime {
    const MARK: &'static CStr = c"GOMP_barrier";
    const PREFIXES: &'static [&'static [u8]] = &[b"omp_", b"GOMP_"];
    fn of(scope: Scope) -> Self {
        let has_tool_interface = scope.find(c"__kmpc_fork_call").is_some();
        Self { entries: SYMBOLS.map(|symbol| scope.find(symbol)), has_tool_interface }
    }
}

pub static RUNTIMES: LibraryCopies<Runtime> = LibraryCopies::new();

fn runtime_of(code: usize) -> Option<&'static Runtime> {
    RUNTIMES.used_by(code).map(|runtime| &runtime.details)
}

/// On the master's stack, for as long as the region runs.
#[repr(C)]
struct Team {
    /// `GOMP_parallel_reductions` reads the first word of the data.
    reductions: usize,
    function: usize,
    data: usize,
    runtime: &'static Runtime,
    has_tasks: AtomicBool,
}

/// Null, or the innermost team whose function this thread is in.
pub struct CurrentTeam(Cell<*const Team>);

impl CurrentTeam {
    pub fn reset(&self) {
        self.0.set(core::ptr::null());
    }

    fn get(&self) -> Option<&Team> {
        // SAFETY: a team outlives its function on every thread, and the cell points to it only during that function.
        unsafe { self.0.get().as_ref() }
    }
}

fn current_team(thread: &Option<CurrentThread>) -> Option<&Team> {
    thread.as_ref()?.feature::<OpenMpState>().team.get()
}

/// A runtime with a tool interface reports its caller, which is now the agent. So the program's function is noted,
/// and the callbacks use it instead.
fn leaves_to_tool_interface(runtime: &Runtime, function: usize) -> bool {
    if let Some(thread) = recording(Features::of(Source::OpenMp)).filter(|_| runtime.has_tool_interface) {
        thread.feature::<OpenMpState>().outlined_function.set(function);
    }
    runtime.has_tool_interface
}

fn real(runtime: &Runtime, entry: GompEntry) -> Option<usize> {
    *runtime.entries.get(entry as usize)?
}

/// # Safety
/// The arguments are those of a call to `entry`.
#[inline(never)]
unsafe fn region(entry: GompEntry, arguments: &mut Arguments<3>) -> usize {
    let (function, data) = (arguments.word(0), arguments.word(1));
    let Some(runtime) = runtime_of(function) else {
        // SAFETY: the caller's promise. With no runtime, the caller is the whole team.
        unsafe { core::mem::transmute::<usize, extern "C" fn(usize)>(function)(data) };
        return 0;
    };
    let Some(start) = real(runtime, entry) else { return 0 };
    // SAFETY: the caller's promise. `run_share` passes the program's own data on to its function.
    unsafe {
        let Some(master) =
            recording(Features::of(Source::OpenMp)).filter(|_| !leaves_to_tool_interface(runtime, function))
        else {
            return arguments.pass_to(start);
        };
        let reductions =
            if let GompEntry::GOMP_parallel_reductions = entry { arguments.item(1, 0) } else { 0 };
        let team = Team { reductions, function, data, runtime, has_tasks: AtomicBool::new(false) };
        arguments.set(0, run_share as *const () as usize);
        arguments.set(1, (&raw const team).expose_provenance());
        let result = arguments.pass_to(start);
        let step = if team.has_tasks.load(Relaxed) { ParallelStep::EndWithTasks } else { ParallelStep::End };
        send_step(master, step, (&raw const team).addr() as u64, function);
        result
    }
}

extern "C" fn run_share(team: &Team) {
    // SAFETY: `region` took both from the program's call.
    let run = || unsafe { core::mem::transmute::<usize, extern "C" fn(usize)>(team.function)(team.data) };
    let Some(thread) = recording(Features::of(Source::OpenMp)) else { return run() };
    let outer = thread.feature::<OpenMpState>().team.0.replace(team);
    let span = PARALLEL.begin_about(thread, About::Code(team.function));
    run();
    span.end();
    send_step(thread, ParallelStep::Arrive, core::ptr::from_ref(team).addr() as u64, team.function);
    thread.feature::<OpenMpState>().team.0.set(outer);
}

/// # Safety
/// The arguments are those of a call to `entry`.
#[inline(never)]
unsafe fn task(entry: GompEntry, arguments: &Arguments<6>) -> usize {
    if let Some(team) = current_team(&thread::existing()).filter(|team| !team.has_tasks.load(Relaxed)) {
        team.has_tasks.store(true, Relaxed);
    }
    let runtime = runtime_of(arguments.word(0));
    runtime.map(|runtime| leaves_to_tool_interface(runtime, arguments.word(0)));
    // SAFETY: the caller's promise.
    runtime.and_then(|runtime| real(runtime, entry)).map_or(0, |create| unsafe { arguments.pass_to(create) })
}

#[inline(never)]
fn wait(entry: GompEntry, label: &Label, caller: usize) -> usize {
    // After a tail call, the caller is whoever started the function: the agent, or the runtime for a task.
    let of_team = || current_team(&thread::existing()).map(|team| team.runtime);
    let runtime = if is_agent(caller) { of_team() } else { None };
    let Some(runtime) = runtime.or_else(|| runtime_of(caller)) else { return 0 };
    // SAFETY: these entries take no arguments.
    let call =
        || real(runtime, entry).map(|real| unsafe { core::mem::transmute::<usize, extern "C" fn()>(real)() });
    match recording(Features::of(Source::OpenMp))
        .zip(current_team(&thread::existing()).map(|team| team.function))
        .filter(|_| !runtime.has_tool_interface)
    {
        Some((thread, function)) => {
            let span = label.begin_about(thread, About::Code(function));
            call();
            span.end();
        }
        None => _ = call(),
    }
    0
}
