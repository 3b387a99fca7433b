//! Numbers from the System V ABI for x86-64, and from glibc's port to it.

/// How many integer arguments travel in registers.
pub const ARGUMENT_REGISTERS: usize = 6;

/// A leaf function may keep values in this many bytes below the stack pointer.
#[cfg(feature = "causal")]
pub const RED_ZONE_BYTES: usize = 128;

/// Where a call leaves its return address, relative to the caller's stack pointer.
#[cfg(feature = "causal")]
pub const RETURN_ADDRESS_OFFSET: isize = -8;

/// The kinds of relocation that store the address of a symbol.
pub mod relocation {
    /// `R_X86_64_64`
    pub const POINTER: u32 = 1;
    /// `R_X86_64_GLOB_DAT`
    pub const GLOBAL_DATA: u32 = 6;
    /// `R_X86_64_JUMP_SLOT`
    pub const JUMP_SLOT: u32 = 7;
}
