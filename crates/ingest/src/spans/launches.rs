//! What a thread's GPU work is charged to: the spans that are open around its launch, and a Python stack.

use super::context::Context;
use super::open_spans::OpenSpans;
use crate::joins::gpu::{Capture, HostCall, Launcher};
use taut_recording::{Category, Link, ScopeId, StackId, StackQuality};
use taut_wire::Ticks;
use taut_wire::record::{CallKind, GpuGraphNode, Word, family};

/// GPU work is charged to this many of the ranges that its thread has open.
const MAX_OWN_RANGES: usize = 16;
const MAX_NEW_NODES: usize = 1 << 20;

#[derive(Default)]
pub struct Launches {
    own_ranges: Vec<u64>,
    /// Of the latest call.
    launcher: Option<Launcher>,
    /// The nodes that the present call has made, each with its original or 0.
    new_nodes: Vec<(u64, u64)>,
}

impl Launches {
    pub fn add_range(&mut self, id: u64, context: &Context) {
        self.own_ranges.retain(|&id| context.image.ranges.name_if_open(id).is_some());
        self.own_ranges.extend((self.own_ranges.len() < MAX_OWN_RANGES).then_some(id));
    }

    /// Call it before the call's own span is opened. `stack` is none for a thread that runs no Python.
    pub fn add_call(
        &mut self,
        (correlation, ticks, is_hidden): (Word, Ticks, bool),
        stack: Option<StackId>,
        open: &OpenSpans,
        context: &mut Context,
    ) -> Link {
        let (owner, image, encoder) = (context.owner, &mut *context.image, &mut *context.encoder);
        self.own_ranges.retain(|&id| image.ranges.name_if_open(id).is_some());
        let ranges = self.own_ranges.iter().filter_map(|&id| image.ranges.name_if_open(id));
        let spans = open.labels().filter(|label| label.category != Category::GpuApi);
        let labels = ranges.chain(spans.map(|label| label.name));
        let scope = labels.fold(None::<ScopeId>, |outer, region| Some(encoder.interner.scope(outer, region)));
        let sampled = || {
            let caller =
                context.python.backward_callers.get(&owner.pid).filter(|_| owner.identity.runs_backward_pass);
            caller.map(|&stack| (stack, StackQuality::Inferred))
        };
        let known = stack.map(|stack| (stack, StackQuality::Whole)).or_else(sampled);
        self.launcher =
            known.map(|(stack, quality)| Launcher { thread: owner.identity.thread, stack, quality });
        let call = HostCall {
            track: owner.track,
            ticks,
            scope,
            launcher: self.launcher,
            is_hidden,
            is_owed_work: correlation.name() != CallKind::Other as u8 && !is_hidden,
            is_counted: correlation.name() == CallKind::Counted as u8,
            effects: 0,
        };
        Link::Cause { key: image.gpu.call(correlation.value() as u32, call) }
    }

    pub fn end_call(&mut self, context: &mut Context) {
        context.image.gpu.graphs.add_instance(&std::mem::take(&mut self.new_nodes));
    }

    pub fn add_graph_node(&mut self, node: GpuGraphNode, open: &OpenSpans, context: &mut Context) {
        let is_in_call = open.top().data.family % family::COUNT == family::GPU_CALL;
        let has_room = self.new_nodes.len() < MAX_NEW_NODES;
        self.new_nodes.extend((is_in_call && has_room).then_some((node.node, node.original)));
        if node.original != 0 {
            return context.image.gpu.graphs.add_copy(node.node, node.original);
        }
        let of_model =
            open.labels().filter(|label| [Category::Layer, Category::Operator].contains(&label.category));
        // The outer range of XLA's is that of the whole graph, which each replay has too.
        let thunk = open.labels().filter(|label| context.tables.thunks.contains(&label.name)).last();
        let capture = Capture {
            spans: of_model.chain(thunk).map(|label| label.name).collect(),
            launcher: self.launcher.filter(|_| is_in_call),
        };
        context.image.gpu.graphs.add_capture(node.node, capture);
    }
}
