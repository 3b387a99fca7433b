//! AMD's sensors, from the driver's files.

use super::entries;
use super::sensors::{Card, Sensors};
use crate::os::host_name;
use std::fs;
use std::path::Path;
use taut_ingest::amd_uuid;
use taut_recording::Device;

const AMD: &str = "0x1002";

fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end_matches(['\0', '\n']).into())
}

/// The driver's id of each GPU that can compute, with the name of its render node, in the order in which ROCm numbers them.
fn compute_nodes(drm: &Path) -> Vec<(u64, String)> {
    let node = |folder: std::path::PathBuf| {
        let id = text(folder.join("gpu_id"))?.parse().ok().filter(|&id| id != 0)?;
        let properties = text(folder.join("properties"))?;
        Some((
            id,
            format!("renderD{}", properties.lines().find_map(|line| line.strip_prefix("drm_render_minor "))?),
        ))
    };
    entries(drm.with_file_name("kfd").join("kfd/topology/nodes")).into_iter().filter_map(node).collect()
}

pub fn cards(drm: &Path) -> Vec<Card> {
    let nodes = compute_nodes(drm);
    let card = |card: std::path::PathBuf| {
        let number: u64 = card.file_name()?.to_str()?.strip_prefix("card")?.parse().ok()?;
        let folder = card.join("device");
        (text(folder.join("vendor"))? == AMD).then_some(())?;
        let node = nodes.iter().enumerate().find(|(_, (_, render))| folder.join("drm").join(render).exists());
        let name =
            text(folder.join("product_name")).filter(|name| !name.is_empty()).unwrap_or("AMD GPU".into());
        let device = Device { name, uuid: amd_uuid(&host_name(), node.map_or(number, |(_, (id, _))| *id)) };
        Some((
            node.map_or(usize::MAX, |(place, _)| place),
            Card { device, read: Box::new(move || read(&folder)) },
        ))
    };
    let mut cards: Vec<_> = entries(drm).into_iter().filter_map(card).collect();
    cards.sort_by_key(|(place, _)| *place);
    cards.into_iter().map(|(_, card)| card).collect()
}

/// One read of the binary table gives most of it. The text files stand in for what that lacks.
fn read(folder: &Path) -> Sensors {
    // Reading would wake a card that sleeps.
    if text(folder.join("power/runtime_status")).is_some_and(|status| status == "suspended") {
        return Sensors::default();
    }
    let table =
        fs::read(folder.join("gpu_metrics")).ok().and_then(|bytes| decode(&bytes)).unwrap_or_default();
    let number = |path: &Path| text(path)?.parse::<f64>().ok();
    let monitor = entries(folder.join("hwmon")).pop();
    let monitored = |names: &[&str], unit: f64| {
        Some(names.iter().find_map(|name| number(&monitor.as_ref()?.join(name)))? / unit)
    };
    Sensors {
        busy: table.busy.or_else(|| number(&folder.join("gpu_busy_percent"))),
        memory_busy: table.memory_busy.or_else(|| number(&folder.join("mem_busy_percent"))),
        memory_used: number(&folder.join("mem_info_vram_used")),
        power: table.power.or_else(|| monitored(&["power1_average", "power1_input"], 1e6)),
        temperature: table.temperature.or_else(|| monitored(&["temp2_input", "temp1_input"], 1e3)),
        core_clock: table.core_clock.or_else(|| monitored(&["freq1_input"], 1e6)),
        memory_clock: table.memory_clock.or_else(|| monitored(&["freq2_input"], 1e6)),
        joules: None,
    }
}

fn decode(file: &[u8]) -> Option<Sensors> {
    let &[low, high, format, content] = file.first_chunk()?;
    let table = file.get(..u16::from_le_bytes([low, high]).into())?;
    // All ones means that the card does not have it.
    let at = |offset: usize| {
        Some(u16::from_le_bytes(*table.get(offset..)?.first_chunk()?))
            .filter(|&value| value != u16::MAX)
            .map(f64::from)
    };
    let scaled = |offset, unit: f64| at(offset).map(|value| value / unit);
    let wide = |offset: usize| {
        Some(u32::from_le_bytes(*table.get(offset..)?.first_chunk()?)).filter(|&value| value != u32::MAX)
    };
    let [temperature, busy, memory_busy, power, core_clock, memory_clock] = match (format, content) {
        (1, 1..=3) => [6, 16, 18, 22, 54, 58].map(at),
        (1, 4 | 5) => [at(4), at(12), at(14), at(10), None, None],
        // Its busy figure has a scale that varies with the firmware.
        (2, 1..=4) => [scaled(4, 100.0), None, None, scaled(40, 1e3), None, None],
        (3, 0) => [
            scaled(4, 100.0),
            at(42),
            None,
            wide(112).map(|milliwatts| f64::from(milliwatts) / 1e3),
            None,
            None,
        ],
        _ => return None,
    };
    Some(Sensors { busy, memory_busy, power, temperature, core_clock, memory_clock, ..Sensors::default() })
}
