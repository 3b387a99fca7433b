//! A memory file that the program's processes can open, and no other user's.

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;

pub const FILE_SIZE_TOO_LOW: &str = "the file size limit is too low. Raise it with `ulimit -f`";

pub struct SharedFile {
    pub file: File,
    /// The first part of its name, which other users may see.
    pub socket_name: String,
    pub secret: u64,
}

/// How the names that this host's collectors use begin. The collector's pid follows.
pub fn host_prefix() -> String {
    format!("taut-{:08x}-", crc32fast::hash(rustix::system::uname().nodename().to_bytes()))
}

impl SharedFile {
    pub fn create(bytes: usize) -> io::Result<Self> {
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
            return Err(io::Error::other(FILE_SIZE_TOO_LOW));
        }
        let socket_name = format!("{}{}-{:08x}", host_prefix(), std::process::id(), fastrand::u32(..));
        // Its keys come from the kernel, and unlike the name they cannot be guessed.
        let secret = RandomState::new().hash_one(());
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(rustix::fs::memfd_create(name(&socket_name, secret), flags)?);
        file.set_len(bytes as u64)?;
        // A shorter file would make the collector's next access a bus error.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self { file, socket_name, secret })
    }

    /// As [`taut_wire::control::ARENA_VARIABLE`] has it.
    pub fn address(&self) -> String {
        format!(
            "/proc/{}/fd/{}/{}",
            std::process::id(),
            self.file.as_raw_fd(),
            name(&self.socket_name, self.secret)
        )
    }
}

/// As [`taut_wire::socket::split_name`] reads it.
fn name(socket_name: &str, secret: u64) -> String {
    format!("{socket_name}-{secret:016x}")
}
