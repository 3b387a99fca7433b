//! A sequence of packets, with the stacks, frames and mappings that it has interned.

use super::proto::{Callstack, Frame, Mapping};
use super::stream::{InternTable, Sequence};
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{Catalog, LocationId, ModuleId, StackId};

pub struct Callstacks<'a> {
    catalog: &'a Catalog,
    pub sequence: Sequence,
    stacks: FxHashSet<StackId>,
    frames: FxHashMap<(LocationId, usize), u64>,
    mappings: FxHashSet<Option<ModuleId>>,
}

impl<'a> Callstacks<'a> {
    pub fn new(catalog: &'a Catalog, sequence: Sequence) -> Self {
        let (stacks, frames, mappings) = Default::default();
        Self { catalog, sequence, stacks, frames, mappings }
    }

    pub fn callstack(&mut self, stack: StackId) -> u64 {
        let (catalog, iid) = (self.catalog, u64::from(stack.0) + 1);
        if self.stacks.insert(stack) {
            let inward = catalog
                .unwind(stack)
                .flat_map(|at| (0..catalog[at].frames.len()).rev().map(move |depth| (at, depth)));
            let mut frame_ids: Vec<_> = inward.map(|(location, depth)| self.frame(location, depth)).collect();
            frame_ids.reverse();
            self.sequence.new_interned().callstacks.push(Callstack { iid, frame_ids });
        }
        iid
    }

    fn frame(&mut self, id: LocationId, depth: usize) -> u64 {
        if let Some(&iid) = self.frames.get(&(id, depth)) {
            return iid;
        }
        let (iid, location) = (self.frames.len() as u64 + 1, &self.catalog[id]);
        let function_name_id =
            self.sequence.intern(InternTable::Function, &self.catalog[location.frames[depth].function]);
        let mapping_id = self.mapping(location.module);
        self.sequence.new_interned().frames.push(Frame {
            iid,
            function_name_id,
            mapping_id,
            rel_pc: location.address,
        });
        *self.frames.entry((id, depth)).or_insert(iid)
    }

    fn mapping(&mut self, module: Option<ModuleId>) -> u64 {
        let iid = module.map_or(1, |module| u64::from(module.0) + 2);
        if self.mappings.insert(module) {
            let parts = module
                .map_or("", |module| &self.catalog[module].path)
                .split('/')
                .filter(|part| !part.is_empty());
            let path_string_ids =
                parts.map(|part| self.sequence.intern(InternTable::PathPart, part)).collect();
            self.sequence.new_interned().mappings.push(Mapping { iid, path_string_ids });
        }
        iid
    }
}
