//! The collector's side of the agent: the shared memory, its rings, and the socket for the agents' questions.

mod arena;
mod link;
mod rings;
mod server;

pub use arena::Arena;
pub use link::AgentLink;
pub use rings::Rings;

use crate::launch::{AgentBuild, agent_path};
use taut_config::{Component, Setting};

pub const COMPONENT: Component = Component {
    name: "agent",
    summary: "The library preloaded into each process, which regions, CUDA and timers need",
    settings: &[RING_KIB, PATIENCE_MS],
    probe: |_| agent_path(AgentBuild::Plain).map(|path| path.display().to_string()),
    unsupported_reason: |run| run.needs_launch(),
    ..Component::BLANK
};

const RING_KIB: Setting = Setting {
    key: "agent.ring-kib",
    default: "1024",
    summary: "Size of each thread's ring, rounded up to a power of two",
    range: Some((4, 1 << 18)),
};

const PATIENCE_MS: Setting = Setting {
    key: "agent.patience-ms",
    default: "250",
    summary: "How long a thread waits for room in a full ring before it drops and counts events",
    range: Some((0, 60_000)),
};
