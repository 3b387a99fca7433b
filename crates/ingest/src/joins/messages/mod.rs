//! The messages and collectives of MPI and NCCL.

mod communicators;
mod receives;
mod routes;
mod transfers;
mod wildcards;
mod writer;

pub use transfers::Transfers;
