//! The options of `taut record` for a GPU's hardware counters.

use std::process::{Command, Stdio};
use taut_collector::CounterListing;

#[derive(clap::Args)]
#[group(id = "counters")]
#[command(next_help_heading = "GPU counters")]
pub struct Arguments {
    /// Count for each kernel: `all`, presets such as occupancy, or names from `taut avail`, each NAME[:device=N]
    #[arg(long, value_name = "LIST")]
    gpu_counters: Vec<String>,
    /// Count only kernels with one of these texts in their name
    #[arg(long, value_name = "LIST", requires = "gpu_counters")]
    gpu_kernels: Vec<String>,
    /// Count only the first launches of each kernel; 0 counts all [default: 3]
    #[arg(long, value_name = "COUNT", requires = "gpu_counters")]
    gpu_launches: Option<u32>,
    /// Sample these counters of the whole device over time, and leave kernels as they run
    #[arg(long, value_name = "LIST", conflicts_with = "gpu_counters")]
    gpu_sample: Vec<String>,
}

impl Arguments {
    /// Translates each option into a component and its settings.
    pub fn translate(self, enable: &mut Vec<String>, set: &mut Vec<String>) {
        for (component, list) in [("gpu-counters", self.gpu_counters), ("gpu-sampling", self.gpu_sample)] {
            if !list.is_empty() {
                enable.push(component.into());
                set.push(format!("{component}.list={}", list.join(",")));
            }
        }
        set.extend(
            (!self.gpu_kernels.is_empty())
                .then(|| format!("gpu-counters.kernels={}", self.gpu_kernels.join(","))),
        );
        set.extend(self.gpu_launches.map(|count| format!("gpu-counters.launches={count}")));
    }
}

/// Lists the GPUs' counters in another process, since vendors' libraries start threads. The listing is empty if that
/// fails.
pub fn listing(settings: &[String]) -> CounterListing {
    #[derive(serde::Deserialize)]
    struct Printed {
        gpu_counters: CounterListing,
    }
    let mut avail = Command::new("/proc/self/exe");
    avail
        .args(["avail", "--json", "--gpu-counters"])
        .args(settings.iter().map(|setting| format!("--set={setting}")));
    // `settings` holds every setting, and the default file may be one that the recording was told not to read.
    let output = avail.env("TAUT_CONFIG", "/dev/null").stdin(Stdio::null()).output().ok();
    output
        .and_then(|output| serde_json::from_slice::<Printed>(&output.stdout).ok())
        .map(|printed| printed.gpu_counters)
        .unwrap_or_default()
}
