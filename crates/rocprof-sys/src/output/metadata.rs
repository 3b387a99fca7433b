//! `metadata.json`: the machine, the settings, and the files that were written.

use crate::brand::Brand;
use crate::settings::Settings;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::path::Path;
use taut_recording::{Recording, mask_text};

/// People share these files, so no other variable is written to them.
const ALLOWED_VARIABLES: [&str; 9] = [
    "OMP_NUM_THREADS",
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HSA_XNACK",
    "SLURM_JOB_ID",
    "SLURM_NTASKS",
];

pub struct Metadata {
    pub brand: Brand,
    settings: Map<String, Value>,
    outputs: BTreeMap<&'static str, Vec<Value>>,
    launch: chrono::DateTime<chrono::Local>,
}

impl Metadata {
    pub fn new(settings: &Settings) -> Self {
        Self {
            brand: settings.brand,
            settings: described(settings),
            outputs: BTreeMap::new(),
            launch: chrono::Local::now(),
        }
    }

    pub fn note(&mut self, kind: &'static str, key: &str, path: &Path) {
        self.outputs.entry(kind).or_default().push(json!({"key": key, "value": [path.to_string_lossy()]}));
    }

    pub fn json(&mut self, recording: &Recording, path: &Path) -> Value {
        let (run, cpu) =
            (&recording.parts[0].catalog.run, std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default());
        let field = |name| {
            cpu.lines()
                .filter_map(|line| line.split_once(':'))
                .find(|(key, _)| key.trim() == name)
                .map(|(_, value)| value.trim())
        };
        let variable = |key: &&str| Some(json!({"key": key, "value": std::env::var(key).ok()?}));
        self.settings.insert("command_line".into(), json!([run.command]));
        json!({self.brand.package: {"metadata": {
            "info": {
                self.brand.prefix() + "VERSION": format!("1.0.0 (Taut {})", run.taut_version),
                "CPU_MODEL": field("model name"), "CPU_VENDOR": field("vendor_id"), "HW_CONCURRENCY": run.cpu_count,
                "CPU_FREQUENCY": field("cpu MHz").and_then(|mhz| mhz.parse::<f64>().ok()).map(|mhz| (mhz * 1e6) as u64),
                "CPU_FEATURES": field("flags").map(|flags| Vec::from_iter(flags.split(' '))),
                "LAUNCH_DATE": self.launch.format("%D").to_string(), "LAUNCH_TIME": self.launch.format("%H:%M").to_string(),
                "TAUT_RECORDING": path.to_string_lossy(), "TAUT_WARNINGS": taut_formats::export::caveats(recording),
            },
            "settings": self.settings,
            "output": self.outputs,
            "environment": Vec::from_iter(ALLOWED_VARIABLES.iter().filter_map(variable)),
        }}})
    }
}

pub fn described(settings: &Settings) -> Map<String, Value> {
    let typed = |text: &str| {
        serde_json::from_str(text)
            .ok()
            .filter(|value: &Value| value.is_number() || value.is_boolean())
            .unwrap_or(text.into())
    };
    let describe = |(variable, value, default, summary): (String, String, &str, &str)| {
        let value = mask_text(&value);
        let name = variable.split_once('_').unwrap_or_default().1.to_lowercase();
        let value = taut_config::units::truth(&value)
            .filter(|_| typed(default).is_boolean())
            .map_or(typed(&value), Value::Bool);
        let setting = json!({"name": name, "environ": variable, "description": summary, "initial": typed(default), "value": value});
        (variable, setting)
    };
    settings.honoured().map(describe).collect()
}
