//! x86-64, with the System V ABI.

pub mod abi;
mod entry;
mod memory;
pub mod patching;
mod signal;
mod syscall;
mod tls;

pub use entry::{CallEntry, StackArguments, call_with, stack_pointers_of_jump};
pub(crate) use entry::{answer_or_jump_to, jump_to, pass_entry_to, pass_rest_as_array_to};
pub use memory::{WIDE_BYTES, equal_bytes, prefetch_for_write};
pub use signal::{Interrupted, KernelSigaction, own_registers};
pub(crate) use syscall::watch_system_calls;
pub use syscall::{AUDIT_ARCH, access_call, readlink_call, system_call};
pub use tls::{
    EndedSlot, HipDeviceSlot, HipStreamSlot, IdentitySlot, SAMPLER_BYTES, StackBottomSlot, StackTopSlot,
    StateSlot, sampler_storage,
};
