//! Deciding which sources a run uses, and saying so wherever it is not what was asked for.

use crate::attach::Tree;
use crate::clock::SECOND;
use crate::component::{COMPONENTS, Component, Config, Occasion};
use crate::history::Sight;
use crate::job::Rank;
use crate::launch::AgentBuild;
use crate::options::Options;
use crate::perf::{self, EventChoice, Perf, Plan};
use crate::{arena, gpu, launch, python, stacks, timers, trace, window};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use taut_recording::{Definition, EventEncoder, Metric, MetricId, Run, SyncPoint};
use taut_wire::Features;

/// What will be recorded, once the machine has had its say.
pub struct Sources {
    pub config: Config,
    pub perf: Option<Perf>,
    pub period_ns: Option<u64>,
    pub events: Vec<EventChoice>,
    pub agent: Option<PathBuf>,
    pub warnings: Vec<String>,
    /// This collector polls the host for all of its job there.
    pub host_duty: Option<std::os::unix::net::UnixListener>,
}

/// Enough to find the candidates of experiments. The agent's own checks, at 1 kHz, come on top.
const CAUSAL_HZ: u32 = 250;

/// A little longer than asked. A round period falls into step with work that is paced by a clock, and then
/// samples the same part of it every time.
fn period_ns(frequency: u32) -> u64 {
    (SECOND + 6_180_340) / u64::from(frequency)
}

/// Switches off what the kind of run has no place for, and says so of what was asked for.
fn leave_out_unfit(config: &mut Config, options: &Options, is_causal: bool) -> Vec<String> {
    let occasion = Occasion { config, tracing: &options.tracing, is_causal };
    let why_unfit = |component: &'static Component| {
        // Python's frames can also be read from outside.
        let is_in_agent =
            component.agent_feature != Features::NONE && component.name != python::COMPONENT.name;
        Some((component, occasion.is_attached().filter(|_| is_in_agent).or((component.unfit)(&occasion))?))
    };
    let (unfit, mut warnings) = (Vec::from_iter(config.on().filter_map(why_unfit)), Vec::new());
    for (component, why) in unfit {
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
    pub fn choose(options: &Options, is_causal: bool, rank: Option<&Rank>, tree: Option<&Tree>) -> Self {
        let mut config = options.config.clone();
        config.rank = rank.cloned();
        let host_duty = rank.and_then(|rank| rank.duty("polling").claim());
        if rank.is_some() && host_duty.is_none() {
            COMPONENTS
                .iter()
                .filter(|component| component.is_of_host)
                .for_each(|polled| config.switch_off(polled));
        }
        let mut warnings = options.warnings.clone();
        if config.is_set(&stacks::FREQUENCY) && !config.is_set(&python::FULL_RATE) {
            config.assign(python::FULL_RATE.key, "1").expect("it is a setting");
        }
        config.is_attaching = tree.is_some();
        warnings.extend(tree.iter().flat_map(|tree| tree.warnings.iter().cloned()));
        warnings.extend(leave_out_unfit(&mut config, options, is_causal));
        for component in config.on().filter(|component| config.is_asked_for(component)) {
            warnings.extend(
                (component.probe)(&config)
                    .err()
                    .map(|why| format!("{} is unavailable: {why}", component.name)),
            );
        }
        let build = match trace::needs_on_request_agent(&config) {
            true => AgentBuild::OnRequest,
            false if is_causal => AgentBuild::Causal,
            false => AgentBuild::Plain,
        };
        let agent =
            config.is_on(&arena::COMPONENT).then(|| launch::agent_path(build)).transpose().unwrap_or_else(
                |why| {
                    warnings.push(format!(
                        "regions, traced calls, Python's frames, CUDA and timers are not recorded: {why}"
                    ));
                    config.switch_off(&arena::COMPONENT);
                    None
                },
            );
        let mut events: Vec<EventChoice> = Vec::new();
        for event in
            options.trigger.iter().chain(&options.cpu_events).filter(|_| config.is_on(&perf::CPU_COUNTERS))
        {
            events.extend(events.iter().all(|chosen| chosen.name != event.name).then(|| event.clone()));
        }
        if config.is_on(&gpu::HOST_FAULTS) {
            EventChoice::add_faults_with_addresses(&mut events, config.number(&gpu::FAULT_PERIOD));
        }
        if config.is_on(&trace::SPAN_EVENTS) && events.is_empty() {
            warnings.push("span-counters has nothing to count. Name events with --cpu-events".into());
        }
        let is_sparse = is_causal && !config.is_set(&stacks::FREQUENCY);
        let frequency = if is_sparse { CAUSAL_HZ } else { config.number(&stacks::FREQUENCY) as u32 };
        let period_ns = config.is_on(&stacks::SAMPLING).then_some(period_ns(frequency));
        let mut sources = Self { config, perf: None, period_ns, events, agent, warnings, host_duty };
        sources.choose_sampler(options.trigger.is_some(), is_causal, tree);
        sources
    }

    fn choose_sampler(&mut self, has_trigger: bool, is_causal: bool, tree: Option<&Tree>) {
        let config = &mut self.config;
        let wants_perf = config.is_on(&perf::COMPONENT) && !config.is_asked_for(&timers::COMPONENT);
        let open = |clock_period_ns| {
            // Bursts would disturb experiments, and in an attached run take descriptors for every thread.
            let has_bursts = !is_causal && tree.is_none();
            let mut perf = Perf::open(config, &Plan { clock_period_ns, events: &self.events, has_bursts })?;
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

    pub fn sight(&self) -> Sight {
        match &self.perf {
            Some(perf) if perf.sees_kernel => Sight::PerfWithKernel,
            Some(_) => Sight::PerfUserOnly,
            None => Sight::Polling,
        }
    }

    pub fn describe(&self, command: &[OsString], start: SyncPoint) -> Run {
        let batch_job =
            || ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"].iter().find_map(|name| std::env::var(name).ok());
        let job = self.config.rank.as_ref().map(|rank| rank.job.clone()).or_else(batch_job);
        Run {
            job: job.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..))),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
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
