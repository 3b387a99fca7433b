//! Replays of made-up recordings, whose answers are exact.

#[expect(dead_code)]
mod simulation;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use std::fs::File;
use taut_analysis::replay::{Question, Replay, TimeKind};
use taut_recording::*;
use tempfile::TempDir;

/// Far above any latency or cost that the replay assumes.
const UNIT: u64 = 1_000_000_000;

/// A rank with one thread and one GPU. Times are in units.
struct Rank {
    writer: Writer,
    process: ProcessId,
    thread: TrackId,
    streams: [TrackId; 2],
    key: u64,
}

fn sync(time: u64) -> SyncPoint {
    SyncPoint { ticks: time, monotonic: time, boot: 0, realtime: time }
}

impl Rank {
    fn new(folder: &TempDir, rank: u32) -> Self {
        let writer =
            Writer::new(File::create(folder.path().join(format!("{rank}.taut"))).unwrap(), Run::default())
                .unwrap();
        let pid = 7 + rank;
        let process = writer.interner.define(Process { pid, parent: None, start: 0 });
        let kind =
            TrackKind::Thread(writer.interner.define(Thread { process, tid: pid, index: 0, start: 0 }));
        let device = writer.interner.define(Device { name: "made up".into(), uuid: rank.to_string() });
        let track = |kind| writer.interner.define(Track { process, kind, clock: Clock::Monotonic });
        let (thread, streams) =
            (track(kind), [0, 1].map(|stream| track(TrackKind::Stream { device, context: 1, stream })));
        Self { writer, process, thread, streams, key: 0 }
    }

    fn span(
        &mut self,
        track: TrackId,
        (name, category): (&str, Category),
        (start, end): (u64, u64),
        detail: Detail,
    ) {
        let (name, detail) = (self.writer.interner.string(name), Some(Box::new(detail)));
        self.writer.events.span(&Span {
            track,
            name,
            category,
            start,
            end,
            depth: 0,
            is_unfinished: false,
            detail,
        });
    }

    fn region(&mut self, name: &str, start: u64, end: u64) {
        self.span(self.thread, (name, Category::Region), (start * UNIT, end * UNIT), Detail::default());
    }

    /// Calls at the same time come a nanosecond apart. Returns the link for the GPU work that the call launches.
    fn call(&mut self, name: &str, start: u64, end: u64) -> (Link, u64) {
        self.key += 1;
        let (key, track, caused_at) = (self.key, self.thread, start * UNIT + self.key);
        self.span(
            track,
            (name, Category::GpuApi),
            (caused_at, caused_at.max(end * UNIT)),
            Detail { link: Some(Link::Cause { key }), attributes: vec![] },
        );
        (Link::Effect { key, index: 0, track, caused_at, scope: None }, caused_at)
    }

    fn kernel(&mut self, name: &str, stream: usize, launch: u64, (start, end): (u64, u64)) {
        let link = Some(self.call("cuLaunchKernel", launch, launch).0);
        self.span(
            self.streams[stream],
            (name, Category::GpuKernel),
            (start * UNIT, end * UNIT),
            Detail { link, attributes: vec![] },
        );
    }

    fn order(&mut self, name: &str, (start, end): (u64, u64), ids: &[(&str, u64)]) {
        let (link, time) = self.call(if end > start { "cuStreamSynchronize" } else { "cuEvent" }, start, end);
        let attributes = ids
            .iter()
            .chain(&[("context", 1)])
            .map(|&(name, id)| (self.writer.interner.string(name), id))
            .collect();
        let (name, detail) =
            (self.writer.interner.string(name), Some(Box::new(Detail { link: Some(link), attributes })));
        self.writer.events.mark(&Mark {
            track: self.thread,
            name,
            category: Category::GpuDependency,
            time,
            detail,
        });
    }

    fn stack(&mut self, function: &str) -> StackId {
        let function = self.writer.interner.string(function);
        let frames = vec![Frame { function, file: None, line: 0, kind: FrameKind::Native }];
        let location = self.writer.interner.define(Location { module: None, address: 0, frames });
        self.writer.interner.stack(None, location)
    }

    fn finish(self, end: u64) {
        self.writer.interner.note(Definition::ThreadEnd { thread: ThreadId(0), time: end * UNIT });
        self.writer.interner.note(Definition::Outcome(Outcome { end: end * UNIT, ..Outcome::default() }));
        self.writer.finish(sync(end * UNIT)).unwrap();
    }
}

fn replay(folder: &TempDir, window: Window) -> Replay<'static> {
    Replay::of(Box::leak(Box::new(Recording::open(folder.path()).unwrap())), window, &|_| ()).unwrap()
}

fn question(speedups: &[(&str, f64)]) -> Question {
    Question {
        speedups: speedups.iter().map(|&(name, percent)| (name.into(), percent)).collect(),
        ..Question::default()
    }
}

fn seconds(replay: &mut Replay, speedups: &[(&str, f64)]) -> f64 {
    replay.what_if(&question(speedups)).unwrap().predicted_seconds
}

#[track_caller]
fn assert_predicts(replay: &mut Replay, cases: &[(&[(&str, f64)], f64)]) {
    for (speedups, truth) in cases {
        assert_eq!((seconds(replay, speedups) * 100.0).round() / 100.0, *truth, "{speedups:?}");
    }
}

/// The longest kernel runs beside a chain of shorter ones, and a last one needs both.
fn overlapping_streams(names_dependencies: bool) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut rank = Rank::new(&folder, 0);
    rank.region("prepare", 0, 10);
    rank.region("step", 10, 110);
    rank.kernel("longest", 0, 10, (10, 70));
    if names_dependencies {
        rank.order("record event", (10, 10), &[("stream", 0), ("event", 5)]);
    }
    (0..4).for_each(|link| rank.kernel("chain(float*)", 1, 10, (10 + 20 * link, 30 + 20 * link)));
    if names_dependencies {
        rank.order("stream waits for event", (10, 10), &[("stream", 1), ("event", 5)]);
        rank.kernel("last", 1, 10, (90, 100));
        rank.order("host waits for stream", (10, 100), &[("stream", 1)]);
    } else {
        rank.kernel("last", 0, 10, (90, 100));
        rank.call("hipDeviceSynchronize", 10, 100);
    }
    rank.finish(110);
    folder
}

#[test]
fn the_longest_kernel_is_hidden_until_the_chain_is_shorter() {
    for names_dependencies in [true, false] {
        let mut replay = replay(&overlapping_streams(names_dependencies), Window::default());
        assert_predicts(
            &mut replay,
            &[
                (&[("longest", 100.0)], 110.0),
                (&[("chain", 10.0)], 102.0),
                (&[("chain", 100.0)], 90.0),
                (&[("chain", 100.0), ("longest", 50.0)], 60.0),
                (&[("gpu_kernel", 50.0)], 65.0),
                (&[("step", 50.0)], 60.0),
                (&[("prepare", 50.0)], 105.0),
                (&[("cpu", 100.0)], 90.0),
            ],
        );
        let path = replay.critical_path(1).unwrap();
        assert_eq!(
            Vec::from_iter(path.parts[..2].iter().map(|part| (part.kind, part.seconds.round()))),
            [(TimeKind::GpuKernel, 90.0), (TimeKind::Cpu, 20.0)]
        );
        let longest = path.spans.iter().find(|span| span.name == "longest").unwrap();
        assert_eq!((longest.path_seconds, longest.total_seconds.round()), (0.0, 60.0));
        let best = &path.opportunities[0];
        assert_eq!(
            (&*best.name, best.levels_off_at.map(f64::round), best.next_limit.as_deref()),
            ("chain(float*)", Some(25.0), Some("longest"))
        );
        assert_eq!(path.inferred_seconds > 50.0, !names_dependencies);
    }
}

#[test]
fn a_window_is_replayed_alone() {
    let mut replay = replay(&overlapping_streams(true), Window { from: 20 * UNIT, to: 80 * UNIT });
    assert_predicts(
        &mut replay,
        &[(&[], 60.0), (&[("chain", 100.0)], 50.0), (&[("gpu_kernel", 50.0)], 30.0)],
    );
}

#[test]
fn a_kernel_of_nccl_waits_for_the_late_rank() {
    let folder = TempDir::new().unwrap();
    for (number, (name, ready)) in (0..).zip([("late", 50), ("early", 20)]) {
        let mut rank = Rank::new(&folder, number);
        rank.kernel(name, 0, 0, (0, ready));
        let communicator = rank.writer.interner.define(Communicator {
            process: rank.process,
            kind: CommunicatorKind::Nccl,
            key: 1,
            rank: number,
            size: 2,
            side: 0,
        });
        let route = rank.writer.interner.define(Route { communicator, way: Way::Collective });
        let call = TransferCall {
            track: rank.thread,
            name: rank.writer.interner.string("ncclAllReduce"),
            start: UNIT,
            end: UNIT + 100,
        };
        rank.writer.events.transfer(&Transfer {
            route,
            number: 0,
            phase: Phase::Whole,
            needs: Needs::Some,
            bytes: 8,
            posted: UNIT,
            call,
            shares_call: false,
            is_timed: false,
        });
        rank.kernel("ncclDevKernel", 0, 1, (ready, 60));
        rank.order("host waits for context", (1, 60), &[]);
        rank.finish(60);
    }
    let mut replay = replay(&folder, Window::default());
    assert_predicts(
        &mut replay,
        &[
            (&[("late", 40.0)], 40.0),
            (&[("late", 100.0)], 30.0),
            (&[("early", 100.0)], 60.0),
            (&[("communication", 50.0)], 55.0),
        ],
    );
}

#[test]
fn no_speed_up_gives_the_run_more_never_lengthens_it_and_the_parts_add_up() {
    let job = TempDir::new().unwrap();
    simulation::Job { ranks: 6, ranks_per_host: 3, steps: 40 }.write(job.path());
    let cases = [
        (job, ["f1", "f2", "MPI_Allreduce", "cpu", "mpi"], 40_000_000),
        (overlapping_streams(true), ["chain", "longest", "step", "cpu", "launch_latency"], 110 * UNIT),
    ];
    for (folder, names, length) in cases {
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() };
        let choices =
            (0..length / 2, length / 2..length + length / 4, prop::array::uniform5(0.0..100.0), 0..5usize);
        let check = |(from, to, percents, raised): (u64, u64, [f64; 5], usize)| {
            let mut replay = replay(&folder, Window { from, to });
            let (path, mut speedups) =
                (replay.critical_path(0).unwrap(), Vec::from_iter(names.into_iter().zip(percents)));
            speedups.retain(|speedup| replay.what_if(&question(&[(speedup.0, 0.0)])).is_ok());
            prop_assert!(
                (path.parts.iter().map(|part| part.seconds).sum::<f64>() - path.wall_seconds).abs() < 1e-8
            );
            prop_assert_eq!(
                seconds(&mut replay, &Vec::from_iter(speedups.iter().map(|&(name, _)| (name, 0.0)))),
                path.wall_seconds
            );
            let (before, raised) = (seconds(&mut replay, &speedups), raised % speedups.len());
            speedups[raised].1 = speedups[raised].1.midpoint(100.0);
            prop_assert!(
                seconds(&mut replay, &speedups) <= before * (1.0 + 1e-6) && before < path.wall_seconds
            );
            Ok(())
        };
        TestRunner::new(config).run(&choices, check).unwrap();
    }
}

#[test]
fn short_stretches_share_the_samples_of_those_that_a_sample_lengthened() {
    let folder = TempDir::new().unwrap();
    let (mut rank, mut time) = (Rank::new(&folder, 0), 0);
    let [usual, rare] = ["usual", "rare"].map(|name| rank.stack(name));
    for key in 1..=5000 {
        let (ns, stack) = if key == 1 {
            (30_000, Some(rare))
        } else if key % 50 == 0 {
            (90_000, Some(usual))
        } else {
            (20_000, None)
        };
        time += ns;
        let sample = |stack| Sample {
            thread: ThreadId(0),
            time: time - 1,
            stack,
            metric: MetricId::CPU,
            weight: 1_000_000,
            quality: StackQuality::Whole,
        };
        stack.into_iter().for_each(|stack| rank.writer.events.sample(&sample(stack)));
        let link = Some(Link::Effect { key, index: 0, track: rank.thread, caused_at: time, scope: None });
        rank.span(
            rank.streams[0],
            ("tiny", Category::GpuKernel),
            (time + 5000, time + 6000),
            Detail { link, attributes: vec![] },
        );
    }
    rank.finish(1);
    let functions = replay(&folder, Window { from: 0, to: time }).critical_path(0).unwrap().functions;
    assert_eq!(
        Vec::from_iter(functions.iter().map(|row| (&*row.function.name, (row.path_seconds * 1e3).round()))),
        [("usual", 106.0), ("rare", 1.0)]
    );
}

#[test]
fn a_reader_that_takes_its_writers_core_waited_for_that_writer() {
    use Activity::{Blocked, Runnable, Running};
    const ROUND: u64 = UNIT / 10;
    const TURN: u64 = 20_000;
    let folder = TempDir::new().unwrap();
    let mut rank = Rank::new(&folder, 0);
    let (reader, writer) = (
        ThreadId(0),
        rank.writer.interner.define(Thread { process: rank.process, tid: 8, index: 1, start: 0 }),
    );
    let [receive, answer] = ["recv", "answer"].map(|name| rank.stack(name));
    for start in (0..10).map(|round| round * ROUND) {
        let [written, read, stopped, end] = [3, 2, 1, 0].map(|turns| start + ROUND - turns * TURN);
        for (thread, activity, start, end) in [
            (reader, Blocked, start.saturating_sub(2 * TURN), written),
            (reader, Running, written, read),
            (writer, Running, start, written),
            (writer, Runnable, written, read),
            (writer, Running, read, stopped),
            (writer, Blocked, stopped, end),
        ] {
            rank.writer.events.state(&State { thread, start, end, activity, cpu: 0, is_estimated: false });
        }
        let (weight, quality) = (ROUND / 100, StackQuality::Whole);
        for time in (start + TURN..written).step_by(weight as usize) {
            for (thread, stack, metric) in
                [(reader, receive, MetricId::BLOCKED), (writer, answer, MetricId::CPU)]
            {
                rank.writer.events.sample(&Sample { thread, time, stack, metric, weight, quality });
            }
        }
    }
    rank.finish(1);
    assert_predicts(&mut replay(&folder, Window::default()), &[(&[("answer", 50.0)], 0.5)]);
}

/// Each thread is in `poll` until its given time, inside a span with its name, and then ends. The first thread works
/// until it starts to join the others, which it may do in an MPI call. Times are in microseconds, and the run takes
/// two units.
fn joined_pollers(pollers: &[(&str, u64)], joins: &[(u64, u64)], call: Option<&str>) -> Replay<'static> {
    use Activity::{Blocked, Running};
    const MICROSECOND: u64 = 1000;
    const STEP: u64 = 400 * MICROSECOND;
    let folder = TempDir::new().unwrap();
    let mut rank = Rank::new(&folder, 0);
    let (process, stack) = (rank.process, rank.stack("poll"));
    let mut states = Vec::new();
    for (index, &(name, woken)) in (1..).zip(pollers) {
        let (thread, woken) = (
            rank.writer.interner.define(Thread { process, tid: 7 + index, index, start: 0 }),
            woken * MICROSECOND,
        );
        states.extend([
            (thread, Running, 0, STEP),
            (thread, Blocked, STEP, woken),
            (thread, Running, woken, woken + STEP),
        ]);
        let track = rank.writer.interner.define(Track {
            process,
            kind: TrackKind::Thread(thread),
            clock: Clock::Monotonic,
        });
        rank.span(track, (name, Category::Region), (0, woken), Detail::default());
        let (metric, quality) = (MetricId::BLOCKED, StackQuality::Whole);
        rank.writer.events.sample(&Sample {
            thread,
            time: woken,
            stack,
            metric,
            weight: woken - STEP,
            quality,
        });
        rank.writer.interner.note(Definition::ThreadEnd { thread, time: woken + STEP });
    }
    let work_end = joins[0].0 * MICROSECOND - STEP;
    rank.span(rank.thread, ("work", Category::Region), (0, work_end), Detail::default());
    if let Some(name) = call {
        rank.span(rank.thread, (name, Category::Mpi), (work_end, 2 * UNIT - STEP), Detail::default());
    }
    let mut awake_since = 0;
    for (start, end) in joins.iter().map(|(start, end)| (start * MICROSECOND, end * MICROSECOND)) {
        rank.span(rank.thread, ("pthread_join", Category::Thread), (start, end), Detail::default());
        states.extend([(ThreadId(0), Running, awake_since, start), (ThreadId(0), Blocked, start, end)]);
        awake_since = end;
    }
    for (thread, activity, start, end) in
        states.into_iter().chain([(ThreadId(0), Running, awake_since, 2 * UNIT)])
    {
        rank.writer.events.state(&State { thread, start, end, activity, cpu: thread.0, is_estimated: false });
    }
    rank.finish(2);
    replay(&folder, Window::default())
}

#[test]
fn a_join_that_returns_late_still_needs_the_thread_that_another_made() {
    use Activity::{Blocked, Running};
    let (folder, early, late) = (TempDir::new().unwrap(), UNIT / 100, UNIT + UNIT / 200);
    let mut rank = Rank::new(&folder, 0);
    let process = rank.process;
    for (index, (name, category), start, end) in [
        (1, ("pthread_create", Category::Thread), 0, early),
        (2, ("work", Category::Region), early / 2, UNIT),
    ] {
        let thread = rank.writer.interner.define(Thread { process, tid: 7 + index, index, start });
        let track = rank.writer.interner.define(Track {
            process,
            kind: TrackKind::Thread(thread),
            clock: Clock::Monotonic,
        });
        rank.span(track, (name, category), (start, end), Detail::default());
        rank.writer.events.state(&State {
            thread,
            start,
            end,
            activity: Running,
            cpu: index,
            is_estimated: true,
        });
        rank.writer.interner.note(Definition::ThreadEnd { thread, time: end });
    }
    rank.span(rank.thread, ("pthread_join", Category::Thread), (2 * early, late), Detail::default());
    for (activity, start, end) in
        [(Running, 0, 2 * early), (Blocked, 2 * early, late), (Running, late, 2 * UNIT)]
    {
        rank.writer.events.state(&State {
            thread: ThreadId(0),
            start,
            end,
            activity,
            cpu: 0,
            is_estimated: false,
        });
    }
    rank.finish(2);
    assert_predicts(&mut replay(&folder, Window::default()), &[(&[("work", 50.0)], 1.5)]);
}

#[test]
fn event_loops_that_end_as_they_are_joined_were_told_to_stop() {
    let mut replay = joined_pollers(
        &[("one", 1_010_000), ("other", 1_012_000)],
        &[(1_011_000, 1_011_010), (1_013_000, 1_013_010)],
        None,
    );
    assert_predicts(&mut replay, &[(&[("work", 50.0)], 1.49)]);
}

#[test]
fn workers_that_wait_alike_for_the_outside_were_not_told_to_stop() {
    let pollers = [("first", 1_010_000), ("second", 1_012_000)];
    let in_turn = joined_pollers(&pollers, &[(1000, 1_010_500), (1_011_500, 1_012_500)], None);
    let last_first = joined_pollers(&pollers, &[(1000, 1_012_500), (1_012_600, 1_012_610)], None);
    for mut replay in [in_turn, last_first] {
        assert_predicts(&mut replay, &[(&[("first", 50.0)], 2.0), (&[("second", 50.0)], 2.0)]);
    }
}

#[test]
fn the_end_of_mpi_does_not_need_the_sleep_of_its_own_threads() {
    for (call, truth) in [(Some("MPI_Finalize"), 1.5), (None, 2.0)] {
        let mut replay = joined_pollers(&[("progress", 1_020_000)], &[(1_000_000, 1_020_500)], call);
        assert_predicts(&mut replay, &[(&[("work", 50.0)], truth)]);
    }
}

#[test]
fn a_thread_wakes_another_on_its_way_into_a_wait() {
    use Activity::{Blocked, Running};
    const STEP: u64 = 100_000;
    const MET: u64 = UNIT + UNIT / 5;
    let folder = TempDir::new().unwrap();
    let mut rank = Rank::new(&folder, 0);
    let (process, first) = (rank.process, ThreadId(0));
    let [late, woken] =
        [1, 2].map(|index| rank.writer.interner.define(Thread { process, tid: 7 + index, index, start: 0 }));
    let of_late = rank.writer.interner.define(Track {
        process,
        kind: TrackKind::Thread(late),
        clock: Clock::Monotonic,
    });
    rank.region("work", 0, 1);
    for (track, start) in [(rank.thread, UNIT), (of_late, MET - STEP)] {
        rank.span(track, ("pthread_barrier_wait", Category::Thread), (start, MET), Detail::default());
    }
    for (thread, activity, start, end) in [
        (first, Running, 0, UNIT + STEP),
        (first, Blocked, UNIT + STEP, MET),
        (first, Running, MET, MET + STEP),
        (first, Blocked, MET + STEP, 2 * UNIT - STEP),
        (first, Running, 2 * UNIT - STEP, 2 * UNIT),
        (late, Running, 0, STEP),
        (late, Blocked, STEP, MET - STEP),
        (late, Running, MET - STEP, MET + STEP),
        (woken, Running, 0, STEP),
        (woken, Blocked, STEP, UNIT + 2 * STEP),
        (woken, Running, UNIT + 2 * STEP, 2 * UNIT - STEP),
    ] {
        rank.writer.events.state(&State { thread, start, end, activity, cpu: thread.0, is_estimated: false });
    }
    for (thread, time) in [(late, MET + STEP), (woken, 2 * UNIT - STEP)] {
        rank.writer.interner.note(Definition::ThreadEnd { thread, time });
    }
    // A stack that shows a sleep keeps the late thread's wait from being attributed to another thread.
    let (stack, metric, quality) = (rank.stack("nanosleep"), MetricId::BLOCKED, StackQuality::Whole);
    rank.writer.events.sample(&Sample { thread: late, time: UNIT, stack, metric, weight: UNIT, quality });
    rank.finish(2);
    assert_predicts(&mut replay(&folder, Window::default()), &[(&[("work", 50.0)], 1.5)]);
}

#[test]
fn a_late_timeout_that_was_also_seen_waiting_for_a_core_counts_once() {
    use Activity::{Blocked, Runnable, Running};
    const MILLISECOND: u64 = UNIT / 1000;
    let folder = TempDir::new().unwrap();
    let mut rank = Rank::new(&folder, 0);
    for round in 0..10 {
        let at = |ms: u64| (100 * round + ms) * MILLISECOND;
        for (activity, from, to) in [(Running, 0, 10), (Blocked, 10, 20), (Runnable, 20, 100)] {
            let (thread, start, end) = (ThreadId(0), at(from), at(to));
            rank.writer.events.state(&State { thread, start, end, activity, cpu: 0, is_estimated: true });
        }
        rank.writer.events.sync_call(&SyncCall {
            track: rank.thread,
            operation: SyncOperation::Timeout,
            object: SyncObject { kind: ObjectKind::Address, number: 8 },
            amount: 10 * MILLISECOND,
            start: at(10),
            end: at(100),
        });
    }
    rank.finish(1);
    let recording = Recording::open(folder.path()).unwrap();
    let diagnosis = taut_analysis::findings::Diagnosis::of(&recording, Window::default(), &|_| ()).unwrap();
    let evidence = Vec::from_iter(diagnosis.findings.iter().map(|finding| &finding.evidence));
    assert!(evidence.iter().any(|text| text.contains("no core for 80%")), "{evidence:?}");
}
