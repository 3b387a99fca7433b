//! From registers and stack bytes to a named call stack in the recording.

mod address_space;
mod builder;
mod calling_stacks;
mod detours;
mod generated;
mod interleave;
mod live;
mod module;
mod outer_frames;
mod python_discovery;
mod python_locations;
mod python_runtime;
mod python_tasks;
mod region;
mod sampled_stack;
mod source_frames;
mod walk;

pub use address_space::AddressSpace;
pub use builder::{Stacks, WaitWalk, Walk};
pub use calling_stacks::CallingStacks;
pub use live::{GrowingFile, LiveProcesses, NameFile, ProcessMemory};
pub use module::{LineRequest, Module, ModuleLoader, display_path, is_anonymous, is_jitdump};
pub use python_locations::PythonLocations;
pub use python_runtime::{PythonRuntime, ThreadStates};
pub use python_tasks::Tasks as PythonTasks;
pub use source_frames::recorded_frames;
