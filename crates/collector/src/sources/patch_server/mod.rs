//! Planning the patches with which agents trace functions.

mod dry_run;
mod mailbox;
mod planner;

pub use dry_run::{dry_run, find_program};
pub use mailbox::PatchMailbox;
pub use planner::serve;

use taut_config::{Component, Setting};
use taut_recording::Category;
use taut_wire::Features;

pub const COMPONENT: Component = Component {
    name: "functions",
    summary: "Every call of the functions that --functions or --coverage selects, patched in memory",
    categories: &[Category::Function.name()],
    settings: &[SMALL_NS],
    agent_feature: Features::FUNCTIONS,
    unsupported_reason: |run| {
        (!run.traces_native_functions).then_some("no function is named with --functions")
    },
    ..Component::BLANK
};

pub const SMALL_NS: Setting = Setting {
    key: "functions.small-ns",
    default: "1000",
    summary: "With --throttle, a function whose 4,096 calls from one place take less than this on average is only counted",
    range: Some((1, 1_000_000_000)),
};
