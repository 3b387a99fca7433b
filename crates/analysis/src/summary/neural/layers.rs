//! The table of layers, each with its forward and its backward pass.

use crate::summary::SpanRow;
use crate::torch_names;
use crate::xla_names::Thunk;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Category, Recording};

/// The type of a layer of JAX's, which has no class.
const NAMED_SCOPE: &str = "named scope";

/// The times include the layers that it calls.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LayerRow {
    pub name: String,
    #[serde(rename = "type")]
    pub class: String,
    /// The name of its outermost layer.
    pub model: String,
    /// Of its forward pass.
    pub count: u64,
    pub host_seconds: f64,
    pub gpu_seconds: f64,
    pub backward_host_seconds: f64,
    pub backward_gpu_seconds: f64,
    #[serde(skip)]
    pub(super) first_start_seconds: Option<f64>,
}

impl LayerRow {
    fn add(&mut self, span: &SpanRow, [host, gpu]: [f64; 2], is_backward: bool) {
        if is_backward {
            (self.backward_host_seconds, self.backward_gpu_seconds) =
                (self.backward_host_seconds + host, self.backward_gpu_seconds + gpu);
        } else {
            (self.host_seconds, self.gpu_seconds) = (self.host_seconds + host, self.gpu_seconds + gpu);
            self.count = self.count.max(span.count);
            self.first_start_seconds =
                Some(span.first_start_seconds.min(self.first_start_seconds.unwrap_or(f64::MAX)));
        }
    }

    /// Both passes: on the host, and on the GPU.
    pub fn seconds(&self) -> [f64; 2] {
        [self.host_seconds + self.backward_host_seconds, self.gpu_seconds + self.backward_gpu_seconds]
    }
}

pub fn layers(spans: &[SpanRow], recording: &Recording) -> Vec<LayerRow> {
    let known = FxHashMap::from_iter(recording.parts.iter().map(|part| &part.catalog).flat_map(|catalog| {
        catalog
            .layers
            .iter()
            .map(move |layer| (&catalog[layer.name], (&catalog[layer.class], &catalog[layer.model])))
    }));
    let mut all = BTreeMap::<String, LayerRow>::new();
    let new = |name: &String, (class, model): (&str, &str)| LayerRow {
        name: name.clone(),
        class: class.into(),
        model: model.into(),
        ..LayerRow::default()
    };
    for span in spans {
        if span.category == Category::Layer.name() {
            let (name, is_backward) = torch_names::layer(&span.name);
            let row = all
                .entry(name.into())
                .or_insert_with_key(|key| new(key, known.get(name).copied().unwrap_or(("", name))));
            row.add(span, [span.total_seconds, span.gpu_seconds], is_backward);
        } else if let Some(Thunk { scopes, is_backward, .. }) = Thunk::of(&span.name) {
            for depth in 1..=scopes.len() {
                let row = all
                    .entry(scopes[..depth].join("."))
                    .or_insert_with_key(|key| new(key, (NAMED_SCOPE, scopes[0])));
                row.add(span, [span.self_seconds, span.exclusive_seconds[1]], is_backward);
            }
        }
    }
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by(|a, b| {
        let ([a_host, a_gpu], [b_host, b_gpu]) = (a.seconds(), b.seconds());
        b_gpu.total_cmp(&a_gpu).then(b_host.total_cmp(&a_host))
    });
    all
}
