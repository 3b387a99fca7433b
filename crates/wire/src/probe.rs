//! Tracing functions: how an agent asks for the patches of a binary, and what it gets.
//!
//! The collector reads the binary and decides what is safe. Its *plan* holds no address of any process, so
//! one serves every process that loads the binary. A second memory file holds a [`PatchMailbox`], and then the plans.

use crate::arch::{MAX_PATCH_BYTES, stub};
use core::ffi::CStr;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// As [`crate::control::ARENA_VARIABLE`], for the patch mailbox.
pub const MAILBOX_VARIABLE: &CStr = c"TAUT_PATCH_MAILBOX";

/// Every traced function has an id below this, which is the same in all processes.
pub const MAX_FUNCTIONS: usize = 1 << 20;
pub const MAX_BINARIES: usize = 1 << 14;
pub const PATH_BYTES: usize = 1024;

/// Ids of the probes that Taut places for its own sake.
pub mod internal_probe {
    /// The dynamic loader has added or removed a library.
    pub const LOADER: u32 = 0;
    /// An exception is thrown or caught, or a `longjmp` begins.
    pub const NONLOCAL_EXIT: u32 = 1;
    /// The hooks of `-finstrument-functions`.
    pub const HOOK_ENTER: u32 = 2;
    pub const HOOK_EXIT: u32 = 3;
    pub const COUNT: u32 = 4;
}

/// What a call does: values of [`PatchMailbox::modes`], which the collector changes as the program runs.
pub mod mode {
    pub const TIME: u8 = 0;
    pub const COUNT: u8 = 1;
    pub const OFF: u8 = 2;
    pub const INTERNAL: u8 = 3;
}

/// Values of [`PlanRequest::state`].
pub mod state {
    /// Free, or being filled in.
    pub const BLANK: u32 = 0;
    pub const SUBMITTED: u32 = 1;
    pub const ANSWERED: u32 = 2;
}

#[repr(C)]
pub struct PatchMailbox {
    /// A futex that goes up with each order.
    pub doorbell: AtomicU32,
    pub modes: [AtomicU8; MAX_FUNCTIONS],
    /// Taken in turn.
    pub requests: [PlanRequest; MAX_BINARIES],
}

#[repr(C)]
pub struct PlanRequest {
    /// Tells binaries apart. Swapping it from 0 claims the order.
    pub key: AtomicU64,
    /// Of the start of the mapping, which the file must have too.
    pub fingerprint: AtomicU64,
    /// A futex.
    pub state: AtomicU32,
    pub pid: AtomicU32,
    /// Where its [`Patch`]es lie in the file.
    pub offset: AtomicU64,
    pub patch_count: AtomicU64,
    pub path: [AtomicU8; PATH_BYTES],
}

/// Values of [`Patch::kind`].
pub mod kind {
    pub const JUMP: u8 = 0;
    pub const CALL: u8 = 1;
    /// Nothing is written, since another stub leads to this one.
    pub const STUB_ONLY: u8 = 2;
    /// Nothing is written. The function at the address reports itself through the compiler's hooks.
    pub const HOOKED: u8 = 3;
}

/// All bytes, so that any memory holds a valid one.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Patch {
    /// As the binary's file numbers it.
    pub address: [u8; 8],
    pub kind: u8,
    /// How many bytes of `original` are replaced. Where memory differs from them, nothing is.
    pub length: u8,
    pub original: [u8; MAX_PATCH_BYTES],
    /// A bit for each byte of the body at which a 32-bit distance into the binary starts. Each is written as
    /// if the row of stubs began at the binary's address 0.
    pub distances: [u8; 4],
    pub stub: [u8; stub::BYTES],
}

impl Patch {
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let head = self.address.into_iter().chain([self.kind, self.length]);
        head.chain(self.original).chain(self.distances).chain(self.stub)
    }

    pub fn id(&self) -> u32 {
        self.stub.get(stub::ID..).and_then(<[u8]>::first_chunk).map_or(0, |id| u32::from_le_bytes(*id))
    }
}
