//! The Python frames of a thread, read from outside. They stand still for as long as it waits.

use super::{Code, Step};
use crate::stacks::read_process;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use taut_wire::python::{self, Interpreter, Memory};

const MAX_THREADS: usize = 4096;
const MAX_CODES: usize = 1 << 14;

struct Process(u32);

impl Memory for Process {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        (read_process(self.0, address, into) == into.len()).then_some(())
    }
}

/// Where to find the states of an interpreter's threads.
#[derive(Clone, Copy)]
pub enum Threads {
    Oldest(u64),
    /// The address of the pointer to the interpreter, and the offset in that of the pointer to the newest.
    Listed {
        interpreter_at: u64,
        head: u64,
    },
}

impl Threads {
    /// A state starts with pointers to the next newer and the next older one.
    fn states(self, pid: u32) -> impl Iterator<Item = u64> {
        let follow = move |address: u64, offset| {
            Process(pid).word(address.wrapping_add(offset)).filter(|&next| next != 0)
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
pub struct Root {
    interpreter: Interpreter,
    threads: Threads,
    /// By the top of a thread's stack: its state, when last seen.
    states: RefCell<FxHashMap<u64, u64>>,
    codes: RefCell<FxHashMap<u64, Arc<Code>>>,
}

impl Root {
    pub fn new(interpreter: Interpreter, threads: Threads) -> Self {
        Self { interpreter, threads, states: RefCell::default(), codes: RefCell::default() }
    }

    /// Of the thread whose native frames lie in `stack`. Empty if it runs no Python.
    pub fn frames(&self, pid: u32, stack: Range<u64>) -> Vec<Step> {
        let mut states = self.states.borrow_mut();
        let mut likely_first = states
            .get(&stack.end)
            .copied()
            .into_iter()
            .chain(std::iter::once(pid).flat_map(|pid| self.threads.states(pid)));
        let Some(state) = likely_first
            .find(|&state| self.first_entry(pid, state).is_some_and(|entry| stack.contains(&entry)))
        else {
            return Vec::new();
        };
        if states.len() == MAX_THREADS {
            states.clear();
        }
        states.insert(stack.end, state);
        let mut steps = Vec::new();
        let read = self.interpreter.walk(&mut Process(pid), state, |process, step| {
            steps.push(match step {
                python::Step::Entry { address } => Step::Entry { address },
                python::Step::Frame { code, instruction, .. } => {
                    Step::Frame { code: self.code(process, code)?, instruction }
                }
            });
            Some(())
        });
        read.map(|()| steps).unwrap_or_default()
    }

    fn first_entry(&self, pid: u32, state: u64) -> Option<u64> {
        let mut first = None;
        self.interpreter.walk(&mut Process(pid), state, |_, step| {
            if let python::Step::Entry { address } = step {
                first = Some(address);
            }
            first.is_none().then_some(())
        });
        first
    }

    fn code(&self, process: &mut Process, address: u64) -> Option<Arc<Code>> {
        let (header, mut codes) = (self.interpreter.code(process, address)?, self.codes.borrow_mut());
        if let Some(known) = codes.get(&header.key()) {
            return Some(known.clone());
        }
        if codes.len() == MAX_CODES {
            codes.clear();
        }
        let mut code = Code::new(self.interpreter.layout.minor, header.first_line);
        self.interpreter.texts(process, &header, |part, width, bytes| code.append(part, width, bytes))?;
        Some(codes.entry(header.key()).or_insert(code.into()).clone())
    }
}
