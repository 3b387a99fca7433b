//! An MPI library: what its handles, constants and statuses look like.
//! The numbers are those of Open MPI's and MPICH's `mpi.h`, and of MPI 5's standard `mpi_abi.h`.

use crate::features::wrappers::library_copies::WrappedLibrary;
use crate::sys::loader::Scope;
use core::ffi::{CStr, c_int};

/// An `int` in MPICH, and otherwise a pointer.
pub type Handle = usize;

pub struct MpiLibrary {
    /// A serial stand-in for MPI has no profiling interface, and is not recorded.
    pub is_stand_in: bool,
    /// If the ABI is unknown, the arguments of the library's calls are passed on untouched.
    pub abi: Option<Abi>,
}

type Ask<T> = unsafe extern "C" fn(Handle, *mut T) -> c_int;

#[derive(Clone, Copy)]
enum Layout {
    OpenMpi,
    Mpich,
    /// The library alone knows where in a status the size is, and whether the request was cancelled.
    Standard {
        count: unsafe extern "C" fn(usize, Handle, *mut i64) -> c_int,
        is_cancelled: Ask<c_int>,
    },
}

pub struct Abi {
    layout: Layout,
    handle_bits: usize,
    pub world: Handle,
    pub own: Handle,
    pub no_communicator: Handle,
    pub no_request: Handle,
    pub no_process: i32,
    pub no_status: usize,
    pub in_place: usize,
    error_class: Ask<c_int>,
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

type OpenMpiStatus = [i32; 6];
type MpichStatus = [i32; 5];
type StandardStatus = [i32; 8];

/// Large enough for the status of any [`Abi`].
pub type StatusRoom = [u64; size_of::<StandardStatus>() / 8];

pub struct Status {
    pub source: i32,
    pub tag: i32,
    /// Only a call that completes several requests, and fails, sets this field.
    pub error: c_int,
    pub bytes: u64,
    pub is_cancelled: bool,
}

/// What an error says about the messages of a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    /// An argument is invalid, so nothing was done.
    Refused,
    /// The message was received, and did not fit.
    Truncated,
    /// Each request's status has its own error.
    InStatus,
    /// The request has not completed.
    Pending,
    Other,
}

impl WrappedLibrary for MpiLibrary {
    const MARK: &'static CStr = c"MPI_Comm_rank";
    const PREFIXES: &'static [&'static [u8]] = &[b"MPI_", b"PMPI_"];
    fn of(scope: Scope) -> Self {
        Self { is_stand_in: scope.find(c"PMPI_Comm_rank").is_none(), abi: Abi::of(scope) }
    }
}

macro_rules! function {
    ($scope:expr, $name:literal) => {
        // SAFETY: the field has the function's type, with a handle taking a whole register.
        unsafe { core::mem::transmute_copy(&$scope.find($name)?) }
    };
}

impl Layout {
    /// A library with the standard ABI may show the symbols of its native ABI too, so the standard ABI is
    /// checked first.
    fn of(scope: Scope) -> Option<Self> {
        type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        const NOT_STANDARD: c_int = -1;
        let (mut major, mut minor) = (NOT_STANDARD, 0);
        if let Some(get) = scope.find(c"PMPI_Abi_get_version").or_else(|| scope.find(c"MPI_Abi_get_version"))
        {
            // SAFETY: this is its signature in every ABI, and it may be called before `MPI_Init`.
            let result = unsafe { core::mem::transmute::<usize, GetVersion>(get)(&mut major, &mut minor) };
            (result == 0).then_some(())?;
        }
        match major {
            1 => Some(Self::Standard {
                count: function!(scope, c"PMPI_Get_count_c"),
                is_cancelled: function!(scope, c"PMPI_Test_cancelled"),
            }),
            NOT_STANDARD if scope.find(c"ompi_mpi_comm_world").is_some() => Some(Self::OpenMpi),
            NOT_STANDARD if scope.find(c"MPIR_Dup_fn").is_some() => Some(Self::Mpich),
            _ => None,
        }
    }

    fn choose<T>(self, open_mpi: T, mpich: T, standard: T) -> T {
        match self {
            Self::OpenMpi => open_mpi,
            Self::Mpich => mpich,
            Self::Standard { .. } => standard,
        }
    }
}

impl Abi {
    fn of(scope: Scope) -> Option<Self> {
        let layout = Layout::of(scope)?;
        let constant = |name: &CStr, mpich, standard| match layout {
            // A program that is not position-independent has its own copy of a library's variable.
            Layout::OpenMpi => Scope::GLOBAL.find(name).or_else(|| scope.find(name)),
            Layout::Mpich => Some(mpich),
            Layout::Standard { .. } => Some(standard),
        };
        Some(Self {
            layout,
            handle_bits: layout.choose(usize::MAX, u32::MAX as usize, usize::MAX),
            world: constant(c"ompi_mpi_comm_world", 0x4400_0000, 0x101)?,
            own: constant(c"ompi_mpi_comm_self", 0x4400_0001, 0x102)?,
            no_communicator: constant(c"ompi_mpi_comm_null", 0x0400_0000, 0x100)?,
            no_request: constant(c"ompi_request_null", 0x2c00_0000, 0x180)?,
            no_process: layout.choose(-2, -1, -3),
            no_status: layout.choose(0, 1, 0),
            in_place: layout.choose(1, usize::MAX, 1),
            error_class: function!(scope, c"PMPI_Error_class"),
            type_size: function!(scope, c"PMPI_Type_size_x"),
            rank: function!(scope, c"PMPI_Comm_rank"),
            size: function!(scope, c"PMPI_Comm_size"),
            is_inter: function!(scope, c"PMPI_Comm_test_inter"),
            group: function!(scope, c"PMPI_Comm_group"),
            remote_group: function!(scope, c"PMPI_Comm_remote_group"),
            group_size: function!(scope, c"PMPI_Group_size"),
            translate: function!(scope, c"PMPI_Group_translate_ranks"),
            free_group: function!(scope, c"PMPI_Group_free"),
        })
    }

    #[inline(always)]
    pub fn handle(&self, argument: usize) -> Handle {
        argument & self.handle_bits
    }

    /// # Safety
    /// `array` holds more than `index` handles.
    #[inline(always)]
    pub unsafe fn handle_in(&self, array: usize, index: usize) -> Handle {
        // SAFETY: the caller's promise.
        unsafe {
            match self.layout {
                Layout::Mpich => (array as *const u32).add(index).read_unaligned() as Handle,
                _ => (array as *const Handle).add(index).read_unaligned(),
            }
        }
    }

    /// # Safety
    /// `array` holds more than `index` statuses.
    #[inline(always)]
    pub unsafe fn status_in(&self, array: usize, index: usize) -> Status {
        const STANDARD_BYTE: Handle = 0x247;
        let wide = |low: i32, high: u32| u64::from(low as u32) | u64::from(high) << 32;
        // SAFETY: the caller's promise.
        unsafe {
            match self.layout {
                Layout::OpenMpi => {
                    let [source, tag, error, cancelled, low, high] =
                        (array as *const OpenMpiStatus).add(index).read_unaligned();
                    Status { source, tag, error, bytes: wide(low, high as u32), is_cancelled: cancelled != 0 }
                }
                Layout::Mpich => {
                    let [low, high, source, tag, error] =
                        (array as *const MpichStatus).add(index).read_unaligned();
                    Status {
                        source,
                        tag,
                        error,
                        bytes: wide(low, high as u32 >> 1),
                        is_cancelled: high & 1 != 0,
                    }
                }
                Layout::Standard { count, is_cancelled } => {
                    let status = (array as *const StandardStatus).add(index);
                    let ([source, tag, error, ..], mut bytes) = (status.read_unaligned(), 0);
                    count(status as usize, STANDARD_BYTE, &mut bytes);
                    let is_cancelled = ask(is_cancelled, status as usize) != 0;
                    Status { source, tag, error, bytes: bytes.max(0) as u64, is_cancelled }
                }
            }
        }
    }

    /// `error` is one that the library has returned.
    #[cold]
    pub fn failure(&self, error: c_int) -> Failure {
        // The buffer, count, tag, communicator or rank. MPICH blames the type also for a message that it has received.
        const INVALID: [c_int; 5] = [1, 2, 4, 5, 6];
        let [request, argument, truncated, in_status, pending] =
            self.layout.choose([7, 13, 15, 18, 19], [19, 12, 14, 17, 18], [7, 13, 15, 19, 18]);
        // SAFETY: the function takes any error of its library.
        match unsafe { ask(self.error_class, error as usize) } {
            class if INVALID.contains(&class) || class == request || class == argument => Failure::Refused,
            class if class == truncated => Failure::Truncated,
            class if class == in_status => Failure::InStatus,
            class if class == pending => Failure::Pending,
            _ => Failure::Other,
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
