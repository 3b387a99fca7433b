//! ROCTx calls that reach AMD's own library, because the program looked them up there.

use crate::features::regions;
use crate::thread::{Name, trace};
use taut_wire::record::{Tag, family};

const MARK: u32 = 0;
const PUSH: u32 = 1;
const POP: u32 = 2;
const START: u32 = 3;
const STOP: u32 = 4;
pub const OPERATIONS: [u32; 5] = [MARK, PUSH, POP, START, STOP];
/// Keeps the library's ids of ranges apart from the agent's ids.
const FOREIGN: u64 = 1 << 62;

/// # Safety
/// The payload is the operation's: its size, the arguments, and last the result.
pub unsafe fn on_call(operation: u32, is_entry: bool, payload: *const usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let argument = payload.add(1).read();
        match (operation, is_entry) {
            (MARK, true) => trace::instant(Tag::Mark, Name::new(argument as _)),
            (PUSH, true) => _ = regions::begin(family::ROCTX, Name::new(argument as _)),
            (POP, true) => _ = regions::end(family::ROCTX),
            (START, false) => {
                let id = payload.byte_add(payload.read()).sub(1).read() as u64 | FOREIGN;
                regions::start_range_with_id(id, Name::new(argument as _));
            }
            (STOP, true) => regions::stop_range(argument as u64 | FOREIGN),
            _ => {}
        }
    }
}
