//! Which stream and event a call recorded or waited for, read from its arguments.
//!
//! CUPTI has activity records for these calls. But once those records are on, CUPTI hooks every driver call, which
//! costs a launch-bound training step twice as much as all of the rest together.

use super::correlation;
use super::cupti::{self, CallbackData, SUCCESS};
use crate::thread::{Name, trace};
use core::ffi::c_void;
use taut_wire::record::{GpuDependency, NO_STREAM};

/// Where a call's stream and event are among its arguments.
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

    /// # Safety
    /// `call` is one that has these arguments, and it has succeeded.
    pub unsafe fn send(&self, call: &CallbackData) {
        // SAFETY: the caller's promise. Streams and events are pointers.
        let argument = |index| unsafe { call.parameters.cast::<*mut c_void>().add(index).read() };
        let stream = self.stream.zip(cupti::loaded()).and_then(|(index, cupti)| {
            let mut id = 0;
            // SAFETY: CUPTI's function names are static strings, and the driver has just accepted the stream.
            let status = unsafe {
                let is_per_thread = Name::new(call.function_name).bytes().ends_with(b"_ptsz");
                (cupti.stream_id)(call.context, argument(index), is_per_thread.into(), &mut id)
            };
            (status == SUCCESS).then_some(id)
        });
        let dependency = GpuDependency {
            correlation: correlation::unique(call.correlation),
            context: call.context_id,
            stream: stream.unwrap_or(NO_STREAM),
            event: self.event.map_or(0, |index| argument(index) as u64),
        };
        trace::message(&dependency, self.name.as_bytes());
    }
}
