//! Function names from ELF symbol tables.

use crate::Bytes;
use crate::binary::Binary;
use crate::demangle::demangle_in;
use object::LittleEndian;
use object::elf::{self, Sym64};
use std::ffi::CStr;
use std::io::Read;

/// The sections of the symbols and of their names: the whole table, and that of the exports.
const TABLES: [(&str, &str); 2] = [(".symtab", ".strtab"), (".dynsym", ".dynstr")];
const MAX_MINI_DEBUG_BYTES: u64 = 256 << 20;

struct Entry {
    start: u64,
    /// Zero for code written in assembly that states no size.
    size: u32,
    name_offset: u32,
    is_resolver: bool,
}

pub struct FunctionSymbol<'a> {
    pub start: u64,
    pub size: u64,
    pub symbol: &'a [u8],
    /// It is an indirect function's, and returns the address of the real one.
    pub is_resolver: bool,
}

#[derive(Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    names: Option<Bytes>,
    /// As [`demangle_in`] takes it.
    module: String,
}

pub struct Symbol {
    pub start: u64,
    pub name: String,
}

impl Binary {
    /// The address of a function or a variable that it exports.
    pub fn export(&self, name: &str) -> Option<u64> {
        self.defined_in(TABLES[1], name)
    }

    /// As [`Self::export`], also for one that it keeps to itself.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        self.export(name).or_else(|| self.defined_in(TABLES[0], name))
    }

    fn defined_in(&self, (symbols, names): (&str, &str), name: &str) -> Option<u64> {
        let (symbols, names) = (self.section_bytes(symbols)?, self.section_bytes(names)?);
        let is_it = |symbol: &&Sym64<LittleEndian>| {
            let own = names
                .get(symbol.st_name.get(LittleEndian) as usize..)
                .and_then(|own| own.strip_prefix(name.as_bytes()));
            own.is_some_and(|rest| rest.first() == Some(&0))
                && symbol.st_shndx.get(LittleEndian) != elf::SHN_UNDEF
        };
        let symbols: &[Sym64<LittleEndian>] = object::pod::slice_from_all_bytes(&symbols).ok()?;
        Some(symbols.iter().find(is_it)?.st_value.get(LittleEndian))
    }

    /// MiniDebugInfo: an ELF file, compressed with xz, that has the symbols which the binary does not export.
    fn mini_debug_info(&self) -> Option<Self> {
        let (packed, mut bytes) = (self.section_bytes(".gnu_debugdata")?, Vec::new());
        let reader =
            lzma_rust2::XzReader::new_mem_limit(&*packed, false, (MAX_MINI_DEBUG_BYTES >> 10) as u32);
        reader.take(MAX_MINI_DEBUG_BYTES).read_to_end(&mut bytes).ok()?;
        Self::from_bytes(&self.path, bytes).ok()
    }
}

impl SymbolTable {
    pub fn read(binary: &Binary) -> Self {
        Self::read_for(binary, binary)
    }

    /// The symbols in `source`, which is `binary` or its debug file.
    pub(crate) fn read_for(source: &Binary, binary: &Binary) -> Self {
        let [full, exported] = TABLES;
        let with_unexported = || {
            let unexported = source.mini_debug_info().and_then(|mini| Self::read_table(&mini, full));
            [Self::read_table(source, exported), unexported].into_iter().flatten().reduce(Self::joined)
        };
        let table = Self::read_table(source, full).or_else(with_unexported);
        Self { module: binary.stem().into(), ..table.unwrap_or_default() }
    }

    fn joined(mut self, other: Self) -> Self {
        let names = [&self.names, &other.names].map(|names| names.as_deref().unwrap_or_default());
        let shift = names[0].len() as u32;
        self.names = Some(Bytes::new(names.concat().into(), gimli::LittleEndian));
        let moved = |entry: Entry| Entry { name_offset: entry.name_offset.saturating_add(shift), ..entry };
        self.entries.extend(other.entries.into_iter().map(moved));
        self.entries.sort_unstable_by_key(|entry| entry.start);
        self
    }

    /// The name that a symbol of this table has in the source.
    fn demangle(&self, symbol: &str) -> String {
        // Julia puts a wrapper with this prefix beside its functions.
        let has_julia = || self.names.as_deref().unwrap_or_default().windows(6).any(|name| name == b"jfptr_");
        let julia =
            crate::demangle::demangle_julia(symbol).filter(|_| symbol.starts_with("japi") || has_julia());
        julia.unwrap_or_else(|| demangle_in(symbol, &self.module))
    }

    fn read_table(binary: &Binary, (symbols, names): (&str, &str)) -> Option<Self> {
        let (symbols, names) = (binary.section_bytes(symbols)?, binary.section_bytes(names)?);
        let symbols: &[Sym64<LittleEndian>] = object::pod::slice_from_all_bytes(&symbols).ok()?;
        let functions = symbols.iter().filter(|symbol| {
            [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type())
                && symbol.st_shndx.get(LittleEndian) != elf::SHN_UNDEF
        });
        let entry = |symbol: &Sym64<LittleEndian>| Entry {
            start: symbol.st_value.get(LittleEndian),
            size: symbol.st_size.get(LittleEndian).try_into().unwrap_or(u32::MAX),
            name_offset: symbol.st_name.get(LittleEndian),
            is_resolver: symbol.st_type() == elf::STT_GNU_IFUNC,
        };
        let mut entries: Vec<_> = functions.map(entry).collect();
        entries.sort_unstable_by_key(|entry| entry.start);
        Some(Self { entries, names: Some(names), module: String::new() })
    }

    fn name(&self, entry: &Entry) -> Option<&[u8]> {
        Some(
            CStr::from_bytes_until_nul(self.names.as_ref()?.get(entry.name_offset as usize..)?)
                .ok()?
                .to_bytes(),
        )
    }

    pub fn functions(&self) -> impl Iterator<Item = FunctionSymbol<'_>> {
        self.entries.iter().filter_map(|entry| {
            let Entry { start, size, is_resolver, .. } = *entry;
            Some(FunctionSymbol { start, size: size.into(), symbol: self.name(entry)?, is_resolver })
        })
    }

    /// The function that holds `address`. In a stripped library the nearest symbol is usually another
    /// function's, so only a symbol's stated size counts, or else `known_start` from the unwind table.
    pub fn lookup(&self, address: u64, known_start: Option<u64>) -> Option<Symbol> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let start = before.last()?.start;
        let aliases = before.iter().rev().take_while(|entry| entry.start == start);
        let holding =
            aliases.filter(|entry| address - start < entry.size.into() || known_start == Some(start));
        // Of `__libc_malloc` and `malloc`, users know the second.
        let plainness = |name: &&[u8]| (name.iter().take_while(|&&byte| byte == b'_').count(), name.len());
        let name = holding
            .filter_map(|entry| self.name(entry))
            .min_by(|a, b| (plainness(a), a).cmp(&(plainness(b), b)))?;
        Some(Symbol { start, name: self.demangle(&String::from_utf8_lossy(name)) })
    }

    /// A name for any address. Code without a symbol goes by its module and its function's start.
    pub fn name_or_place(
        &self,
        binary: &Binary,
        address: u64,
        known_start: Option<u64>,
    ) -> Result<String, String> {
        self.lookup(address, known_start).map(|symbol| symbol.name).ok_or_else(|| {
            let module = binary.path.file_name().unwrap_or_default().display();
            match binary.is_in_linkage_table(address) {
                true => format!("{module}[plt]"),
                false => format!("{module}+{:#x}", known_start.unwrap_or(address)),
            }
        })
    }
}
