//! The place in the user's code that a stack stands for.

use crate::system_code::{GPU_RUNTIMES, is_system_function, is_system_library, starts_with_any};
use serde::Serialize;
use taut_recording::{Catalog, StackId};

/// CUDA's runtime is usually linked into the program.
const ALLOCATORS: [&str; 3] = ["cudaMallocManaged", "hipMallocManaged", "cuMemAllocManaged"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct CallSite {
    /// The innermost frame that is neither the system's nor a GPU runtime's.
    pub place: String,
    /// Innermost first, from the call into the runtime.
    pub stack: Vec<String>,
}

impl CallSite {
    pub(super) fn of(stack: StackId, catalog: &Catalog) -> Self {
        let frames = catalog.unwind(stack).flat_map(|location| {
            let module = catalog[location].module.map_or("", |module| catalog[module].file_name());
            catalog[location].frames.iter().rev().map(move |frame| (frame, &catalog[frame.function], module))
        });
        let frames: Vec<_> = frames.collect();
        let is_runtime = |(_, function, module): &(_, &str, &str)| {
            starts_with_any(module, GPU_RUNTIMES) || ALLOCATORS.iter().any(|name| function.contains(name))
        };
        let entry = frames.iter().rposition(is_runtime);
        let is_own = |(_, function, module): &&(_, &str, &str)| {
            !is_system_library(module) && !is_system_function(function)
        };
        let describe = |&(frame, function, _): &(&taut_recording::Frame, &str, &str)| match frame.file {
            Some(file) => format!("{function} at {}:{}", &catalog[file], frame.line),
            None => function.into(),
        };
        let own = frames[entry.map_or(0, |entry| entry + 1)..].iter().find(is_own).or(frames.first());
        Self {
            place: own.map(describe).unwrap_or_default(),
            stack: frames[entry.unwrap_or(0)..].iter().map(describe).collect(),
        }
    }
}
