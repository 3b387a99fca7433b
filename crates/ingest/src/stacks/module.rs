//! One binary that the program has mapped: the name, the unwind rule and the location of each address in it.

use super::source_frames::recorded_frames;
use crate::input::Mapping;
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use taut_recording::StringId;
use taut_recording::{
    self as model, AGENT_FILE_PREFIX, EventEncoder, Interner, Location, LocationId, ModuleId,
};
use taut_symbols::jit::GdbInterface;
use taut_symbols::{
    Binary, GoTable, ReturnTarget, Rule, SourceFrame, SymbolTable, UnwindTable, is_fortran_program,
    is_numba_wrapper, is_spin_loop, return_target,
};

const WRAPPING_MODULES: [&str; 6] = [
    "taut_agent::features::python::tasks::",
    "taut_agent::features::wrappers::",
    "taut_agent::features::allocations::",
    "taut_agent::features::heap::",
    "taut_agent::features::gpu::memory::",
    "taut_agent::features::pytorch::layers::",
];

/// Stacks start in these, though their unwind tables do not say so: those of Go before 1.18, of greenlets and of Julia's
/// tasks. Each comes with the start of its binary's name.
const ROOTS: [(&str, &str); 9] = [
    ("runtime.goexit", ""),
    ("runtime.mstart", ""),
    ("runtime.rt0_go", ""),
    ("runtime.mcall", ""),
    ("runtime.morestack", ""),
    ("g_initialstub", "_greenlet"),
    ("greenlet::UserGreenlet::g_initialstub", "_greenlet"),
    ("greenlet::UserGreenlet::inner_bootstrap", "_greenlet"),
    ("start_task", "libjulia"),
];
/// The path of the module of code that has no file.
pub const GENERATED: &str = "generated code";

/// Finds the file behind a mapping.
pub trait ModuleLoader {
    /// `time` is when the process mapped it. A file that cannot be read gives a module with no binary.
    fn load(&mut self, pid: u32, time: u64, mapping: &Mapping, interner: &Interner) -> Rc<Module>;

    /// For a mapping that need not be of code, so that a file which cannot be read is worth no warning.
    fn load_if_binary(&mut self, pid: u32, mapping: &Mapping, interner: &Interner) -> Rc<Module> {
        self.load(pid, u64::MAX, mapping, interner)
    }
}

/// Asks for the source line and the inlined calls of a location that has only its symbol's name so far.
#[derive(Clone)]
pub struct LineRequest {
    pub binary: Arc<Binary>,
    pub address: u64,
    pub location: LocationId,
    pub function: StringId,
    /// If so the function keeps that name, which is the same at each of its addresses.
    pub has_symbol: bool,
}

pub struct Module {
    path: PathBuf,
    /// None for generated code, and for a file that could not be read.
    pub binary: Option<Arc<Binary>>,
    /// It is CPython itself, as a program or as a library.
    pub is_interpreter: bool,
    /// Read when a stack first passes through it, which for most libraries is never.
    tables: RefCell<Option<Tables>>,
    jit_descriptor: OnceCell<Option<u64>>,
}

struct Tables {
    id: ModuleId,
    symbols: SymbolTable,
    unwind: Option<UnwindTable>,
    go: Option<GoTable>,
    sites: FxHashMap<u64, Site>,
}

/// All that a walk needs of one address.
pub struct Site {
    pub location: LocationId,
    pub rule: Rule,
    pub role: Role,
    /// What a return to the next address leads to.
    pub next: ReturnTarget,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Other,
    /// The agent's, between a call of the program and the library that it wraps.
    Wrapper,
    /// `select` or `poll`, which only sleep if their first argument is zero.
    Poll,
    /// In the library of PyTorch's caching allocator.
    TensorAllocator,
    /// Its caller's frames lie on another stack.
    StackSwitch,
    /// Generated code that no runtime has named.
    Unnamed,
    /// What a library has generated for itself. It need not keep a frame pointer.
    Kernel,
    /// Generated code that is part of CPython's interpreter.
    PythonCompiler,
}

impl Role {
    fn of(function: &str, binary: &Path) -> Self {
        if binary.ends_with("libc10_cuda.so") || binary.ends_with("libc10_hip.so") {
            Self::TensorAllocator
        } else if WRAPPING_MODULES.iter().any(|module| function.trim_start_matches('<').starts_with(module))
            || is_numba_wrapper(function)
        {
            Self::Wrapper
        } else if ["select", "pselect", "poll", "ppoll"].contains(&function.trim_start_matches('_')) {
            Self::Poll
        } else if function.starts_with("py::jit") {
            Self::PythonCompiler
        } else {
            Self::Other
        }
    }
}

impl Module {
    pub fn new(path: &Path, binary: Option<Binary>) -> Rc<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let version = name.trim_start_matches("lib").strip_prefix("python");
        Rc::new(Self {
            is_interpreter: version.is_some_and(|version| version.is_empty() || version.starts_with('3')),
            path: path.into(),
            binary: binary.map(Arc::new),
            tables: RefCell::new(None),
            jit_descriptor: OnceCell::new(),
        })
    }

    pub fn is_agent(&self) -> bool {
        self.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(AGENT_FILE_PREFIX))
    }

    pub fn file_name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Whether it is memory, and not a file that could not be read.
    pub fn is_anonymous(&self) -> bool {
        is_anonymous(&self.path)
    }

    /// Where it keeps the list of GDB's interface, if it has a compiler that fills one.
    pub fn jit_descriptor(&self) -> Option<u64> {
        *self.jit_descriptor.get_or_init(|| self.binary.as_ref()?.symbol(GdbInterface::DESCRIPTOR))
    }

    pub fn is_at(&self, path: &Path) -> bool {
        self.path == display_path(path)
    }

    #[inline]
    pub fn with_site<T>(
        &self,
        address: u64,
        line_requests: &mut Vec<LineRequest>,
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
        let site = self.new_site(tables, address, line_requests, encoder);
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
            go: binary.and_then(GoTable::read),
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
        line_requests: &mut Vec<LineRequest>,
        encoder: &mut EventEncoder,
    ) -> Site {
        let go =
            self.binary.as_ref().zip(tables.go.as_ref()).and_then(|(binary, go)| go.site(binary, address));
        if let Some(go) = go {
            let frames = recorded_frames(&go.frames, &encoder.interner);
            let location = encoder.interner.define(Location { module: Some(tables.id), address, frames });
            let role = if go.switches_stacks { Role::StackSwitch } else { Role::Other };
            return Site { location, rule: go.rule, role, next: ReturnTarget::Caller };
        }
        let (mut rule, name) = match (&self.binary, &mut tables.unwind) {
            (Some(binary), Some(unwind)) => {
                let rule = unwind.rule(binary, address);
                let name = tables.symbols.name_or_place(binary, address, rule.function_start);
                (rule, name)
            }
            _ => (Rule::MISSING, Err(format!("[{}]", self.path.file_name().unwrap_or_default().display()))),
        };
        let (Ok(text) | Err(text)) = &name;
        let plain = text.split('(').next().unwrap_or_default().trim_end_matches(".abi0");
        if ROOTS.iter().any(|&(root, binary)| root == plain && self.file_name().starts_with(binary)) {
            rule.make_outermost();
        }
        let frames = recorded_frames(
            &[SourceFrame { function: Some(text.clone()), ..SourceFrame::default() }],
            &encoder.interner,
        );
        let function = frames[0].function;
        let location = encoder.interner.define(Location { module: Some(tables.id), address, frames });
        if let Some(binary) = &self.binary {
            if is_spin_loop(binary, address) {
                encoder.interner.note(model::Definition::SpinLoop(location));
            }
            line_requests.push(LineRequest {
                binary: binary.clone(),
                address,
                location,
                function,
                has_symbol: name.as_ref().is_ok_and(|name| !is_fortran_program(name)),
            });
        }
        let next = match self.binary.as_ref().filter(|_| !rule.is_of_signal_frame()) {
            Some(binary) => return_target(binary, address.wrapping_add(1)),
            None => ReturnTarget::Caller,
        };
        Site { location, rule, role: Role::of(text, &self.path), next }
    }
}

/// The kernel's way of saying that a file has gone is no part of its name.
pub fn display_path(path: &Path) -> &Path {
    match path.to_str() {
        Some("" | "//anon" | "[heap]" | "[stack]") => Path::new(GENERATED),
        Some(text) if text.starts_with("[anon:") || text.starts_with("/anon_hugepage") => {
            Path::new(GENERATED)
        }
        Some(text) => Path::new(text.strip_suffix(" (deleted)").unwrap_or(text)),
        None => path,
    }
}

/// Whether a path as [`display_path`] gives it stands for memory.
pub fn is_anonymous(path: &Path) -> bool {
    [GENERATED, "/memfd:", "/dev/", "/SYSV"]
        .iter()
        .any(|start| path.as_os_str().as_encoded_bytes().starts_with(start.as_bytes()))
}

/// A runtime maps its jitdump as code, to tell profilers of it.
pub fn is_jitdump(path: &Path) -> bool {
    path.file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump"))
}
