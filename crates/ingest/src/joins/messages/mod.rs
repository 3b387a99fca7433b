//! The messages and collectives of MPI and NCCL.

mod communicators;
mod pending;
mod receives;
mod routes;
mod transfers;
mod wildcards;
mod writer;

pub use pending::{LongCall, QUIET_NS};
pub use transfers::Transfers;
