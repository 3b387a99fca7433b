//! Decoding the rings of many busy threads at the same time.
//!
//! Each job takes the start of one ring's batch through the fast path, with sums and an encoder of its own. It stops at
//! the first record that needs what the threads share. The recorder adds up the jobs, and decodes the rest as usual.

use super::call_tree::{CallSums, NodeId};
use super::context::Context;
use super::fast_path::{FastPath, SpanCache, SpanSink, Tally};
use super::libraries::wakeups;
use super::open_spans::{OpenSpan, OpenSpans};
use taut_recording::{EventEncoder, StringId, TrackId};
use taut_wire::Ticks;
use taut_wire::record::{SyncCall, split_message};

/// Less than this in one ring, or in all together, is not worth waking another thread.
pub const LEAST_BATCH_BYTES: usize = 16 << 10;
pub const LEAST_ROUND_BYTES: usize = 384 << 10;

struct OwnTally {
    /// By node.
    sums: Vec<CallSums>,
    throttled: Vec<StringId>,
}

impl Tally for OwnTally {
    #[inline(always)]
    fn sums(&mut self, node: NodeId) -> &mut CallSums {
        &mut self.sums[node.number() as usize]
    }

    fn cover(&mut self, _: usize) -> bool {
        false
    }

    fn throttle(&mut self, name: StringId) {
        self.throttled.push(name);
    }

    fn take_message<'w>(
        &mut self,
        _: &OpenSpan,
        _: &'w [[u8; 8]],
        _: Ticks,
        _: &mut impl SpanSink,
    ) -> Option<(Ticks, &'w [[u8; 8]])> {
        None
    }
}

pub struct SpanJob<'a> {
    pub(super) cache: &'a SpanCache,
    pub(super) open: &'a mut OpenSpans,
    pub(super) bytes: &'a mut Vec<u8>,
    pub(super) near: Ticks,
    pub(super) small_ticks: Ticks,
    pub(super) track: TrackId,
    /// How many the call tree has.
    pub(super) nodes: usize,
    pub(super) result: JobResult,
}

pub struct JobResult {
    encoder: EventEncoder,
    tally: OwnTally,
    sync_calls: Vec<SyncCall>,
}

impl SpanJob<'_> {
    /// Any thread may call it. It leaves in the batch what it has not decoded.
    pub fn run(&mut self) {
        let JobResult { encoder, tally, sync_calls } = &mut self.result;
        tally.sums.resize(self.nodes, CallSums::NONE);
        let mut words = self.bytes.as_chunks().0;
        loop {
            let fast_path =
                FastPath { open: self.open, tally, near: self.near, small_ticks: self.small_ticks };
            words = self.cache.take_into(words, fast_path, self.track, encoder);
            let Some((call, rest)) = split_message::<SyncCall>(words) else { break };
            sync_calls.push(call);
            words = rest;
        }
        self.bytes.drain(..self.bytes.len() - words.as_flattened().len());
        encoder.compress_tallied();
    }
}

impl JobResult {
    pub fn new(encoder: &EventEncoder) -> Self {
        let tally = OwnTally { sums: Vec::new(), throttled: Vec::new() };
        Self { encoder: encoder.for_worker(), tally, sync_calls: Vec::new() }
    }

    pub fn apply(self, context: &mut Context) {
        context.encoder.append(self.encoder);
        context.image.call_tree.add_sums(&self.tally.sums);
        self.tally.throttled.into_iter().for_each(|name| context.tables.functions.throttle(name));
        self.sync_calls.into_iter().for_each(|call| wakeups::decode(call, context));
    }
}
