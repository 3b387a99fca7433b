//! The CPU events that can be counted and sampled.

use super::descriptor::{Abilities, Descriptor, attributes};
use crate::error::Error;
use perf_event_open_sys::bindings::*;
use std::io;
use std::str::FromStr;
use taut_config::UsageError;

pub struct CpuEvent {
    pub name: &'static str,
    pub summary: &'static str,
    /// Events between samples: a prime, so as not to fall into step with a loop.
    pub default_period: u64,
    kind: u32,
    config: u32,
}

const fn hardware(name: &'static str, config: u32, default_period: u64, summary: &'static str) -> CpuEvent {
    CpuEvent { name, summary, default_period, kind: PERF_TYPE_HARDWARE, config }
}

const fn read_misses(name: &'static str, cache: u32, default_period: u64, summary: &'static str) -> CpuEvent {
    let config = cache | PERF_COUNT_HW_CACHE_OP_READ << 8 | PERF_COUNT_HW_CACHE_RESULT_MISS << 16;
    CpuEvent { name, summary, default_period, kind: PERF_TYPE_HW_CACHE, config }
}

const fn software(name: &'static str, config: u32, default_period: u64, summary: &'static str) -> CpuEvent {
    CpuEvent { name, summary, default_period, kind: PERF_TYPE_SOFTWARE, config }
}

pub static CPU_EVENTS: [CpuEvent; 16] = [
    hardware("cycles", PERF_COUNT_HW_CPU_CYCLES, 3_000_017, "Processor cycles"),
    hardware("instructions", PERF_COUNT_HW_INSTRUCTIONS, 5_000_011, "Instructions retired"),
    hardware("cache-references", PERF_COUNT_HW_CACHE_REFERENCES, 100_003, "Accesses to the last cache level"),
    hardware("cache-misses", PERF_COUNT_HW_CACHE_MISSES, 50_021, "Misses in the last cache level"),
    hardware("branches", PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 1_000_003, "Branches retired"),
    hardware("branch-misses", PERF_COUNT_HW_BRANCH_MISSES, 50_021, "Branches predicted wrongly"),
    hardware(
        "stalled-cycles-frontend",
        PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
        3_000_017,
        "Cycles waiting for instructions",
    ),
    hardware(
        "stalled-cycles-backend",
        PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
        3_000_017,
        "Cycles waiting for data or units",
    ),
    read_misses(
        "l1-dcache-load-misses",
        PERF_COUNT_HW_CACHE_L1D,
        200_003,
        "Loads that miss the first cache level",
    ),
    read_misses("llc-load-misses", PERF_COUNT_HW_CACHE_LL, 50_021, "Loads that miss the last cache level"),
    read_misses("dtlb-load-misses", PERF_COUNT_HW_CACHE_DTLB, 50_021, "Loads that miss the address cache"),
    software("page-faults", PERF_COUNT_SW_PAGE_FAULTS, 101, "Page faults of either kind"),
    software("minor-faults", PERF_COUNT_SW_PAGE_FAULTS_MIN, 101, "Page faults served from memory"),
    software("major-faults", PERF_COUNT_SW_PAGE_FAULTS_MAJ, 3, "Page faults that waited for a disk"),
    software("context-switches", PERF_COUNT_SW_CONTEXT_SWITCHES, 31, "Times that a thread left its CPU"),
    software("cpu-migrations", PERF_COUNT_SW_CPU_MIGRATIONS, 3, "Times that a thread moved to another CPU"),
];

impl CpuEvent {
    /// Why it cannot be counted here, if it cannot.
    pub fn probe(&'static self) -> Result<(), String> {
        let abilities = Abilities::probe()?;
        let choice = EventChoice {
            name: self.name.into(),
            kind: self.kind,
            config: self.config.into(),
            period: self.default_period,
            has_address: false,
        };
        choice.open(&abilities, 0, None).map(drop)
    }
}

/// An event as the user names it: `NAME`, or `rHEX` for a raw one, and optionally `:PERIOD`.
#[derive(Clone, Debug, PartialEq)]
pub struct EventChoice {
    pub name: String,
    pub period: u64,
    pub(crate) kind: u32,
    pub(crate) config: u64,
    pub(crate) has_address: bool,
}

impl FromStr for EventChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        const RAW_PERIOD: u64 = 1_000_003;
        let (name, period) = text.split_once(':').map_or((text, None), |(name, period)| (name, Some(period)));
        let name = name.trim().to_lowercase().replace('_', "-");
        let raw = name.strip_prefix('r').and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let (kind, config, default_period) = match (CPU_EVENTS.iter().find(|event| event.name == name), raw) {
            (Some(event), _) => (event.kind, event.config.into(), event.default_period),
            (None, Some(config)) => (PERF_TYPE_RAW, config, RAW_PERIOD),
            (None, None) => {
                return Err(UsageError::unknown(
                    "CPU event",
                    &name,
                    CPU_EVENTS.iter().map(|event| event.name),
                )
                .into());
            }
        };
        let period = period.map_or(Some(default_period), |digits| digits.trim().parse().ok());
        let period = period.filter(|period| (1..1 << 62).contains(period)).ok_or_else(|| {
            Error::Usage(format!(
                "in `{text}`, the part after the colon must be the number of events between samples"
            ))
        })?;
        Ok(Self { name, period, kind, config, has_address: false })
    }
}

impl EventChoice {
    /// If page faults are among `events` already, their period stays.
    pub(crate) fn add_faults_with_addresses(events: &mut Vec<Self>, period: u64) {
        let faults = Self { period, ..Self::from_str("page-faults").expect("it is in the table") };
        events.extend(events.iter().all(|event| event.name != faults.name).then(|| faults.clone()));
        events.iter_mut().for_each(|event| event.has_address = event.name == faults.name);
    }

    pub(super) fn open(
        &self,
        abilities: &Abilities,
        stack_bytes: u32,
        cpu: Option<u32>,
    ) -> Result<Descriptor, String> {
        let in_kernel_only = [PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS].map(u64::from);
        if self.kind == PERF_TYPE_SOFTWARE && in_kernel_only.contains(&self.config) && !abilities.sees_kernel
        {
            return Err("it happens in the kernel, which perf_event_paranoid hides from this user".into());
        }
        let sampling = attributes(abilities, self.kind, self.config)
            .sampling(self.period, stack_bytes)
            .with_address(self.has_address);
        sampling.open(cpu).map_err(|error| match error.raw_os_error() {
            Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV) => {
                "this processor or virtual machine has no such counter".into()
            }
            _ if error.kind() == io::ErrorKind::PermissionDenied => "this user may not count it".into(),
            _ => format!("the kernel refused it: {error}"),
        })
    }
}
