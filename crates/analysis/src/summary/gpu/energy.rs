//! The energy that each GPU used.

use crate::seconds;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::Recording;

/// What a whole device used while it was watched, for any program and whatever the filter.
#[derive(Debug, Serialize)]
pub struct EnergyRow {
    pub name: String,
    pub uuid: String,
    pub joules: f64,
    pub seconds: f64,
}

/// Only one collector watches a host at a time, so the parts add up.
pub(crate) fn energy(recording: &Recording) -> Vec<EnergyRow> {
    let mut rows = BTreeMap::new();
    for (uuid, energy) in recording.parts.iter().flat_map(|part| &part.catalog.energy) {
        let new =
            || EnergyRow { name: energy.device.name.clone(), uuid: uuid.clone(), joules: 0.0, seconds: 0.0 };
        let row = rows.entry(uuid).or_insert_with(new);
        (row.joules, row.seconds) = (row.joules + energy.joules, row.seconds + seconds(energy.ns));
    }
    rows.into_values().collect()
}
