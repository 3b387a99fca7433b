//! Decoding all trace rings, each for the thread that owns it at the time.

use super::context::{Context, Image, Tables};
use super::floods::{JobResult, LEAST_BATCH_BYTES, LEAST_ROUND_BYTES, SpanJob};
use super::thread_decoder::{Stop, ThreadDecoder};
use crate::input::{PatchPlan, RingBatch};
use crate::joins::messages::{LongCall, QUIET_NS};
use crate::joins::openmp::BarrierWait;
use crate::process::{RingOwner, Tasks};
use crate::settings::Settings;
use crate::stacks::Stacks;
use crate::time::TscCalibration;
use crate::tracker::ProcessTracker;
use rustc_hash::FxHashMap;
use taut_recording::{
    Category, Clock, Definition, EventEncoder, OMP_END, OMP_END_WITH_TASKS, ProcessId, Span, Track, TrackKind,
};
use taut_wire::Ticks;
use taut_wire::record::{self, Message, Record, Records};

/// Generously, what recording one span costs a program that does little else, where the agents can suspend it.
fn suspendable_cost_ns(category: Category) -> u64 {
    match category {
        Category::GpuApi => 8000,
        Category::Operator | Category::Layer => 1000,
        _ => 0,
    }
}

/// A ring passes to another thread when its first one ends, and keeps the names that it has defined.
#[derive(Default)]
struct TraceRing {
    owner: Option<RingOwner>,
    decoder: ThreadDecoder,
    long_call: LongCall,
    /// What was drained from a [`Stop::TooEarly`] on, each piece with the number of its round.
    held: Vec<(u64, RingBatch)>,
}

/// The state that the rings share.
struct Shared {
    /// By process, and by the number of its image.
    images: FxHashMap<(ProcessId, u32), Image>,
    tables: Tables,
    random: fastrand::Rng,
}

impl Shared {
    fn context<'a>(
        &'a mut self,
        owner: RingOwner,
        tracker: &'a mut ProcessTracker,
        encoder: &'a mut EventEncoder,
    ) -> Context<'a> {
        let image = self.images.entry((owner.identity.process, owner.image));
        Context {
            owner,
            image: image.or_insert_with(|| Image::new(owner, &mut self.random)),
            tables: &mut self.tables,
            tasks: &tracker.tasks,
            python: &mut tracker.stacks.python,
            memory: &mut tracker.memory,
            calibration: tracker.calibration,
            encoder,
        }
    }

    /// Ends the spans that the ring's owner has open: at the thread's end, or at `ticks` if that is not known.
    fn interrupt(
        &mut self,
        ring: &mut TraceRing,
        ticks: Ticks,
        tracker: &mut ProcessTracker,
        encoder: &mut EventEncoder,
    ) {
        let Some(owner) = ring.owner.filter(|_| ring.decoder.has_open_spans()) else { return };
        let end = tracker.tasks.interruption(owner.tid, owner.identity, owner.since);
        let end = end.map_or(ticks, |end| tracker.calibration.ticks_at(end));
        ring.decoder.abandon(end, &mut self.context(owner, tracker, encoder));
    }

    /// Writes what needs the events of all threads in order. All events before `horizon` have been decoded.
    fn write_joins(&mut self, horizon: Ticks, tracker: &mut ProcessTracker, encoder: &mut EventEncoder) {
        let mut waits = Vec::new();
        for image in self.images.values_mut() {
            image.transfers.write_until(horizon, encoder);
            waits.extend(image.barriers.waits_until(horizon));
        }
        waits
            .iter()
            .for_each(|wait| write_barrier_wait(wait, &mut self.context(wait.owner, tracker, encoder)));
    }
}

fn write_barrier_wait(wait: &BarrierWait, context: &mut Context) {
    if context.pauses().covers(wait.start) {
        return;
    }
    let (key, what) = (
        (wait.place, wait.has_unseen_tasks),
        if wait.has_unseen_tasks { OMP_END_WITH_TASKS } else { OMP_END },
    );
    let known = context.image.barriers.names.get(&key).copied();
    let name = known.unwrap_or_else(|| context.name_at(what, wait.place));
    let Image { barriers, call_tree, .. } = context.image;
    barriers.names.insert(key, name);
    let (track, category) = (barriers.track(wait.owner, context.encoder), Category::OpenMp);
    let (start, end) = (wait.start.raw(), wait.end.raw());
    let span = Span { track, name, category, start, end, depth: 0, is_unfinished: false, detail: None };
    call_tree.write_range(&span, context.encoder);
}

fn define_owner(
    owner: record::Owner,
    batch: &RingBatch,
    tasks: &mut Tasks,
    encoder: &mut EventEncoder,
) -> RingOwner {
    let (identity, is_helper) =
        (tasks.identify(batch.pid, owner.tid, owner.time, encoder), owner.is_helper != 0);
    if is_helper {
        encoder.interner.note(Definition::Helper(identity.thread));
    }
    let kind = TrackKind::Thread(identity.thread);
    let track = encoder.interner.define(Track { process: identity.process, kind, clock: Clock::Ticks });
    RingOwner {
        identity,
        image: batch.image,
        pid: batch.pid,
        tid: owner.tid,
        since: owner.time,
        track,
        is_helper,
    }
}

pub struct SpanDecoder {
    /// By slot.
    rings: FxHashMap<usize, TraceRing>,
    shared: Shared,
    /// How many rounds have emptied every ring.
    full_rounds: u64,
}

impl SpanDecoder {
    pub(crate) fn new(settings: &Settings, encoder: &mut EventEncoder) -> Self {
        let (tables, random) = (Tables::new(settings, encoder), fastrand::Rng::with_seed(settings.seed));
        Self {
            rings: FxHashMap::default(),
            shared: Shared { images: FxHashMap::default(), tables, random },
            full_rounds: 0,
        }
    }

    pub(crate) fn set_suspended_ns(&mut self, ns: u64) {
        self.shared.tables.devices.suspended_ns = ns;
    }

    pub(crate) fn add_plan(&mut self, plan: PatchPlan, stacks: &mut Stacks, encoder: &mut EventEncoder) {
        self.shared.tables.functions.add_plan(plan, stacks, encoder);
    }

    /// The ids of the traced functions that are from now on only to be counted.
    pub fn take_throttled_functions(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.shared.tables.functions.newly_throttled)
    }

    /// How many different warnings the agents have sent.
    pub fn agent_warning_count(&self) -> usize {
        self.shared.tables.agent_warnings.len()
    }

    /// About what the spans that agents can suspend have cost the costliest process since the last call.
    pub fn take_suspendable_cost_ns(&mut self) -> u64 {
        let take = |image: &mut Image| {
            let ns =
                image.call_tree.counts().map(|(category, count)| count * suspendable_cost_ns(category)).sum();
            ns - std::mem::replace(&mut image.taken_cost_ns, ns)
        };
        self.shared.images.values_mut().map(take).max().unwrap_or(0)
    }

    /// Has `run` decode the start of each large batch, and leaves the rest in the batches.
    pub(crate) fn decode_floods(
        &mut self,
        batches: &mut [RingBatch],
        run: impl FnOnce(&mut [SpanJob]),
        tracker: &mut ProcessTracker,
        encoder: &mut EventEncoder,
    ) {
        let large = batches.iter_mut().filter(|batch| batch.bytes.len() >= LEAST_BATCH_BYTES);
        let mut large = FxHashMap::from_iter(large.map(|batch| (batch.slot, batch)));
        let bytes: usize = large.values().map(|batch| batch.bytes.len()).sum();
        if large.len() < 2 || bytes < LEAST_ROUND_BYTES || self.shared.tables.functions.has_coverage() {
            return;
        }
        let jobs = self.rings.iter_mut().filter_map(|(slot, ring)| {
            let (batch, owner) = (large.remove(slot)?, ring.owner.filter(|_| ring.held.is_empty())?);
            let context = self.shared.context(owner, tracker, encoder);
            let nodes = context.image.call_tree.node_count();
            // A job has sums for each node, which a few spans do not pay for.
            (ring.decoder.is_plain(context.pauses()) && nodes <= batch.bytes.len() / 32).then_some(())?;
            let ((cache, open), result) = (ring.decoder.fast_path_state(), JobResult::new(context.encoder));
            let (near, small_ticks, track) = (batch.ticks, context.small_ticks(), owner.track);
            Some((
                owner,
                SpanJob { cache, open, bytes: &mut batch.bytes, near, small_ticks, track, nodes, result },
            ))
        });
        let (owners, mut jobs): (Vec<_>, Vec<_>) = jobs.unzip();
        run(&mut jobs);
        for (owner, job) in owners.into_iter().zip(jobs) {
            job.result.apply(&mut self.shared.context(owner, tracker, encoder));
        }
    }

    /// Returns false if the batch held bytes that no agent wrote.
    pub(crate) fn decode(
        &mut self,
        batch: &RingBatch,
        tracker: &mut ProcessTracker,
        encoder: &mut EventEncoder,
    ) -> bool {
        let is_sound = !batch.is_last || self.decode_held(batch.slot, u64::MAX, tracker, encoder);
        let held = &mut self.rings.entry(batch.slot).or_default().held;
        if !held.is_empty() {
            held.push((self.full_rounds, batch.clone()));
            return true;
        }
        self.decode_batch(batch, !batch.is_last, tracker, encoder) && is_sound
    }

    /// Decodes what a ring has held back since before that round. What it refers to has been decoded by now, since it
    /// was written earlier, and every ring has been emptied since.
    fn decode_held(
        &mut self,
        slot: usize,
        round: u64,
        tracker: &mut ProcessTracker,
        encoder: &mut EventEncoder,
    ) -> bool {
        let Some(TraceRing { held, .. }) = self.rings.get_mut(&slot) else { return true };
        let due = Vec::from_iter(held.drain(..held.partition_point(|&(own, _)| own < round)));
        due.iter().filter(|(_, batch)| !self.decode_batch(batch, false, tracker, encoder)).count() == 0
    }

    /// Call it after a round that has emptied every ring. Returns the pids of the processes that wrote garbage.
    pub(crate) fn catch_up(&mut self, tracker: &mut ProcessTracker, encoder: &mut EventEncoder) -> Vec<u32> {
        let holding = self.rings.iter().filter_map(|(&slot, ring)| Some((slot, ring.held.first()?.1.pid)));
        let mut holding = Vec::from_iter(holding);
        holding.retain(|&(slot, _)| !self.decode_held(slot, self.full_rounds, tracker, encoder));
        self.full_rounds += 1;
        holding.into_iter().map(|(_, pid)| pid).collect()
    }

    fn decode_batch(
        &mut self,
        batch: &RingBatch,
        may_wait: bool,
        tracker: &mut ProcessTracker,
        encoder: &mut EventEncoder,
    ) -> bool {
        let (ring, shared) = (self.rings.entry(batch.slot).or_default(), &mut self.shared);
        let mut records = Records(&batch.bytes);
        let is_sound = loop {
            let stop = match ring.owner {
                Some(owner) => ring.decoder.decode(
                    &mut records,
                    batch.ticks,
                    may_wait,
                    &mut shared.context(owner, tracker, encoder),
                ),
                None => match records.next() {
                    Some(Record::Message(Message::Owner(owner), _)) => Stop::NewOwner(owner),
                    Some(_) => Stop::Garbage,
                    None => Stop::End,
                },
            };
            if matches!(stop, Stop::TooEarly) {
                ring.held.push((self.full_rounds, RingBatch { bytes: records.0.into(), ..*batch }));
                return true;
            }
            let Stop::NewOwner(owner) = stop else { break matches!(stop, Stop::End) };
            shared.interrupt(ring, batch.ticks, tracker, encoder);
            ring.owner = Some(define_owner(owner, batch, &mut tracker.tasks, encoder));
            ring.decoder.forget_thread();
            ring.long_call = LongCall::default();
        };
        ring.long_call.note(batch.blocking_call, batch.ticks);
        if let Some(owner) = ring.owner.filter(|_| batch.lost > 0 || !is_sound) {
            let image = shared.context(owner, tracker, encoder).image;
            image.ranges.has_lost_events |= batch.lost > 0;
            image.transfers.note_loss();
        }
        if batch.is_last {
            shared.interrupt(ring, batch.ticks, tracker, encoder);
            self.rings.remove(&batch.slot);
        }
        is_sound
    }

    /// Every ring has been emptied since the time `emptied_since`.
    pub(crate) fn end_round(
        &mut self,
        emptied_since: u64,
        tracker: &mut ProcessTracker,
        encoder: &mut EventEncoder,
    ) {
        let (shared, calibration) = (&mut self.shared, tracker.calibration);
        shared.write_joins(calibration.ticks_at(emptied_since), tracker, encoder);
        shared
            .images
            .values_mut()
            // The calls that early work waits for may be in rings that this round has left alone.
            .filter(|_| emptied_since > 0)
            .for_each(|image| image.gpu.end_round(calibration, &mut shared.tables.devices, encoder));
        self.write_pending(calibration.ticks_at(emptied_since.saturating_sub(QUIET_NS)), encoder);
    }

    /// Writes what the threads and the images that have had no event since that time are waiting for in MPI.
    fn write_pending(&mut self, quiet_since: Ticks, encoder: &mut EventEncoder) {
        let images = &mut self.shared.images;
        images.values_mut().for_each(|image| image.transfers.write_open_receives(quiet_since, encoder));
        for ring in self.rings.values_mut() {
            if let Some((call, owner)) = ring.long_call.take_if_quiet(quiet_since).zip(ring.owner)
                && let Some(image) = images.get(&(owner.identity.process, owner.image))
            {
                ring.long_call.write(call, owner.identity.thread, &image.transfers.communicators, encoder);
            }
        }
    }

    pub(crate) fn write_totals(&mut self, calibration: TscCalibration, encoder: &mut EventEncoder) {
        self.shared.images.values_mut().for_each(|image| image.call_tree.write(calibration, encoder));
        self.shared.tables.functions.write_coverage(encoder);
    }

    /// The spans that are open, as if they ended at `ticks`.
    pub(crate) fn open_spans(&self, ticks: Ticks) -> impl Iterator<Item = Span> {
        let owned = self.rings.values().filter_map(|ring| Some((ring.owner?.track, &ring.decoder)));
        let nested = owned.flat_map(move |(track, decoder)| decoder.open_spans(track, ticks));
        nested.chain(self.shared.images.values().flat_map(move |image| image.ranges.open_spans(ticks)))
    }

    /// Finishes the processes that ended so long before `now` that no more of their events can arrive.
    pub(crate) fn forget_ended(
        &mut self,
        now: u64,
        tracker: &mut ProcessTracker,
        encoder: &mut EventEncoder,
    ) {
        for (end, gone) in tracker.tasks.forget_before(now) {
            // A ring that was overwritten may outlive its owner.
            let is_its =
                |ring: &&mut TraceRing| ring.owner.is_some_and(|owner| owner.identity.process == gone);
            self.rings.values_mut().filter(is_its).for_each(|ring| ring.decoder.forget_call_tree());
            for (_, image) in self.shared.images.extract_if(|(process, _), _| *process == gone) {
                image.finish(end, tracker.calibration, &mut self.shared.tables.devices, encoder);
            }
        }
    }

    /// Ends all that is still open, at the recording's `end`.
    pub(crate) fn finish(&mut self, end: u64, tracker: &mut ProcessTracker, encoder: &mut EventEncoder) {
        let calibration = tracker.calibration;
        self.full_rounds += 1;
        self.catch_up(tracker, encoder);
        for (_, mut ring) in self.rings.drain() {
            self.shared.interrupt(&mut ring, calibration.ticks_at(end), tracker, encoder);
        }
        self.shared.write_joins(Ticks::MAX, tracker, encoder);
        self.forget_ended(u64::MAX, tracker, encoder);
        let Shared { images, tables, .. } = &mut self.shared;
        images.drain().for_each(|(_, image)| image.finish(end, calibration, &mut tables.devices, encoder));
        tables.devices.finish(encoder);
        tables.functions.finish(encoder);
    }
}
