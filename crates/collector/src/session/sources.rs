//! Deciding which sources a run uses, and saying so wherever it is not what was asked for.

use super::options::{Options, Tracing};
use crate::job::Rank;
use crate::launch::{AgentBuild, ProcessTree, agent_path};
use crate::os::{host_name, tick_ns};
use crate::registry::COMPONENTS;
use crate::sources::perf::{EventChoice, Perf, Plan};
use crate::sources::{agent, gpu, memory, patch_server, perf, proc, python, sampling, span_measures, timers};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use taut_config::{Component, Config, RunMode, window};
use taut_ingest::spans::needs_on_request_agent;
use taut_ingest::time::SECOND;
use taut_ingest::{SchedulerSource, Settings};
use taut_recording::{Definition, EventEncoder, Metric, MetricId, Run, SyncPoint};
use taut_wire::Features;

/// What will be recorded, after the components that this machine lacks are left out.
pub struct Sources {
    pub config: Config,
    pub perf: Option<Perf>,
    pub period_ns: Option<u64>,
    pub events: Vec<EventChoice>,
    pub agent: Option<PathBuf>,
    pub warnings: Vec<String>,
    /// This collector polls the host for all of its job there.
    pub host_leadership: Option<std::os::unix::net::UnixListener>,
}

/// Enough to find the candidates of experiments. The agent's own checks, at 1 kHz, come on top.
const CAUSAL_HZ: u32 = 250;
/// In a virtual machine a sample can cost 100 us. At this rate, sampling then takes a third of a budget of overhead.
const HZ_PER_PERCENT: f64 = 33.0;

/// A little longer than asked. A round period falls into step with work that is paced by a clock, and then
/// samples the same part of it every time.
fn period_ns(frequency: u32) -> u64 {
    (SECOND + 6_180_340) / u64::from(frequency)
}

/// Switches off what the kind of run has no place for, and says so of what was asked for.
fn leave_out_unsupported(
    config: &mut Config,
    tracing: &Tracing,
    is_causal: bool,
    is_attached: bool,
) -> Vec<String> {
    let mode = RunMode {
        config,
        is_attached,
        is_causal,
        is_summary_only: tracing.is_summary_only,
        has_budget: !is_causal && config.is_set(&window::OVERHEAD),
        traces_native_functions: tracing.selection.wants_native(),
        traces_python_functions: !tracing.selection.python_functions.is_empty(),
    };
    let why_unsupported = |component: &'static Component| {
        // Python's frames can also be read from outside.
        let is_in_agent =
            component.agent_feature != Features::NONE && component.name != python::COMPONENT.name;
        Some((
            component,
            mode.needs_launch().filter(|_| is_in_agent).or((component.unsupported_reason)(&mode))?,
        ))
    };
    let (unsupported, mut warnings) = (Vec::from_iter(config.on().filter_map(why_unsupported)), Vec::new());
    for (component, why) in unsupported {
        warnings.extend(
            config.is_asked_for(component).then(|| format!("{} is not recorded: {why}", component.name)),
        );
        config.switch_off(component);
    }
    if is_causal && window::COMPONENT.settings.iter().any(|setting| config.text(setting) != setting.default) {
        warnings.push("the settings of `window` are ignored: causal experiments take whole runs".into());
    }
    warnings
}

impl Sources {
    pub fn choose(
        options: &Options,
        is_causal: bool,
        rank: Option<&Rank>,
        tree: Option<&ProcessTree>,
    ) -> Self {
        let mut config = options.config.clone();

        let host_leadership = rank.and_then(|rank| rank.host_leader("polling").claim());
        if rank.is_some() && host_leadership.is_none() {
            COMPONENTS
                .iter()
                .filter(|component| component.is_host_wide)
                .for_each(|polled| config.switch_off(polled));
        }
        let mut warnings = options.warnings.clone();
        if config.is_set(&sampling::FREQUENCY) && !config.is_set(&python::FULL_RATE) {
            config.assign(python::FULL_RATE.key, "1").expect("it is a setting");
        }

        warnings.extend(tree.iter().flat_map(|tree| tree.warnings.iter().cloned()));
        warnings.extend(leave_out_unsupported(&mut config, &options.tracing, is_causal, tree.is_some()));
        for component in config.on().filter(|component| config.is_asked_for(component)) {
            warnings.extend(
                (component.probe)(&config)
                    .err()
                    .map(|why| format!("{} is unavailable: {why}", component.name)),
            );
        }
        let build = match needs_on_request_agent(&config) {
            _ if config.is_on(&memory::HEAP) => AgentBuild::Heap,
            true => AgentBuild::OnRequest,
            false if is_causal => AgentBuild::Causal,
            false => AgentBuild::Plain,
        };
        let agent =
            config.is_on(&agent::COMPONENT).then(|| agent_path(build)).transpose().unwrap_or_else(|why| {
                warnings.push(format!(
                    "regions, traced calls, Python's frames, CUDA and timers are not recorded: {why}"
                ));
                config.switch_off(&agent::COMPONENT);
                None
            });
        let mut events: Vec<EventChoice> = Vec::new();
        for event in
            options.trigger.iter().chain(&options.cpu_events).filter(|_| config.is_on(&perf::CPU_COUNTERS))
        {
            events.extend(events.iter().all(|chosen| chosen.name != event.name).then(|| event.clone()));
        }
        if config.is_on(&gpu::HOST_FAULTS) {
            EventChoice::add_faults_with_addresses(&mut events, config.number(&gpu::FAULT_PERIOD));
        }
        if config.is_on(&span_measures::SPAN_EVENTS) && events.is_empty() {
            warnings.push("span-counters has nothing to count. Name events with --cpu-events".into());
        }
        let frequency = match (config.number(&sampling::FREQUENCY) as u32, window::overhead_percent(&config))
        {
            (asked, _) if config.is_set(&sampling::FREQUENCY) => asked,
            _ if is_causal => CAUSAL_HZ,
            (usual, Ok(Some(percent))) => usual.min((percent * HZ_PER_PERCENT) as u32),
            (usual, _) => usual,
        };
        let period_ns = config.is_on(&sampling::SAMPLING).then_some(period_ns(frequency));
        let mut sources = Self { config, perf: None, period_ns, events, agent, warnings, host_leadership };
        sources.choose_sampler(options.trigger.is_some(), is_causal, rank, tree);
        sources
    }

    fn choose_sampler(
        &mut self,
        has_trigger: bool,
        is_causal: bool,
        rank: Option<&Rank>,
        tree: Option<&ProcessTree>,
    ) {
        let config = &mut self.config;
        let wants_perf = config.is_on(&perf::COMPONENT) && !config.is_asked_for(&timers::COMPONENT);
        let local_ranks = rank.map_or(0, |rank| rank.local_size.unwrap_or(rank.size));
        let is_usual_rate = !config.is_set(&sampling::FREQUENCY)
            && !config.is_set(&window::OVERHEAD)
            && config.number(&python::FULL_RATE) == 0;
        let open = |clock_period_ns| {
            // Bursts would disturb experiments, and in an attached run take descriptors for every thread.
            let has_bursts = !is_causal && tree.is_none();
            let has_slow_clock = has_bursts && is_usual_rate;
            let plan =
                Plan { clock_period_ns, events: &self.events, has_bursts, has_slow_clock, local_ranks };
            let mut perf = Perf::open(config, &plan)?;
            tree.map_or(Ok(()), |tree| perf.attach(tree)).map(|()| perf)
        };
        // A trigger that this machine lacks leaves the clock in place.
        let triggered = (wants_perf && has_trigger).then(|| open(None).ok()).flatten();
        let opened = match triggered.filter(|perf| perf.refusals.first() == Some(&None)) {
            Some(perf) => {
                self.period_ns = None;
                Some(Ok(perf))
            }
            None => wants_perf.then(|| open(self.period_ns)),
        };
        let refusal = match opened {
            Some(Ok(perf)) => {
                self.perf = Some(perf);
                return config.switch_off(&timers::COMPONENT);
            }
            Some(Err(why)) => format!("{why}. "),
            None => String::new(),
        };
        config.switch_off(&perf::COMPONENT);
        let timers = match config.is_on(&timers::COMPONENT) && self.agent.is_some() {
            true => (timers::COMPONENT.probe)(config).map(drop),
            false if tree.is_some() => Err("they need a launch under Taut".into()),
            false => Err("they need the components `timers` and `agent`".into()),
        };
        match timers {
            Ok(()) if refusal.is_empty() => {}
            Ok(()) => self
                .warnings
                .push(format!("{refusal}Timers take over: fewer samples, and thread states by polling")),
            Err(why) => {
                self.warnings.extend(
                    self.period_ns.take().map(|_| format!("{refusal}Timers cannot sample either: {why}")),
                );
            }
        }
        if self.period_ns.is_none() {
            config.switch_off(&timers::COMPONENT);
        }
    }

    /// The settings that follow from the choice of sources. The rest have their defaults.
    pub fn ingest_settings(&self, tracing: &Tracing, is_attached: bool) -> Settings {
        let config = &self.config;
        let is_expected = |component| config.is_asked_for(component) && (component.probe)(config).is_ok();
        Settings {
            scheduler_source: self.scheduler_source(),
            sample_period_ns: self.period_ns,
            kernel_tick_ns: tick_ns(),
            is_attached,
            expects_agent: config.is_on(&agent::COMPONENT),
            wants_blocked_stacks: config.is_on(&proc::BLOCKED_STACKS),
            keeps_interpreter_frames: config.number(&python::INTERPRETER_FRAMES) == 1,
            reads_python_from_outside: config.is_on(&python::COMPONENT) && is_attached,
            selection: tracing.selection.clone(),
            throttle_below_ns: tracing.throttles.then(|| config.number(&patch_server::SMALL_NS)),
            span_measures: span_measures::names(&self.events),
            expects_gpu_counters: is_expected(&gpu::COUNTERS),
            expects_paging: is_expected(&gpu::UNIFIED_MEMORY),
            host: host_name(),
            seed: fastrand::u64(..),
            ..Settings::default()
        }
    }

    fn scheduler_source(&self) -> SchedulerSource {
        match &self.perf {
            Some(perf) if perf.sees_kernel => SchedulerSource::PerfWithKernel,
            Some(_) => SchedulerSource::PerfUserOnly,
            None => SchedulerSource::Polling,
        }
    }

    pub fn describe(&self, command: &[OsString], rank: Option<&Rank>, start: SyncPoint) -> Run {
        let batch_job =
            || ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"].iter().find_map(|name| std::env::var(name).ok());
        let job = rank.map(|rank| rank.job.clone()).or_else(batch_job);
        Run {
            job: job.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..))),
            host: host_name(),
            boot_id: procfs::sys::kernel::random::boot_id().unwrap_or_default().trim().into(),
            command: taut_recording::command_line(command.iter().map(|argument| argument.as_bytes())),
            taut_version: env!("CARGO_PKG_VERSION").into(),
            cpu_count: std::thread::available_parallelism().map_or(0, |count| count.get() as u32),
            components: self.config.on().map(|component| component.name.into()).collect(),
            sample_period_ns: self.period_ns.unwrap_or(0),
            start,
        }
    }

    /// An event that cannot be counted reads as unavailable, never as zero.
    pub fn define_events(&self, encoder: &mut EventEncoder) -> Vec<MetricId> {
        let define = |(index, event): (usize, &EventChoice)| {
            let metric = encoder.interner.define(Metric { name: event.name.clone(), unit: "events".into() });
            let refusal = self
                .perf
                .as_ref()
                .map_or(Some("it needs perf events".into()), |perf| perf.refusals[index].clone());
            if let Some(why) = refusal {
                encoder.interner.warn(format!("the CPU event {} is unavailable: {why}", event.name));
                encoder.interner.note(Definition::Total { metric, count: Err(why) });
            }
            metric
        };
        self.events.iter().enumerate().map(define).collect()
    }
}
