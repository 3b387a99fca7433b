//! The components for PyTorch.

use taut_config::Component;
use taut_recording::Category;
use taut_wire::Features;

pub const COMPONENT: Component = Component {
    name: "pytorch",
    summary: "The operators, layers and record_function regions of PyTorch 2.4 to 2.16, and the forward line of each node of the backward pass",
    categories: &[Category::Operator.name(), Category::Layer.name(), Category::Region.name()],
    agent_feature: Features::PYTORCH,
    unsupported_reason: |run| run.needs_launch().or(run.needs_plain_run()),
    ..Component::BLANK
};

pub const SHAPES: Component = Component {
    name: "shapes",
    summary: "The shapes of each PyTorch operator's tensors, and from them its operations and bytes a second",
    on_by_default: false,
    agent_feature: Features::PYTORCH_SHAPES,
    unsupported_reason: |run| {
        (COMPONENT.unsupported_reason)(run).or((!run.config.is_on(&COMPONENT)).then_some("pytorch is off"))
    },
    ..Component::BLANK
};
