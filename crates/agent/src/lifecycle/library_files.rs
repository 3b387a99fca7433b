//! Handing the collector the file of a library while it is being loaded. A program that unpacks a library often deletes
//! it as soon as `dlopen` returns, which is before the collector hears of it.

use crate::ring::arena;
use crate::sys::File;
use crate::sys::loader::Binary;
use taut_wire::socket::topic;

const LASTING_FOLDERS: [&[u8]; 4] = [b"/usr/", b"/lib/", b"/lib64/", b"/site-packages/"];

/// None if the file is likely to last.
pub fn open(binary: &Binary) -> Option<File> {
    let path = binary.path().to_bytes();
    let has = |folder: &[u8]| path.windows(folder.len()).any(|part| part == folder);
    (!path.is_empty() && !LASTING_FOLDERS.into_iter().any(has)).then_some(())?;
    arena::get().filter(|_| !arena::is_detached()).and_then(|_| File::open(binary.path(), libc::O_RDONLY))
}

pub fn hand_over(file: File) {
    arena::ask(topic::LIBRARY, file.descriptor() as u64);
}
