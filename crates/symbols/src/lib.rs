//! ELF, DWARF, unwinding and demangling.
//!
//! Files are read, not mapped, so a binary that is overwritten during the run cannot crash the collector.
//! Addresses are those of the file, before any load bias.

#![forbid(unsafe_code)]

mod arch;
mod binary;
mod debug_file;
mod demangle;
mod dwarf;
mod expression;
mod linkage;
mod machine_code;
mod stack_memory;
mod symbol_table;
mod units;
mod unwind;

pub use arch::{Call, FRAME_RECORD_BYTES, Registers, SLOT_BYTES};
pub use binary::{Binary, FileOffset, OpenError};
pub use demangle::demangle;
pub use dwarf::{DebugInfo, SourceFrame};
pub use linkage::{Import, Linkage};
pub use machine_code::{call_before, frame_bytes, is_spin_loop};
pub use stack_memory::StackMemory;
pub use symbol_table::{FunctionSymbol, Symbol, SymbolTable};
pub use unwind::{FrameBase, Rule, Step, UnwindTable};

type Bytes = gimli::EndianArcSlice<gimli::LittleEndian>;
