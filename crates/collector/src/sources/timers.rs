//! Sampling by the agent's timers, where perf events are refused.

use procfs::KernelVersion;
use taut_config::{Component, Config, Setting};
use taut_wire::Features;

pub const COMPONENT: Component = Component {
    name: "timers",
    summary: "Samples from CPU-time timers in the agent. Takes over where perf events are refused or disabled",
    settings: &[ON_OLD_KERNELS],
    probe,
    agent_feature: Features::TIMERS,
    ..Component::BLANK
};

const ON_OLD_KERNELS: Setting = Setting {
    key: "timers.on-old-kernels",
    default: "0",
    summary: "1 allows timers before Linux 5.10, where one can cut a sleep or a poll short",
    range: Some((0, 1)),
};

/// Holds for every timer that the agent has: those of samples, of Python's frames and of causal experiments.
pub fn are_safe(config: &Config) -> bool {
    let release = rustix::system::uname().release().to_string_lossy().parse::<KernelVersion>();
    release.is_ok_and(|version| version >= KernelVersion::new(5, 10, 0))
        || config.number(&ON_OLD_KERNELS) == 1
}

fn probe(config: &Config) -> Result<String, String> {
    if are_safe(config) {
        Ok("at most at the kernel's tick rate, in programs that load the agent with glibc".into())
    } else {
        let key = ON_OLD_KERNELS.key;
        Err(format!(
            "before Linux 5.10 a timer can make a system call fail with EINTR. To accept that, use --set {key}=1"
        ))
    }
}
