//! NVIDIA's hardware counters: which a chip has, and collecting them for a kernel or over time.

/// Makes a call from its named arguments.
macro_rules! call {
    ($cupti:expr, $name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let arguments = $crate::cupti::calls::$name { $($field $(: $value)?,)* ..Default::default() };
        $crate::cupti::calls::Call::call(arguments, $cupti)
    }};
}

mod calls;
mod metrics;
mod ranges;
mod sampling;

pub use metrics::{CounterSet, Kind, Metrics, Mode};
pub use ranges::KernelCounters;
pub use sampling::Sampler;

/// CUPTI's status, or one of Taut's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal(pub i32);

impl Refusal {
    const TOO_OLD: Self = Self(-1);
    const NO_COUNTERS: Self = Self(-2);
    const NO_KERNEL: Self = Self(-3);
    const OUT_OF_MEMORY: Self = Self(8);

    pub const fn explain(self) -> &'static str {
        match self {
            Self::TOO_OLD => "they need the CUPTI of CUDA 12.6 or later. Name one with --set cuda.cupti=PATH",
            Self::NO_COUNTERS => "it has none of those named. `taut avail --gpu-counters` lists what it has",
            Self::NO_KERNEL => "CUPTI saw no kernel in a launch",
            Self::OUT_OF_MEMORY => "there is too little free memory on the host or the device",
            Self(35 | 40) => {
                "the driver keeps them for administrators, who can open them with the module option \
                 NVreg_RestrictProfilingToAdminUsers=0"
            }
            Self(26) => "another profiler or monitor holds them, such as DCGM or another rank on this device",
            Self(27 | 33 | 41..=45) => {
                "CUPTI does not support them on this device, as under MIG, vGPU or WSL"
            }
            _ => "CUPTI refused. Another profiler or a monitor such as DCGM may hold them",
        }
    }
}
