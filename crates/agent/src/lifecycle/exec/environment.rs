//! What the next program's environment needs, whatever a script has done to it.

use crate::ring::arena;
use crate::sys::{self, c_string, loader, memory, omissions, seccomp};
use core::ffi::{CStr, c_char};
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::null;
use taut_wire::control::{ARENA_VARIABLE, ASAN_FLAG};
use taut_wire::loss::Omission;

pub type Strings = *const *const c_char;

const PRELOAD: &CStr = c"LD_PRELOAD";
const ASAN: &CStr = c"ASAN_OPTIONS";
/// Each of these variables names a library to load, and some loaders stop the program if it is not there.
const TOOLS: [&CStr; 5] = [
    c"INTEL_JIT_PROFILER64",
    c"CUDA_INJECTION64_PATH",
    c"ROCP_TOOL_LIBRARIES",
    c"NVTX_INJECTION64_PATH",
    c"KOKKOS_TOOLS_LIBS",
];
/// A larger copy is mapped. After a `vfork`, the parent keeps that mapping.
const STACK_WORDS: usize = 1024;

/// A variable's new value: the parts, joined by colons. With no parts, the variable is unset.
#[derive(Clone, Copy)]
struct Change<'a> {
    name: &'static CStr,
    parts: [&'a [u8]; 2],
}

impl Change<'_> {
    fn is_removal(&self) -> bool {
        self.parts.iter().all(|part| part.is_empty())
    }

    /// `NAME=VALUE`, with its zero.
    fn bytes(&self) -> impl Iterator<Item = u8> {
        let [first, second] = self.parts;
        let colon: &[u8] = if first.is_empty() || second.is_empty() { b"" } else { b":" };
        [self.name.to_bytes(), b"=", first, colon, second, b"\0"].into_iter().flatten().copied()
    }
}

pub struct NextEnvironment<'a> {
    entries: &'a [Variable<'a>],
    given: Strings,
    changes: [Option<Change<'a>>; 2 + TOOLS.len()],
    filters: Option<*const c_char>,
}

/// An entry `NAME=VALUE` of an environment that lives for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Variable<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Variable<'a> {
    /// None if the variable has another name.
    fn value_of(self, name: &CStr) -> Option<&'a [u8]> {
        // SAFETY: only `NextEnvironment::of` makes variables, and its caller promises that they are strings.
        unsafe { c_string(self.0) }?.to_bytes().strip_prefix(name.to_bytes())?.strip_prefix(b"=")
    }
}

/// What comes before and after `item` in a list.
fn around<'a>(list: &'a [u8], item: &[u8]) -> Option<[&'a [u8]; 2]> {
    let mut start = 0usize;
    for present in list.split(|byte| b": ".contains(byte)) {
        let end = start + present.len();
        if present == item {
            return Some([list.get(..start.saturating_sub(1))?, list.get(end + 1..).unwrap_or_default()]);
        }
        start = end + 1;
    }
    None
}

impl<'a> NextEnvironment<'a> {
    /// # Safety
    /// `given` is null, or an array of strings that ends with null, and lives for `'a`.
    pub unsafe fn of(given: Strings) -> Self {
        // SAFETY: the caller's promise.
        let entries = unsafe {
            match given.is_null() {
                true => &[][..],
                false => core::slice::from_raw_parts(
                    given.cast(),
                    (0..).take_while(|&n| !given.add(n).read().is_null()).count(),
                ),
            }
        };
        let mut environment = Self { entries, given, changes: [None; _], filters: None };
        environment.plan();
        environment
    }

    fn get(&self, name: &CStr) -> Option<&'a [u8]> {
        self.entries.iter().find_map(|&entry| entry.value_of(name))
    }

    /// Without Taut's own variable the environment was cleared on purpose, and gains nothing.
    fn plan(&mut self) {
        let Some(agent) = loader::agent_path() else { return };
        let (address, preload) = (self.get(ARENA_VARIABLE), self.get(PRELOAD).unwrap_or_default());
        let (path, others) = (agent.to_bytes(), around(preload, agent.to_bytes()));
        self.filters = seccomp::variable().filter(|_| address.is_some() || others.is_some());
        if others.is_none() && !address.is_some_and(arena::has_address) {
            return;
        }
        let change = |name, parts| Some(Change { name, parts });
        // A new root can hide the file, and the loader would then complain on the program's standard error.
        if sys::is_inaccessible(agent) {
            omissions::note(Omission::AgentFileHidden);
            let is_tauts = |name| self.get(name).is_some_and(|tool| tool.starts_with(loader::agent_folder()));
            let [intel, cuda, rocm, nvtx, kokkos] =
                TOOLS.map(|name| change(name, [&[], &[]]).filter(|_| is_tauts(name)));
            self.changes =
                [others.and_then(|others| change(PRELOAD, others)), None, intel, cuda, rocm, nvtx, kokkos];
        } else {
            let (options, flag) = (self.get(ASAN).unwrap_or_default(), ASAN_FLAG.as_bytes());
            // The wrappers of an allocator must come before a preloaded allocator. The loader skips a second mention.
            let is_too_late = cfg!(feature = "heap") && others.is_none_or(|[before, _]| !before.is_empty());
            self.changes[0] = match is_too_late {
                true => change(PRELOAD, [path, preload]),
                false => change(PRELOAD, [preload, path]).filter(|_| others.is_none()),
            };
            self.changes[1] = change(ASAN, [options, flag]).filter(|_| around(options, flag).is_none());
        }
    }

    fn changes(&self) -> impl Iterator<Item = &Change<'a>> {
        self.changes.iter().flatten()
    }

    /// Calls `start` with the environment as it should be. It allocates nothing, so it is safe after a `vfork`.
    pub fn pass_to<T>(&self, start: impl FnOnce(Strings) -> T) -> T {
        if self.filters.is_none() && self.changes().next().is_none() {
            start(self.given)
        } else {
            self.pass_copy_to(start)
        }
    }

    #[inline(never)]
    fn pass_copy_to<T>(&self, start: impl FnOnce(Strings) -> T) -> T {
        let pointers = self.entries.len() + self.changes.len() + 2;
        let bytes = size_of::<usize>() * pointers
            + self.changes().map(|change| change.bytes().count()).sum::<usize>();
        let mut on_stack = MaybeUninit::<[usize; STACK_WORDS]>::uninit();
        let mapped = (bytes > size_of_val(&on_stack)).then(|| memory::map_zeroed(bytes));
        let Some(copy) = mapped.map_or(Some(on_stack.as_mut_ptr().cast()), |mapped| Some(mapped?.as_ptr()))
        else {
            return start(self.given);
        };
        let is_kept = |&entry: &Variable| {
            let mut names =
                self.changes().map(|change| change.name).chain(self.filters.map(|_| seccomp::VARIABLE));
            names.all(|name| entry.value_of(name).is_none())
        };
        let copy = copy.cast::<*const c_char>();
        // SAFETY: the copy has room for that many pointers, and then for the texts. A mapping is not used after the
        // call.
        unsafe {
            let mut text = copy.add(pointers).cast::<u8>();
            let added = self.changes().filter(|change| !change.is_removal()).map(|change| {
                let entry = text;
                for byte in change.bytes() {
                    text.write(byte);
                    text = text.add(1);
                }
                entry.cast_const().cast()
            });
            let entries = self
                .entries
                .iter()
                .copied()
                .filter(is_kept)
                .map(|entry| entry.0)
                .chain(added)
                .chain(self.filters);
            entries.chain([null()]).enumerate().for_each(|(index, entry)| copy.add(index).write(entry));
            let result = start(copy);
            if mapped.is_some() {
                memory::unmap(copy.cast(), bytes);
            }
            result
        }
    }

    /// Makes the changes to the process's own environment. `self` must have been made from that environment.
    pub fn make_own(self) {
        self.pass_to(|copy| {
            // SAFETY: the copy is an environment, and each value in it is followed by a zero. libc copies what it is
            // given, but for the text of the filters, which is static.
            unsafe {
                let changed = NextEnvironment { changes: [None; _], ..NextEnvironment::of(copy) };
                for name in self.changes().map(|change| change.name) {
                    match changed.get(name) {
                        Some(value) => libc::setenv(name.as_ptr(), value.as_ptr().cast(), 1),
                        None => libc::unsetenv(name.as_ptr()),
                    };
                }
                self.filters.map(|filters| libc::putenv(filters.cast_mut()));
            }
        });
    }
}
