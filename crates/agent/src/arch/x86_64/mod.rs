pub mod abi;
mod entry;
mod memory;
mod signal;
mod syscall;
mod tls;
pub mod trampoline;

pub use entry::{Entry, stack_pointers_of_jump};
pub(crate) use entry::{answer_or_jump_to, pass_entry_to, pass_rest_as_array_to};
pub use memory::{WIDE_BYTES, equal_bytes, prefetch_for_write};
pub use signal::{Interrupted, KernelSigaction, own_registers};
pub(crate) use syscall::watch_system_calls;
pub use syscall::{AUDIT_ARCH, access_call, readlink_call, system_call};
pub use tls::{set_thread_slot, thread_slot};
