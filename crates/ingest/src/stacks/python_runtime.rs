//! The Python frames of a thread, read from outside. They stand still for as long as it waits.

use super::live::ProcessMemory;
use super::python_tasks::Tasks;
use crate::input::{PythonCode, PythonStep};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use taut_wire::python::{self, Interpreter, Memory};

const MAX_THREADS: usize = 4096;
const MAX_CODES: usize = 1 << 14;
const REREADINGS: usize = 8;

/// Where to find the states of an interpreter's threads.
#[derive(Clone, Copy)]
pub enum ThreadStates {
    Oldest(u64),
    /// The address of the pointer to the interpreter, and the offset in that of the pointer to the newest.
    Listed {
        interpreter_at: u64,
        head: u64,
    },
}

impl ThreadStates {
    /// A state starts with pointers to the next newer and the next older one.
    fn states(self, process: ProcessMemory) -> impl Iterator<Item = u64> {
        let follow = move |address: u64, offset| {
            { process }.word(address.wrapping_add(offset)).filter(|&next| next != 0)
        };
        let (first, link) = match self {
            Self::Oldest(state) => (Some(state), 0),
            Self::Listed { interpreter_at, head } => {
                (follow(interpreter_at, 0).and_then(|main| follow(main, head)), 8)
            }
        };
        std::iter::successors(first, move |&state| follow(state, link)).take(MAX_THREADS)
    }
}

/// A process's interpreter. A fork shares its parent's until it tells of its own.
pub struct PythonRuntime {
    interpreter: Interpreter,
    threads: ThreadStates,
    /// Only the agent knows of them.
    pub tasks: Option<Tasks>,
    /// By the top of a thread's stack: its state, when last seen.
    states: RefCell<FxHashMap<u64, u64>>,
    codes: RefCell<FxHashMap<u64, Arc<PythonCode>>>,
}

impl PythonRuntime {
    pub fn new(interpreter: Interpreter, threads: ThreadStates) -> Self {
        Self { interpreter, threads, tasks: None, states: RefCell::default(), codes: RefCell::default() }
    }

    /// Of the thread whose native frames lie in `stack`. Empty if it runs no Python.
    pub fn frames(&self, process: ProcessMemory, stack: Range<u64>) -> Vec<PythonStep> {
        let mut states = self.states.borrow_mut();
        let mut likely_first = states
            .get(&stack.end)
            .copied()
            .into_iter()
            .chain(std::iter::once(process).flat_map(|process| self.threads.states(process)));
        let Some(state) = likely_first
            .find(|&state| self.first_entry(process, state).is_some_and(|entry| stack.contains(&entry)))
        else {
            return Vec::new();
        };
        if states.len() == MAX_THREADS {
            states.clear();
        }
        states.insert(stack.end, state);
        let Some((mut steps, orphan)) = self.read(process, state) else { return Vec::new() };
        // A generator that yields while it is read forgets its caller. The callers outlast it, so they are read again.
        if let Some(orphan) = orphan
            && let Some((again, _)) =
                (0..REREADINGS).find_map(|_| self.read(process, state).filter(|read| read.1.is_none()))
        {
            let is_orphan = |step: &PythonStep| matches!(step, PythonStep::Frame { code, .. } if Arc::ptr_eq(code, &orphan));
            let callers = again.iter().rposition(is_orphan).map_or(0, |place| place + 1);
            steps.extend(again.into_iter().skip(callers));
        }
        steps
    }

    /// As [`Self::frames`]. For a thread that waits in an event loop, there is one list for each of its waiting tasks.
    pub fn waits(&self, process: ProcessMemory, stack: Range<u64>) -> Vec<Vec<PythonStep>> {
        let steps = self.frames(process, stack.clone());
        let of_tasks = || {
            let state = *self.states.borrow().get(&stack.end)?;
            let code =
                |address| self.code(&mut { process }, self.interpreter.code(&mut { process }, address)?);
            Some(self.tasks.as_ref()?.waits(&self.interpreter, process, state, &steps, code))
        };
        of_tasks().filter(|waits| !waits.is_empty()).unwrap_or_else(|| vec![steps])
    }

    /// Also returns the outermost frame's code, if that is a generator with no caller.
    fn read(
        &self,
        mut process: ProcessMemory,
        state: u64,
    ) -> Option<(Vec<PythonStep>, Option<Arc<PythonCode>>)> {
        let (mut steps, mut orphan) = (Vec::new(), None);
        self.interpreter.walk(&mut process, state, |process, step| {
            steps.push(match step {
                python::Step::Entry { address } => PythonStep::Entry { address },
                python::Step::Frame { code, instruction, .. } => {
                    let header = self.interpreter.code(process, code)?;
                    let code = self.code(process, header)?;
                    orphan = header.is_generator().then(|| code.clone());
                    PythonStep::Frame { code, instruction }
                }
            });
            Some(())
        })?;
        let is_cut = steps.len() >= python::MAX_FRAMES;
        Some((steps, orphan.filter(|_| !is_cut)))
    }

    fn first_entry(&self, mut process: ProcessMemory, state: u64) -> Option<u64> {
        let mut first = None;
        self.interpreter.walk(&mut process, state, |_, step| {
            if let python::Step::Entry { address } = step {
                first = Some(address);
            }
            first.is_none().then_some(())
        });
        first
    }

    fn code(&self, process: &mut ProcessMemory, header: python::Code) -> Option<Arc<PythonCode>> {
        let mut codes = self.codes.borrow_mut();
        if let Some(known) = codes.get(&header.key()) {
            return Some(known.clone());
        }
        if codes.len() == MAX_CODES {
            codes.clear();
        }
        let mut code = PythonCode::new(self.interpreter.layout.minor, header.first_line);
        self.interpreter.texts(process, &header, |part, width, bytes| code.append(part, width, bytes))?;
        Some(codes.entry(header.key()).or_insert(code.into()).clone())
    }
}
