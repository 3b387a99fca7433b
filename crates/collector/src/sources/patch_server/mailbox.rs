//! The collector's side of the memory through which agents order plans.

use crate::os::SharedFile;
use memmap2::{MmapOptions, MmapRaw};
use rustix::thread::futex;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use taut_wire::arch::PAGE_BYTES;
use taut_wire::probe::{self, Patch, PlanRequest, internal_probe, mode, state};

pub struct PatchMailbox {
    pub file: SharedFile,
    memory: MmapRaw,
    is_closed: AtomicBool,
    /// How many ids have been given to functions.
    pub(super) id_count: AtomicUsize,
}

fn wake_all(word: &std::sync::atomic::AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}

impl PatchMailbox {
    pub fn create() -> io::Result<Self> {
        let file = SharedFile::create(size_of::<probe::PatchMailbox>())?;
        let mailbox = Self {
            memory: MmapOptions::new().map_raw(&file.file)?,
            file,
            is_closed: AtomicBool::new(false),
            id_count: AtomicUsize::new(internal_probe::COUNT as usize),
        };
        mailbox.set_mode(0..internal_probe::COUNT as usize, mode::INTERNAL);
        Ok(mailbox)
    }

    fn shared(&self) -> &probe::PatchMailbox {
        // SAFETY: the mapping holds a `PatchMailbox`, which is all atomics.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    pub(super) fn set_mode(&self, ids: impl IntoIterator<Item = usize>, mode: u8) {
        ids.into_iter()
            .filter_map(|id| self.shared().modes.get(id))
            .for_each(|place| place.store(mode, Ordering::Relaxed));
    }

    /// Waits for a request, and returns it with its number. None once the mailbox is closed.
    pub fn next_request(&self) -> Option<(u32, &PlanRequest)> {
        let mailbox = self.shared();
        loop {
            let bell = mailbox.doorbell.load(Ordering::Acquire);
            if self.is_closed.load(Ordering::Acquire) {
                return None;
            }
            let mut claimed =
                (0..).zip(&mailbox.requests).take_while(|(_, order)| order.key.load(Ordering::Relaxed) != 0);
            if let Some(placed) =
                claimed.find(|(_, order)| order.state.load(Ordering::Acquire) == state::SUBMITTED)
            {
                return Some(placed);
            }
            let _ = futex::wait(&mailbox.doorbell, futex::Flags::empty(), bell, None);
        }
    }

    /// If the patches cannot be written, the order is served with none.
    pub fn serve(&self, order: &PlanRequest, patches: &[Patch]) -> io::Result<()> {
        let written = self.file.file.metadata().and_then(|file| {
            let offset = file.len().next_multiple_of(PAGE_BYTES as u64);
            self.file.file.write_all_at(&Vec::from_iter(patches.iter().flat_map(Patch::bytes)), offset)?;
            order.offset.store(offset, Ordering::Relaxed);
            order.patch_count.store(patches.len() as u64, Ordering::Relaxed);
            Ok(())
        });
        order.state.store(state::ANSWERED, Ordering::Release);
        wake_all(&order.state);
        written
    }

    pub fn count_only(&self, ids: Vec<usize>) {
        self.set_mode(ids, mode::COUNT);
    }

    /// Processes that outlive the recording pay only for the jump from here on.
    pub fn stop_tracing(&self) {
        // Setting only those in use leaves the rest of the sparse file without memory.
        let count = self.id_count.load(Ordering::Relaxed);
        self.set_mode(0..count, mode::OFF);
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
        self.shared().doorbell.fetch_add(1, Ordering::Release);
        wake_all(&self.shared().doorbell);
    }
}
