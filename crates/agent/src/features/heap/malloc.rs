//! The wrappers of `malloc` and its family, of `new` and `delete`, and of the functions that jemalloc, tcmalloc and
//! mimalloc add to them.

use super::blocks;
use super::wrapped::Wrapped;
use crate::features::allocations::Sampler;
use core::ffi::{CStr, c_int};

/// The arguments whose product is the size.
type Size = &'static [usize];

/// What a function does. An address that it takes is its first argument.
#[derive(Clone, Copy)]
enum Role {
    Allocate(Size),
    /// It stores the address, and returns an error code.
    AllocateInto(Size),
    Reallocate(Size),
    Free,
}

impl Wrapped {
    /// # Safety
    /// The function has this role, and the arguments start with its own.
    #[inline(always)]
    unsafe fn call(&self, role: Role, arguments @ [a, b, c, d, e]: [usize; 5]) -> usize {
        let Some(real) = self.real() else { return 0 };
        // SAFETY: the program's own call, passed on.
        let call = || unsafe { real(a, b, c, d, e, 0) };
        match role {
            Role::Free => {
                blocks::note_free(a);
                call()
            }
            _ if !blocks::is_on() => call(),
            Role::Allocate(size) => blocks::allocated(call(), bytes(size, arguments)),
            Role::Reallocate(size) => blocks::reallocate(a, bytes(size, arguments), call),
            Role::AllocateInto(size) => {
                let error = call();
                match error as c_int {
                    // SAFETY: the function has just written there.
                    0 => _ = blocks::allocated(unsafe { (a as *const usize).read() }, bytes(size, arguments)),
                    libc::ENOMEM => blocks::note_allocation(0, bytes(size, arguments)),
                    _ => {}
                }
                error
            }
        }
    }

    /// As [`Self::call`], if it can jump to the real function. So the failure of a small block goes unseen. The collector
    /// sees the process at its limit then.
    ///
    /// # Safety
    /// As for [`Self::call`].
    #[inline(always)]
    unsafe fn call_fast(&self, role: Role, arguments @ [a, b, c, d, e]: [usize; 5]) -> Option<usize> {
        let real = self.real_if_known()?;
        // SAFETY: the program's own call, passed on.
        let call = || unsafe { real(a, b, c, d, e, 0) };
        match role {
            Role::Free => (!blocks::may_be_sampled(a)).then(call),
            Role::Allocate(size) => Sampler::with(|sampler| sampler.skips(bytes(size, arguments))).then(call),
            _ => None,
        }
    }
}

#[inline(always)]
fn bytes(size: Size, arguments: [usize; 5]) -> usize {
    size.iter().filter_map(|&place| arguments.get(place)).fold(1, |product, &own| own.saturating_mul(product))
}

/// Defines the wrappers, and a list of the functions that they wrap.
macro_rules! wrappers {
    ($(#[$doc:meta])* $list:ident: $($role:expr => [$($symbol:literal),+],)+) => {
        $(#[$doc])*
        static $list: &[&Wrapped] = &[$($({
            static WRAPPED: Wrapped = Wrapped::new(symbol!($symbol));
            #[inline(never)]
            unsafe extern "C" fn slow(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
                // SAFETY: the table gives the function's role.
                unsafe { WRAPPED.call($role, [a, b, c, d, e]) }
            }
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn wrapper(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
                // SAFETY: the table gives the function's role.
                unsafe { WRAPPED.call_fast($role, [a, b, c, d, e]).unwrap_or_else(|| slow(a, b, c, d, e)) }
            }
            &WRAPPED
        }),+),+];
    };
}

wrappers! { DIRECT:
    Role::Allocate(&[0]) => [
        "malloc", "valloc", "pvalloc", "mallocx", "tc_malloc", "tc_new", "tc_newarray", "mi_malloc", "mi_zalloc",
        "mi_malloc_small", "mi_malloc_aligned", "mi_zalloc_aligned", "mi_new", "mi_new_aligned", "mi_new_nothrow"
    ],
    Role::Allocate(&[1]) => ["memalign", "aligned_alloc", "tc_memalign", "mi_memalign", "mi_aligned_alloc"],
    Role::Allocate(&[0, 1]) => ["calloc", "tc_calloc", "mi_calloc", "mi_calloc_aligned", "mi_mallocn", "mi_new_n"],
    Role::AllocateInto(&[2]) => ["posix_memalign", "tc_posix_memalign", "mi_posix_memalign"],
    Role::Reallocate(&[1]) => [
        "realloc", "rallocx", "tc_realloc", "mi_realloc", "mi_realloc_aligned", "mi_rezalloc", "mi_new_realloc"
    ],
    Role::Reallocate(&[1, 2]) => ["mi_reallocn", "mi_recalloc", "mi_reallocarray", "mi_new_reallocn"],
    Role::Free => [
        "free", "dallocx", "sdallocx", "tc_free", "tc_free_sized", "tc_delete", "tc_delete_sized", "tc_deletearray",
        "tc_deletearray_sized", "mi_free", "mi_cfree", "mi_free_size", "mi_free_aligned", "mi_free_size_aligned"
    ],
}

wrappers! {
    /// The system's libraries build these on the functions above.
    LAYERED:
    Role::Allocate(&[0]) => [
        "_Znwm", "_ZnwmRKSt9nothrow_t", "_ZnwmSt11align_val_t", "_ZnwmSt11align_val_tRKSt9nothrow_t",
        "_Znam", "_ZnamRKSt9nothrow_t", "_ZnamSt11align_val_t", "_ZnamSt11align_val_tRKSt9nothrow_t"
    ],
    Role::Reallocate(&[1, 2]) => ["reallocarray"],
    Role::Free => [
        "free_sized", "free_aligned_sized",
        "_ZdlPv", "_ZdlPvm", "_ZdlPvRKSt9nothrow_t", "_ZdlPvSt11align_val_t", "_ZdlPvmSt11align_val_t",
        "_ZdlPvSt11align_val_tRKSt9nothrow_t",
        "_ZdaPv", "_ZdaPvm", "_ZdaPvRKSt9nothrow_t", "_ZdaPvSt11align_val_t", "_ZdaPvmSt11align_val_t",
        "_ZdaPvSt11align_val_tRKSt9nothrow_t"
    ],
}

fn lists(list: &[&Wrapped], name: &CStr) -> bool {
    list.iter().any(|wrapped| wrapped.name == name)
}

pub fn may_call_malloc(name: &CStr) -> bool {
    lists(LAYERED, name)
}

pub fn is_wrapped(name: &CStr) -> bool {
    lists(DIRECT, name) || lists(LAYERED, name)
}

pub fn real_of(name: &CStr) -> Option<usize> {
    DIRECT.iter().find_map(|wrapped| wrapped.real_if_named(name))
}

pub fn resolve_real_functions() {
    DIRECT.iter().chain(LAYERED).for_each(|wrapped| _ = wrapped.real());
}
