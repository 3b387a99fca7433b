//! The binaries in the process, and the functions that the agent's wrappers hide.
//!
//! `RTLD_NEXT` finds only what is in the global scope. Python loads its extensions, and with them MPI, NCCL
//! and OpenMP, each in a scope of its own.

use crate::system::{self, Text};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::{ControlFlow, Range};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};
use taut_wire::control::PAGE_BYTES;
use taut_wire::probe::PATH_BYTES;

/// Valid while the loader's list is held, that is, inside [`find_binary`].
pub struct Binary<'a> {
    bias: usize,
    headers: &'a [Elf64_Phdr],
    path: &'a CStr,
}

/// Where a binary keeps the address of a function of another.
pub struct Import<'a> {
    entry: &'a Elf64_Sym,
    strings: usize,
    slot: &'a AtomicUsize,
}

/// A place to look up symbols. It keeps its library loaded.
#[derive(Clone, Copy)]
pub struct Scope(*mut c_void);

/// `visit` must not call the loader.
pub fn find_binary<T>(mut visit: impl FnMut(&Binary) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Binary) -> ControlFlow<()>;
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a binary that stays loaded meanwhile, and the pointer given to it below.
        unsafe {
            let binary = Binary {
                bias: (*info).dlpi_addr as usize,
                headers: core::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into()),
                path: system::c_string((*info).dlpi_name).unwrap_or_default(),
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

impl<'a> Binary<'a> {
    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            start..start.wrapping_add(header.p_memsz as usize)
        })
    }

    pub fn range(&self) -> Range<usize> {
        self.segments(PT_LOAD).reduce(|first, next| first.start..next.end).unwrap_or(0..0)
    }

    fn dynamic(&self, wanted: usize) -> Option<usize> {
        let section = self.segments(PT_DYNAMIC).next()?;
        // SAFETY: the section is mapped, and is pairs of a tag and a value.
        let entries: &[[usize; 2]] =
            unsafe { core::slice::from_raw_parts(section.start as *const _, section.len() / 16) };
        entries
            .iter()
            .take_while(|[tag, _]| *tag != 0)
            .find(|[tag, _]| *tag == wanted)
            .map(|[_, value]| *value)
    }

    /// glibc adds the bias to most of these in place, and musl to none.
    fn dynamic_address(&self, tag: usize) -> Option<usize> {
        self.dynamic(tag).map(|address| if address < self.bias { address + self.bias } else { address })
    }

    pub fn imports(&self) -> impl Iterator<Item = Import<'a>> {
        const STRINGS: usize = 5;
        const SYMBOLS: usize = 6;
        /// The tags of the address and the size of each table of relocations.
        const TABLES: [(usize, usize); 2] = [(23, 2), (7, 8)];
        const GLOBAL_DATA_OR_JUMP_SLOT: [u32; 2] = [6, 7];
        let names = self.dynamic_address(STRINGS).zip(self.dynamic_address(SYMBOLS));
        let table = |(address, bytes): (usize, usize)| -> Option<&[Elf64_Rela]> {
            let count = self.dynamic(bytes)? / size_of::<Elf64_Rela>();
            // SAFETY: the loader has used this table, which stays mapped.
            Some(unsafe { core::slice::from_raw_parts(self.dynamic_address(address)? as *const _, count) })
        };
        let import = move |relocation: &Elf64_Rela| {
            let (strings, symbols) =
                names.filter(|_| GLOBAL_DATA_OR_JUMP_SLOT.contains(&(relocation.r_info as u32)))?;
            // SAFETY: a relocation names an entry of the symbol table, and an aligned word of its binary.
            unsafe {
                let entry = &*(symbols as *const Elf64_Sym).add((relocation.r_info >> 32) as usize);
                Some(Import {
                    entry,
                    strings,
                    slot: &*(self.bias.wrapping_add(relocation.r_offset as usize) as *const AtomicUsize),
                })
            }
        };
        TABLES.into_iter().filter_map(table).flatten().filter_map(import)
    }

    /// Makes its calls go to `function`.
    ///
    /// # Safety
    /// The import is this binary's, and `function` can stand in for it.
    pub unsafe fn rebind(&self, import: &Import, function: usize) {
        let page = import.slot.as_ptr() as usize & !(PAGE_BYTES - 1);
        let pages = page..page + PAGE_BYTES;
        // The loader protects whole pages only.
        let is_protected =
            self.segments(PT_GNU_RELRO).any(|part| part.start < pages.end && pages.end <= part.end);
        // SAFETY: the page stays readable, and ends as it was.
        unsafe {
            if !is_protected {
                import.slot.store(function, Relaxed);
            } else if system::protect(pages.clone(), libc::PROT_READ | libc::PROT_WRITE) {
                import.slot.store(function, Relaxed);
                system::protect(pages, libc::PROT_READ);
            }
        }
    }
}

impl<'a> Import<'a> {
    pub fn symbol(&self) -> &'a CStr {
        // SAFETY: a symbol's name lies in its binary's table of strings.
        unsafe { CStr::from_ptr((self.strings as *const c_char).add(self.entry.st_name as usize)) }
    }

    pub fn is_weak(&self) -> bool {
        self.entry.st_info >> 4 == 2
    }

    /// Before its first call it may lead back into its own binary.
    pub fn target(&self) -> usize {
        self.slot.load(Relaxed)
    }
}

pub fn is_agent(address: usize) -> bool {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _end: u8;
    }
    ((&raw const __ehdr_start).addr()..(&raw const _end).addr()).contains(&address)
}

impl Scope {
    /// What comes after the agent in the global scope.
    pub const NEXT: Self = Self(libc::RTLD_NEXT);
    pub const GLOBAL: Self = Self(libc::RTLD_DEFAULT);

    /// Of the first library that `is_wanted`: it, and all that it depends on.
    pub fn of(mut is_wanted: impl FnMut(&Binary) -> bool) -> Option<Option<Self>> {
        let path = find_binary(|binary| {
            is_wanted(binary).then(|| Text::<PATH_BYTES>::of(&[binary.path.to_bytes()]))
        })?;
        // SAFETY: the path is a string, and nothing is loaded. A failure is cleared, or the program would see it.
        let handle = system::keeping_errno(|| unsafe {
            let is_library = path.as_bytes().contains(&b'/');
            let handle = is_library
                .then(|| libc::dlopen(path.as_c_str().as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
            libc::dlerror();
            handle
        });
        Some(handle.filter(|handle| !handle.is_null()).map(Self))
    }

    /// The global scope if it has the symbol, and else the first library whose own scope does.
    pub fn with(symbol: &CStr) -> Option<Self> {
        if Self::NEXT.find(symbol).is_some() {
            return Some(Self::NEXT);
        }
        let nth = |mut left: usize| Self::of(|_| left.checked_sub(1).map(|fewer| left = fewer).is_none());
        (0..).map_while(nth).flatten().find(|scope| scope.find(symbol).is_some() || scope.close())
    }

    pub fn library(self) -> taut_vendors::Library {
        // SAFETY: a scope that has been handed out is never closed.
        unsafe { taut_vendors::Library::from_handle(self.0) }
    }

    fn close(self) -> bool {
        // SAFETY: `of` opened it, and whoever loaded the library still holds it.
        unsafe { libc::dlclose(self.0) };
        false
    }

    /// Never one of the agent's own.
    pub fn find(self, symbol: &CStr) -> Option<usize> {
        // SAFETY: the handle is one that `dlsym` takes, and only the address is taken.
        system::keeping_errno(|| unsafe { system::function::<usize>(self.0, symbol) })
            .filter(|&at| !is_agent(at))
    }
}

/// The address of a hidden function, once it has been found.
pub struct Real(AtomicUsize);

impl Real {
    #[cfg(feature = "on-request")]
    pub const fn unknown() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline(always)]
    pub fn get_or(&self, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
        #[cold]
        fn first_time(real: &Real, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
            find().inspect(|&address| real.0.store(address, Relaxed))
        }
        match self.0.load(Relaxed) {
            0 => first_time(self, find),
            address => Some(address),
        }
    }
}
