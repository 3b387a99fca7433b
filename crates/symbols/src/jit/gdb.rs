//! GDB's interface for compilers at run time: a list in the program's memory of ELF files, the newest first.

use crate::binary::Binary;
use crate::fields::Fields;
use crate::memory::LiveMemory;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::path::Path;

const FIRST_ENTRY: u64 = 16;
const MAX_OBJECTS: usize = 1 << 16;
const MAX_OBJECT_BYTES: u64 = 64 << 20;
/// For all objects of one list.
const MAX_TOTAL_BYTES: u64 = 256 << 20;
/// An entry can be freed and made again in the same place, so this much of its file is compared.
const COMPARED_BYTES: u64 = 32 << 10;

pub struct GdbInterface {
    descriptor: u64,
    /// A hash of the file of each entry that has been read.
    known: FxHashMap<u64, u64>,
    total_bytes: u64,
}

impl GdbInterface {
    pub const DESCRIPTOR: &str = "__jit_debug_descriptor";

    pub fn at(descriptor: u64) -> Self {
        Self { descriptor, known: FxHashMap::default(), total_bytes: 0 }
    }

    /// Whether objects are left out from now on.
    pub fn is_full(&self) -> bool {
        self.known.len() >= MAX_OBJECTS || self.total_bytes >= MAX_TOTAL_BYTES
    }

    /// Those that were registered since the last call, the oldest first. Each gets `path`.
    pub fn new_objects(&mut self, memory: &impl LiveMemory, path: &Path) -> Vec<Binary> {
        let (mut objects, mut next) = (Vec::new(), memory.pointer(self.descriptor.wrapping_add(FIRST_ENTRY)));
        while let Some(entry) = next.take().filter(|&entry| entry != 0 && !self.is_full())
            && let Some(fields) = memory.bytes(entry, 32)
            && let Some((file, bytes)) = fields.u64_at(16).zip(fields.u64_at(24))
            && let Some(start) = memory.bytes(file, bytes.min(COMPARED_BYTES))
            && let hash = FxBuildHasher.hash_one((file, bytes, start))
            && self.known.insert(entry, hash) != Some(hash)
        {
            if bytes <= MAX_OBJECT_BYTES {
                self.total_bytes += bytes;
                objects.extend(
                    memory.bytes(file, bytes).and_then(|bytes| Binary::from_loaded_object(path, bytes)),
                );
            }
            next = fields.u64_at(0);
        }
        objects.reverse();
        objects
    }
}

#[cfg(test)]
mod tests {
    use super::GdbInterface;
    use crate::fields::damaged_copies;

    #[test]
    fn a_list_that_is_damaged_or_runs_in_a_circle_ends() {
        let memory = [1, 0, 24, 56, 0, 0, 64, 24, 24, 8, 32].map(u64::to_le_bytes).as_flattened().to_vec();
        for (memory, entries) in
            damaged_copies(&memory, 5000).map(|own| (own, 0..=88)).chain([(memory.clone(), 2..=2)])
        {
            let mut interface = GdbInterface::at(0);
            assert!(interface.new_objects(&memory, "".as_ref()).is_empty());
            assert!(entries.contains(&interface.known.len()));
        }
    }
}
