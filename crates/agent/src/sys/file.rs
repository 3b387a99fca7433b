//! Files, through raw system calls.

use super::memory;
use super::syscall::{self, syscall};
use super::text::Text;
use crate::arch;
use core::ffi::{CStr, c_int, c_void};
use core::ptr::NonNull;

/// An open descriptor. Unlike libc's functions, its methods are not cancellation points.
pub struct File(c_int);

impl File {
    pub fn open(path: &CStr, access: c_int) -> Option<Self> {
        // SAFETY: `path` is a string.
        unsafe { Self::adopt(syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), access | libc::O_CLOEXEC)) }
    }

    /// # Safety
    /// `result` is negative, or a descriptor that nothing else owns.
    pub unsafe fn adopt(result: libc::c_long) -> Option<Self> {
        (result >= 0).then(|| Self(result as c_int))
    }

    pub fn descriptor(&self) -> c_int {
        self.0
    }

    /// Numbers that change when the file is replaced or written.
    pub fn version(&self) -> Option<[u64; 4]> {
        // SAFETY: all zero is a valid `stat`, and a valid place for the result.
        unsafe {
            let mut file: libc::stat = core::mem::zeroed();
            (syscall!(SYS_fstat, self.0, &raw mut file) == 0).then_some([
                file.st_ino,
                file.st_size as u64,
                file.st_mtime as u64,
                file.st_mtime_nsec as u64,
            ])
        }
    }

    /// Passes `read` the file's absolute path.
    pub fn with_path(&self, read: impl FnOnce(&[u8])) {
        path_of::<{ taut_wire::probe::PATH_BYTES }, _>(self.0, |path| {
            read(path);
            Some(())
        });
    }

    /// Returns the bytes read, which are empty at the end of the file and on failure.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: the call writes at most the buffer's length.
        let length = unsafe { syscall!(SYS_read, self.0, buffer.as_mut_ptr(), buffer.len()) };
        buffer.get(..length as usize).unwrap_or_default()
    }

    pub fn map_shared(&self, offset: usize, bytes: usize, access: c_int) -> Option<*mut c_void> {
        memory::map_shared(self.0, offset, bytes, access).ok().map(NonNull::as_ptr)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { syscall!(SYS_close, self.0) };
    }
}

/// Passes `read` the target of the descriptor's link in `/proc`. For a file, that is its absolute path.
pub fn path_of<const BYTES: usize, T>(descriptor: c_int, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut link = Text::<32>::of(&[b"/proc/self/fd/"]);
    link.push_decimal(descriptor as u32);
    read_link::<BYTES, _>(link.as_c_str(), read)
}

pub fn read_link<const BYTES: usize, T>(path: &CStr, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut target = [0u8; BYTES];
    let (number, arguments) =
        arch::readlink_call(path.as_ptr() as usize, target.as_mut_ptr() as usize, BYTES);
    // SAFETY: `path` is a string, and the call writes at most the buffer's length.
    let length = unsafe { syscall::call(number, &arguments) };
    read(target.get(..usize::try_from(length).ok()?)?)
}

/// Whether the kernel says that the file is missing or unreadable. False if a seccomp filter forbids asking.
pub fn is_inaccessible(path: &CStr) -> bool {
    let (number, arguments) = arch::access_call(path.as_ptr() as usize, libc::R_OK as usize);
    // SAFETY: `path` is a string.
    let result = unsafe { syscall::call(number, &arguments) };
    [libc::ENOENT, libc::ENOTDIR, libc::EACCES].contains(&(-result as i32))
}
