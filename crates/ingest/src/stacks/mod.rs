//! From registers and stack bytes to a named call stack in the recording.

mod address_space;
mod builder;
mod calling_stacks;
mod detours;
mod interleave;
mod live;
mod module;
mod outer_frames;
mod python_discovery;
mod python_locations;
mod python_runtime;
mod sampled_stack;
mod walk;

pub use address_space::AddressSpace;
pub use builder::{Stacks, Walk};
pub use calling_stacks::CallingStacks;
pub use live::LiveProcesses;
pub use module::{LineRequest, Module, ModuleLoader, display_path};
pub use python_locations::PythonLocations;
pub use python_runtime::{PythonRuntime, ThreadStates};
