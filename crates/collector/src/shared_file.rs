//! A memory file that the program's processes can open, and no other user's.

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub const FILE_SIZE_TOO_LOW: &str = "the file size limit is too low. Raise it with `ulimit -f`";

pub struct SharedFile {
    pub file: File,
    name: String,
}

impl SharedFile {
    pub fn create(bytes: usize) -> io::Result<Self> {
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
            return Err(io::Error::other(FILE_SIZE_TOO_LOW));
        }
        let name = format!("taut-{:016x}", fastrand::u64(..));
        let file =
            File::from(rustix::fs::memfd_create(&name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(bytes as u64)?;
        // A shorter file would make the collector's next access a bus error.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self { file, name })
    }

    /// As [`taut_wire::control::ARENA_VARIABLE`] has it.
    pub fn address(&self) -> String {
        format!("/proc/{}/fd/{}/{}", std::process::id(), self.file.as_raw_fd(), self.name)
    }
}
