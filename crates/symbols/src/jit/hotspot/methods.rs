//! The name, the file and the lines of a Java method.

use super::structs::{Field, Structs};
use crate::memory::LiveMemory;
use crate::source_frame::SourceFrame;

/// A method has at most 65,535 bytes of code, and so fewer lines.
const MAX_LINE_TABLE_BYTES: u64 = 1 << 18;
const HAS_LINES: u64 = 1;

/// HotSpot's compressed numbers (`utilities/unsigned5.hpp`).
pub struct Numbers<'a> {
    pub bytes: &'a [u8],
    /// Since version 20 no byte of a number is zero.
    pub least_byte: u8,
}

impl Numbers<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for place in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.least_byte)?) << (6 * place));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|number| (number >> 1) as i32 ^ -((number & 1) as i32))
    }

    /// Pairs of changes, to the place in the bytecode and to the line.
    fn lines(mut self) -> Vec<(u32, u32)> {
        let mut at = (0u32, 0u32);
        let next = || {
            let (place, line) = match self.byte().filter(|&byte| byte != 0)? {
                0xff => (self.signed()?, self.signed()?),
                byte => ((byte >> 3).into(), (byte & 7).into()),
            };
            at = (at.0.wrapping_add_signed(place), at.1.wrapping_add_signed(line));
            Some(at)
        };
        std::iter::from_fn(next).collect()
    }
}

#[derive(PartialEq)]
pub struct Method {
    name: String,
    file: Option<String>,
    /// The address of its bytecode.
    pub bytecode: u64,
    pub bytecode_length: u64,
    lines: Vec<(u32, u32)>,
}

impl Method {
    /// `place` is one in the bytecode.
    pub fn frame(&self, place: Option<u32>) -> SourceFrame {
        let line = place
            .and_then(|place| self.lines.iter().filter(|line| line.0 <= place).max_by_key(|line| line.0));
        SourceFrame {
            function: Some(self.name.clone()),
            file: self.file.clone(),
            line: line.map_or(0, |line| line.1),
        }
    }
}

pub struct MethodLayout {
    constant_part: Field,
    constant_part_bytes: u64,
    constant_part_words: Field,
    pool: Field,
    pool_bytes: u64,
    name_index: Field,
    flags: Field,
    code_size: Field,
    class: Field,
    class_name: Field,
    /// In the pool, or before version 15 in the class.
    file_index: [Option<Field>; 2],
    symbol_length: Field,
    symbol_text: u64,
    pub least_byte: u8,
}

impl MethodLayout {
    pub fn new(structs: &Structs, version: u64) -> Option<Self> {
        let field = |name| structs.field(name);
        Some(Self {
            constant_part: field("Method::_constMethod")?,
            constant_part_bytes: structs.size("ConstMethod")?,
            constant_part_words: field("ConstMethod::_constMethod_size")?,
            pool: field("ConstMethod::_constants")?,
            pool_bytes: structs.size("ConstantPool")?,
            name_index: field("ConstMethod::_name_index")?,
            flags: field("ConstMethod::_flags").or(field("ConstMethod::_flags._flags"))?,
            code_size: field("ConstMethod::_code_size")?,
            class: field("ConstantPool::_pool_holder")?,
            class_name: field("Klass::_name")?,
            file_index: ["ConstantPool::_source_file_name_index", "InstanceKlass::_source_file_name_index"]
                .map(field),
            symbol_length: field("Symbol::_length")?,
            symbol_text: field("Symbol::_body")?.offset,
            least_byte: (version >= 20).into(),
        })
    }

    fn text(&self, symbol: u64, memory: &impl LiveMemory) -> Option<String> {
        let length = self.symbol_length.of(symbol, memory).filter(|length| (1..=4096).contains(length))?;
        String::from_utf8(memory.bytes(symbol.wrapping_add(self.symbol_text), length)?).ok()
    }

    /// None if no method lies there.
    pub fn read(&self, method: u64, memory: &impl LiveMemory) -> Option<Method> {
        let constants = self.constant_part.of(method, memory)?;
        let pool = self.pool.of(constants, memory)?;
        let in_pool = |index: u64| {
            self.text(
                memory.pointer(pool.wrapping_add(self.pool_bytes).wrapping_add(index.wrapping_mul(8)))? & !1,
                memory,
            )
        };
        let holder = self.class.of(pool, memory)?;
        let class = self.text(self.class_name.of(holder, memory)?, memory)?;
        // A class that is made at run time has its address in its name.
        let class = class.split("+0x").next()?.split("/0x").next()?;
        let name =
            format!("{}.{}", class.replace('/', "."), in_pool(self.name_index.of(constants, memory)?)?);
        let package = &class[..class.rfind('/').map_or(0, |last| last + 1)];
        let file_index = self
            .file_index
            .into_iter()
            .zip([pool, holder])
            .find_map(|(index, owner)| index?.of(owner, memory));
        let file = file_index.filter(|&index| index != 0).and_then(in_pool);
        let (bytecode, bytecode_length) =
            (constants.wrapping_add(self.constant_part_bytes), self.code_size.of(constants, memory)?);
        let end = constants.wrapping_add(self.constant_part_words.of(constants, memory)?.wrapping_mul(8));
        let table = bytecode.wrapping_add(bytecode_length);
        let table = (self.flags.of(constants, memory)? & HAS_LINES != 0)
            .then(|| memory.bytes(table, end.saturating_sub(table).min(MAX_LINE_TABLE_BYTES)));
        let lines =
            Numbers { bytes: &table.flatten().unwrap_or_default(), least_byte: self.least_byte }.lines();
        Some(Method {
            name,
            file: file.map(|file| format!("{package}{file}")),
            bytecode,
            bytecode_length,
            lines,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Numbers;
    use crate::fields::damaged_copies;

    #[test]
    fn a_table_of_lines_is_read_in_both_encodings_and_damage_does_no_harm() {
        let (old, new) = ([0xff, 0, 208, 6, 3 << 3 | 1, 0], [0xff, 1, 209, 7, 3 << 3 | 1, 0]);
        for (bytes, least_byte) in [(old, 0), (new, 1)] {
            assert_eq!(Numbers { bytes: &bytes, least_byte }.lines(), [(0, 296), (3, 297)]);
            assert!(
                damaged_copies(&bytes, 2000)
                    .all(|bytes| Numbers { bytes: &bytes, least_byte }.lines().len() <= 6)
            );
        }
    }
}
