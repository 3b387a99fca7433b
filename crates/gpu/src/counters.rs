//! The presets of GPU hardware counters, and what a counter's name says about it.

use taut_recording::{GpuCounter, Meaning, Rule};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

impl Vendor {
    /// NVIDIA's names are a unit of the chip, two underscores and a quantity.
    pub fn of(counter: &str) -> Self {
        if counter.contains("__") { Self::Nvidia } else { Self::Amd }
    }
}

pub struct Preset {
    pub name: &'static str,
    pub summary: &'static str,
    /// The counters of both vendors. A device collects the counters that it has.
    pub by_kernel: &'static [&'static str],
    pub sampled: &'static [&'static str],
}

/// Stands for all the presets.
pub const ALL_PRESETS: &str = "all";
/// How long a kernel took, on a device whose trace has no times for counted kernels.
pub const DURATION: &str = "gpu__time_duration.sum";

const WARPS: &str = "sm__warps_active.avg.pct_of_peak_sustained_active";
const MEMORY: &str = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed";
const COMPUTE: &str = "sm__throughput.avg.pct_of_peak_sustained_elapsed";
const READ: &str = "dram__bytes_read.sum";
const WRITTEN: &str = "dram__bytes_write.sum";
const L1_HITS: &str = "l1tex__t_sector_hit_rate.pct";
const L2_HITS: &str = "lts__t_sector_hit_rate.pct";

/// When not all counters fit one sampling pass, those of the later presets are dropped first.
pub static PRESETS: [Preset; 4] = [
    Preset {
        name: "occupancy",
        summary: "Warps or waves in flight, as a share of the most that fit",
        by_kernel: &[WARPS, "OccupancyPercent"],
        sampled: &[
            "sm__cycles_active.avg.pct_of_peak_sustained_elapsed",
            "sm__warps_active_realtime.avg.pct_of_peak_sustained_elapsed",
            "OccupancyPercent",
        ],
    },
    Preset {
        name: "memory-bandwidth",
        summary: "Bytes read from and written to the device's memory, and how near its peak the memory system is",
        by_kernel: &[MEMORY, READ, WRITTEN, "MemUnitBusy", "FETCH_SIZE", "WRITE_SIZE"],
        sampled: &[READ, WRITTEN, "FETCH_SIZE"],
    },
    Preset {
        name: "compute-throughput",
        summary: "How near their peak the units that compute are",
        by_kernel: &[COMPUTE, "VALUBusy", "MfmaUtil"],
        sampled: &[
            "sm__inst_executed_realtime.avg.pct_of_peak_sustained_elapsed",
            "sm__pipe_tensor_cycles_active_realtime.avg.pct_of_peak_sustained_elapsed",
            "VALUBusy",
            "MfmaUtil",
        ],
    },
    Preset {
        name: "cache-hits",
        summary: "The share of accesses that hit each cache",
        by_kernel: &[L1_HITS, L2_HITS, "L2CacheHit", "TCC_HIT_sum", "TCC_MISS_sum"],
        sampled: &[L1_HITS, L2_HITS, "L2CacheHit", "TCC_HIT_sum", "TCC_MISS_sum"],
    },
];

fn meaning(name: &str) -> Option<Meaning> {
    Some(match name {
        MEMORY | "MemUnitBusy" => Meaning::MemoryShare,
        COMPUTE | "VALUBusy" | "MfmaUtil" => Meaning::ComputeShare,
        WARPS | "OccupancyPercent" => Meaning::Occupancy,
        L1_HITS => Meaning::L1Hits,
        L2_HITS | "L2CacheHit" => Meaning::L2Hits,
        "TCC_HIT_sum" | "TCC_HIT" => Meaning::L2HitCount,
        "TCC_MISS_sum" | "TCC_MISS" => Meaning::L2MissCount,
        READ => Meaning::Read(1),
        WRITTEN => Meaning::Written(1),
        "FETCH_SIZE" | "FetchSize" => Meaning::Read(1024),
        "WRITE_SIZE" | "WriteSize" => Meaning::Written(1024),
        _ => return None,
    })
}

/// `unit` is what the vendor gives for the counter's name without its suffix. AMD gives no units.
pub fn describe(name: &str, unit: &str) -> GpuCounter {
    // AMD's derived metrics are in mixed case, and what the hardware counts is in capitals.
    const SHARES: [&str; 8] = ["Percent", "Util", "util", "Busy", "Hit", "Stalled", "Conflict", "GPU_UTIL"];
    let meaning = meaning(name);
    let (unit, rule) = match Vendor::of(name) {
        Vendor::Nvidia if name.contains(".pct") => ("%".into(), Rule::ByName),
        Vendor::Nvidia => {
            let per =
                name.rsplit_once(".per_").map(|(_, time)| if time == "second" { "/s" } else { "/cycle" });
            let unit = match unit {
                "percent" => "%",
                "byte" => "bytes",
                "nanosecond" | "nanoseconds" | "nsecond" => "ns",
                "unitless" => "",
                other => other,
            };
            (format!("{unit}{}", per.unwrap_or_default()), Rule::ByName)
        }
        // These counters are a ratio, a number of waves and a number of cycles, so they neither add up nor are
        // percentages.
        Vendor::Amd if name == "LdsBankConflict" || name.starts_with("Mean") || name.ends_with("Latency") => {
            (String::new(), Rule::Mean)
        }
        Vendor::Amd if SHARES.iter().any(|word| name.contains(word)) => ("%".into(), Rule::Mean),
        Vendor::Amd if matches!(meaning, Some(Meaning::Read(_) | Meaning::Written(_))) => {
            ("KiB".into(), Rule::Sum)
        }
        // Each die counts the same cycles.
        Vendor::Amd if name.starts_with("GRBM_") => ("cycles".into(), Rule::Max),
        Vendor::Amd => (String::new(), Rule::Sum),
    };
    GpuCounter { name: name.into(), unit, rule, meaning }
}

/// The unit and the value of a sample that took `ns`. An amount becomes a rate, which does not depend on the interval.
pub fn over_time(counter: &GpuCounter, value: f64, ns: u64) -> (String, f64) {
    let is_amount = match counter.rule {
        Rule::ByName => [".sum", ".avg", ".min", ".max"].iter().any(|suffix| counter.name.ends_with(suffix)),
        rule => rule != Rule::Mean,
    };
    let rate = value * 1e9 / ns.max(1) as f64;
    match counter.unit.as_str() {
        unit if !is_amount => (unit.into(), value),
        "" => ("1/s".into(), rate),
        "KiB" => ("bytes/s".into(), rate * 1024.0),
        unit => (format!("{unit}/s"), rate),
    }
}
