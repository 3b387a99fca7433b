//! The start of AMD's runtime, which shows that the program uses an AMD GPU whether or not its SDK loads Taut.

use crate::features::gpu::kfd;
use crate::sys;
use crate::sys::loader::Scope;

#[unsafe(no_mangle)]
extern "C" fn hsa_init() -> u32 {
    const OUT_OF_RESOURCES: u32 = 0x1008;
    let Some(real) = Scope::with(c"hsa_init").and_then(|scope| scope.find(c"hsa_init")) else {
        return OUT_OF_RESOURCES;
    };
    // SAFETY: the program's own call, passed on.
    let status = unsafe { core::mem::transmute::<usize, unsafe extern "C" fn() -> u32>(real)() };
    if status == 0 {
        sys::keeping_errno(|| {
            kfd::start();
            super::after_hsa_starts();
        });
    }
    status
}
