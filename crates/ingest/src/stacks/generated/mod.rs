//! Code that has no file: what a compiler has generated at run time, and code that was moved to huge pages.
//!
//! Nothing is read until a stack passes through such code, and from then on once in each round.

mod blocks;
mod files;
mod locations;
mod moved;
mod unnamed;

pub use locations::GeneratedLocations;

use super::live::{NameFile, ProcessMemory};
use super::module::{GENERATED, Module, ModuleLoader, Role, is_jitdump};
use super::region::Region;
use crate::time::{MILLISECOND, SECOND};
use blocks::{Block, Blocks, MAX_BLOCKS};
use files::FollowedFile;
use moved::MovedCode;
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell, RefMut};
use std::path::Path;
use std::rc::Rc;
use taut_recording::{Interner, LocationId};
use taut_symbols::jit::hotspot::Jvm;
use taut_symbols::jit::{Function, GdbInterface, JitDump, Origin, PerfMap};
use taut_symbols::{Registers, StackMemory, Step};
use unnamed::Unnamed;

/// How often a process is searched for a compiler that it has loaded or started since.
const SEARCH_GAP_NS: u64 = 20 * MILLISECOND;
/// Generated code runs only once a virtual machine has started, so one that fails this often is of another kind.
const JVM_ATTEMPTS: u32 = 50;
const MAX_DUMPS: usize = 16;
/// For each of a process's caches.
const MAX_CACHED: usize = 1 << 16;
const MAX_ANCESTORS: usize = 16;

/// What a search for names may use.
pub struct Search<'a> {
    pub process: ProcessMemory<'a>,
    /// That of the sample, and that of the round.
    pub time: u64,
    pub now: u64,
    pub regions: &'a [Region],
    pub loader: &'a mut dyn ModuleLoader,
    pub locations: &'a mut GeneratedLocations,
}

pub enum Found {
    Binary(Region),
    Frame(FoundFrame),
}

pub struct FoundFrame {
    pub location: LocationId,
    pub role: Role,
    pub is_interpreter: bool,
    pub start: Option<u64>,
    pub step: Step,
}

#[derive(Clone, Default)]
pub struct GeneratedCode {
    own: OnceCell<Rc<RefCell<Names>>>,
    /// A fork runs code that only the files of its ancestors name. Each comes with the time of the fork, the nearest first.
    inherited: Vec<(u64, Rc<RefCell<Names>>)>,
}

#[derive(Default)]
struct Names {
    pid: u32,
    blocks: Blocks,
    perf_map: OnceCell<Option<FollowedFile>>,
    dumps: FxHashMap<Box<Path>, FollowedFile>,
    /// By the address of the list.
    gdb_interfaces: FxHashMap<u64, GdbInterface>,
    jvm: Option<Jvm>,
    jvm_attempts: u32,
    unnamed: Unnamed,
    /// What was found at each address, and for which fork, while the blocks stay as they are.
    functions: FxHashMap<(u64, Option<u64>), (LocationId, Origin)>,
    moved: MovedCode,
    read_at: u64,
    searched_at: u64,
}

impl GeneratedCode {
    fn own(&self, pid: u32) -> RefMut<'_, Names> {
        self.own.get_or_init(|| Rc::new(RefCell::new(Names { pid, ..Names::default() }))).borrow_mut()
    }

    pub fn forked(&self, time: u64) -> Self {
        let parent = self.own.get().inspect(|names| names.borrow_mut().blocks.last_fork = Some(time));
        let ancestors =
            parent.map(|names| (time, names.clone())).into_iter().chain(self.inherited.iter().cloned());
        Self { own: OnceCell::new(), inherited: ancestors.take(MAX_ANCESTORS).collect() }
    }

    /// For a mapping of code that is no binary.
    pub fn note_mapping(&self, path: &Path, process: ProcessMemory) {
        let mut names = self.own(process.pid);
        if is_jitdump(path)
            && names.dumps.len() < MAX_DUMPS
            && !names.dumps.contains_key(path)
            && let Some(file) = process.live.name_file(process.pid, NameFile::JitDump(path))
        {
            names.dumps.insert(path.into(), FollowedFile::new(file, JitDump::default()));
        }
    }

    /// For a kernel that a library has told the agent of.
    pub fn add_kernel(&self, pid: u32, time: u64, kernel: Function) {
        self.own(pid).blocks.add(time, Block::Function(kernel.into(), Some(Origin::Library)));
    }

    /// `region` has `address`, and no binary. None if it is a file that could not be read.
    pub fn find(
        &self,
        (address, is_call): (u64, bool),
        region: &Region,
        (registers, stack): (&Registers, &mut impl StackMemory),
        search: &mut Search,
        interner: &Interner,
    ) -> Option<Found> {
        let frame = |location, role, step| {
            Found::Frame(FoundFrame { location, role, is_interpreter: false, start: None, step })
        };
        let mut names = self.own(search.process.pid);
        names.search_for_compilers(search);
        if let Some(jvm) = names.jvm.as_mut().filter(|jvm| jvm.holds(address))
            && let Some((place, step)) =
                jvm.step((address, is_call), registers, stack, search.now, &search.process)
        {
            let number = place
                .number
                .get_or_init(|| search.locations.of(place.origin, place.frames.clone(), interner).0);
            return Some(frame(LocationId(*number), Role::Other, step));
        }
        let inherited = |search: &mut Search| {
            let mut ancestors = self.inherited.iter();
            ancestors
                .find_map(|(fork, names)| names.borrow_mut().find(address, Some(*fork), search, interner))
        };
        let found = names.find(address, None, search, interner).or_else(|| inherited(search));
        let moved = || {
            let moved = names.moved.find(address, region, search, interner)?;
            names.blocks.add(0, Block::Binary(moved.clone()));
            Some(Found::Binary(moved))
        };
        found.or_else(moved).or_else(|| {
            region.module.is_anonymous().then(|| {
                let location =
                    names.unnamed.location(address, search.time, region, search.locations, interner);
                frame(location, Role::Unnamed, Step::NoRule)
            })
        })
    }

    pub fn count_unnamed_sample(&self, pid: u32, location: LocationId) {
        self.own(pid).unnamed.count_sample(location);
    }

    /// Reads the last names. Returns a warning if much is left without one.
    pub fn finish(&self, program: &str, regions: &[Region], interner: &Interner) -> Option<String> {
        let mut names = self.own.get()?.borrow_mut();
        names.read_files(u64::MAX, true, interner);
        names.advance(u64::MAX, interner);
        let is_full = names.blocks.is_full() || names.gdb_interfaces.values().any(GdbInterface::is_full);
        let full = is_full.then(|| format!("`{program}` generated more code than Taut keeps the names of"));
        full.or_else(|| names.unnamed.warning(program, regions))
    }
}

impl Names {
    fn search_for_compilers(&mut self, search: &Search) {
        if self.searched_at != 0 && search.now < self.searched_at + SEARCH_GAP_NS {
            return;
        }
        self.searched_at = search.now;
        for Region { module, bias, .. } in search.regions {
            let Some(binary) = &module.binary else { continue };
            if module.file_name() == Jvm::LIBRARY && self.jvm.is_none() && self.jvm_attempts < JVM_ATTEMPTS {
                self.jvm_attempts += 1;
                self.jvm = Jvm::new(binary, *bias, &search.process);
            } else if let Some(list) = module.jit_descriptor().map(|address| address.wrapping_add(*bias)) {
                self.gdb_interfaces.entry(list).or_insert_with(|| GdbInterface::at(list));
            }
        }
    }

    /// A name that has no time of its own was written after the reading before.
    fn read_files(&mut self, now: u64, is_last: bool, interner: &Interner) {
        for file in self.perf_map.get_mut().into_iter().flatten().chain(self.dumps.values_mut()) {
            let most = if self.blocks.is_full() { 0 } else { MAX_BLOCKS };
            for function in file.read(most, is_last && most > 0, interner) {
                // A time far ahead is by another clock.
                let since =
                    function.time.filter(|&time| time <= now.saturating_add(SECOND)).unwrap_or(self.read_at);
                self.blocks.add(since, Block::Function(function.into(), None));
            }
        }
    }

    fn read_new(&mut self, search: &Search, interner: &Interner) {
        let process = ProcessMemory { pid: self.pid, ..search.process };
        self.perf_map.get_or_init(|| {
            Some(FollowedFile::new(process.live.name_file(self.pid, NameFile::PerfMap)?, PerfMap::default()))
        });
        self.read_files(search.now, false, interner);
        for interface in self.gdb_interfaces.values_mut() {
            for object in interface.new_objects(&process, GENERATED.as_ref()) {
                let ranges = Vec::from_iter(object.code_ranges());
                let module = Module::new(GENERATED.as_ref(), Some(object));
                for range in ranges {
                    let region =
                        Region { start: range.start, end: range.end, bias: 0, module: module.clone() };
                    self.blocks.add(self.read_at, Block::Binary(region));
                }
            }
        }
        self.read_at = search.now;
    }

    fn advance(&mut self, time: u64, interner: &Interner) {
        let mut has_changed = false;
        self.blocks.advance(time, |block| {
            has_changed = true;
            if let Block::Function(function, _) = block {
                self.unnamed.name(function, interner);
            }
        });
        if has_changed || self.functions.len() >= MAX_CACHED {
            self.functions = FxHashMap::default();
        }
    }

    /// With the time of a fork, it is for that fork.
    fn find(
        &mut self,
        address: u64,
        fork: Option<u64>,
        search: &mut Search,
        interner: &Interner,
    ) -> Option<Found> {
        if self.read_at != search.now {
            self.read_new(search, interner);
        }
        self.advance(fork.unwrap_or(search.time), interner);
        let block = fork.map_or_else(|| self.blocks.find(address), |fork| self.blocks.find_at(address, fork));
        let (function, known_origin) = match block? {
            Block::Binary(region) => return Some(Found::Binary(region.clone())),
            Block::Function(function, origin) => (function, origin),
        };
        let &mut (location, origin) = self.functions.entry((address, fork)).or_insert_with(|| {
            let (origin, frame) = locations::describe(function, address);
            let origin = known_origin.unwrap_or(origin);
            (search.locations.of(origin, vec![frame], interner), origin)
        });
        let (is_interpreter, start) = (origin == Origin::PythonTrampoline, Some(function.code.start));
        Some(Found::Frame(FoundFrame {
            location,
            role: if origin == Origin::Library { Role::Kernel } else { Role::Other },
            is_interpreter,
            start,
            step: Step::NoRule,
        }))
    }
}
