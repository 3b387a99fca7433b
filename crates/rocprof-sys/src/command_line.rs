//! Translating rocprof-sys's settings into a command line of Taut's own.

use crate::cli::{Cli, Recorder};
use crate::console::usage;
use crate::settings::Settings;
use std::ffi::OsString;
use std::path::Path;
use taut_collector::EventChoice;

/// Each of these components is on if any of its settings is on.
const COMPONENTS: [(&str, &[&str]); 8] = [
    ("mpi", &["USE_MPIP"]),
    ("openmp", &["USE_OMPT"]),
    ("kokkos", &["USE_KOKKOSP"]),
    ("nccl", &["USE_RCCLP"]),
    ("threads", &["TRACE_THREAD_JOIN"]),
    ("cuda", &["USE_ROCTRACER"]),
    ("rocm", &["USE_ROCTRACER"]),
    ("roctx", &["USE_ROCTX"]),
];

const LOCKS: [&str; 3] = ["TRACE_THREAD_LOCKS", "TRACE_THREAD_RW_LOCKS", "TRACE_THREAD_SPIN_LOCKS"];
const DEFAULT_DOMAINS: &str = "hip_runtime_api marker_api kernel_dispatch memory_copy scratch_memory memory_allocation \
                             kfd_events page_migration marker kernel memory";

/// PAPI's and the kernel's names for CPU events, where they differ from Taut's.
const EVENTS: [(&str, &str); 11] = [
    ("papi_tot_cyc cpu_cycles", "cycles"),
    ("papi_tot_ins", "instructions"),
    ("papi_br_ins branch_instructions", "branches"),
    ("papi_br_msp", "branch-misses"),
    ("papi_l1_dcm papi_l1_ldm", "l1-dcache-load-misses"),
    ("papi_l3_ldm", "llc-load-misses"),
    ("papi_l3_tcm", "cache-misses"),
    ("papi_l3_tca", "cache-references"),
    ("papi_tlb_dm", "dtlb-load-misses"),
    ("page_faults_min", "minor-faults"),
    ("page_faults_maj", "major-faults"),
];

/// A command line that starts with `taut`.
pub struct CommandLine(Vec<OsString>);

impl CommandLine {
    pub fn new(subcommand: &str, settings: &Settings, recording: &Path) -> anyhow::Result<Self> {
        let mut line = Self(vec!["taut".into(), subcommand.into(), "--output".into(), recording.into()]);
        line.flag("quiet", settings.number("VERBOSE")? < Some(0.0));
        Ok(line)
    }

    pub fn flag(&mut self, name: &str, is_wanted: bool) {
        self.0.extend(is_wanted.then(|| format!("--{name}").into()));
    }

    pub fn option(&mut self, name: &str, values: impl IntoIterator<Item = impl std::fmt::Display>) {
        self.0.extend(values.into_iter().map(|value| format!("--{name}={value}").into()));
    }

    pub fn extend(&mut self, words: &[String]) {
        self.0.extend(words.iter().map(Into::into));
    }

    pub fn parse(mut self, cli: &dyn Cli, command: &[OsString]) -> anyhow::Result<Recorder> {
        self.0.extend(command.first().map(|_| "--".into()).into_iter().chain(command.iter().cloned()));
        cli.parse(self.0)
            .map_err(|cause| usage(format!("the settings make a command that Taut refuses: {cause}")))
    }

    fn disable(&mut self, component: &str, is_on: bool) {
        self.option("disable", (!is_on).then_some(component));
    }

    pub fn choose_sources(&mut self, settings: &Settings) -> anyhow::Result<()> {
        let any = |names: &[&str]| {
            names.iter().try_fold(false, |any, name| anyhow::Ok(settings.is_on(name)? | any))
        };
        for (component, names) in COMPONENTS {
            self.disable(component, any(names)?);
        }
        self.option("enable", any(&LOCKS)?.then_some("locks"));
        let (polls, polls_host) =
            (settings.is_on("USE_PROCESS_SAMPLING")?, settings.is_on("CPU_FREQ_ENABLED")?);
        let interval_ms = settings.positive("PROCESS_SAMPLING_FREQ")?.map(|hz| (1e3 / hz).round());
        for (component, is_on) in [
            ("process-metrics", polls_host),
            ("system-metrics", polls_host),
            ("gpu-metrics", settings.is_on("USE_ROCM_SMI")?),
        ] {
            self.disable(component, polls && is_on);
            self.option(
                "set",
                interval_ms.map(|ms| format!("{component}.interval-ms={}", ms.clamp(10.0, 3.6e6))),
            );
        }
        if interval_ms.is_some_and(|ms| ms < 10.0) {
            settings.refuse("PROCESS_SAMPLING_FREQ", Some("more than 100"));
        }
        self.choose_gpu_work(settings);
        self.choose_window(settings)
    }

    fn choose_gpu_work(&mut self, settings: &Settings) {
        let (domains, mut calls) = (settings.list("ROCM_DOMAINS"), Vec::new());
        for domain in &domains {
            match &*domain.to_lowercase() {
                "hip_api" | "hip" => calls.push("hip"),
                "hsa_api" | "hsa" => calls.push("hsa"),
                usual if DEFAULT_DOMAINS.split_whitespace().any(|own| own == usual) => {}
                _ => settings.refuse("ROCM_DOMAINS", Some(domain)),
            }
        }
        self.disable(
            "roctx",
            domains.is_empty() || domains.iter().any(|domain| domain.to_lowercase().starts_with("marker")),
        );
        self.option("set", (!calls.is_empty()).then(|| format!("rocm.calls={}", calls.join(","))));
        let counters = settings.list("ROCM_EVENTS");
        self.option("gpu-counters", &counters);
        self.option("gpu-launches", counters.first().map(|_| 0));
    }

    fn choose_window(&mut self, settings: &Settings) -> anyhow::Result<()> {
        const FOR_EVER_SECONDS: f64 = 1e9;
        let (delay, duration) = (settings.positive("TRACE_DELAY")?, settings.positive("TRACE_DURATION")?);
        let period = |text: &String| {
            let mut parts = text.split(':');
            let own_delay = parts.next()?.parse::<f64>().ok()?;
            let own_duration =
                parts.next().map_or(duration, |part| part.parse().ok()).filter(|&seconds| seconds > 0.0);
            let repeats = parts.next().map_or(Some(1), |part| part.parse::<u64>().ok())?;
            parts.all(|clock| clock.to_lowercase().ends_with("realtime")).then_some((
                own_delay,
                own_duration,
                repeats,
            ))
        };
        let given = settings.list("TRACE_PERIODS");
        let periods = given.iter().filter_map(|text| {
            period(text).or_else(|| {
                settings.refuse("TRACE_PERIODS", Some(text));
                None
            })
        });
        let first = delay.or(duration).map(|_| (delay.unwrap_or(0.0), duration, 1));
        // A window with no duration is over at once if another follows it, and otherwise lasts to the end.
        let (mut windows, mut waited) = (Vec::new(), 0.0);
        for (delay, duration, repeats) in first.into_iter().chain(periods) {
            waited += delay;
            if let Some(duration) = duration {
                let is_split = waited > delay && repeats != 1;
                windows.push((std::mem::take(&mut waited), duration, if is_split { 1 } else { repeats }));
                windows.extend(is_split.then_some((delay, duration, repeats.saturating_sub(1))));
            }
        }
        windows.extend((waited > 0.0 && !windows.is_empty()).then_some((waited, FOR_EVER_SECONDS, 1)));
        match windows[..] {
            [] => self.option("delay", (waited > 0.0).then_some(waited)),
            [(delay, duration, 1)] => [("delay", delay), ("duration", duration)]
                .into_iter()
                .for_each(|(name, seconds)| self.option(name, Some(seconds))),
            _ => {
                let periods = Vec::from_iter(
                    windows.iter().map(|(delay, duration, repeats)| format!("{delay}:{duration}:{repeats}")),
                );
                self.option("set", Some(format!("window.periods={}", periods.join(","))));
            }
        }
        // Samples can be left out of the files, but there are none from outside the trace's window.
        if settings
            .positive("SAMPLING_DELAY")?
            .is_some_and(|sampled| delay.is_some_and(|traced| sampled < traced))
        {
            settings.refuse("SAMPLING_DELAY", None);
        }
        if settings
            .positive("SAMPLING_DURATION")?
            .is_some_and(|sampled| duration.is_some_and(|traced| sampled > traced))
        {
            settings.refuse("SAMPLING_DURATION", None);
        }
        self.option("only-in", settings.patterns("SELECTED_REGIONS"));
        self.option("ranks", settings.list("RANK_FILTER_OUTPUT"));
        Ok(())
    }

    /// Returns whether stacks are sampled.
    pub fn choose_sampling(&mut self, settings: &Settings, is_on_by_default: bool) -> anyhow::Result<bool> {
        let has_timer = settings.is_on("SAMPLING_CPUTIME")? | settings.is_on("SAMPLING_REALTIME")?;
        let is_sampled = settings.choice("USE_SAMPLING")?.unwrap_or(is_on_by_default || has_timer);
        let frequency = settings.positive("SAMPLING_CPUTIME_FREQ")?.or(settings.positive("SAMPLING_FREQ")?);
        let possible = frequency.map(|hz| hz.clamp(1.0, 20_000.0));
        if possible != frequency {
            settings.refuse_text("a rate of sampling outside 1 to 20,000 Hz".into());
        }
        self.option("freq", possible.map(f64::round));
        ["sampling", "blocked-stacks"].into_iter().for_each(|component| self.disable(component, is_sampled));
        self.option("cpu-events", events(settings, "PAPI_EVENTS"));
        let period = settings.positive("SAMPLING_OVERFLOW_FREQ")?.map(|period| format!(":{}", period.ceil()));
        let trigger = events(settings, "SAMPLING_OVERFLOW_EVENT").pop().filter(|_| is_sampled);
        let is_triggered = settings.is_on("SAMPLING_OVERFLOW")?;
        self.option(
            "sample-on",
            trigger.filter(|_| is_triggered).map(|event| event + &period.unwrap_or_default()),
        );
        Ok(is_sampled)
    }
}

fn events(settings: &Settings, name: &str) -> Vec<String> {
    let translate = |given: String| {
        let lower = given.to_lowercase();
        let bare = ["perf::", "perf_count_hw_", "perf_count_sw_"]
            .iter()
            .fold(&*lower, |text, start| text.trim_start_matches(start));
        let own = EVENTS
            .iter()
            .find(|(names, _)| names.split(' ').any(|name| name == bare))
            .map_or(bare, |(_, own)| own);
        own.parse::<EventChoice>()
            .inspect_err(|_| settings.refuse(name, Some(&given)))
            .ok()
            .map(|event| event.name)
    };
    settings.list(name).into_iter().filter_map(translate).collect()
}
