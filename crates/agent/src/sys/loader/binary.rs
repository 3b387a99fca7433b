//! The binaries that are loaded in the process, and their imports.

use super::symbols::{HashTable, Symbol, Symbols};
use crate::arch::abi::relocation::{GLOBAL_DATA, JUMP_SLOT, POINTER};
use crate::sys::memory;
use crate::sys::text::c_string;
use core::ffi::{CStr, c_int, c_void};
use core::ops::{ControlFlow, Range};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Rela, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};
use taut_wire::arch::PAGE_BYTES;

/// The tag of a binary's table of strings, in its dynamic section.
const STRINGS: usize = 5;

/// A program or library that stays loaded for `'a`. [`find_binary`] ensures that by holding the loader's lock.
pub struct Binary<'a> {
    bias: usize,
    headers: &'a [Elf64_Phdr],
    path: &'a CStr,
}

/// The slot in which a binary keeps the address of a function from another binary.
pub struct Import<'a> {
    symbol: Symbol<'a>,
    slot: &'a AtomicUsize,
    /// The slot is one of the binary's own variables, and not in the loader's table.
    pub is_in_data: bool,
}

/// Visits the binaries until `visit` returns a value. `visit` may call this function, but no other of the loader.
pub fn find_binary<T>(mut visit: impl FnMut(&Binary) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Binary) -> ControlFlow<()>;
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a binary that stays loaded meanwhile, and the pointer given to it below.
        unsafe {
            let binary = Binary {
                bias: (*info).dlpi_addr as usize,
                headers: core::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into()),
                path: c_string((*info).dlpi_name).unwrap_or_default(),
            };
            (*visit.cast::<Visit>())(&binary).is_break().into()
        }
    }
    let mut found = None;
    let mut step: Visit = &mut |binary| {
        found = visit(binary);
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    // SAFETY: `callback` has the type that the loader calls, and `step` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut step).cast()) };
    found
}

unsafe extern "C" {
    static __ehdr_start: Elf64_Ehdr;
    static _end: u8;
}

impl<'a> Binary<'a> {
    pub fn agent() -> Self {
        let start = &raw const __ehdr_start;
        // SAFETY: the linker puts the agent's header at its address 0, and the program headers in the same segment.
        let headers = unsafe {
            let first = start.byte_add((*start).e_phoff as usize).cast();
            core::slice::from_raw_parts(first, (*start).e_phnum.into())
        };
        Self { bias: start.addr(), headers, path: c"" }
    }

    /// # Safety
    /// The headers describe parts of a binary that stays loaded for `'a`.
    #[cfg(feature = "heap")]
    pub(super) unsafe fn with_headers(bias: usize, headers: &'a [Elf64_Phdr]) -> Self {
        Self { bias, headers, path: c"" }
    }

    pub fn path(&self) -> &'a CStr {
        self.path
    }

    pub fn is_agent(&self) -> bool {
        is_agent(self.headers.as_ptr().addr())
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            start..start.wrapping_add(header.p_memsz as usize)
        })
    }

    pub fn range(&self) -> Range<usize> {
        self.segments(PT_LOAD).reduce(|first, next| first.start..next.end).unwrap_or(0..0)
    }

    /// The values that the dynamic section has for a tag.
    fn dynamic_values(&self, wanted: usize) -> impl Iterator<Item = usize> {
        // SAFETY: the section is mapped, and is pairs of a tag and a value.
        let entries = |section: Range<usize>| unsafe {
            core::slice::from_raw_parts(section.start as *const [usize; 2], section.len() / 16)
        };
        let all = self.segments(PT_DYNAMIC).next().map(entries).unwrap_or_default();
        all.iter()
            .take_while(|[tag, _]| *tag != 0)
            .filter(move |[tag, _]| *tag == wanted)
            .map(|[_, value]| *value)
    }

    fn dynamic(&self, tag: usize) -> Option<usize> {
        self.dynamic_values(tag).next()
    }

    /// Whether the binary names this library as a dependency.
    pub fn needs(&self, library: &CStr) -> bool {
        const NEEDED: usize = 1;
        self.dynamic_address(STRINGS).is_some_and(|strings| {
            // SAFETY: the value is the place of a name in the table of strings.
            self.dynamic_values(NEEDED)
                .any(|name| unsafe { c_string((strings + name) as *const _) } == Some(library))
        })
    }

    /// glibc adds the bias to most addresses in the dynamic section, and musl to none.
    fn dynamic_address(&self, tag: usize) -> Option<usize> {
        self.dynamic(tag).map(|address| if address < self.bias { address + self.bias } else { address })
    }

    pub fn symbols(&self) -> Option<Symbols<'a>> {
        const HASH: usize = 4;
        const SYMBOLS: usize = 6;
        const GNU_HASH: usize = 0x6fff_fef5;
        const VERSIONS: usize = 0x6fff_fff0;
        let (entries, strings) = (self.dynamic_address(SYMBOLS)?, self.dynamic_address(STRINGS)?);
        let gnu = self.dynamic_address(GNU_HASH).map(HashTable::Gnu);
        let table = gnu.or_else(|| self.dynamic_address(HASH).map(HashTable::SystemV));
        // SAFETY: the addresses are from its dynamic section.
        Some(unsafe { Symbols::new(self.bias, entries, strings, table, self.dynamic_address(VERSIONS)) })
    }

    pub fn imports(&self) -> impl Iterator<Item = Import<'a>> {
        const FOR_CALLS: (usize, usize) = (23, 2);
        const FOR_DATA: (usize, usize) = (7, 8);
        /// The tag of the number of relative relocations, which come first in the data table and name no symbol.
        const RELATIVE_COUNT: usize = 0x6fff_fff9;
        // Each pair is the tags of a table's address and size.
        let table = |(address, bytes): (usize, usize)| -> Option<&[Elf64_Rela]> {
            let count = self.dynamic(bytes)? / size_of::<Elf64_Rela>();
            // SAFETY: the loader has used this table, which stays mapped.
            Some(unsafe { core::slice::from_raw_parts(self.dynamic_address(address)? as *const _, count) })
        };
        let for_data = table(FOR_DATA).and_then(|all| all.get(self.dynamic(RELATIVE_COUNT).unwrap_or(0)..));
        let (symbols, bias) = (self.symbols(), self.bias);
        let import = move |relocation: &Elf64_Rela| {
            let slot = bias.wrapping_add(relocation.r_offset as usize) as *const AtomicUsize;
            let (kind, index) = (relocation.r_info as u32, (relocation.r_info >> 32) as usize);
            let is_address = matches!(kind, POINTER | GLOBAL_DATA | JUMP_SLOT);
            (is_address && relocation.r_addend == 0 && slot.is_aligned()).then_some(())?;
            // SAFETY: a relocation names an entry of the symbol table, and a word of its binary.
            unsafe { Some(Import { symbol: symbols?.at(index), slot: &*slot, is_in_data: kind == POINTER }) }
        };
        [table(FOR_CALLS), for_data].into_iter().flatten().flatten().filter_map(import)
    }

    /// Runs `write` unless the system forbids writing to these bytes, which lie in one segment.
    pub fn while_writable(&self, bytes: Range<usize>, write: impl FnOnce()) {
        let pages = bytes.start & !(PAGE_BYTES - 1)..bytes.end.next_multiple_of(PAGE_BYTES);
        let loads = self.headers.iter().filter(|header| header.p_type == PT_LOAD).zip(self.segments(PT_LOAD));
        let Some((segment, _)) =
            { loads }.find(|(_, range)| range.contains(&bytes.start) && bytes.end <= range.end)
        else {
            return;
        };
        // The loader protects whole pages only.
        let is_relro =
            self.segments(PT_GNU_RELRO).any(|part| part.start < pages.end && pages.end <= part.end);
        if segment.p_flags & libc::PF_W != 0 && !is_relro {
            return write();
        }
        let usual = libc::PROT_READ | if segment.p_flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
        // SAFETY: the pages lose no access, and end as they were.
        unsafe {
            if memory::protect(pages.clone(), usual | libc::PROT_WRITE) {
                write();
                memory::protect(pages, usual);
            }
        }
    }

    /// Redirects the binary's calls through `import` to `function`.
    ///
    /// # Safety
    /// The import is this binary's, and `function` can stand in for it.
    pub unsafe fn rebind(&self, import: &Import, function: usize) {
        let slot = import.slot.as_ptr().addr();
        self.while_writable(slot..slot + size_of::<usize>(), || import.slot.store(function, Relaxed));
    }
}

impl<'a> Import<'a> {
    pub fn symbol(&self) -> &'a CStr {
        self.symbol.name()
    }

    pub fn starts_with_any(&self, starts: &[&[u8]]) -> bool {
        self.symbol.starts_with_any(starts)
    }

    pub fn is_weak(&self) -> bool {
        self.symbol.entry.st_info >> 4 == 2
    }

    /// The address in the slot. With lazy binding, that lies in the importing binary until the first call.
    pub fn target(&self) -> usize {
        self.slot.load(Relaxed)
    }
}

pub fn is_agent(address: usize) -> bool {
    ((&raw const __ehdr_start).addr()..(&raw const _end).addr()).contains(&address)
}
