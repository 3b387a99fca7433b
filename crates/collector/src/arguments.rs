//! The switch that keeps a recording's text unmasked. The encoder finds its name among the run's components.

use crate::component::Component;

pub const COMPONENT: Component = Component {
    name: taut_recording::WHOLE_ARGUMENTS,
    summary: "Command lines and names as they are, with the passwords and tokens that are otherwise masked",
    on_by_default: false,
    ..Component::BLANK
};
