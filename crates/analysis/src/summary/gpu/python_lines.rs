//! GPU time by the line of the user's own Python code that launched it.

use crate::system_code::{FROM_STRING, is_python_library};
use crate::{add, seconds};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Catalog, FrameKind, Sample, StackId, StackQuality};

#[derive(Debug, Serialize)]
pub struct GpuLineRow {
    pub file: String,
    pub line: u32,
    pub function: String,
    pub gpu_seconds: f64,
    /// The part that another thread launched while this line was seen waiting for it: PyTorch's backward pass.
    pub sampled_seconds: f64,
}

#[derive(Default)]
pub(crate) struct GpuLines {
    /// By file, line and function: all the GPU time, and the part that was attributed by sampling.
    lines: BTreeMap<(String, u32, String), [u64; 2]>,
    in_part: FxHashMap<(StackId, bool), u64>,
}

impl GpuLines {
    pub fn add(&mut self, sample: &Sample) {
        add(
            self.in_part.entry((sample.stack, sample.quality == StackQuality::Inferred)).or_default(),
            sample.weight,
        );
    }

    pub fn end_part(&mut self, catalog: &Catalog) {
        for ((stack, is_sampled), ns) in self.in_part.drain() {
            let frames = || {
                catalog
                    .unwind(stack)
                    .flat_map(|location| &catalog[location].frames)
                    .filter(|frame| frame.kind == FrameKind::Python)
            };
            // Libraries make code from strings too, so it is the user's only where the stack has no file of theirs.
            let remoteness = |file| (is_python_library(file), file == FROM_STRING);
            if let Some(frame) = frames().min_by_key(|frame| remoteness(catalog.text(frame.file))) {
                let [all, sampled] = self
                    .lines
                    .entry((catalog.text(frame.file).into(), frame.line, catalog[frame.function].into()))
                    .or_default();
                add(all, ns);
                add(sampled, if is_sampled { ns } else { 0 });
            }
        }
    }

    pub fn finish(self) -> Vec<GpuLineRow> {
        let row = |((file, line, function), [all, sampled]): (_, [u64; 2])| GpuLineRow {
            file,
            line,
            function,
            gpu_seconds: seconds(all),
            sampled_seconds: seconds(sampled),
        };
        let mut rows: Vec<_> = self.lines.into_iter().map(row).collect();
        rows.sort_by(|a, b| b.gpu_seconds.total_cmp(&a.gpu_seconds));
        rows
    }
}
