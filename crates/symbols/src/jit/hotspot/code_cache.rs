//! HotSpot's code cache: the blob around an address, and what a compiled method says of each of its instructions.

use super::methods::Numbers;
use super::structs::{Field, Structs};
use crate::fields::Fields;
use crate::memory::LiveMemory;
use std::ops::Range;

const MAX_HEAPS: u64 = 8;
const MAX_HOPS: usize = 1 << 14;
const FREE_SEGMENT: u64 = 0xff;
/// For each of a compiled method's tables.
const MAX_TABLE_BYTES: u64 = 16 << 20;
const MAX_INLINED_CALLS: usize = 256;

pub struct Blob {
    pub name: String,
    pub code_start: u64,
    /// With the return address. 0 if the code has no frame of a fixed size.
    pub frame_bytes: u64,
    /// The address from which the frame is built.
    pub frame_complete: u64,
    pub compiled: Option<CompiledMethod>,
}

pub struct CompiledMethod {
    pub method: u64,
    /// Pairs of a place in the code, and of the place in `scopes` that describes the instructions before it.
    places: Vec<(u32, u32)>,
    scopes: Vec<u8>,
    /// The address of the list of methods that scopes refer to.
    metadata: u64,
}

/// A method, and a place in its bytecode.
pub type Scope = (u64, Option<u32>);

impl CompiledMethod {
    /// Outermost first.
    fn scopes_from(&self, mut offset: u32, least_byte: u8, memory: &impl LiveMemory) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        while offset != 0 && scopes.len() < MAX_INLINED_CALLS {
            let mut numbers = Numbers { bytes: self.scopes.get(offset as usize..)?, least_byte };
            offset = numbers.unsigned()?;
            let index = u64::from(numbers.unsigned()?.checked_sub(1)?);
            scopes.push((
                memory.pointer(self.metadata.wrapping_add(8 * index))?,
                numbers.unsigned()?.checked_sub(1),
            ));
        }
        scopes.reverse();
        Some(scopes).filter(|scopes| scopes.first().is_some_and(|outermost| outermost.0 == self.method))
    }

    /// Only calls and safepoints are described. An instruction between two of them gets what both have in common.
    pub fn scopes_at(
        &self,
        offset: u64,
        is_call: bool,
        least_byte: u8,
        memory: &impl LiveMemory,
    ) -> Vec<Scope> {
        let next = self.places.partition_point(|place| u64::from(place.0) <= offset);
        let of = |index: usize| self.scopes_from(self.places.get(index)?.1, least_byte, memory);
        let is_described =
            is_call && self.places.get(next).is_some_and(|place| u64::from(place.0) == offset + 1);
        let mut scopes = of(next).unwrap_or_default();
        if !is_described {
            let before = next.checked_sub(1).and_then(of).unwrap_or_default();
            let same_calls = scopes.iter().zip(&before).take_while(|(after, before)| after == before).count();
            let is_same_method = scopes
                .get(same_calls)
                .zip(before.get(same_calls))
                .is_some_and(|(after, before)| after.0 == before.0);
            scopes.truncate((same_calls + usize::from(is_same_method)).max(1));
        }
        if scopes.is_empty() { vec![(self.method, None)] } else { scopes }
    }
}

pub struct CodeCache {
    structs: Structs,
    /// The addresses of each heap's structure and of its reserved memory.
    heaps: Vec<(u64, Range<u64>)>,
    compile_id: Field,
}

impl CodeCache {
    /// None until the cache has been set up.
    pub fn new(structs: Structs, memory: &impl LiveMemory) -> Option<Self> {
        let list = structs.field("CodeCache::_heaps")?.of(0, memory)?;
        let length =
            structs.field("GrowableArrayBase::_len").or(structs.field("GenericGrowableArray::_len"))?;
        let data = structs.field("GrowableArray<int>::_data")?.of(list, memory)?;
        let heap = |index: u64| {
            let heap = memory.pointer(data.wrapping_add(8 * index))?;
            let space = heap.wrapping_add(structs.field("CodeHeap::_memory")?.offset);
            let bound = |name| structs.field(name)?.of(space, memory);
            Some((heap, bound("VirtualSpace::_low_boundary")?..bound("VirtualSpace::_high_boundary")?))
        };
        let heaps = (0..length.of(list, memory)?.min(MAX_HEAPS)).map(heap).collect::<Option<Vec<_>>>()?;
        Some(Self { compile_id: structs.field("nmethod::_compile_id")?, structs, heaps })
            .filter(|cache| !cache.heaps.is_empty())
    }

    pub fn holds(&self, address: u64) -> bool {
        self.heaps.iter().any(|(_, range)| range.contains(&address))
    }

    fn get(&self, name: &str, object: u64, memory: &impl LiveMemory) -> Option<u64> {
        self.structs.field(name)?.of(object, memory)
    }

    /// A heap has a byte for each segment, which says how far to go back towards the start of its block.
    pub fn blob_at(&self, address: u64, memory: &impl LiveMemory) -> Option<u64> {
        let (heap, range) = self.heaps.iter().find(|(_, range)| range.contains(&address))?;
        let shift = self.get("CodeHeap::_log2_segment_size", *heap, memory).filter(|&shift| shift < 16)?;
        let map = self.get(
            "VirtualSpace::_low",
            heap.wrapping_add(self.structs.field("CodeHeap::_segmap")?.offset),
            memory,
        )?;
        let mut segment = (address - range.start) >> shift;
        for _ in 0..MAX_HOPS {
            match memory.number(map.wrapping_add(segment), 1).filter(|&hop| hop != FREE_SEGMENT)? {
                0 => return (range.start + (segment << shift)).checked_add(self.structs.size("HeapBlock")?),
                hop => segment = segment.checked_sub(hop)?,
            }
        }
        None
    }

    /// Tells a compiled method from a later one at its address.
    pub fn identity(&self, blob: u64, memory: &impl LiveMemory) -> Option<u64> {
        self.compile_id.of(blob, memory)
    }

    pub fn read_blob(&self, blob: u64, memory: &impl LiveMemory) -> Option<Blob> {
        let get = |name| self.get(name, blob, memory);
        let name_at = get("CodeBlob::_name")?;
        let name = (0..64)
            .map_while(|place| memory.number(name_at.wrapping_add(place), 1).filter(|&byte| byte != 0));
        let name = String::from_iter(name.map(|byte| char::from(byte as u8)));
        let code_start = get("CodeBlob::_code_begin")
            .or_else(|| Some(blob.wrapping_add(get("CodeBlob::_code_offset")?)))?;
        let complete = self.structs.field("CodeBlob::_frame_complete_offset")?;
        // It is -1 where the frame is never known to be whole.
        let never = u64::MAX >> (64 - 8 * complete.bytes);
        Some(Blob {
            code_start,
            frame_bytes: 8 * get("CodeBlob::_frame_size").filter(|&words| words < 1 << 20).unwrap_or(0),
            frame_complete: code_start
                .wrapping_add(complete.of(blob, memory).filter(|&offset| offset != never).unwrap_or(0)),
            compiled: if name.ends_with("nmethod") { Some(self.read_method(blob, memory)?) } else { None },
            name,
        })
    }

    /// Since version 23 the tables lie apart from the code, and since 25 so does the list of methods.
    fn read_method(&self, blob: u64, memory: &impl LiveMemory) -> Option<CompiledMethod> {
        let get = |name| self.get(name, blob, memory);
        let within = |base: u64, name| Some(base.wrapping_add(get(name)?));
        let (places, scopes, metadata) = match get("nmethod::_immutable_data") {
            Some(data) => {
                let scopes = within(data, "nmethod::_scopes_data_offset")?;
                let metadata = match get("CodeBlob::_mutable_data") {
                    Some(mutable) => within(mutable, "CodeBlob::_relocation_size")?,
                    None => within(within(blob, "CodeBlob::_data_offset")?, "nmethod::_metadata_offset")?,
                };
                (
                    within(data, "nmethod::_scopes_pcs_offset")?..scopes,
                    scopes..within(data, "nmethod::_immutable_data_size")?,
                    metadata,
                )
            }
            None => {
                let places = within(blob, "nmethod::_scopes_pcs_offset")?
                    ..within(blob, "nmethod::_dependencies_offset")?;
                (
                    places.clone(),
                    get("CompiledMethod::_scopes_data_begin")?..places.start,
                    within(blob, "nmethod::_metadata_offset")?,
                )
            }
        };
        let read = |range: Range<u64>| {
            memory
                .bytes(range.start, range.end.saturating_sub(range.start).min(MAX_TABLE_BYTES))
                .unwrap_or_default()
        };
        let [place, scope] =
            ["PcDesc::_pc_offset", "PcDesc::_scope_decode_offset"].map(|name| self.structs.field(name));
        let entry = |entry: &[u8]| {
            entry.u32_at(place?.offset).zip(entry.u32_at(scope?.offset)).filter(|entry| entry.1 != 0)
        };
        Some(CompiledMethod {
            method: get("CompiledMethod::_method").or_else(|| get("nmethod::_method"))?,
            places: read(places)
                .chunks(self.structs.size("PcDesc")?.max(1) as usize)
                .filter_map(entry)
                .collect(),
            scopes: read(scopes),
            metadata,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::CompiledMethod;
    use crate::fields::damaged_copies;

    #[test]
    fn an_instruction_between_safepoints_gets_only_the_calls_that_both_have() {
        let memory = [10u64, 20, 30].map(u64::to_le_bytes).as_flattened().to_vec();
        // Method 10 calls 20 at its place 4, and 30 at its place 8.
        let scopes = vec![0, 0, 1, 5, 1, 2, 2, 1, 2, 3, 0, 1, 9, 10, 3, 1];
        let method = |scopes| CompiledMethod {
            method: 10,
            places: vec![(16, 4), (32, 7), (48, 13)],
            scopes,
            metadata: 0,
        };
        let at = |offset, is_call| method(scopes.clone()).scopes_at(offset, is_call, 0, &memory);
        assert_eq!(at(20, false), [(10, Some(4)), (20, Some(2))]);
        assert_eq!(at(40, false), [(10, Some(8))]);
        assert_eq!(at(47, true), [(10, Some(8)), (30, Some(0))]);
        assert_eq!(at(60, false), [(10, None)]);
        assert!(
            damaged_copies(&scopes, 2000)
                .all(|scopes| method(scopes).scopes_at(20, false, 0, &memory)[0].0 == 10)
        );
    }
}
