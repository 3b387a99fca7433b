//! The stubs and thunks that traced calls pass through. A walk goes on as if they were not there.

use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;
use taut_patching::Origin;
use taut_symbols::Registers;
use taut_wire::arch::{stub, thunk};

#[derive(Clone)]
struct StubRow {
    start: u64,
    bias: u64,
    origins: Rc<[Origin]>,
}

#[derive(Clone, Default)]
pub struct Detours {
    return_addresses: FxHashMap<u64, u64>,
    stub_rows: Vec<StubRow>,
}

impl StubRow {
    fn meets(&self, range: &Range<u64>) -> bool {
        range.start < self.end() && self.start < range.end
    }

    fn end(&self) -> u64 {
        self.start.saturating_add(((1 + self.origins.len()) * stub::BYTES) as u64)
    }
}

impl Detours {
    pub fn add_thunk(&mut self, thunk: u64, address: u64) {
        if self.return_addresses.len() < thunk::COUNT {
            self.return_addresses.insert(thunk, address);
        }
    }

    pub fn add_stubs(&mut self, start: u64, bias: u64, origins: Rc<[Origin]>) {
        let row = StubRow { start, bias, origins };
        self.forget_stubs(start..row.end());
        self.stub_rows.push(row);
    }

    /// Other code has taken their place.
    pub fn forget_stubs(&mut self, range: Range<u64>) {
        self.stub_rows.retain(|row| !row.meets(&range));
    }

    pub fn has_stubs_in(&self, range: Range<u64>) -> bool {
        self.stub_rows.iter().any(|row| row.meets(&range))
    }

    /// What a word on the stack would be with nothing traced.
    #[inline]
    pub fn true_return_address(&self, word: u64) -> Option<u64> {
        self.return_addresses.get(&(word & !(thunk::BYTES as u64 - 1))).copied()
    }

    /// If the registers are of a detour: those of the program's own code there, and whether that was interrupted.
    #[inline]
    pub fn undo(&self, registers: &Registers, was_interrupted: bool) -> Option<(Registers, bool)> {
        let (at, top) = (registers.instruction_pointer(), registers.stack_pointer());
        if let Some(address) = self.true_return_address(at) {
            let pushed = if at as usize % thunk::BYTES >= thunk::RESTORED { 8 } else { 0 };
            return Some((registers.returned_to(address, top.wrapping_add(pushed)), false));
        }
        let row = self
            .stub_rows
            .iter()
            .take_while(|_| was_interrupted)
            .find(|row| (row.start..row.end()).contains(&at))?;
        let offset = (at - row.start) as usize;
        let (address, pushed, has_called) =
            row.origins.get((offset / stub::BYTES).checked_sub(1)?)?.at(offset % stub::BYTES);
        Some((registers.returned_to(address.wrapping_add(row.bias), top.wrapping_add(pushed)), !has_called))
    }
}
