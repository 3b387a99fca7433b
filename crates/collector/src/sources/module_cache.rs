//! The binaries that the program has mapped. Each is opened once and as soon as it appears, so that it keeps its
//! names if it is rebuilt or removed later.

use crate::os::{clock, executable_mappings};
use crate::sources::proc::HostProcesses;
use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use taut_ingest::input::Mapping;
use taut_ingest::stacks::{Module, ModuleLoader, ProcessMemory, display_path, is_anonymous, is_jitdump};
use taut_ingest::time::SECOND;
use taut_recording::Interner;
use taut_symbols::{Binary, OpenError};

/// Binaries that no process has mapped are kept up to this many, for the next process of a build.
const IDLE_MODULES: usize = 64;

const MAX_WARNINGS: usize = 8;
/// How many of a process's descriptors are searched for a file.
const MAX_DESCRIPTORS: usize = 256;

/// Tells one build at a path from another.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Version {
    BuildId(Vec<u8>),
    File {
        device: u64,
        inode: u64,
        length: u64,
        modified: (i64, i64),
    },
    /// Its file is gone, and it had no build id.
    InMemory {
        inode: u64,
    },
    Unreadable,
}

/// Where a mapped file is looked for.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Under a root that need not be the process's.
    Guessed,
    InOwnRoot,
}

/// The libraries that agents have handed over, each with when, until the collector has heard of their mappings.
#[derive(Clone, Default)]
pub struct KeptLibraries(Arc<Mutex<VecDeque<(u64, File)>>>);

impl KeptLibraries {
    const MAX_FILES: usize = 128;
    const KEPT_NS: u64 = 10 * SECOND;

    fn unexpired(&self) -> MutexGuard<'_, VecDeque<(u64, File)>> {
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while files.pop_front_if(|(since, _)| clock::now() - *since > Self::KEPT_NS).is_some() {}
        files
    }

    pub fn keep(&self, file: File) {
        let mut files = self.unexpired();
        files.push_back((clock::now(), file));
        if files.len() > Self::MAX_FILES {
            files.pop_front();
        }
    }

    /// The oldest with that path.
    fn take(&self, path: &Path) -> Option<File> {
        let mut files = self.unexpired();
        let place = files.iter().position(|(_, file)| leads_to(&link_of(file), path))?;
        files.remove(place).map(|(_, file)| file)
    }
}

fn link_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn leads_to(link: &Path, path: &Path) -> bool {
    fs::read_link(link).is_ok_and(|target| display_path(&target) == path)
}

#[derive(Default)]
pub struct ModuleCache {
    pub kept_libraries: KeptLibraries,
    known: FxHashMap<(PathBuf, Version), Rc<Module>>,
    /// When each known module was last mapped.
    last_mapped: FxHashMap<*const Module, u64>,
    /// The latest path of mappings that held no binary, and how many in a row. A compiler may map thousands.
    misses: (PathBuf, usize),
    count_after_eviction: usize,
    warnings: usize,
    /// The last process whose root held a file that the collector's does not. Its siblings may be gone too soon.
    last_in_container: Option<u32>,
}

impl ModuleLoader for ModuleCache {
    fn load(&mut self, pid: u32, time: u64, mapping: &Mapping, interner: &Interner) -> Rc<Module> {
        self.evict();
        let module = self.module(pid, time, mapping, interner);
        self.last_mapped.insert(Rc::as_ptr(&module), time);
        module
    }

    fn load_if_binary(&mut self, pid: u32, mapping: &Mapping, _: &Interner) -> Rc<Module> {
        let module =
            self.find_file(pid, u64::MAX, mapping).unwrap_or_else(|_| Module::new(&mapping.path, None));
        self.last_mapped.insert(Rc::as_ptr(&module), clock::now());
        module
    }
}

impl ModuleCache {
    fn module(&mut self, pid: u32, time: u64, mapping: &Mapping, interner: &Interner) -> Rc<Module> {
        let path = display_path(&mapping.path);
        if path.is_absolute() && !is_jitdump(path) {
            let kept = self.kept_libraries.take(path);
            let found = match self.find_file(pid, time, mapping) {
                Err(OpenError::Io(error)) => {
                    self.find_vanished(pid, mapping, kept).ok_or(OpenError::Io(error))
                }
                found => found,
            };
            match found {
                Ok(module) => return module,
                // Compilers at run time map files that are no binaries.
                Err(OpenError::Format(_)) => {}
                Err(_) if is_anonymous(path) => {}
                Err(error)
                    if self.warnings < MAX_WARNINGS
                        && !self.known.contains_key(&(path.into(), Version::Unreadable)) =>
                {
                    self.warnings += 1;
                    interner.warn(format!(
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
        if leads_to(&program, path) {
            return self.open(&program, Place::InOwnRoot, pid, u64::MAX, mapping);
        }
        let beside = self.last_in_container.map(in_root_of);
        beside.and_then(|place| self.open(&place, Place::Guessed, pid, time, mapping).ok()).ok_or(error)
    }

    /// For a file that was deleted, or that never had a path. Without a descriptor of it, only what is loaded is left.
    fn find_vanished(&mut self, pid: u32, mapping: &Mapping, kept: Option<File>) -> Option<Rc<Module>> {
        const MOST_MISSES: usize = 16;
        let path = display_path(&mapping.path);
        let misses = if self.misses.0 == path && kept.is_none() { self.misses.1 } else { 0 };
        let found = (misses < MOST_MISSES).then(|| self.read_vanished(pid, mapping, kept)).flatten();
        self.misses = (path.into(), if found.is_some() { 0 } else { misses + 1 });
        found
    }

    fn read_vanished(&mut self, pid: u32, mapping: &Mapping, kept: Option<File>) -> Option<Rc<Module>> {
        let path = display_path(&mapping.path);
        let descriptors =
            std::iter::once(pid).flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten().flatten();
        let links =
            kept.iter().map(link_of).chain(descriptors.map(|entry| entry.path()).take(MAX_DESCRIPTORS));
        let opened = links.filter(|link| leads_to(link, path)).find_map(|link| {
            match self.open(&link, Place::Guessed, pid, u64::MAX, mapping) {
                Err(OpenError::Io(_)) => None,
                opened => Some(opened.ok()),
            }
        });
        opened.unwrap_or_else(|| {
            let version = match mapping.build_id.is_empty() {
                true => Version::InMemory { inode: mapping.inode },
                false => Version::BuildId(mapping.build_id.clone()),
            };
            let key = (path.into(), version);
            if !self.known.contains_key(&key) {
                let image = Binary::from_image(
                    path,
                    &ProcessMemory { live: &HostProcesses, pid },
                    mapping.start,
                    mapping.offset,
                );
                let image = image
                    .filter(|image| mapping.build_id.is_empty() || image.build_id == mapping.build_id)?;
                self.known.insert(key.clone(), Module::new(path, Some(image)));
            }
            self.known.get(&key).cloned()
        })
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
                let time = (seconds as u64).saturating_mul(SECOND).saturating_add(ns as u64);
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
    fn evict(&mut self) {
        if self.known.len() < self.count_after_eviction + IDLE_MODULES {
            return;
        }
        let is_idle = |module: &Rc<Module>| Rc::strong_count(module) == 1;
        let mut uses: Vec<_> = self
            .known
            .values()
            .filter(|module| is_idle(module))
            .map(|module| self.last_mapped[&Rc::as_ptr(module)])
            .collect();
        uses.sort_unstable();
        let oldest_kept = uses.iter().rev().nth(IDLE_MODULES).copied().unwrap_or(0);
        self.known
            .retain(|_, module| !is_idle(module) || self.last_mapped[&Rc::as_ptr(module)] >= oldest_kept);
        self.count_after_eviction = self.known.len();
        let kept = self.known.values().map(Rc::as_ptr);
        self.last_mapped = kept.map(|module| (module, self.last_mapped[&module])).collect();
    }
}

/// Once a file is moved or replaced, the kernel lists its mappings under another name.
fn is_still_at_its_path(pid: u32, mapping: &Mapping) -> bool {
    let mappings = executable_mappings(pid);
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
