//! Carrying out a plan on a binary whose code no other thread runs yet.

use super::hooks;
use super::patch_mailbox::Plan;
use crate::arch::patching::{self, BRANCH_REACH};
use crate::sys::memory;
use crate::thread::trace;
use crate::{sys, thread};
use core::ops::Range;
use libc::{Elf64_Phdr, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, PT_LOAD};
use taut_wire::arch::{PAGE_BYTES, stub};
use taut_wire::hash::FINGERPRINT_BYTES;
use taut_wire::probe::{Patch, kind};
use taut_wire::record::Stubs;

pub const FORBIDDEN: &[u8] = b"a security policy forbids changing code in memory";

/// A loaded binary whose code may be rewritten.
pub struct NewBinary<'a> {
    bias: usize,
    headers: &'a [Elf64_Phdr],
}

impl<'a> NewBinary<'a> {
    /// # Safety
    /// The arguments describe a binary that stays loaded for `'a`. No other thread runs its code meanwhile.
    pub unsafe fn new(bias: usize, headers: &'a [Elf64_Phdr]) -> Self {
        Self { bias, headers }
    }

    /// The start of the binary's file, which its fingerprint is made from.
    pub fn first_bytes(&self) -> Option<&'a [u8]> {
        let is_first = |header: &&Elf64_Phdr| header.p_type == PT_LOAD && header.p_offset == 0;
        let first = self.headers.iter().find(is_first).filter(|header| header.p_flags & libc::PF_R != 0)?;
        let start = self.bias.wrapping_add(first.p_vaddr as usize) as *const u8;
        // SAFETY: at least the first page of a loaded segment is mapped.
        Some(unsafe { core::slice::from_raw_parts(start, FINGERPRINT_BYTES) })
    }

    fn segments(&self) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(|header| header.p_type == PT_LOAD).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            (start..start.wrapping_add(header.p_memsz as usize), header.p_flags)
        })
    }

    fn address(&self, patch: &Patch) -> usize {
        self.bias.wrapping_add(usize::from_le_bytes(patch.address))
    }

    /// Returns the memory of the stubs, which call the agent at `enter_address`.
    ///
    /// # Safety
    /// `enter_address` is that of the agent's entry code.
    pub unsafe fn apply(&self, plan: &Plan, enter_address: usize) -> Result<Range<usize>, &'static [u8]> {
        let bytes = ((plan.patches().len() + 1) * stub::BYTES).next_multiple_of(PAGE_BYTES);
        let start = self.map_nearby(bytes).ok_or(b"no memory is free near it".as_slice())?;
        let stubs = || plan.patches().iter().zip((1..).map(|index| start + index * stub::BYTES));
        // SAFETY: the mapping is new, and has a place for the entry and one for each patch.
        unsafe {
            (start as *mut usize).write(enter_address);
            stubs().for_each(|(patch, place)| {
                (place as *mut [u8; stub::BYTES]).write(patching::relocated_stub(patch, self.bias, start))
            });
            memory::protect(start..start + bytes, PROT_READ | PROT_EXEC).then_some(()).ok_or(FORBIDDEN)?;
        }
        if let Some(thread) = thread::current() {
            let (time, bias) = (sys::monotonic_ns(), self.bias as u64);
            thread.send_process_message(&Stubs { time, order: plan.request, start: start as u64, bias }, &[]);
        }
        let mut is_as_planned = true;
        for (code, flags) in self.segments().filter(|(_, flags)| flags & PF_X != 0) {
            let pages = code.start & !(PAGE_BYTES - 1)..code.end.next_multiple_of(PAGE_BYTES);
            let usual = PROT_READ | PROT_EXEC | if flags & PF_W != 0 { PROT_WRITE } else { 0 };
            // SAFETY: the code stays executable throughout, and each patch lies within it.
            unsafe {
                memory::protect(pages.clone(), usual | PROT_WRITE).then_some(()).ok_or(FORBIDDEN)?;
                for (patch, stub) in stubs().filter(|(patch, _)| code.contains(&self.address(patch))) {
                    is_as_planned &= self.write(patch, stub, pages.end);
                }
                memory::protect(pages, usual);
            }
        }
        if !is_as_planned {
            trace::warn(
                b"some functions differ in memory from their file, as under a debugger, and are not traced",
            );
        }
        Ok(start..start + bytes)
    }

    /// Returns false, and changes nothing, if the code is not what the plan was made for.
    ///
    /// # Safety
    /// From the patch's address up to `end` is writable code that no thread is running.
    unsafe fn write(&self, patch: &Patch, stub: usize, end: usize) -> bool {
        let address = self.address(patch);
        if patch.kind == kind::HOOKED {
            hooks::add(address, patch.id());
        }
        if ![kind::JUMP, kind::CALL].contains(&patch.kind) {
            return true;
        }
        let length = usize::from(patch.length).min(end.wrapping_sub(address));
        // SAFETY: the caller's promise.
        let code = unsafe { core::slice::from_raw_parts_mut(address as *mut u8, length) };
        let is_as_planned = patch.original.get(..patch.length.into()) == Some(code);
        if is_as_planned {
            let branch = patching::branch(patch.kind == kind::CALL, address, stub);
            code.iter_mut().zip(branch).for_each(|(place, byte)| *place = byte);
        }
        is_as_planned
    }

    /// Maps memory that a branch in the binary can reach. Below the binary is preferred, since the heap grows from
    /// just above a program.
    fn map_nearby(&self, bytes: usize) -> Option<usize> {
        const STEP: usize = 1 << 20;
        let low = self.segments().map(|(range, _)| range.start).min()? & !(PAGE_BYTES - 1);
        let high = self.segments().map(|(range, _)| range.end).max()?;
        let (least, most) = (
            high.saturating_sub(BRANCH_REACH).max(1 << 16),
            low.saturating_add(BRANCH_REACH).checked_sub(bytes)?,
        );
        let below = (0..).map_while(|step| low.checked_sub(bytes + step * STEP).filter(|&at| at >= least));
        let above = (0..).map_while(|step| most.checked_sub(step * STEP).filter(|&at| at > high));
        // The kernel's own choice is usually near a library.
        [0].into_iter().chain(below).chain(above).find_map(|hint| {
            let start = memory::map_zeroed_near(hint, bytes)?.as_ptr();
            let is_near = (least..=most).contains(&(start as usize));
            if !is_near {
                // SAFETY: it was mapped just now.
                unsafe { memory::unmap(start, bytes) };
            }
            is_near.then_some(start as usize)
        })
    }
}
