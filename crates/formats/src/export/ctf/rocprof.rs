//! GPU events under the names that rocprofv2's CTF plugin gives them.

use super::classes::{Class, Type::*, fields};
use super::{Encode, PartWriter};
use taut_recording::{Category, CountedKernel, Link, Span, TrackKind};

const CONTEXT: [(&str, super::classes::Type); 5] = [
    ("_thread_id", U32),
    ("_queue_id", U32),
    ("_agent_id", U32),
    ("_correlation_id", U64),
    ("_kernel_name", Text),
];

impl PartWriter<'_> {
    /// Writes the span as the plugin would. Returns false, and writes nothing, if the plugin has no events for such a
    /// span.
    pub(super) fn as_rocprof(&mut self, span: &Span) -> bool {
        let (catalog, name, kind) = (self.catalog, &self.catalog[span.name], self.catalog[span.track].kind);
        let (is_call, is_hsa) = (span.category == Category::GpuApi, name.starts_with("hsa_"));
        let names = match span.category {
            Category::GpuApi if is_hsa => ["_begin", "_end"].map(|ending| format!("{name}{ending}")),
            Category::GpuApi => ["Begin", "End"].map(|ending| format!("{name}{ending}")),
            Category::GpuKernel | Category::GpuCopy => ["hip_op_begin", "hip_op_end"].map(String::from),
            _ => return false,
        };
        let link = span.detail.as_ref().and_then(|detail| detail.link);
        let caller = if let Some(Link::Effect { track, .. }) = link { catalog[track].kind } else { kind };
        let tid = if let TrackKind::Thread(thread) = caller { catalog[thread].tid } else { 0 };
        let context = &CONTEXT[..if is_call && !is_hsa { 5 } else { 4 }];
        for (is_begin, (event, time)) in
            [true, false].into_iter().zip(names.iter().zip([span.start, span.end]))
        {
            let own = if is_begin && !is_call { &[("kernel_name", Text)][..] } else { &[] };
            let class = Class { context: fields(context), ..Class::new(event, own) };
            self.trace.put(time, class, &self.track_contexts[span.track.0 as usize], |bytes| {
                [tid, kind.stream().unwrap_or(0), kind.device().map_or(0, |device| device.0)]
                    .into_iter()
                    .for_each(|id| bytes.u32(id));
                bytes.u64(link.map_or(0, Link::key));
                context.get(4).into_iter().for_each(|_| bytes.text(""));
                own.iter().for_each(|_| bytes.text(name));
            });
        }
        true
    }

    pub(super) fn counted_as_rocprof(&mut self, counted: &CountedKernel) {
        let (catalog, common) = (self.catalog, self.process_context(counted.process, 0));
        let context = [
            ("_gpu_id", U64),
            ("_process_id", U32),
            ("_kernel_name", Text),
            ("_counter_names", Texts),
            ("_counter_values", Numbers),
        ];
        self.trace.put(
            counted.start,
            Class { context: fields(&context), ..Class::new("profiler_record", &[]) },
            &common,
            |bytes| {
                bytes.u64(counted.device.0.into());
                bytes.u32(catalog[counted.process].pid);
                bytes.text(&catalog[counted.kernel]);
                bytes.u32(counted.values.len() as u32);
                counted.values.iter().for_each(|&(counter, _)| bytes.text(&catalog[counter].name));
                bytes.u32(counted.values.len() as u32);
                counted.values.iter().for_each(|(counter, parts)| {
                    bytes.u64(catalog[*counter].rule.combine(parts).round() as u64)
                });
            },
        );
    }
}
