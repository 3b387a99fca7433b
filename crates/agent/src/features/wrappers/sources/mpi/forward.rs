//! Passing a call on to the library. The arguments are described only once the library has accepted them.

use super::describe::MpiCall;
use super::library::StatusRoom;
use super::requests::Scratch;
use super::roles::MpiRole;
use core::ffi::c_int;
use taut_wire::wrapped::TransferStep;

impl MpiCall<'_> {
    /// # Safety
    /// `real` is a function with this role, and the arguments are for that function.
    #[inline(always)]
    pub unsafe fn make(&mut self, real: usize, role: &MpiRole, scratch: &Scratch) -> usize {
        self.span.note_blocking_call(self.blocking_call(role));
        let mut own_status = StatusRoom::default();
        // SAFETY: the caller's promise.
        unsafe {
            match *role {
                MpiRole::Complete { which, is_test } => return self.complete(real, which, is_test, scratch),
                MpiRole::Free if self.arguments.word(0) != 0 => {
                    self.send_request_step(TransferStep::Free, 0, 0)
                }
                _ => {}
            }
            if let Some(place) =
                role.status().filter(|&place| self.arguments.word(place) == self.abi.no_status)
            {
                self.arguments.set(place, (&raw mut own_status).expose_provenance());
            }
            let result = self.arguments.pass_to(real);
            if result as c_int == 0 || self.has_received_anyway(role, result as c_int) {
                self.describe(role);
            }
            result
        }
    }
}
