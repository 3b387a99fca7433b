//! The table of operators, each with the shapes that it was called with.

use super::peaks::peak;
use crate::summary::SpanRow;
use crate::xla_names::Thunk;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use taut_recording::{Category, Recording};

#[derive(Debug, Default, Serialize)]
pub struct OperatorRow {
    pub name: String,
    pub count: u64,
    /// These two include the operators inside it, and the next two do not.
    pub host_seconds: f64,
    pub gpu_seconds: f64,
    pub self_host_seconds: f64,
    pub self_gpu_seconds: f64,
    /// Empty unless they were recorded.
    pub shapes: Vec<ShapeRow>,
}

/// The rates are over the GPU's time, or over the host's if the calls launched nothing.
#[derive(Debug, Serialize)]
pub struct ShapeRow {
    pub arguments: String,
    pub count: u64,
    pub host_seconds: f64,
    pub gpu_seconds: f64,
    pub flops_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub percent_of_peak_flops: Option<f64>,
    pub percent_of_peak_bytes: Option<f64>,
}

/// Of one call: its operations, its bytes, and the type of its elements.
type Work<'a> = (u64, u64, &'a str);

fn shape_row(span: &SpanRow, operator: &str, work: Option<Work>, device: Option<&str>) -> ShapeRow {
    let is_on_gpu = span.gpu_seconds > 0.0;
    let seconds = if is_on_gpu { span.gpu_seconds } else { span.total_seconds };
    let work = work.filter(|_| seconds > 0.0);
    let rate = |amount: u64| amount as f64 * span.count as f64 / seconds;
    let (flops_per_second, bytes_per_second) =
        work.map(|(operations, bytes, _)| (rate(operations), rate(bytes))).unzip();
    let peak =
        device.filter(|_| is_on_gpu).zip(work).and_then(|(device, (.., element))| peak(device, element));
    let percent = |rate: Option<f64>, peak: Option<f64>| Some(100.0 * rate? / peak?);
    ShapeRow {
        arguments: span.name.strip_prefix(operator).unwrap_or_default().into(),
        count: span.count,
        host_seconds: span.total_seconds,
        gpu_seconds: span.gpu_seconds,
        flops_per_second,
        bytes_per_second,
        percent_of_peak_flops: percent(flops_per_second, peak.as_ref().and_then(|peak| peak.operations)),
        percent_of_peak_bytes: percent(bytes_per_second, peak.map(|peak| peak.bytes)),
    }
}

pub fn operators(spans: &[SpanRow], recording: &Recording) -> Vec<OperatorRow> {
    let catalogs = || recording.parts.iter().map(|part| &part.catalog);
    let shapes = FxHashMap::from_iter(catalogs().flat_map(|catalog| {
        catalog.shapes.iter().map(move |own| {
            let work = own.work.map(|work| (work.operations, work.bytes, &catalog[work.element]));
            (&catalog[own.name], (&catalog[own.operator], work))
        })
    }));
    let devices =
        BTreeSet::from_iter(catalogs().flat_map(|catalog| &catalog.devices).map(|device| &*device.name));
    let (device, mut all) =
        (devices.first().copied().filter(|_| devices.len() == 1), BTreeMap::<_, OperatorRow>::new());
    for span in spans {
        let (shaped, thunk) = (shapes.get(&*span.name), Thunk::of(&span.name));
        let name = match &thunk {
            _ if span.category == Category::Operator.name() => {
                shaped.map_or(&*span.name, |(operator, _)| operator)
            }
            Some(thunk) => thunk.operation,
            None => continue,
        };
        let row =
            all.entry(name).or_insert_with(|| OperatorRow { name: name.into(), ..OperatorRow::default() });
        crate::add(&mut row.count, span.count);
        row.host_seconds += span.total_seconds;
        row.gpu_seconds += span.gpu_seconds;
        row.self_host_seconds += if thunk.is_some() { span.self_seconds } else { span.exclusive_seconds[0] };
        row.self_gpu_seconds += span.exclusive_seconds[1];
        row.shapes.extend(shaped.map(|&(_, work)| shape_row(span, name, work, device)));
    }
    let mut all = Vec::from_iter(all.into_values());
    for row in &mut all {
        row.shapes.sort_by(|a, b| b.gpu_seconds.total_cmp(&a.gpu_seconds));
    }
    all.sort_by(|a, b| {
        b.gpu_seconds.total_cmp(&a.gpu_seconds).then(b.host_seconds.total_cmp(&a.host_seconds))
    });
    all
}
