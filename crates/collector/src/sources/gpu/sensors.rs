//! What a GPU's sensors say, in terms that both vendors share.

use taut_recording::Device;

/// In the units of the `gpu-metrics` component. What a device does not say is none.
#[derive(Debug, Default, PartialEq)]
pub struct Sensors {
    pub busy: Option<f64>,
    pub memory_busy: Option<f64>,
    pub memory_used: Option<f64>,
    pub power: Option<f64>,
    pub temperature: Option<f64>,
    pub core_clock: Option<f64>,
    pub memory_clock: Option<f64>,
    /// The device's own running total.
    pub joules: Option<f64>,
}

pub struct Card {
    pub device: Device,
    pub read: Box<dyn Fn() -> Sensors>,
}
