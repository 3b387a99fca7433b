//! The table that Go's runtime keeps of its own functions, and that stripping leaves in place.
//!
//! It has names, lines, inlined calls and the sizes of frames. The layouts are those of `runtime/symtab.go` since Go 1.18.

mod module_data;

use crate::Bytes;
use crate::binary::Binary;
use crate::fields::Fields;
use crate::source_frame::SourceFrame;
use crate::unwind::Rule;
use gimli::Reader;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const MAX_INLINED_CALLS: usize = 256;

/// Fields of a function's record.
const NAME: u64 = 4;
const FRAME_SIZES: u64 = 16;
const FILES: u64 = 20;
const LINES: u64 = 24;
const VALUE_TABLE_COUNT: u64 = 28;
const UNIT: u64 = 32;
/// Which of a function's tables of values has the inlined call at each address, and which of its data lists those calls.
const INLINED_INDEX: u64 = 2;
const INLINED_CALLS: u64 = 3;
const IS_TOP_FRAME: u8 = 1;
const SWITCHES_STACKS: u8 = 2;

pub struct GoTable {
    bytes: Bytes,
    is_since_1_20: bool,
    function_count: u64,
    /// Where each part of the table starts.
    names: u64,
    units: u64,
    files: u64,
    values: u64,
    functions: u64,
    /// The addresses from which code and the functions' data are counted.
    text: u64,
    data: Option<u64>,
}

pub struct GoSite {
    pub rule: Rule,
    /// The caller's frames lie on another stack.
    pub switches_stacks: bool,
    /// Outermost first.
    pub frames: Vec<SourceFrame>,
}

#[derive(Clone, Copy)]
struct Function {
    start: u64,
    /// Where its record lies in the table.
    record: u64,
}

impl GoTable {
    pub fn read(binary: &Binary) -> Option<Self> {
        let (address, bytes) = module_data::find_table(binary)?;
        let mut table = Self::parse(bytes)?;
        if let Some(module) = module_data::read(binary, address) {
            table.text = module.text;
            table.data =
                module.possible_data.into_iter().find(|&data| table.has_inlined_calls_at(binary, data));
        }
        (table.text != 0).then_some(table)
    }

    fn parse(bytes: Bytes) -> Option<Self> {
        let magic = bytes.u32_at(0).filter(|magic| [MAGIC_1_18, MAGIC_1_20].contains(magic))?;
        let size = |word: u64| bytes.u64_at(8 * word).filter(|&size| size < bytes.len() as u64);
        Some(Self {
            is_since_1_20: magic == MAGIC_1_20,
            function_count: size(1)?,
            text: bytes.u64_at(24)?,
            names: size(4)?,
            units: size(5)?,
            files: size(6)?,
            values: size(7)?,
            functions: size(8)?,
            data: None,
            bytes,
        })
    }

    fn number(&self, offset: u64) -> Option<u64> {
        self.bytes.u32_at(offset).map(u64::from)
    }

    /// The entry after the last function has the end of the code.
    fn function(&self, index: u64) -> Option<Function> {
        let entry = self.functions + 8 * index;
        let record = self.functions + self.number(entry + 4).unwrap_or(0);
        Some(Function { start: self.text.checked_add(self.number(entry)?)?, record })
    }

    fn function_at(&self, address: u64) -> Option<Function> {
        let (mut first, mut end) = (0, self.function_count);
        (self.function(first)?.start..self.function(end)?.start).contains(&address).then_some(())?;
        while end - first > 1 {
            let middle = first.midpoint(end);
            *(if self.function(middle)?.start <= address { &mut first } else { &mut end }) = middle;
        }
        self.function(first)
    }

    /// A table of values has pairs of changes: to the value, and to the address up to which that holds.
    fn value(&self, function: Function, field: u64, address: u64) -> Option<u64> {
        let start = self.values + self.number(function.record + field).filter(|&offset| offset != 0)?;
        let mut pairs = gimli::EndianSlice::new(self.bytes.get(start as usize..)?, gimli::LittleEndian);
        let (mut value, mut end) = (-1i64, function.start);
        while end <= address {
            let change = pairs.read_uleb128().ok().filter(|&change| change != 0 || end == function.start)?;
            value = value.wrapping_add((change >> 1) as i64 ^ -((change & 1) as i64));
            end = end.checked_add(pairs.read_uleb128().ok().filter(|&bytes| bytes != 0)?)?;
        }
        value.try_into().ok()
    }

    /// The record ends with its flags and the count of its data. The lists of tables and of data follow.
    fn record_bytes(&self) -> u64 {
        if self.is_since_1_20 { 44 } else { 40 }
    }

    fn inlined_calls(&self, function: Function) -> Option<u64> {
        let end = function.record + self.record_bytes();
        let ([data_count], tables) =
            (self.bytes.array_at(end - 1)?, self.number(function.record + VALUE_TABLE_COUNT)?);
        (tables > INLINED_INDEX && u64::from(data_count) > INLINED_CALLS).then_some(())?;
        self.number(end + 4 * (tables + INLINED_CALLS)).filter(|&offset| offset != u32::MAX.into())
    }

    /// The place of an inlined function's name, and how far into the code an instruction of its call lies.
    fn inlined_call(&self, binary: &Binary, calls: u64, index: u64) -> Option<(u64, u64)> {
        let (size, name) = if self.is_since_1_20 { (16, 4) } else { (20, 12) };
        let call = binary.bytes_at(calls.checked_add(index.checked_mul(size)?)?, size)?;
        Some((self.names + u64::from(call.u32_at(name)?), call.u32_at(name + 4)?.into()))
    }

    /// Releases keep the address of the functions' data in different places, so each candidate is tried.
    fn has_inlined_calls_at(&self, binary: &Binary, data: u64) -> bool {
        const TRIED: usize = 8;
        let lists = (0..self.function_count).filter_map(|index| self.inlined_calls(self.function(index)?));
        let is_right = |offset| {
            let Some((name, _)) = self.inlined_call(binary, data.wrapping_add(offset), 0) else {
                return false;
            };
            name > self.names && name < self.units && self.bytes.array_at(name - 1) == Some([0])
        };
        lists.take(TRIED).all(is_right)
    }

    fn frame(&self, function: Function, name: u64, address: u64) -> SourceFrame {
        let file = || {
            let index =
                self.number(function.record + UNIT)?.checked_add(self.value(function, FILES, address)?)?;
            self.bytes.string_at(self.files + self.number(self.units.checked_add(index.checked_mul(4)?)?)?)
        };
        let line = self.value(function, LINES, address).unwrap_or(0) as u32;
        SourceFrame { function: self.bytes.string_at(name), file: file(), line }
    }

    fn frames(&self, binary: &Binary, function: Function, mut address: u64) -> Option<Vec<SourceFrame>> {
        let calls =
            self.data.zip(self.inlined_calls(function)).map(|(data, offset)| data.wrapping_add(offset));
        let mut frames = Vec::new();
        while let Some(calls) = calls.filter(|_| frames.len() < MAX_INLINED_CALLS)
            && let Some(index) = self.value(function, self.record_bytes() + 4 * INLINED_INDEX, address)
            && let Some((name, call_site)) = self.inlined_call(binary, calls, index)
        {
            frames.push(self.frame(function, name, address));
            address = function.start.checked_add(call_site)?;
        }
        frames.push(self.frame(function, self.names + self.number(function.record + NAME)?, address));
        frames.reverse();
        Some(frames)
    }

    /// None outside Go's code.
    pub fn site(&self, binary: &Binary, address: u64) -> Option<GoSite> {
        let function = self.function_at(address)?;
        let frames = self.frames(binary, function, address)?;
        let name = frames[0].function.as_deref()?;
        let [flags] = self.bytes.array_at(function.record + self.record_bytes() - 3)?;
        // While C runs, the goroutine that called it stands still. After other switches it goes on too soon to be read.
        let switches_stacks = name == "runtime.asmcgocall";
        let mut rule = match switches_stacks {
            true => Rule::by_frame_pointer(function.start),
            false => Rule::of_size(function.start, self.value(function, FRAME_SIZES, address)?),
        };
        if flags & (IS_TOP_FRAME | SWITCHES_STACKS) != 0 && !switches_stacks {
            rule.make_outermost();
        } else if ["runtime.asyncPreempt", "runtime.sigpanic", "runtime.sigpanic0"].contains(&name) {
            rule.make_interrupting();
        }
        Some(GoSite { rule, switches_stacks, frames })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::damaged_copies;

    /// One function of 16 bytes, whose first 4 are on line 7 and the rest on line 9.
    fn table() -> Vec<u8> {
        let words = [u64::from(MAGIC_1_20), 1, 1, 0x1000, 72, 80, 84, 92, 108].map(u64::to_le_bytes);
        let values = [0, 2, 16, 0, 16, 4, 4, 12, 0, 0, 0, 0, 0, 0, 0, 0];
        let functions = [0, 12, 16, 0, 0, 0, 0, 1, 1, 4, 0, 0, 0, 0].map(u32::to_le_bytes);
        [words.as_flattened(), b"main.f\0\0", &[0; 4], b"main.go\0", &values, functions.as_flattened()]
            .concat()
    }

    #[test]
    fn a_table_gives_names_and_lines_and_damage_does_no_harm() {
        let binary = Binary::open(&std::env::current_exe().unwrap()).unwrap();
        let frames = |bytes: Vec<u8>, address| {
            let table =
                GoTable { data: Some(0), ..GoTable::parse(Bytes::new(bytes.into(), gimli::LittleEndian))? };
            table.has_inlined_calls_at(&binary, 0);
            Some(table.site(&binary, address)?.frames)
        };
        let at = |line| {
            Some(vec![SourceFrame { function: Some("main.f".into()), file: Some("main.go".into()), line }])
        };
        assert_eq!(
            [0xfff, 0x1003, 0x1004, 0x1010].map(|address| frames(table(), address)),
            [None, at(7), at(9), None]
        );
        assert!(
            (1..5000)
                .contains(&damaged_copies(&table(), 5000).filter_map(|bytes| frames(bytes, 0x1004)).count())
        );
    }
}
