//! The bytes of a part. `docs/recording-format.md` describes them.

pub mod chunk;
pub mod chunk_reader;
mod compression;
pub mod events;
pub mod memory;
pub mod part_header;
pub mod sync_calls;
pub mod transfers;
