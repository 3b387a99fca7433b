//! The calls that order work on a GPU. CUDA's and HIP's take the same arguments.

use crate::thread::trace;
use taut_wire::record::{GpuDependency, NO_STREAM};

/// Where a call's stream and event are among its arguments.
#[derive(Clone, Copy, PartialEq)]
pub struct Dependency {
    name: &'static str,
    stream: Option<usize>,
    event: Option<usize>,
}

pub const RECORD_EVENT: Dependency = Dependency { name: "record event", stream: Some(1), event: Some(0) };
pub const STREAM_FOR_EVENT: Dependency =
    Dependency { name: "stream waits for event", stream: Some(0), event: Some(1) };
pub const HOST_FOR_EVENT: Dependency =
    Dependency { name: "host waits for event", stream: None, event: Some(0) };
pub const HOST_FOR_STREAM: Dependency =
    Dependency { name: "host waits for stream", stream: Some(0), event: None };
pub const HOST_FOR_CONTEXT: Dependency =
    Dependency { name: "host waits for context", stream: None, event: None };

impl Dependency {
    pub fn is_wait_of_host(&self) -> bool {
        self.name.starts_with("host waits")
    }

    /// `context` is the calling thread's, and `find` gives the context and the number of a stream from its handle.
    ///
    /// # Safety
    /// `arguments` are those of such a call.
    pub unsafe fn send(
        &self,
        arguments: *const usize,
        correlation: u32,
        context: u32,
        find: impl FnOnce(usize) -> Option<(u32, u32)>,
    ) {
        // SAFETY: the caller's promise. Streams and events are pointers.
        let argument = |index| unsafe { arguments.add(index).read() };
        let (context, stream) =
            self.stream.and_then(|index| find(argument(index))).unwrap_or((context, NO_STREAM));
        let event = self.event.map_or(0, argument) as u64;
        trace::message(&GpuDependency { correlation, context, stream, event }, self.name.as_bytes());
    }
}
