//! The places of HotSpot's fields, from the tables that it exports for debuggers (`runtime/vmStructs.cpp`).

use crate::binary::Binary;
use crate::fields::Fields;
use crate::memory::LiveMemory;
use rustc_hash::FxHashMap;

const MAX_ENTRIES: u64 = 1 << 14;
const MAX_NAME_BYTES: u64 = 128;

#[derive(Clone, Copy, Default)]
pub struct Field {
    /// The address, for a static field.
    pub offset: u64,
    pub bytes: usize,
}

impl Field {
    pub fn of(self, object: u64, memory: &impl LiveMemory) -> Option<u64> {
        memory.number(object.wrapping_add(self.offset), self.bytes)
    }
}

#[derive(Default)]
pub struct Structs {
    /// By `Type::field`.
    pub(super) fields: FxHashMap<String, Field>,
    pub(super) sizes: FxHashMap<String, u64>,
}

fn bytes_of(type_name: &str) -> usize {
    match type_name {
        "u1" | "bool" => 1,
        "u2" | "unsigned short" | "int16_t" | "uint16_t" => 2,
        "int" | "u4" | "uint32_t" | "unsigned int" => 4,
        _ => 8,
    }
}

impl Structs {
    /// None until the library's constructors have filled the tables in.
    pub fn read(binary: &Binary, bias: u64, memory: &impl LiveMemory) -> Option<Self> {
        let variable =
            |name: &str| memory.pointer(binary.export(&format!("gHotSpotVM{name}"))?.wrapping_add(bias));
        let text = |entry: &[u8], place| {
            binary.bytes_at(entry.u64_at(place)?.wrapping_sub(bias), MAX_NAME_BYTES)?.string_at(0)
        };
        let entries = |table: &str| {
            let (start, stride) =
                (variable(&format!("{table}s"))?, variable(&format!("{table}EntryArrayStride"))?.min(256));
            Some(
                (0..MAX_ENTRIES)
                    .map_while(move |index| memory.bytes(start.wrapping_add(index * stride), stride)),
            )
        };
        let [owner, name, kind, is_static, offset, address] =
            ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"]
                .map(|part| variable(&format!("StructEntry{part}Offset")));
        let field = |entry: Vec<u8>| {
            let offset = entry.u64_at(if entry.u32_at(is_static?)? != 0 { address? } else { offset? })?;
            let bytes = text(&entry, kind?).map_or(8, |kind| bytes_of(&kind));
            Some((format!("{}::{}", text(&entry, owner?)?, text(&entry, name?)?), Field { offset, bytes }))
        };
        let (type_name, size) = (variable("TypeEntryTypeNameOffset")?, variable("TypeEntrySizeOffset")?);
        let sized = |entry: Vec<u8>| Some((text(&entry, type_name)?, entry.u64_at(size)?));
        Some(Self {
            fields: entries("Struct")?.map_while(field).collect(),
            sizes: entries("Type")?.map_while(sized).collect(),
        })
    }

    pub fn field(&self, name: &str) -> Option<Field> {
        self.fields.get(name).copied()
    }

    pub fn size(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied()
    }
}
