//! The calls that complete requests. They overwrite the handles, and the program may want no statuses, so a
//! thread has room of its own for both.

use super::describe::MpiCall;
use super::library::{Failure, Handle, StatusRoom};
use super::roles::{MpiRole, Which};
use crate::sys::memory;
use core::cell::Cell;
use core::ffi::c_int;
use taut_wire::record::Transfer;
use taut_wire::wrapped::{TransferMode, TransferStep};

const BYTES_EACH: usize = size_of::<Handle>() + size_of::<StatusRoom>();

/// All zero is a scratch area with no room.
pub struct Scratch {
    start: Cell<usize>,
    capacity: Cell<usize>,
}

impl Scratch {
    /// Room for that many handles, and as many statuses.
    #[inline]
    fn room(&self, count: usize) -> Option<(*mut Handle, usize)> {
        if count > self.capacity.get() {
            self.release();
            let capacity = count.max(128).checked_next_power_of_two()?;
            self.start.set(memory::map_zeroed(capacity * BYTES_EACH)?.as_ptr() as usize);
            self.capacity.set(capacity);
        }
        Some((self.start.get() as *mut Handle, self.start.get() + self.capacity.get() * size_of::<Handle>()))
    }

    pub fn release(&self) {
        if self.capacity.get() > 0 {
            // SAFETY: `room` mapped it, for one call at a time.
            unsafe { memory::unmap(self.start.get() as _, self.capacity.replace(0) * BYTES_EACH) };
        }
    }
}

impl MpiCall<'_> {
    /// # Safety
    /// `real` is the form of `MPI_Wait` or `MPI_Test` that `which` and `is_test` describe, and the arguments are for
    /// that function.
    #[inline]
    pub unsafe fn complete(&mut self, real: usize, which: Which, is_test: bool, scratch: &Scratch) -> usize {
        let (abi, arguments) = (self.abi, &mut *self.arguments);
        let (count, requests) = match which {
            Which::One => (1, arguments.word(0)),
            _ => (arguments.int(0).max(0) as usize, arguments.word(1)),
        };
        let has_flag = is_test && which != Which::Some;
        let statuses = u8::from(has_flag)
            + match which {
                Which::One => 1,
                Which::All => 2,
                Which::Any => 3,
                Which::Some => 4,
            };
        // SAFETY: the caller's promise, and the signatures of the standard. The room is for `count` of each.
        unsafe {
            let room = (count > 0 && requests != 0).then(|| scratch.room(count)).flatten();
            let Some((handles, own_statuses)) = room else { return arguments.pass_to(real) };
            (0..count).for_each(|index| handles.add(index).write(abi.handle_in(requests, index)));
            if arguments.word(statuses) == abi.no_status {
                arguments.set(statuses, own_statuses);
            }
            let result = arguments.pass_to(real);
            let failure = (result as c_int != 0).then(|| abi.failure(result as c_int));
            match failure {
                None if has_flag && arguments.item::<c_int>(statuses - 1, 0) == 0 => return result,
                None | Some(Failure::InStatus) => {}
                Some(Failure::Truncated) if which == Which::One => {}
                Some(Failure::Truncated)
                    if which == Which::Any && (arguments.item::<c_int>(2, 0) as usize) < count => {}
                Some(Failure::Refused) => return result,
                Some(_) => {
                    self.send_failure(&MpiRole::Complete { which, is_test });
                    return result;
                }
            }
            let done = match which {
                Which::One | Which::Any => 1,
                Which::All => count,
                Which::Some => (arguments.item::<c_int>(2, 0).max(0) as usize).min(count),
            };
            for place in 0..done {
                let index = match which {
                    Which::One | Which::All => place,
                    Which::Any => arguments.item::<c_int>(2, 0) as usize,
                    Which::Some => arguments.item::<c_int>(3, place) as usize,
                };
                let request = if index < count { handles.add(index).read() } else { abi.no_request };
                if request != abi.no_request {
                    let status = abi.status_in(arguments.word(statuses), place);
                    if failure == Some(Failure::InStatus) && abi.failure(status.error) == Failure::Pending {
                        continue;
                    }
                    self.span.send(&Transfer {
                        step: if status.is_cancelled {
                            TransferStep::Cancelled
                        } else {
                            TransferStep::Complete
                        },
                        mode: if is_test { TransferMode::Immediate } else { TransferMode::Blocking },
                        communicator: 0,
                        request: request as u64,
                        peer: status.source,
                        tag: status.tag,
                        bytes: status.bytes,
                    });
                }
            }
            result
        }
    }
}
