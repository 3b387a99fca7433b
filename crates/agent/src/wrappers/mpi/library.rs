//! An MPI library: what its handles, constants and statuses look like.
//! The numbers are those of each one's `mpi.h`.

use crate::wrappers::loaded::Scope;
use crate::wrappers::provider::Provided;
use core::ffi::{CStr, c_int};

/// A pointer in Open MPI, and an `int` in MPICH.
pub type Handle = usize;

pub struct Library {
    /// A serial stand-in for MPI has no profiling interface, and is not recorded.
    pub is_stand_in: bool,
    pub abi: Option<Abi>,
}

type Ask<T> = unsafe extern "C" fn(Handle, *mut T) -> c_int;

pub struct Abi {
    is_open_mpi: bool,
    pub world: Handle,
    pub own: Handle,
    pub no_communicator: Handle,
    pub no_request: Handle,
    pub type_size: Ask<i64>,
    pub rank: Ask<c_int>,
    pub size: Ask<c_int>,
    pub is_inter: Ask<c_int>,
    pub group: Ask<Handle>,
    pub remote_group: Ask<Handle>,
    pub group_size: Ask<c_int>,
    pub translate: unsafe extern "C" fn(Handle, c_int, *const c_int, Handle, *mut c_int) -> c_int,
    pub free_group: unsafe extern "C" fn(*mut Handle) -> c_int,
}

/// Large enough for either library's.
pub type StatusRoom = [u64; 3];

pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub bytes: u64,
    pub is_cancelled: bool,
}

impl Provided for Library {
    const MARK: &'static CStr = c"MPI_Comm_rank";
    const PREFIXES: &'static [&'static [u8]] = &[b"MPI_", b"PMPI_"];
    fn of(scope: Scope) -> Self {
        Self { is_stand_in: scope.find(c"PMPI_Comm_rank").is_none(), abi: Abi::of(scope) }
    }
}

impl Abi {
    fn of(scope: Scope) -> Option<Self> {
        // A program that is not position-independent has its own copy of a library's variable.
        let variable = |name: &CStr| Scope::GLOBAL.find(name).or_else(|| scope.find(name));
        let is_open_mpi = variable(c"ompi_mpi_comm_world").is_some();
        (is_open_mpi || scope.find(c"MPIR_Dup_fn").is_some()).then_some(())?;
        let constant = |name, mpich| if is_open_mpi { variable(name) } else { Some(mpich) };
        macro_rules! function {
            ($name:literal) => {
                // SAFETY: the field has the function's type, with a handle taking a whole register.
                unsafe { core::mem::transmute_copy(&scope.find($name)?) }
            };
        }
        Some(Self {
            is_open_mpi,
            world: constant(c"ompi_mpi_comm_world", 0x4400_0000)?,
            own: constant(c"ompi_mpi_comm_self", 0x4400_0001)?,
            no_communicator: constant(c"ompi_mpi_comm_null", 0x0400_0000)?,
            no_request: constant(c"ompi_request_null", 0x2c00_0000)?,
            type_size: function!(c"PMPI_Type_size_x"),
            rank: function!(c"PMPI_Comm_rank"),
            size: function!(c"PMPI_Comm_size"),
            is_inter: function!(c"PMPI_Comm_test_inter"),
            group: function!(c"PMPI_Comm_group"),
            remote_group: function!(c"PMPI_Comm_remote_group"),
            group_size: function!(c"PMPI_Group_size"),
            translate: function!(c"PMPI_Group_translate_ranks"),
            free_group: function!(c"PMPI_Group_free"),
        })
    }

    #[inline(always)]
    fn either<T>(&self, open_mpi: T, mpich: T) -> T {
        if self.is_open_mpi { open_mpi } else { mpich }
    }

    #[inline(always)]
    pub fn handle(&self, argument: usize) -> Handle {
        argument & self.either(usize::MAX, u32::MAX as usize)
    }

    /// # Safety
    /// `array` holds more than `index` handles.
    #[inline(always)]
    pub unsafe fn handle_in(&self, array: usize, index: usize) -> Handle {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_open_mpi {
                true => (array as *const Handle).add(index).read_unaligned(),
                false => (array as *const u32).add(index).read_unaligned() as Handle,
            }
        }
    }

    #[inline(always)]
    pub fn no_process(&self) -> i32 {
        self.either(-2, -1)
    }

    pub fn in_place(&self) -> usize {
        self.either(1, usize::MAX)
    }

    #[inline(always)]
    pub fn no_status(&self) -> usize {
        self.either(0, 1)
    }

    /// # Safety
    /// `array` holds more than `index` statuses.
    #[inline(always)]
    pub unsafe fn status_in(&self, array: usize, index: usize) -> Status {
        let wide = |low: i32, high: u32| u64::from(low as u32) | u64::from(high) << 32;
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_open_mpi {
                let [source, tag, _, cancelled, low, high] =
                    (array as *const [i32; 6]).add(index).read_unaligned();
                Status { source, tag, bytes: wide(low, high as u32), is_cancelled: cancelled != 0 }
            } else {
                let [low, high, source, tag, _] = (array as *const [i32; 5]).add(index).read_unaligned();
                Status { source, tag, bytes: wide(low, high as u32 >> 1), is_cancelled: high & 1 != 0 }
            }
        }
    }
}

/// # Safety
/// The handle is valid, and of the kind that the function takes.
#[inline(always)]
pub unsafe fn ask<T: Default>(function: Ask<T>, handle: Handle) -> T {
    let mut answer = T::default();
    // SAFETY: the caller's promise.
    unsafe { function(handle, &mut answer) };
    answer
}
