//! Where each node of a graph was captured or added. Instantiating a graph copies its nodes, and a replayed kernel
//! has the id of a copy.

use super::cupti::{self, Cupti, SUCCESS};
use crate::thread::trace;
use core::ffi::c_void;
use taut_wire::record::GpuGraphNode;

pub const RESOURCE_DOMAIN: u32 = 3;
const NODE_CREATED: u32 = 13;
const NODE_CLONED: u32 = 20;

/// `CUpti_ResourceData`.
#[repr(C)]
struct ResourceData {
    context: *const c_void,
    stream: *const c_void,
    graph: *const GraphData,
}

/// The start of `CUpti_GraphData`.
#[repr(C)]
struct GraphData {
    graph: *const c_void,
    original_graph: *const c_void,
    node: *const c_void,
    original_node: *const c_void,
}

/// # Safety
/// The subscriber is CUPTI's own handle.
pub unsafe fn watch(cupti: &Cupti, subscriber: *mut c_void) {
    for id in [NODE_CREATED, NODE_CLONED] {
        // SAFETY: the caller's promise.
        unsafe { (cupti.enable_callback)(1, subscriber, RESOURCE_DOMAIN, id) };
    }
}

/// # Safety
/// `data` is what CUPTI passes for this id in its domain of resources.
pub unsafe fn on_resource(id: u32, data: *const c_void) -> Option<()> {
    (id == NODE_CLONED || id == NODE_CREATED).then_some(())?;
    // SAFETY: the caller's promise.
    let (cupti, graph) = (cupti::loaded()?, unsafe { data.cast::<ResourceData>().as_ref()?.graph.as_ref() }?);
    let id_of = |node: *const c_void| {
        let mut id = 0;
        // SAFETY: CUPTI has just named the node.
        (!node.is_null() && unsafe { (cupti.graph_node_id)(node, &mut id) } == SUCCESS).then_some(id)
    };
    let original = if id == NODE_CLONED { id_of(graph.original_node)? } else { 0 };
    trace::message(&GpuGraphNode { node: id_of(graph.node)?, original }, &[]);
    Some(())
}

/// CUPTI reports the kernels of a graph that a device launches only under its hardware tracing, which Taut does not use.
pub fn note_instantiated(flags: u64) {
    const DEVICE_LAUNCH: u64 = 4;
    if flags & DEVICE_LAUNCH != 0 {
        trace::warn(
            b"the program has a CUDA graph that kernels can launch. Such launches are not recorded, so the GPU may look idle during them",
        );
    }
}
