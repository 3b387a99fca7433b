//! The coroutines that an idle event loop waits for. The agent lists the suspended ones, and they stand still meanwhile.

use super::live::ProcessMemory;
use crate::input::{PythonCode, PythonStep};
use std::cell::Cell;
use std::sync::Arc;
use taut_symbols::LiveMemory;
use taut_wire::python::{Interpreter, MAX_FRAMES, TASK_SLOTS};

/// Of more tasks, each wait gets the next this many.
const MAX_TASKS: usize = 32;

pub struct Tasks {
    /// The addresses of the agent's list, and of `PyCoro_Type`.
    list: u64,
    coroutine_type: u64,
    next: Cell<usize>,
}

fn is_in(step: Option<&PythonStep>, file: &str, functions: &[&str]) -> bool {
    let is_it = |code: &PythonCode| {
        code.file.ends_with(file) && functions.contains(&code.name.rsplit('.').next().unwrap_or_default())
    };
    matches!(step, Some(PythonStep::Frame { code, .. }) if is_it(code))
}

/// If the thread is idle in asyncio's loop or in uvloop's: how many of its steps lie inside the loop itself.
fn steps_inside_loop(steps: &[PythonStep]) -> Option<usize> {
    let mut frames = steps.iter().enumerate().filter(|(_, step)| matches!(step, PythonStep::Frame { .. }));
    let ((_, innermost), caller) = (frames.next()?, frames.next().map(|(_, caller)| caller));
    match () {
        _ if is_in(Some(innermost), "selectors.py", &["select"]) => {
            is_in(caller, "asyncio/base_events.py", &["_run_once"]).then_some(1)
        }
        _ => ["asyncio/runners.py", "uvloop/__init__.py"]
            .iter()
            .any(|file| is_in(Some(innermost), file, &["run"]))
            .then_some(0),
    }
}

impl Tasks {
    pub fn new(list: u64, coroutine_type: u64) -> Self {
        Self { list, coroutine_type, next: Cell::new(0) }
    }

    /// The frames of a task, innermost first, and whether it waits only for other tasks.
    fn task(
        &self,
        python: &Interpreter,
        mut process: ProcessMemory,
        mut object: u64,
        code: &impl Fn(u64) -> Option<Arc<PythonCode>>,
    ) -> Option<(Vec<PythonStep>, bool)> {
        let mut steps = Vec::new();
        while steps.len() < MAX_FRAMES && python.type_of(&mut process, object) == Some(self.coroutine_type) {
            let frame = python.suspended_frame(&mut process, object)?;
            steps.push(PythonStep::Frame { code: code(frame.code)?, instruction: frame.instruction });
            object = frame.awaited;
        }
        let is_for_tasks = is_in(steps.last(), "asyncio/tasks.py", &["_wait", "wait_for"])
            || is_in(steps.last(), "asyncio/taskgroups.py", &["__aexit__", "_aexit"])
            || python.is_waiting_for_tasks(&mut process, object);
        steps.reverse();
        (!steps.is_empty()).then_some((steps, is_for_tasks))
    }

    /// `steps` are those of the thread with that `state`. A task that waits for others counts only if none of those is seen.
    pub fn waits(
        &self,
        python: &Interpreter,
        process: ProcessMemory,
        state: u64,
        steps: &[PythonStep],
        code: impl Fn(u64) -> Option<Arc<PythonCode>>,
    ) -> Vec<Vec<PythonStep>> {
        let Some(inside) = steps_inside_loop(steps) else { return Vec::new() };
        let list = process.bytes(self.list, 16 * TASK_SLOTS as u64).unwrap_or_default();
        let slots =
            list.as_chunks().0.as_chunks().0.iter().map(|slot: &[[u8; 8]; 2]| slot.map(u64::from_ne_bytes));
        let mut own = Vec::from_iter(
            slots
                .filter(|&[coroutine, thread]| coroutine != 0 && thread == state)
                .map(|[coroutine, _]| coroutine),
        );
        let first = self.next.replace(self.next.get().wrapping_add(MAX_TASKS)) % own.len().max(1);
        own.rotate_left(first);
        let mut tasks = Vec::from_iter(
            own.into_iter()
                .take(MAX_TASKS)
                .filter_map(|coroutine| self.task(python, process, coroutine, &code)),
        );
        if tasks.iter().any(|(_, is_for_tasks)| !is_for_tasks) {
            tasks.retain(|(_, is_for_tasks)| !is_for_tasks);
        }
        tasks.into_iter().map(|(task, _)| [&task, &steps[inside..]].concat()).collect()
    }
}
