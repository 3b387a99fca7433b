//! The binaries that the program has mapped, each opened once and as soon as it appears, so that it keeps
//! its names if it is rebuilt or removed later.

use super::address_space::Region;
use super::lines::{Lines, Request};
use crate::clock;
use crate::observation::Mapping;
use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use taut_recording::{
    self as model, AGENT_FILE_PREFIX, EventEncoder, Frame, FrameKind, Location, LocationId, ModuleId,
};
use taut_symbols::{Binary, OpenError, Rule, SymbolTable, UnwindTable};

/// Binaries that no process has mapped are kept up to this many, for the next process of a build.
const IDLE_MODULES: usize = 64;
const MAX_WARNINGS: usize = 8;

/// Go's stacks start in these, though its unwind tables do not say so.
const GO_ROOTS: [&str; 5] =
    ["runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.mcall", "runtime.morestack"];

pub struct Module {
    path: PathBuf,
    /// None for generated code, and for a file that could not be read.
    pub binary: Option<Arc<Binary>>,
    /// It is CPython itself, as a program or as a library.
    pub is_interpreter: bool,
    last_mapped: Cell<u64>,
    /// Read when a stack first passes through it, which for most libraries is never.
    tables: RefCell<Option<Tables>>,
}

struct Tables {
    id: ModuleId,
    symbols: SymbolTable,
    unwind: Option<UnwindTable>,
    sites: FxHashMap<u64, Site>,
}

/// All that a walk needs of one address.
pub struct Site {
    pub location: LocationId,
    pub rule: Rule,
    /// It is the agent's, between a call of the program and the library that it wraps.
    pub is_wrapper: bool,
}

impl Module {
    fn new(path: &Path, binary: Option<Binary>) -> Rc<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let version = name.trim_start_matches("lib").strip_prefix("python");
        Rc::new(Self {
            is_interpreter: version.is_some_and(|version| version.is_empty() || version.starts_with('3')),
            path: path.into(),
            binary: binary.map(Arc::new),
            last_mapped: Cell::new(0),
            tables: RefCell::new(None),
        })
    }

    pub fn is_agent(&self) -> bool {
        self.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(AGENT_FILE_PREFIX))
    }

    pub fn is_at(&self, path: &Path) -> bool {
        self.path == display_path(path)
    }

    #[inline]
    pub fn with_site<T>(
        &self,
        address: u64,
        lines: &mut Lines,
        encoder: &mut EventEncoder,
        read: impl FnOnce(&Site) -> T,
    ) -> T {
        // With no way to tell its functions apart, all of it is one place.
        let address = if self.binary.is_some() { address } else { 0 };
        let mut tables = self.tables.borrow_mut();
        let tables = tables.get_or_insert_with(|| self.read_tables(encoder));
        if let Some(site) = tables.sites.get(&address) {
            return read(site);
        }
        let site = self.new_site(tables, address, lines, encoder);
        read(tables.sites.entry(address).or_insert(site))
    }

    pub fn function_at(&self, address: u64, encoder: &mut EventEncoder) -> String {
        let mut tables = self.tables.borrow_mut();
        let tables = tables.get_or_insert_with(|| self.read_tables(encoder));
        let Some((binary, unwind)) = self.binary.as_ref().zip(tables.unwind.as_mut()) else {
            return self.path.display().to_string();
        };
        let start = unwind.rule(binary, address).function_start;
        tables.symbols.name_or_place(binary, address, start).unwrap_or_else(|place| place)
    }

    #[cold]
    fn read_tables(&self, encoder: &mut EventEncoder) -> Tables {
        let binary = self.binary.as_deref();
        let build_id = binary.map(|binary| binary.build_id.clone()).unwrap_or_default();
        let tables = Tables {
            id: encoder.interner.define(model::Module { path: self.path.display().to_string(), build_id }),
            symbols: binary.map(SymbolTable::read).unwrap_or_default(),
            unwind: binary.map(UnwindTable::read),
            sites: FxHashMap::default(),
        };
        if binary.is_some_and(Binary::has_changed) {
            encoder.interner.warn(format!(
                "{} was overwritten while in use, so its functions have no names",
                self.path.display()
            ));
        }
        tables
    }

    #[cold]
    fn new_site(
        &self,
        tables: &mut Tables,
        address: u64,
        lines: &mut Lines,
        encoder: &mut EventEncoder,
    ) -> Site {
        let (mut rule, name) = match (&self.binary, &mut tables.unwind) {
            (Some(binary), Some(unwind)) => {
                let rule = unwind.rule(binary, address);
                let name = tables.symbols.name_or_place(binary, address, rule.function_start);
                (rule, name)
            }
            _ => (Rule::MISSING, Err(format!("[{}]", self.path.file_name().unwrap_or_default().display()))),
        };
        let (Ok(text) | Err(text)) = &name;
        if GO_ROOTS.contains(&text.trim_end_matches(".abi0")) {
            rule.make_outermost();
        }
        let function = encoder.interner.string(text);
        let frames = vec![Frame { function, file: None, line: 0, kind: FrameKind::Native }];
        let location = encoder.interner.define(Location { module: Some(tables.id), address, frames });
        if let Some(binary) = &self.binary {
            lines.request(Request {
                binary: binary.clone(),
                address,
                location,
                function,
                has_symbol: name.is_ok(),
            });
        }
        Site {
            location,
            rule,
            is_wrapper: text.trim_start_matches('<').starts_with("taut_agent::wrappers::"),
        }
    }
}

/// The kernel's way of saying that a file has gone is no part of its name.
fn display_path(path: &Path) -> &Path {
    match path.to_str() {
        Some("" | "//anon" | "[heap]" | "[stack]") => Path::new("generated code"),
        Some(text) => Path::new(text.strip_suffix(" (deleted)").unwrap_or(text)),
        None => path,
    }
}

/// Tells one build at a path from another.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Version {
    BuildId(Vec<u8>),
    File { device: u64, inode: u64, length: u64, modified: (i64, i64) },
    Unreadable,
}

/// Where a mapped file is looked for.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Under a root that need not be the process's.
    Guessed,
    InOwnRoot,
}

#[derive(Default)]
pub struct Modules {
    known: FxHashMap<(PathBuf, Version), Rc<Module>>,
    count_after_eviction: usize,
    warnings: usize,
    /// The last process whose root held a file that the collector's does not. Its siblings may be gone too soon.
    last_in_container: Option<u32>,
}

impl Modules {
    pub fn region(&mut self, pid: u32, time: u64, mapping: &Mapping, encoder: &mut EventEncoder) -> Region {
        let module = self.module(pid, time, mapping, encoder);
        module.last_mapped.set(time);
        let address = module.binary.as_ref().and_then(|binary| binary.address_of_offset(mapping.offset));
        Region {
            start: mapping.start,
            end: mapping.end,
            bias: mapping.start.wrapping_sub(address.unwrap_or(mapping.offset)),
            module,
        }
    }

    /// For a binary that was opened for another purpose.
    pub fn adopt(&self, binary: Binary) -> Rc<Module> {
        Module::new(&binary.path.clone(), Some(binary))
    }

    fn module(&mut self, pid: u32, time: u64, mapping: &Mapping, encoder: &mut EventEncoder) -> Rc<Module> {
        let path = display_path(&mapping.path);
        if path.is_absolute() {
            match self.find_file(pid, time, mapping) {
                Ok(module) => return module,
                // Compilers at run time map files that are no binaries.
                Err(OpenError::Format(_)) => {}
                Err(_)
                    if ["/memfd:", "/dev/", "/SYSV"]
                        .iter()
                        .any(|start| path.to_string_lossy().starts_with(start)) => {}
                Err(error)
                    if self.warnings < MAX_WARNINGS
                        && !self.known.contains_key(&(path.into(), Version::Unreadable)) =>
                {
                    self.warnings += 1;
                    encoder.interner.warn(format!(
                        "{} could not be read ({error}), so its functions have no names",
                        path.display()
                    ));
                }
                Err(_) => {}
            }
        }
        let binary = || if path == Path::new("[vdso]") { own_vdso() } else { None };
        self.known
            .entry((path.into(), Version::Unreadable))
            .or_insert_with(|| Module::new(path, binary()))
            .clone()
    }

    fn find_file(&mut self, pid: u32, time: u64, mapping: &Mapping) -> Result<Rc<Module>, OpenError> {
        let path = display_path(&mapping.path);
        if let Some(module) = self.known.get(&(path.into(), Version::BuildId(mapping.build_id.clone()))) {
            return Ok(module.clone());
        }
        let in_root_of = |pid| {
            Path::new(&format!("/proc/{pid}/root")).join(mapping.path.strip_prefix("/").unwrap_or(path))
        };
        let error = match self.open(&mapping.path, Place::Guessed, pid, time, mapping) {
            Ok(module) => return Ok(module),
            Err(error) => error,
        };
        if let Ok(module) = self.open(&in_root_of(pid), Place::InOwnRoot, pid, time, mapping) {
            self.last_in_container = Some(pid);
            return Ok(module);
        }
        // `/proc` keeps a program that was removed.
        let program = PathBuf::from(format!("/proc/{pid}/exe"));
        if fs::read_link(&program).is_ok_and(|target| display_path(&target) == path) {
            return self.open(&program, Place::InOwnRoot, pid, u64::MAX, mapping);
        }
        let beside = self.last_in_container.map(in_root_of);
        beside.and_then(|place| self.open(&place, Place::Guessed, pid, time, mapping).ok()).ok_or(error)
    }

    fn open(
        &mut self,
        place: &Path,
        kind: Place,
        pid: u32,
        mapped_at: u64,
        mapping: &Mapping,
    ) -> Result<Rc<Module>, OpenError> {
        let replaced = || OpenError::Io(std::io::Error::other("it was replaced just after it was loaded"));
        let (path, metadata) = (display_path(&mapping.path), fs::metadata(place)?);
        let version = if mapping.build_id.is_empty() {
            // An overlay puts its layer in the high bits of the number. Some file systems give another altogether.
            let is_same_file = metadata.ino() as u32 == mapping.inode as u32
                || kind == Place::InOwnRoot && is_still_at_its_path(pid, mapping);
            if !is_same_file {
                let why = "another file has that path here: the process had a root of its own, or the file was replaced";
                return Err(OpenError::Io(std::io::Error::other(why)));
            }
            let is_since_mapped = |seconds: i64, ns: i64| {
                let time = (seconds as u64).saturating_mul(clock::SECOND).saturating_add(ns as u64);
                let age = clock::read(ClockId::Realtime).checked_sub(time);
                age.is_some_and(|age| age < clock::now().saturating_sub(mapped_at))
            };
            // Making or removing a hard link, as conda does for each environment, also counts as a change.
            let is_only_linked = || {
                metadata.nlink() > 1
                    && !is_since_mapped(metadata.mtime(), metadata.mtime_nsec())
                    && is_still_at_its_path(pid, mapping)
            };
            if is_since_mapped(metadata.ctime(), metadata.ctime_nsec()) && !is_only_linked() {
                return Err(replaced());
            }
            Version::File {
                device: metadata.dev(),
                inode: metadata.ino(),
                length: metadata.len(),
                modified: (metadata.mtime(), metadata.mtime_nsec()),
            }
        } else {
            Version::BuildId(mapping.build_id.clone())
        };
        let key = (path.into(), version);
        if let Some(module) = self.known.get(&key) {
            return Ok(module.clone());
        }
        let binary = match metadata.is_file() {
            true => Binary::from_file(path, File::open(place)?)?,
            false => return Err(replaced()),
        };
        if !mapping.build_id.is_empty() && binary.build_id != mapping.build_id {
            return Err(replaced());
        }
        Ok(self.known.entry(key).or_insert(Module::new(path, Some(binary))).clone())
    }

    /// Lets go of the binaries that have been out of use for longest.
    pub fn evict(&mut self) {
        if self.known.len() < self.count_after_eviction + IDLE_MODULES {
            return;
        }
        let is_idle = |module: &Rc<Module>| Rc::strong_count(module) == 1;
        let mut uses: Vec<_> = self
            .known
            .values()
            .filter(|module| is_idle(module))
            .map(|module| module.last_mapped.get())
            .collect();
        uses.sort_unstable();
        let oldest_kept = uses.iter().rev().nth(IDLE_MODULES).copied().unwrap_or(0);
        self.known.retain(|_, module| !is_idle(module) || module.last_mapped.get() >= oldest_kept);
        self.count_after_eviction = self.known.len();
    }
}

/// Once a file is moved or replaced, the kernel lists its mappings under another name.
fn is_still_at_its_path(pid: u32, mapping: &Mapping) -> bool {
    let mappings = Mapping::parse_all(&fs::read(format!("/proc/{pid}/maps")).unwrap_or_default());
    let is_same = |now: &&Mapping| (now.start, now.inode) == (mapping.start, mapping.inode);
    mappings.iter().find(is_same).is_some_and(|now| now.path == display_path(&mapping.path))
}

/// The kernel gives every 64-bit process the same one.
fn own_vdso() -> Option<Binary> {
    let mappings = Mapping::parse_all(&fs::read("/proc/self/maps").ok()?);
    let vdso = mappings.iter().find(|mapping| mapping.path == Path::new("[vdso]"))?;
    let mut bytes = vec![0; (vdso.end - vdso.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, vdso.start).ok()?;
    Binary::from_bytes(&vdso.path, bytes).ok()
}
