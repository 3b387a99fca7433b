//! The part of Perfetto's trace schema that Taut writes, under Perfetto's own names and field numbers.

use crate::export::protobuf::messages;

messages! {
    TracePacket {
        "6" clock_snapshot: [message, optional, boxed] Option<Box<ClockSnapshot>>,
        "8" timestamp: [uint64, optional] Option<u64>,
        "10" trusted_packet_sequence_id: [uint32] u32,
        "11" track_event: [message, optional] Option<TrackEvent>,
        "12" interned_data: [message, optional, boxed] Option<Box<InternedData>>,
        "13" sequence_flags: [uint32] u32,
        "37" profile_packet: [message, optional, boxed] Option<Box<ProfilePacket>>,
        "59" trace_packet_defaults: [message, optional, boxed] Option<Box<TracePacketDefaults>>,
        "60" track_descriptor: [message, optional, boxed] Option<Box<TrackDescriptor>>,
        "66" perf_sample: [message, optional] Option<PerfSample>,
    }
    TrackEvent {
        "3" category_iid: [uint64] u64,
        "4" debug_annotations: [message, repeated] Vec<DebugAnnotation>,
        "9" kind: [uint32] u32,
        "10" name_iid: [uint64] u64,
        "11" track_uuid: [uint64] u64,
        "44" double_counter_value: [double, optional] Option<f64>,
        "47" flow_ids: [fixed64, repeated, packed = "false"] Vec<u64>,
        "48" terminating_flow_ids: [fixed64, repeated, packed = "false"] Vec<u64>,
    }
    DebugAnnotation {
        "1" name_iid: [uint64] u64,
        "3" uint_value: [uint64, optional] Option<u64>,
        "5" double_value: [double, optional] Option<f64>,
        "17" string_value_iid: [uint64] u64,
    }
    TrackDescriptor {
        "1" uuid: [uint64] u64,
        "2" name: [string] String,
        "3" process: [message, optional] Option<ProcessDescriptor>,
        "4" thread: [message, optional] Option<ThreadDescriptor>,
        "5" parent_uuid: [uint64] u64,
        "8" counter: [message, optional] Option<CounterDescriptor>,
    }
    ProcessDescriptor {
        "1" pid: [uint32] u32,
        "3" legacy_sort_index: [uint32, optional] Option<u32>,
        "6" process_name: [string] String,
    }
    ThreadDescriptor {
        "1" pid: [uint32] u32,
        "2" tid: [uint32] u32,
        "5" thread_name: [string] String,
    }
    CounterDescriptor {
        "6" unit_name: [string] String,
    }
    InternedData {
        "1" event_categories: [message, repeated] Vec<InternedString>,
        "2" event_names: [message, repeated] Vec<InternedString>,
        "3" debug_annotation_names: [message, repeated] Vec<InternedString>,
        "5" function_names: [message, repeated] Vec<InternedString>,
        "6" frames: [message, repeated] Vec<Frame>,
        "7" callstacks: [message, repeated] Vec<Callstack>,
        "17" mapping_paths: [message, repeated] Vec<InternedString>,
        "19" mappings: [message, repeated] Vec<Mapping>,
        "29" debug_annotation_string_values: [message, repeated] Vec<InternedString>,
    }
    InternedString {
        "1" iid: [uint64] u64,
        "2" text: [string] String,
    }
    Frame {
        "1" iid: [uint64] u64,
        "2" function_name_id: [uint64] u64,
        "3" mapping_id: [uint64] u64,
        "4" rel_pc: [uint64] u64,
    }
    Callstack {
        "1" iid: [uint64] u64,
        "2" frame_ids: [uint64, repeated, packed = "false"] Vec<u64>,
    }
    Mapping {
        "1" iid: [uint64] u64,
        "7" path_string_ids: [uint64, repeated, packed = "false"] Vec<u64>,
    }
    PerfSample {
        "2" pid: [uint32] u32,
        "3" tid: [uint32] u32,
        "4" callstack_iid: [uint64] u64,
        "5" cpu_mode: [uint32] u32,
    }
    ProfilePacket {
        "5" process_dumps: [message, repeated] Vec<ProcessHeapSamples>,
        "7" index: [uint64, optional] Option<u64>,
    }
    ProcessHeapSamples {
        "1" pid: [uint64] u64,
        "2" samples: [message, repeated] Vec<HeapSample>,
        "9" timestamp: [uint64] u64,
        "11" heap_name: [string] String,
    }
    HeapSample {
        "1" callstack_id: [uint64] u64,
        "2" self_allocated: [uint64] u64,
        "5" alloc_count: [uint64] u64,
    }
    ClockSnapshot {
        "1" clocks: [message, repeated] Vec<Clock>,
    }
    Clock {
        "1" clock_id: [uint32] u32,
        "2" timestamp: [uint64, optional] Option<u64>,
    }
    TracePacketDefaults {
        "12" perf_sample_defaults: [message, optional] Option<PerfSampleDefaults>,
    }
    PerfSampleDefaults {
        "1" timebase: [message, optional] Option<Timebase>,
    }
    Timebase {
        "10" name: [string] String,
    }
}

/// Values of [`TrackEvent::kind`].
pub mod kind {
    pub const BEGIN: u32 = 1;
    pub const END: u32 = 2;
    pub const INSTANT: u32 = 3;
    pub const COUNTER: u32 = 4;
}

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;
/// The clock of a dump of the heap, and that of the trace.
pub const CLOCKS: [u32; 2] = [4, 6];
pub const USER_MODE: u32 = 2;
/// The field of `Trace` that holds each packet.
pub const PACKET_FIELD: u32 = 1;
