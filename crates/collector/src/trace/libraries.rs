//! The components whose work is the agent's wrappers of other libraries.

use crate::component::Component;
use taut_recording::Category;
use taut_wire::control::feature;
use taut_wire::wrapped::Library;

pub const MPI: Component = Component {
    name: "mpi",
    summary: "Calls to Open MPI or MPICH from any language, with bytes, peer and tag; sends are linked to their receives",
    categories: &[Category::Mpi.name()],
    agent_feature: feature::MPI,
    ..Component::BLANK
};

pub const OPENMP: Component = Component {
    name: "openmp",
    summary: "Parallel regions and waits; with a runtime that has OMPT, also loops and tasks",
    categories: &[Category::OpenMp.name()],
    agent_feature: feature::OPENMP,
    ..Component::BLANK
};

pub const THREADS: Component = Component {
    name: "threads",
    summary: "Creating and joining threads, and waiting at barriers",
    categories: &[Category::Thread.name()],
    agent_feature: feature::THREADS,
    ..Component::BLANK
};

pub const KOKKOS: Component = Component {
    name: "kokkos",
    summary: "Kokkos's kernels, regions, fences and copies, by their labels",
    categories: &[Category::Kokkos.name()],
    agent_feature: feature::KOKKOS,
    environment: |_, agent| match std::env::var_os("KOKKOS_PROFILE_LIBRARY") {
        // Kokkos stops if its old and its new variable differ, so this only leads to the warning.
        Some(theirs) if !theirs.is_empty() => vec![("KOKKOS_PROFILE_LIBRARY", agent.into())],
        _ => vec![("KOKKOS_TOOLS_LIBS", agent.into())],
    },
    ..Component::BLANK
};

pub const NCCL: Component = Component {
    name: "nccl",
    summary: "The collectives, sends and receives of NCCL and RCCL, with their bytes",
    categories: &[Category::Nccl.name()],
    agent_feature: feature::NCCL,
    ..Component::BLANK
};

pub const LOCKS: Component = Component {
    name: "locks",
    summary: "Each wait for a contended mutex or read-write lock, or for a condition, and which thread it was for",
    on_by_default: false,
    categories: &[Category::Thread.name()],
    agent_feature: feature::LOCKS,
    unfit: |run| run.is_experiment(),
    ..Component::BLANK
};

pub const FILES: Component = Component {
    name: "file-io",
    summary: "Opening, reading, writing and syncing files, with the path and the bytes",
    on_by_default: false,
    categories: &[Category::Io.name()],
    agent_feature: feature::FILES,
    unfit: |run| run.is_experiment(),
    ..Component::BLANK
};

pub const NUMA: Component = Component {
    name: "numa",
    summary: "libnuma's calls that allocate, bind or move memory",
    on_by_default: false,
    categories: &[Category::Numa.name()],
    agent_feature: feature::NUMA,
    unfit: |run| run.is_experiment(),
    ..Component::BLANK
};

/// They need a build of the agent that has their wrappers.
pub const ON_REQUEST: [&Component; 3] = [&LOCKS, &FILES, &NUMA];

pub fn category(library: Library) -> Category {
    match library {
        Library::Mpi => Category::Mpi,
        Library::OpenMp => Category::OpenMp,
        Library::Threads => Category::Thread,
        Library::Kokkos => Category::Kokkos,
        Library::Nccl => Category::Nccl,
        Library::Files => Category::Io,
        Library::Numa => Category::Numa,
    }
}
