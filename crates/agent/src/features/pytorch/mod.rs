//! PyTorch: its operators, the layers of a model, the numbers that tie the backward pass to them, and tensors on GPUs.
//!
//! The interfaces are private to PyTorch, so nothing is touched in a release that [`layout`] does not know.

mod inputs;
mod layer_names;
mod layers;
mod layout;
mod names;
mod operators;
mod python_api;
mod regions;
mod tensors;

pub use layout::{Layout, current as layout};
pub use tensors::watch as watch_tensors;

use crate::ring::arena;
use crate::sys::Text;
use crate::sys::loader::{Binary, find_binary};
use crate::thread::trace;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::wrapped::Source;

/// How far a binary that is being loaded depends on PyTorch.
#[derive(Clone, Copy)]
pub struct Dependent {
    is_python_binding: bool,
}

impl Dependent {
    /// The constructors of a library run before those of the binaries that need it, so PyTorch is ready by then.
    pub fn of(binary: &Binary) -> Option<Self> {
        let is_python_binding = binary.path().to_bytes().ends_with(b"/libtorch_python.so");
        binary.needs(c"libtorch_cpu.so").then_some(Self { is_python_binding })
    }

    /// `code` lies in the binary, whose constructors have not run.
    pub fn on_load(self, code: usize) {
        static HAS_STARTED: AtomicBool = AtomicBool::new(false);
        if arena::records(Features::PYTORCH | Features::of(Source::Gloo)) && !HAS_STARTED.swap(true, Relaxed)
        {
            match layout::find() {
                Ok(()) if arena::records(Features::PYTORCH) => operators::subscribe(),
                Ok(()) => {}
                Err(version) => warn_of(version),
            }
        }
        if self.is_python_binding
            && arena::records(Features::PYTORCH)
            && layout().is_some()
            && layers::prepare()
        {
            find_binary(|binary| binary.range().contains(&code).then(|| layers::watch(binary)));
        }
    }
}

fn warn_of(version: &[u8]) {
    let mut text = Text::<256>::of(&[b"PyTorch ", version]);
    text.push(b" has no operators, layers, tensors or Gloo collectives in the recording. Taut knows its releases 2.");
    text.push_decimal(*layout::KNOWN.start());
    text.push(b" to 2.");
    text.push_decimal(*layout::KNOWN.end());
    trace::warn(text.as_bytes());
}
