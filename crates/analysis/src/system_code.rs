//! Telling the user's own code from the system's and the runtimes', by names alone.

use taut_recording::{AGENT_FILE_PREFIX, Catalog, LocationId, StackId, marker};

/// These four lists hold prefixes of file names.
const SYSTEM_LIBRARIES: &[&str] =
    &["libc.", "libc-", "libpthread", "libstdc++", "libc++", "ld-", AGENT_FILE_PREFIX];
pub const COMPILER_RUNTIMES: &[&str] = &["libgomp", "libomp", "libgcc", "["];
pub const GPU_RUNTIMES: &[&str] = &["libcuda", "libcupti", "libamdhip", "libhsa", "librocprofiler"];
pub const OTHER_RUNTIMES: &[&str] = &[
    "libm.",
    "libm-",
    "libmpi",
    "libopen-",
    "libpython",
    "python3",
    "libjvm",
    "libjli",
    "libjava",
    "libjulia",
    "libcoreclr",
    "libclrjit",
    "libhostpolicy",
    "libhostfxr",
    "libnode",
];

/// The standard libraries and runtimes that are compiled into a program, or into its generated code.
const STANDARD_PATHS: &[&str] = &[
    "std::",
    "core::",
    "alloc::",
    "hashbrown::",
    "__rust",
    "__gthread",
    "runtime.",
    "internal/",
    "java.",
    "jdk.",
    "sun.",
    "v8::",
    "node::",
    "Builtins_",
    "numba.",
    "NRT_",
    "jfptr_",
    "System.",
];

pub fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

pub fn is_system_library(module: &str) -> bool {
    module.is_empty() || starts_with_any(module, SYSTEM_LIBRARIES)
}

/// Whether a function belongs to the system, to a language or to a runtime, and so to nothing that a user would mend.
pub fn is_runtime(name: &str, module: &str) -> bool {
    is_system_library(module)
        || is_system_function(name)
        || [COMPILER_RUNTIMES, GPU_RUNTIMES, OTHER_RUNTIMES]
            .iter()
            .any(|starts| starts_with_any(module, starts))
        // CUDA's runtime is usually linked into the program.
        || ["libcudart_", "cudaMalloc", "hipMalloc"].iter().any(|part| name.contains(part))
}

/// The file that Python gives to code from `-c` or `exec`.
pub const FROM_STRING: &str = "<string>";

/// Whether a Python file is installed, or is generated as the program runs.
pub fn is_python_library(file: &str) -> bool {
    let is_interactive = [FROM_STRING, "<stdin>"].contains(&file);
    file.starts_with('<') && !is_interactive
        || ["/site-packages/", "/dist-packages/", "/lib/python3", "/torchinductor_"]
            .iter()
            .any(|folder| file.contains(folder))
}

/// Rust's `<Type as Trait>::method` belongs to its type, or to its trait if the type has no path.
pub fn is_system_function(name: &str) -> bool {
    if !name.starts_with('<') || !name.contains(">::") {
        return starts_with_any(name.trim_start_matches("void "), STANDARD_PATHS);
    }
    let (own_type, of_trait) = name.split_once(" as ").unwrap_or((name, ""));
    let path_in = |text: &'_ str| {
        let bare = text.trim_start_matches(['<', '&', '*']).split(['<', '>']).next().unwrap_or_default();
        bare.split(' ').find(|word| word.contains("::")).map(|path| starts_with_any(path, STANDARD_PATHS))
    };
    path_in(own_type).or_else(|| path_in(of_trait)).unwrap_or(true)
}

/// Whether a call of MPI returns at once, whatever the other ranks do.
pub fn is_mpi_poll(name: &str) -> bool {
    starts_with_any(name, &["MPI_Test", "MPI_Iprobe", "MPI_Improbe"])
}

pub fn is_spinning(stack: StackId, catalog: &Catalog) -> bool {
    let name = |location: LocationId| &catalog[catalog[location].frames[0].function];
    let leaf = catalog.unwind(stack).find(|&location| name(location) != marker::KERNEL);
    leaf.is_some_and(|leaf| catalog.spin_loops.contains(&leaf) || name(leaf).ends_with("sched_yield"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_method_belongs_to_its_type_or_else_to_its_trait() {
        for (name, is_system) in [
            ("<core::hash::sip::Hasher<S> as core::hash::Hasher>::write", true),
            ("<&mut std::net::TcpStream as std::io::Read>::read", true),
            ("<alloc::vec::Vec<shop::Order>>::push", true),
            ("<i32 as core::cmp::PartialOrd>::lt", true),
            ("<u64>::wrapping_add", true),
            ("void std::__sort<int*>(int*, int*)", true),
            ("<shop::Order as core::fmt::Display>::fmt", false),
            ("<&str as shop::Priced>::price", false),
            ("<shop::Cart<alloc::string::String>>::total", false),
            ("<module>", false),
        ] {
            assert_eq!(super::is_system_function(name), is_system, "{name}");
        }
    }
}
