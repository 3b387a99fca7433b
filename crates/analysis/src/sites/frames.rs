//! What one frame says about the stacks that it is in, going by its names alone.

use crate::system_code::{
    FROM_STRING, is_python_library, is_runtime, is_system_function, is_system_library, starts_with_any,
};
use serde::Serialize;
use taut_recording::{AGENT_FILE_PREFIX, Catalog, Frame, FrameKind, Location, marker};

/// Whose code a frame is. A stack's place is its innermost frame of the highest origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    /// A bare address, generated code, or a marker.
    Unnamed,
    Runtime,
    Library,
    PythonLibrary,
    User,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StartUpKind {
    Imports,
    Loading,
    Compiling,
}

/// What a thread waits for, if it waits in a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    Gil,
    Lock,
    /// A condition, an event or a queue.
    Signal,
    Join,
    Barrier,
    Mpi,
    Collective,
    Gpu,
    Child,
    Disk,
    Network,
    /// A file, a pipe or a socket: the stack does not say which.
    Read,
    Write,
    Poll,
    Accept,
    Sleep,
}

impl StartUpKind {
    pub fn name(self) -> &'static str {
        ["imports", "loading", "compiling"][self as usize]
    }
}

impl WaitKind {
    /// What follows "waits for".
    pub fn name(self) -> &'static str {
        match self {
            Self::Gil => "the GIL",
            Self::Lock => "a lock",
            Self::Signal => "a queue or a condition",
            Self::Join => "a thread to end",
            Self::Barrier => "a barrier",
            Self::Mpi => "MPI",
            Self::Collective => "a collective",
            Self::Gpu => "the GPU",
            Self::Child => "a child process",
            Self::Disk => "the disk",
            Self::Network => "the network",
            Self::Read => "a read",
            Self::Write => "a write",
            Self::Poll => "a socket or a pipe",
            Self::Accept => "a connection",
            Self::Sleep => "a timer",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Traits {
    pub origin: Origin,
    pub start_up: Option<StartUpKind>,
    /// What a call of it waits for, whatever it calls in turn.
    pub purpose: Option<WaitKind>,
    /// The same for a function of libc or of a standard library, which counts only if no other code is called from it.
    pub primitive: Option<WaitKind>,
    pub is_system: bool,
    pub is_interpreter: bool,
    /// Generated code with no name.
    pub is_nameless_code: bool,
    /// It only passes a call on, so its name says nothing.
    pub is_wrapper: bool,
    pub is_collecting_garbage: bool,
    pub is_optimizer: bool,
    /// It starts a forward or a backward pass of PyTorch's, which an optimizer's closure may do.
    pub runs_pass: bool,
    /// As the root of a stack, it shows that the thread is not its process's first.
    pub starts_thread: bool,
    /// A pool's threads run it while they wait for work.
    pub is_pool_loop: bool,
    /// Python made it from a string: the user's with `-c`, or a library's.
    pub is_from_string: bool,
}

struct Names<'a> {
    function: &'a str,
    file: &'a str,
    /// The binary's path, and its file name.
    path: &'a str,
    module: &'a str,
    is_python: bool,
}

fn contains_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

impl Names<'_> {
    /// Whether it is one of these functions or methods, in a Python file whose path has `file` in it.
    fn is_python_in(&self, file: &str, functions: &[&str]) -> bool {
        self.is_python && self.file.contains(file) && functions.contains(&self.method())
    }

    fn method(&self) -> &str {
        self.function.rsplit('.').next().unwrap_or_default()
    }

    fn origin(&self) -> Origin {
        const SYSTEM_FOLDERS: [&str; 8] =
            ["/usr/", "/lib", "/bin/", "/sbin/", "/opt/rocm", "/opt/intel", "/opt/nvidia", "/opt/conda"];
        const OTHERS_SOURCES: [&str; 14] = [
            "/usr/local/go/",
            "/go/src/",
            "/pkg/mod/",
            "/node_modules/",
            "node:",
            "/share/julia/",
            "/.julia/",
            "/usr/include/",
            "/usr/lib/",
            "/rustc/",
            "/.cargo/registry/",
            "/include/c++/",
            "/usr/local/cuda",
            "/conda/",
        ];
        if self.is_python {
            let is_command =
                self.file.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['.', '/']));
            return if is_python_library(self.file) || is_command {
                Origin::PythonLibrary
            } else {
                Origin::User
            };
        }
        let is_installed = starts_with_any(self.path, &SYSTEM_FOLDERS) && !self.path.starts_with("/usr/src/")
            || contains_any(self.path, &["/site-packages/", "/dist-packages/", "/lib/python3"])
            || self.file.is_empty() && contains_any(self.path, &["/lib/", "/lib64/", "/bin/"]);
        let is_julias_base = self.file.starts_with("./") && self.file.ends_with(".jl");
        match () {
            _ if self.function.contains("+0x") || self.function.starts_with('[') => Origin::Unnamed,
            _ if is_runtime(self.function, self.module) || self.function == "_start" => Origin::Runtime,
            _ if is_installed
                || is_julias_base
                || contains_any(self.file, &OTHERS_SOURCES)
                || self.purpose().is_some() =>
            {
                Origin::Library
            }
            _ => Origin::User,
        }
    }

    fn start_up(&self) -> Option<StartUpKind> {
        const LOADERS: [&str; 19] = [
            "dlopen",
            "_dl_start",
            "_dl_init",
            "_dl_open",
            "dl_main",
            "Py_InitializeFromConfig",
            "pymain_init",
            "MPI_Init",
            "PMPI_Init",
            "cuInit",
            "cuDevicePrimaryCtxRetain",
            "cuCtxCreate",
            "cuModuleLoad",
            "cuLibraryLoad",
            "cublasCreate",
            "cudnnCreate",
            "hipInit",
            "hsa_init",
            "ncclCommInit",
        ];
        const COMPILERS: [&str; 8] = [
            "torch/_dynamo/convert_frame.py",
            "torch/_inductor/compile_fx.py",
            "jax/_src/compiler.py",
            "jax/_src/interpreters/mlir.py",
            "jax/_src/interpreters/partial_eval.py",
            "numba/core/compiler.py",
            "triton/compiler/",
            "cupy/cuda/compiler.py",
        ];
        const COMPILERS_OF_RUNTIMES: [&str; 4] = [
            "CompileBroker::invoke_compiler_on_method",
            "v8::internal::OptimizedCompilationJob::",
            "jl_compile_method_internal",
            "jl_type_infer",
        ];
        let is_loading = self.is_python_in("/transformers/", &["from_pretrained"])
            || self.is_python_in("/torch/", &["_lazy_init", "init_process_group"])
            || self.is_python_in("/torch/serialization.py", &["load"])
            || self.is_python_in("/jax/_src/xla_bridge.py", &["backends"])
            || !self.is_python && starts_with_any(self.function, &LOADERS);
        let is_compiling = self.is_python && contains_any(self.file, &COMPILERS)
            || starts_with_any(self.function, &COMPILERS_OF_RUNTIMES)
            || starts_with_any(
                self.module,
                &["libclrjit", "libnvrtc", "libnvidia-ptxjit", "libhiprtc", "libamd_comgr"],
            );
        (self.function == PYTHONS_IMPORTS)
            .then_some(StartUpKind::Imports)
            .or(is_loading.then_some(StartUpKind::Loading))
            .or(is_compiling.then_some(StartUpKind::Compiling))
    }

    fn purpose(&self) -> Option<WaitKind> {
        use WaitKind::*;
        const OF_PYTHON: [(&str, &[&str], WaitKind); 12] = [
            ("/threading.py", &["join", "_shutdown"], Join),
            ("/threading.py", &["wait", "acquire"], Signal),
            ("/queue.py", &["get", "put"], Signal),
            ("/multiprocessing/queues.py", &["get", "put"], Signal),
            ("/subprocess.py", &["wait", "communicate"], Child),
            ("/multiprocessing/process.py", &["join"], Child),
            ("/asyncio/tasks.py", &["sleep"], Sleep),
            ("/socket.py", &["accept"], Accept),
            ("/socket.py", &["readinto", "create_connection", "getaddrinfo"], Network),
            ("/ssl.py", &["read", "recv_into", "do_handshake"], Network),
            ("/torch/cuda/", &["synchronize"], Gpu),
            ("/jax/_src/", &["_value", "block_until_ready"], Gpu),
        ];
        if self.is_python {
            let found = OF_PYTHON.iter().find(|(file, functions, _)| self.is_python_in(file, functions));
            return found.map(|&(.., kind)| kind);
        }
        let is_of_gpu = starts_with_any(self.function, &["cu", "hip"])
            && contains_any(self.function, &["Synchronize", "Memcpy"]);
        let all = [
            (Mpi, starts_with_any(self.function, &["MPI_", "PMPI_"]) || self.module.starts_with("libmpi.")),
            (
                Collective,
                starts_with_any(
                    self.function,
                    &["c10d::Work::wait", "c10d::Reducer::finalize_backward", "gloo::"],
                ),
            ),
            (Gpu, is_of_gpu),
            (
                Signal,
                starts_with_any(
                    self.function,
                    &["_queue_SimpleQueue_get", "PosixSemaphore::wait", "uv_sem_wait", "uv__sem_wait"],
                ),
            ),
            (Sleep, self.function == marker::SLEEP),
            (
                Barrier,
                starts_with_any(
                    self.function,
                    &["GOMP_barrier", "__kmp_barrier", "__kmp_join_barrier", "__kmp_fork_barrier"],
                ),
            ),
            (
                Lock,
                starts_with_any(
                    self.function,
                    &["GOMP_critical_start", "GOMP_critical_name_start", "__kmpc_critical", "omp_set_lock"],
                ),
            ),
        ];
        all.into_iter().find(|&(_, holds)| holds).map(|(kind, _)| kind)
    }

    fn primitive(&self) -> Option<WaitKind> {
        use WaitKind::*;
        const WORDS: [(WaitKind, &[&str]); 12] = [
            (Sleep, &["sleep", "usleep", "nanosleep", "pause"]),
            (Child, &["wait4", "waitpid", "waitid", "sigsuspend", "pclose", "Child"]),
            (Join, &["join", "clockjoin", "scoped"]),
            (Barrier, &["barrier", "Barrier"]),
            (Signal, &["cond", "condition", "Condvar", "mpsc", "mpmc", "park", "notesleep", "future"]),
            (Lock, &["mutex", "Mutex", "rwlock", "RwLock", "lock", "sem", "spin"]),
            (Accept, &["accept", "accept4"]),
            (Poll, &["poll", "ppoll", "epoll", "select", "pselect", "netpoll"]),
            (
                Disk,
                &[
                    "pread",
                    "pread64",
                    "pwrite",
                    "pwrite64",
                    "fsync",
                    "fdatasync",
                    "msync",
                    "open",
                    "open64",
                    "fopen",
                    "unlink",
                    "rename",
                    "fs",
                ],
            ),
            (
                Network,
                &[
                    "recv",
                    "recvfrom",
                    "recvmsg",
                    "send",
                    "sendto",
                    "sendmsg",
                    "connect",
                    "getaddrinfo",
                    "net",
                ],
            ),
            (Write, &["write", "writev", "fwrite", "fflush", "printf", "fprintf", "puts", "fputs"]),
            (Read, &["read", "readv", "fread", "fgets", "getline", "getdelim", "uflow"]),
        ];
        let words = || self.function.split(|own: char| !own.is_ascii_alphanumeric());
        let found =
            WORDS.iter().find(|(_, known)| words().any(|word| known.contains(&word))).map(|&(kind, _)| kind);
        found.or(["system", "do_system"].contains(&self.function).then_some(Child))
    }

    /// A worker that waits in its own loop, and not in a task, waits for the next task.
    fn is_worker_loop(&self) -> bool {
        self.is_python_in("/concurrent/futures/thread.py", &["_worker"])
            || self.is_python_in("/multiprocessing/pool.py", &["_handle_tasks"])
    }

    fn is_wrapper(&self) -> bool {
        const OF_PYTHON: [&str; 10] = [
            "wrapper",
            "wrapped",
            "inner",
            "_fn",
            "decorate_context",
            "_wrapped_call_impl",
            "_call_impl",
            "new_func",
            "reraise_with_filtered_traceback",
            "<lambda>",
        ];
        match self.is_python {
            true => {
                OF_PYTHON.contains(&self.method())
                    || self.function.contains("<locals>")
                    || self.file.ends_with("/torch/utils/_contextlib.py")
            }
            false => starts_with_any(
                self.function,
                &["pybind11::", "nanobind::", "__Pyx_", "GOMP_parallel", "__kmp"],
            ),
        }
    }
}

/// The function of Python's that every import goes through.
pub const PYTHONS_IMPORTS: &str = "_find_and_load";

impl Traits {
    pub fn of(frame: &Frame, location: &Location, catalog: &Catalog) -> Self {
        const COLLECTORS: [&str; 18] = [
            "gc_collect",
            "_PyGC_Collect",
            "_Py_RunGC",
            "deduce_unreachable",
            "runtime.gc",
            "ijl_gc_collect",
            "GangWorker::run",
            "WorkerThread::run",
            "ConcurrentGCThread::run",
            "VM_G1",
            "VM_GenCollect",
            "VM_SerialCollect",
            "VM_Parallel",
            "G1CollectedHeap::do_collection_pause",
            "G1CollectedHeap::satisfy_failed_allocation",
            "v8::internal::Heap::CollectGarbage",
            "v8::internal::Scavenger",
            "v8::internal::ConcurrentMarking",
        ];
        let (function, binary) = (&catalog[frame.function], location.module.map(|module| &catalog[module]));
        let (path, module) = binary.map_or(("", ""), |binary| (&binary.path, binary.file_name()));
        let names = Names {
            function,
            file: catalog.text(frame.file),
            path,
            module,
            is_python: frame.kind == FrameKind::Python,
        };
        let is_system = !names.is_python
            && (is_system_library(module) || is_system_function(function) || function == "_start");
        let is_interpreter = starts_with_any(module, &["libpython", "python3"]) && !names.is_python;
        let starts_thread =
            starts_with_any(module, &["libc.", "libc-", "libpthread"]) && !function.contains("start_main");
        Self {
            origin: names.origin(),
            start_up: names.start_up(),
            purpose: names.purpose(),
            primitive: if is_system {
                names.primitive()
            } else {
                names.is_worker_loop().then_some(WaitKind::Signal)
            },
            is_system,
            is_interpreter,
            is_nameless_code: function.starts_with('[')
                && (module == "generated code" || module.ends_with(".dll")),
            is_wrapper: is_interpreter || names.is_wrapper() || module.starts_with(AGENT_FILE_PREFIX),
            is_collecting_garbage: starts_with_any(function, &COLLECTORS),
            runs_pass: names.is_python_in("/torch/autograd/", &["backward"])
                || names.is_python_in("/torch/nn/modules/module.py", &["_call_impl"]),
            is_optimizer: names.is_python_in("/torch/optim/", &["step"]),
            starts_thread,
            is_pool_loop: starts_with_any(module, &["libgomp", "libomp", "libiomp"])
                || function == "blas_thread_server",
            is_from_string: names.file == FROM_STRING,
        }
    }
}
