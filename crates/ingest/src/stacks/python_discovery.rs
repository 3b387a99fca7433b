//! Finding the interpreter of a process that has no agent to tell of it, from what CPython exports.

use super::python_runtime::{PythonRuntime, ThreadStates};
use taut_symbols::Binary;
use taut_wire::python::Interpreter;

/// Fields of `_Py_DebugOffsets`, with which `_PyRuntime` starts since 3.13.
const IS_FREE_THREADED: u64 = 16;
const INTERPRETERS_HEAD: u64 = 40;
const THREADS_HEAD: u64 = 72;

/// None if it is not CPython itself, or a version whose layout is unknown.
pub fn find(binary: &Binary, bias: u64) -> Option<PythonRuntime> {
    let (runtime, code_type) = (binary.export("_PyRuntime")?, binary.export("PyCode_Type")?);
    let word = |address| Some(u64::from_ne_bytes(*binary.bytes_at(address, 8)?.first_chunk()?));
    let minor = match binary.export("Py_Version") {
        Some(version) => (word(version)? >> 16) as u8,
        // 3.10 was the first to export this, and the last with no version.
        None => binary.export("Py_NewRef").map(|_| 10)?,
    };
    let is_free_threaded = minor >= 13 && word(runtime + IS_FREE_THREADED)? != 0;
    let interpreter = Interpreter::new(minor, is_free_threaded, code_type.wrapping_add(bias))?;
    let (main_interpreter, head) = match minor {
        10 => (40, 8),
        11 => (48, 16),
        12 => (48, 72),
        _ => (word(runtime + INTERPRETERS_HEAD)?.wrapping_add(8), word(runtime + THREADS_HEAD)?),
    };
    let interpreter_at = runtime.wrapping_add(bias).wrapping_add(main_interpreter);
    Some(PythonRuntime::new(interpreter, ThreadStates::Listed { interpreter_at, head }))
}
