//! What an agent asks the collector over a unix socket: one [`Question`] and one [`Answer`] for each connection.
//!
//! The kernel tells the collector which user and process is asking, in the collector's own numbers. So this works
//! from any user or pid namespace. The socket has an abstract name, and for other network namespaces a file of
//! that name beside the agent's.

/// A memory file's name is that of the socket, a dash, and a secret of this many hexadecimal digits.
const SECRET_DIGITS: usize = 16;

/// The socket's name, and the secret. Any user can see and reuse the first, so an answer must have the second.
pub fn split_name(file_name: &[u8]) -> Option<(&[u8], u64)> {
    let (socket, digits) = file_name.split_at_checked(file_name.len().checked_sub(SECRET_DIGITS)?)?;
    Some((socket.strip_suffix(b"-")?, u64::from_str_radix(core::str::from_utf8(digits).ok()?, 16).ok()?))
}

/// Values of [`Question::topic`].
pub mod topic {
    /// A descriptor of the memory file whose secret is the value.
    pub const FILE: u64 = 1;
    /// The ids of the thread whose own id is the value.
    pub const IDS: u64 = 2;
    /// Whether perf events follow the process.
    pub const PERF: u64 = 3;
    /// No question: the value is a descriptor of a library that is being loaded, and whose file may soon be gone.
    pub const LIBRARY: u64 = 4;
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Question {
    pub topic: u64,
    pub value: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Answer {
    /// That of the arena.
    pub secret: u64,
    pub ids: Ids,
    /// For [`topic::FILE`], whether the process is in another pid namespace.
    pub is_yes: u32,
}

/// A thread as the collector sees it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
    pub parent: u32,
}

const _: () = assert!(size_of::<Answer>() == 24);
