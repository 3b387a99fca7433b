//! The names, source lines and callers of machine code: ELF, DWARF, Go's tables, and what compilers at run time tell.
//!
//! Files are read, not mapped, so a binary that is overwritten during the run cannot crash the collector.
//! Addresses are those of the file, before any load bias.

#![forbid(unsafe_code)]

mod arch;
mod binary;
mod cython_lines;
mod debug_file;
mod demangle;
mod dwarf;
mod expression;
mod fields;
mod go;
pub mod jit;
mod linkage;
mod machine_code;
mod memory;
mod source_frame;
mod symbol_table;
mod units;
mod unwind;

pub use arch::{Call, FRAME_RECORD_BYTES, MAX_CALL_BYTES, Registers, SLOT_BYTES, call_at_end};
pub use binary::{Binary, FileOffset, OpenError};
pub use demangle::{demangle, demangle_in, is_fortran_program, is_numba_wrapper};
pub use dwarf::DebugInfo;
pub use go::GoTable;
pub use linkage::{Import, Linkage};
pub use machine_code::{ReturnTarget, call_before, frame_bytes, is_spin_loop, return_target};
pub use memory::{LiveMemory, StackMemory};
pub use source_frame::SourceFrame;
pub use symbol_table::{FunctionSymbol, Symbol, SymbolTable};
pub use unwind::{FrameBase, Rule, Step, UnwindTable};

type Bytes = gimli::EndianArcSlice<gimli::LittleEndian>;
