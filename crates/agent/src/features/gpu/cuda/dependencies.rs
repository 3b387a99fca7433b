//! Which stream and event a call recorded or waited for, read from its arguments.
//!
//! CUPTI has activity records for these calls. But once those records are on, CUPTI hooks every driver call, which
//! costs a launch-bound training step twice as much as all of the rest together.

use super::correlation;
use super::cupti::{self, CallbackData, SUCCESS};
use crate::features::gpu::dependencies::Dependency;
use crate::thread::Name;
use taut_wire::record::OTHER_CONTEXT;

/// # Safety
/// `call` is one that has these arguments, and it has succeeded.
pub unsafe fn send(dependency: &Dependency, call: &CallbackData) {
    let find = |stream: usize| {
        let (cupti, mut id) = (cupti::loaded()?, 0);
        // SAFETY: CUPTI's function names are static strings, and the driver has just accepted the stream.
        let mut is_in = |context| unsafe {
            let is_per_thread = Name::new(call.function_name).bytes().ends_with(b"_ptsz");
            (cupti.stream_id)(context, stream as _, is_per_thread.into(), &mut id) == SUCCESS
        };
        // CUPTI refuses a stream of another context than the one given, and with none it takes any stream.
        let context = is_in(call.context)
            .then_some(call.context_id)
            .or_else(|| is_in(core::ptr::null()).then_some(OTHER_CONTEXT));
        context.map(|context| (context, id))
    };
    // SAFETY: the caller's promise.
    unsafe {
        dependency.send(call.parameters.cast(), correlation::unique(call.correlation), call.context_id, find)
    };
}
