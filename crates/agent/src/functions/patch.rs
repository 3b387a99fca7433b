//! Carrying out a plan on a binary whose code no other thread runs yet.

use super::desk::Plan;
use super::hooks;
use crate::arch::trampoline;
use crate::{system, thread, trace};
use core::ops::Range;
use libc::{Elf64_Phdr, PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, PT_LOAD};
use taut_wire::arch::{PAGE_BYTES, stub};
use taut_wire::probe::{Patch, kind};
use taut_wire::record::Stubs;

pub const FORBIDDEN: &[u8] = b"a security policy forbids changing code in memory";
/// How far a 32-bit distance reaches, less a margin.
const REACH: usize = (1 << 31) - (1 << 20);

pub struct Binary<'a> {
    pub bias: usize,
    pub headers: &'a [Elf64_Phdr],
}

impl Binary<'_> {
    fn segments(&self) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(|header| header.p_type == PT_LOAD).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            (start..start.wrapping_add(header.p_memsz as usize), header.p_flags)
        })
    }

    fn address(&self, patch: &Patch) -> usize {
        self.bias.wrapping_add(usize::from_le_bytes(patch.address))
    }

    /// Returns the memory of the stubs.
    pub fn apply(&self, plan: &Plan) -> Result<Range<usize>, &'static [u8]> {
        let bytes = ((plan.patches.len() + 1) * stub::BYTES).next_multiple_of(PAGE_BYTES);
        let start = self.map_nearby(bytes).ok_or(b"no memory is free near it".as_slice())?;
        let stubs = || plan.patches.iter().zip((1..).map(|index| start + index * stub::BYTES));
        // SAFETY: the mapping is new, and has a place for the entry and one for each patch.
        unsafe {
            (start as *mut usize).write(trampoline::taut_function_enter as *const () as usize);
            stubs()
                .for_each(|(patch, place)| (place as *mut [u8; stub::BYTES]).write(self.stub(patch, start)));
            system::protect(start..start + bytes, PROT_READ | PROT_EXEC).then_some(()).ok_or(FORBIDDEN)?;
        }
        if let Some(lane) = thread::current().map(|thread| &thread.process_lane) {
            let (time, bias) = (system::monotonic_ns(), self.bias as u64);
            lane.exclusively(|| {
                lane.send(&Stubs { time, order: plan.order, start: start as u64, bias }, &[])
            });
        }
        let mut is_as_planned = true;
        for (code, flags) in self.segments().filter(|(_, flags)| flags & PF_X != 0) {
            let pages = code.start & !(PAGE_BYTES - 1)..code.end.next_multiple_of(PAGE_BYTES);
            let usual = PROT_READ | PROT_EXEC | if flags & PF_W != 0 { PROT_WRITE } else { 0 };
            // SAFETY: the code stays executable throughout, and each patch lies within it.
            unsafe {
                system::protect(pages.clone(), usual | PROT_WRITE).then_some(()).ok_or(FORBIDDEN)?;
                for (patch, stub) in stubs().filter(|(patch, _)| code.contains(&self.address(patch))) {
                    is_as_planned &= self.write(patch, stub, pages.end);
                }
                system::protect(pages, usual);
            }
        }
        if !is_as_planned {
            trace::notice(
                b"some functions differ in memory from their file, as under a debugger, and are not traced",
            );
        }
        Ok(start..start + bytes)
    }

    fn stub(&self, patch: &Patch, row: usize) -> [u8; stub::BYTES] {
        let (mut stub, distances) = (patch.stub, u32::from_le_bytes(patch.distances));
        let resume = self.address(patch).wrapping_add(patch.length.into());
        if let Some(place) = stub.get_mut(stub::RESUME..).and_then(<[u8]>::first_chunk_mut) {
            *place = resume.to_le_bytes();
        }
        for offset in (0..32).filter(|offset| distances >> offset & 1 != 0) {
            if let Some(place) = stub.get_mut(stub::BODY + offset..).and_then(<[u8]>::first_chunk_mut) {
                *place =
                    u32::from_le_bytes(*place).wrapping_sub(row.wrapping_sub(self.bias) as u32).to_le_bytes();
            }
        }
        stub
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
            let branch = trampoline::branch(patch.kind == kind::CALL, address, stub);
            code.iter_mut().zip(branch).for_each(|(place, byte)| *place = byte);
        }
        is_as_planned
    }

    /// Below the binary if it can be, since the heap grows from just above a program.
    fn map_nearby(&self, bytes: usize) -> Option<usize> {
        const STEP: usize = 1 << 20;
        let low = self.segments().map(|(range, _)| range.start).min()? & !(PAGE_BYTES - 1);
        let high = self.segments().map(|(range, _)| range.end).max()?;
        let (least, most) =
            (high.saturating_sub(REACH).max(1 << 16), low.saturating_add(REACH).checked_sub(bytes)?);
        let below = (0..).map_while(|step| low.checked_sub(bytes + step * STEP).filter(|&at| at >= least));
        let above = (0..).map_while(|step| most.checked_sub(step * STEP).filter(|&at| at > high));
        // The kernel's own choice is usually near a library.
        [0].into_iter().chain(below).chain(above).find_map(|wish| {
            let start = system::map_zeroed_near(wish, bytes)?.as_ptr();
            let is_near = (least..=most).contains(&(start as usize));
            if !is_near {
                // SAFETY: it was mapped just now.
                unsafe { system::unmap(start, bytes) };
            }
            is_near.then_some(start as usize)
        })
    }
}
