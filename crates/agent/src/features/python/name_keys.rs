//! Finding a function on the thread's stack by its name, for causal experiments.

use core::cell::Cell;
use taut_wire::hash::mix;
use taut_wire::python::{Interpreter, Memory, Step};

const SLOTS: usize = 256;
/// Other code can get the address of freed code, so a name is read again after this many searches.
const TRUSTED_SEARCHES: u64 = 256;

pub struct NameKeys {
    searches: Cell<u64>,
    /// A hash of a code object's address and of the time, and the key of its name.
    known: [Cell<(u64, u64)>; SLOTS],
}

impl NameKeys {
    pub fn any<M: Memory>(
        &self,
        python: &Interpreter,
        memory: &mut M,
        state: u64,
        is_wanted: impl Fn(u64) -> bool,
    ) -> bool {
        let (period, mut is_found) =
            (self.searches.replace(self.searches.get().wrapping_add(1)) / TRUSTED_SEARCHES, false);
        python.walk(memory, state, |memory, step| {
            let Step::Frame { code, .. } = step else { return Some(()) };
            let hash = mix([code, period, 0, 0]);
            let known = self.known.get((hash >> 40) as usize % SLOTS)?;
            if known.get().0 != hash {
                let code = python.code(memory, code)?;
                known.set((hash, python.name_key(memory, &code)));
            }
            is_found = is_wanted(known.get().1);
            (!is_found).then_some(())
        });
        is_found
    }
}
