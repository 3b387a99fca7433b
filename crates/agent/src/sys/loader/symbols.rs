//! A loaded binary's dynamic symbols, read through its hash table.
//!
//! `dlsym` cannot do this job: a failure allocates, takes a microsecond, and replaces the program's `dlerror`.

use core::ffi::{CStr, c_char};
use core::marker::PhantomData;
use core::ops::Range;
use libc::Elf64_Sym;

/// Flipping this bit of a hash in a GNU table makes glibc's and musl's loaders pass over the symbol.
const HIDDEN: u32 = 1 << 31;
/// Set in the last hash of a bucket, in place of that hash's own lowest bit.
const LAST: u32 = 1;

#[derive(Clone, Copy)]
pub struct SymbolName<'a> {
    text: &'a CStr,
    hash: u32,
}

impl<'a> SymbolName<'a> {
    pub fn new(text: &'a CStr) -> Self {
        let step = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
        Self { text, hash: text.to_bytes().iter().fold(5381, step) }
    }

    fn system_v_hash(&self) -> u32 {
        self.text.to_bytes().iter().fold(0u32, |hash, &byte| {
            let hash = (hash << 4).wrapping_add(byte.into());
            (hash ^ hash >> 24 & 0xf0) & 0x0fff_ffff
        })
    }
}

/// The address of a binary's hash table.
#[derive(Clone, Copy)]
pub enum HashTable {
    Gnu(usize),
    SystemV(usize),
}

/// The symbol table of a binary that stays loaded for `'a`.
#[derive(Clone, Copy)]
pub struct Symbols<'a> {
    bias: usize,
    entries: *const Elf64_Sym,
    strings: *const c_char,
    table: Option<HashTable>,
    /// The version of each entry, or null.
    versions: *const u16,
    binary: PhantomData<&'a Elf64_Sym>,
}

/// An entry of a table of [`Symbols`].
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub entry: &'a Elf64_Sym,
    name: *const c_char,
}

pub struct Definition {
    pub bytes: Range<usize>,
    /// The bytes are code that chooses the function, which only the loader may run.
    pub is_indirect: bool,
}

/// A symbol with the place of its hash in a GNU table.
pub struct Hashed<'a> {
    symbol: Symbol<'a>,
    hash: *mut u32,
}

/// The parts of a GNU hash table.
struct Gnu<'a> {
    /// For each bucket, the index of its first symbol, or 0.
    buckets: &'a [u32],
    /// The symbols before this index have no hash.
    first: usize,
    hashes: *mut u32,
}

impl<'a> Symbol<'a> {
    pub fn name(&self) -> &'a CStr {
        // SAFETY: a symbol's name lies in its binary's table of strings.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// Reads the name only up to the first difference, since most names are long and differ early.
    pub fn starts_with_any(&self, starts: &[&[u8]]) -> bool {
        // SAFETY: the name ends in a zero, which no start holds, so the comparison stops there.
        let is_at = |(place, &byte): (usize, &u8)| unsafe { self.name.add(place).read() } as u8 == byte;
        starts.iter().any(|start| start.iter().enumerate().all(is_at))
    }

    fn is_definition_of(&self, name: &CStr) -> bool {
        self.entry.st_shndx != 0 && self.name() == name
    }
}

impl Hashed<'_> {
    #[cfg(feature = "heap")]
    pub fn name(&self) -> &CStr {
        self.symbol.name()
    }

    pub fn starts_with_any(&self, starts: &[&[u8]]) -> bool {
        self.symbol.starts_with_any(starts)
    }

    fn hash(&self) -> u32 {
        // SAFETY: it lies in the table.
        unsafe { self.hash.read() }
    }

    /// # Safety
    /// The table is writable.
    pub unsafe fn hide(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.hash.write(self.hash() ^ HIDDEN) }
    }
}

impl<'a> Symbols<'a> {
    /// # Safety
    /// The addresses are those that a binary's dynamic section gives, and the binary stays loaded for `'a`.
    pub unsafe fn new(
        bias: usize,
        entries: usize,
        strings: usize,
        table: Option<HashTable>,
        versions: Option<usize>,
    ) -> Self {
        let versions = versions.unwrap_or(0) as *const _;
        Self {
            bias,
            entries: entries as *const _,
            strings: strings as *const _,
            table,
            versions,
            binary: PhantomData,
        }
    }

    /// # Safety
    /// The index is from one of the binary's own tables.
    pub unsafe fn at(&self, index: usize) -> Symbol<'a> {
        // SAFETY: the caller's promise.
        let entry = unsafe { &*self.entries.add(index) };
        Symbol { entry, name: self.strings.wrapping_add(entry.st_name as usize) }
    }

    fn gnu(&self) -> Option<Gnu<'_>> {
        let Some(HashTable::Gnu(address)) = self.table else { return None };
        // SAFETY: the table is four numbers, a Bloom filter of 64-bit words, the buckets and the hashes.
        unsafe {
            let [buckets, first, filter_words, _] =
                (address as *const [u32; 4]).read().map(|word| word as usize);
            let start = (address as *mut u32).add(4 + 2 * filter_words);
            Some(Gnu {
                buckets: core::slice::from_raw_parts(start, buckets),
                first,
                hashes: start.add(buckets),
            })
        }
    }

    /// # Safety
    /// The index is that of a symbol in this table.
    unsafe fn hashed_at(&self, gnu: &Gnu, index: usize) -> Hashed<'a> {
        // SAFETY: the caller's promise.
        let symbol = unsafe { self.at(index) };
        Hashed { symbol, hash: gnu.hashes.wrapping_add(index.wrapping_sub(gnu.first)) }
    }

    /// Searches the bucket of `hash` for a symbol that has the stored hash `held` and `matches`. Returns its index.
    fn find_gnu(&self, gnu: &Gnu, hash: u32, held: u32, matches: impl Fn(Symbol) -> bool) -> Option<usize> {
        let bucket = hash.checked_rem(gnu.buckets.len() as u32)?;
        let mut index = *gnu.buckets.get(bucket as usize).filter(|&&index| index != 0)? as usize;
        loop {
            // SAFETY: a bucket's symbols follow each other up to the one that is marked as the last.
            let found = unsafe { gnu.hashes.add(index.wrapping_sub(gnu.first)).read() };
            // SAFETY: as above.
            if found | LAST == held | LAST && matches(unsafe { self.at(index) }) {
                return Some(index);
            }
            (found & LAST == 0).then_some(())?;
            index += 1;
        }
    }

    fn defines_by_system_v(&self, name: SymbolName) -> bool {
        self.find_system_v(name, |symbol| symbol.is_definition_of(name.text)).is_some()
    }

    fn find_system_v(&self, name: SymbolName, matches: impl Fn(Symbol) -> bool) -> Option<usize> {
        let Some(HashTable::SystemV(address)) = self.table else { return None };
        // SAFETY: the table is two counts, the buckets, and for each symbol the next in its bucket.
        unsafe {
            let word = |place: u32| (address as *const u32).add(place as usize).read();
            let first = name.system_v_hash().checked_rem(word(0)).map(|bucket| word(2 + bucket));
            core::iter::successors(first, |index| Some(word(2 + word(0) + index)))
                .take_while(|&index| index != 0)
                .map(|index| index as usize)
                .find(|&index| matches(self.at(index)))
        }
    }

    /// The current version of a symbol that the binary defines.
    pub fn definition(&self, name: SymbolName) -> Option<Definition> {
        self.versioned_definition(name, false)
    }

    /// As [`Self::definition`], or else an old version. glibc's debugging allocator has only those.
    #[cfg(feature = "heap")]
    pub fn any_definition(&self, name: SymbolName) -> Option<Definition> {
        self.definition(name).or_else(|| self.versioned_definition(name, true))
    }

    fn versioned_definition(&self, name: SymbolName, may_be_old: bool) -> Option<Definition> {
        const OLD_VERSION: u16 = 0x8000;
        const INDIRECT_FUNCTION: u8 = 10;
        let matches = |symbol: Symbol| {
            let index =
                (core::ptr::from_ref(symbol.entry).addr() - self.entries.addr()) / size_of::<Elf64_Sym>();
            // SAFETY: the table of versions has an entry for each symbol.
            symbol.is_definition_of(name.text)
                && (may_be_old
                    || self.versions.is_null()
                    || unsafe { self.versions.add(index).read() } & OLD_VERSION == 0)
        };
        let index = match self.gnu() {
            Some(gnu) => {
                self.may_have(name.hash).then(|| self.find_gnu(&gnu, name.hash, name.hash, matches))?
            }
            None => self.find_system_v(name, matches),
        }?;
        // SAFETY: the index is from the table.
        let entry = unsafe { self.at(index) }.entry;
        let start = self.bias.wrapping_add(entry.st_value as usize);
        let is_indirect = entry.st_info & 15 == INDIRECT_FUNCTION;
        Some(Definition { bytes: start..start.wrapping_add(entry.st_size as usize), is_indirect })
    }

    pub fn defines(&self, name: SymbolName) -> bool {
        let matches = |symbol: Symbol| symbol.is_definition_of(name.text);
        let by_gnu = self.gnu().map(|gnu| self.find_gnu(&gnu, name.hash, name.hash, matches).is_some());
        by_gnu.unwrap_or_else(|| self.defines_by_system_v(name))
    }

    /// As [`Self::defines`], but it seldom reads the name, so a process that starts can afford it for every export.
    pub fn defines_same(&self, other: &Hashed) -> bool {
        let Some(gnu) = self.gnu() else {
            return self.defines_by_system_v(SymbolName::new(other.symbol.name()));
        };
        let matches = |symbol: Symbol| symbol.is_definition_of(other.symbol.name());
        let has = |hash| self.may_have(hash) && self.find_gnu(&gnu, hash, hash, matches).is_some();
        has(other.hash() & !LAST) || has(other.hash() | LAST)
    }

    /// False if the table's Bloom filter rules the hash out.
    fn may_have(&self, hash: u32) -> bool {
        let Some(HashTable::Gnu(address)) = self.table else { return true };
        // SAFETY: the filter follows four numbers, and its length is a power of two.
        unsafe {
            let [.., words, shift] = (address as *const [u32; 4]).read();
            let word = (address as *const u64).add(2 + ((hash / 64) & words.wrapping_sub(1)) as usize).read();
            (word >> (hash % 64)) & (word >> (hash.wrapping_shr(shift) % 64)) & 1 != 0
        }
    }

    /// The address of a symbol that [`Hashed::hide`] has hidden.
    pub fn hidden(&self, name: SymbolName) -> Option<usize> {
        let matches = |symbol: Symbol| symbol.is_definition_of(name.text);
        let index = self.find_gnu(&self.gnu()?, name.hash, name.hash ^ HIDDEN, matches)?;
        // SAFETY: the index is from the table.
        Some(self.bias.wrapping_add(unsafe { self.at(index) }.entry.st_value as usize))
    }

    /// The indices of the symbols in the GNU hash table.
    fn indices(&self, gnu: &Gnu) -> Range<usize> {
        let last_bucket = gnu.buckets.iter().rfind(|&&index| index != 0).map(|&index| index as usize);
        // SAFETY: a bucket's symbols follow each other up to the one that is marked as the last.
        let is_last = |&index: &usize| unsafe { self.hashed_at(gnu, index) }.hash() & LAST != 0;
        gnu.first..last_bucket.and_then(|start| (start..).find(is_last)).map_or(gnu.first, |last| last + 1)
    }

    /// Every symbol in the GNU hash table.
    pub fn hashed(&self) -> impl Iterator<Item = Hashed<'a>> {
        // SAFETY: the indices are the table's.
        self.gnu()
            .into_iter()
            .flat_map(move |gnu| self.indices(&gnu).map(move |index| unsafe { self.hashed_at(&gnu, index) }))
    }

    /// The memory that [`Hashed::hide`] writes to.
    pub fn hashes(&self) -> Range<usize> {
        let bytes = |gnu: Gnu| gnu.hashes.addr()..gnu.hashes.wrapping_add(self.indices(&gnu).len()).addr();
        self.gnu().map_or(0..0, bytes)
    }
}
