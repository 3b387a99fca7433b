//! The choice of SDK. ROCm ends a program that names a tool and has no SDK, so the collector names one. But an SDK
//! fits only its own release of ROCm, so the program's own comes first.

use crate::sys::loader::Scope;
use crate::sys::{self, Environment, Text};
use core::ffi::CStr;
use taut_vendors::Library;
use taut_wire::gpu::{ROCM_FALLBACK, ROCM_SDK, ROCM_SDK_NAMES};

const REGISTER: &CStr = c"rocprofiler_register_library_api_table";

/// Each of ROCm's runtimes calls this as it starts, and the first call loads the SDK.
#[unsafe(no_mangle)]
extern "C" fn rocprofiler_register_library_api_table(
    name: usize,
    import: usize,
    version: u32,
    tables: usize,
    count: u64,
    id: usize,
) -> u32 {
    const NO_TOOLS: u32 = 1;
    type Register = unsafe extern "C" fn(usize, usize, u32, usize, u64, usize) -> u32;
    let Some(real) = Scope::with(REGISTER).and_then(|scope| scope.find(REGISTER)) else { return NO_TOOLS };
    sys::keeping_errno(|| load_programs_own_sdk(real));
    // SAFETY: the runtime's own call, passed on.
    unsafe { core::mem::transmute::<usize, Register>(real)(name, import, version, tables, count, id) }
}

/// Looks where ROCm does: beside the library that has `register`, and on the loader's path. ROCm prefers an SDK in the
/// global scope to the one that the variable names.
fn load_programs_own_sdk(register: usize) -> Option<Library> {
    let environment = Environment::current();
    let is_open_to_choice = environment.get(ROCM_FALLBACK)? == environment.get(ROCM_SDK)?;
    (is_open_to_choice && Scope::GLOBAL.find(c"rocprofiler_set_api_table").is_none()).then_some(())?;
    // SAFETY: all zero is a valid result, and the loader keeps the path for as long as the library is loaded.
    let path = unsafe {
        let mut found: libc::Dl_info = core::mem::zeroed();
        libc::dladdr(register as _, &mut found);
        taut_vendors::text(found.dli_fname).to_bytes()
    };
    let folder = path.get(..=path.iter().rposition(|&byte| byte == b'/')?)?;
    let [plain, ..] = ROCM_SDK_NAMES;
    let places = ROCM_SDK_NAMES.map(|name| (folder, name)).into_iter().chain([(&b""[..], plain)]);
    places.into_iter().find_map(|(folder, name)| {
        Library::open(Text::<4096>::of(&[folder, name.as_bytes()]).as_c_str(), libc::RTLD_GLOBAL)
    })
}
