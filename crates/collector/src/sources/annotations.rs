//! The components for the regions and marks that a program writes itself.

use taut_config::Component;
use taut_recording::Category;
use taut_wire::Features;

pub const REGIONS: Component = Component {
    name: "regions",
    summary: "Regions and progress points from taut.h and the taut-annotate crate",
    categories: &[Category::Region.name(), Category::Progress.name()],
    agent_feature: Features::REGIONS,
    ..Component::BLANK
};

pub const ROCTX: Component = Component {
    name: "roctx",
    summary: "ROCTx ranges and marks, with or without ROCm installed",
    categories: &[Category::Region.name()],
    agent_feature: Features::ROCTX,
    ..Component::BLANK
};

pub const NVTX: Component = Component {
    name: "nvtx",
    summary: "NVTX ranges, marks and thread names, in all domains",
    categories: &[Category::Region.name()],
    agent_feature: Features::NVTX,
    environment: |_, agent| vec![("NVTX_INJECTION64_PATH", agent.into())],
    ..Component::BLANK
};
