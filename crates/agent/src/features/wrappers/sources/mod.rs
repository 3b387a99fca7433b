//! The registry of wrapped sources. A source is one module, which defines its wrappers and a `SOURCE`, and one line
//! in [`SOURCES`].

#[cfg(feature = "on-request")]
mod files;
mod gloo;
mod kokkos;
#[cfg(feature = "on-request")]
mod locks;
mod mpi;
pub mod nccl;
#[cfg(feature = "on-request")]
mod numa;
mod openmp;
pub mod threads;
pub mod wakeups;

use super::source::WrappedSource;

pub const SOURCES: &[WrappedSource] = &[
    threads::SOURCE,
    openmp::SOURCE,
    mpi::SOURCE,
    kokkos::SOURCE,
    nccl::SOURCE,
    gloo::SOURCE,
    #[cfg(feature = "on-request")]
    files::SOURCE,
    #[cfg(feature = "on-request")]
    locks::SOURCE,
    #[cfg(feature = "on-request")]
    numa::SOURCE,
    wakeups::SOURCE,
];
