//! A stretch of a process's addresses that holds the code of one module.

use super::module::Module;
use crate::input::Mapping;
use std::rc::Rc;

#[derive(Clone)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// An address in the process, less the same address in the module's file.
    pub bias: u64,
    pub module: Rc<Module>,
}

impl Region {
    pub fn new(mapping: &Mapping, module: Rc<Module>) -> Self {
        let address = module.binary.as_ref().and_then(|binary| binary.address_of_offset(mapping.offset));
        // Without its segments, a file is taken to be mapped as it lies on disk.
        let bias = mapping.start.wrapping_sub(address.unwrap_or(mapping.offset.0));
        Self { start: mapping.start, end: mapping.end, bias, module }
    }
}
