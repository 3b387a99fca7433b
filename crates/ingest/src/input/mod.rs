//! What the sources deliver.

mod observation;
mod process_ring;
mod python_code;
mod python_decoder;
mod round;

pub use observation::{
    AttachedProcess, AttachedThread, Mapping, MemoryEvent, Observation, Observed, PerfRing, SchedStat,
    StackSample, path_from,
};
pub use process_ring::ProcessRingDecoder;
pub use python_code::{PythonCode, PythonStep};
pub use python_decoder::PythonDecoder;
pub use round::{PatchPlan, RingBatch, Round, RunEnd};
