//! `version-1.taut` was written by the first release from what is here, and must always read the same.

use std::path::Path;
use taut_recording::*;

fn at(time: u64) -> SyncPoint {
    SyncPoint { ticks: 2 * time, monotonic: time, boot: time + 1, realtime: time + 2 }
}

fn define_amendments(writer: &mut Writer, frames: Vec<Frame>) {
    let (process, thread, name, location) = (ProcessId(0), ThreadId(0), StringId(1), LocationId(0));
    let checks = Checks { count: 1, target_ns: 2, wakes: 3, busy_ns: 4, preempted_ns: 5 };
    let progress = vec![Visits { point: "step".into(), is_latency: true, count: 6, ns: 7 }];
    let (target, samples) = ("solve".into(), vec![(location, 8)]);
    let experiment = Experiment {
        target,
        speedup_percent: 30,
        start: 110,
        end: 120,
        delay_ns: 9,
        settling_visits: 2,
        checks,
        progress,
        samples,
    };
    let cost = Cost { collector_cpu_ns: 4, collector_peak_memory_bytes: 5, ring_wait_ns: 6 };
    for definition in [
        Definition::Exec { process, time: 103 },
        Definition::Command { process, command: name, rank: Some(3) },
        Definition::ProcessEnd { process, time: 190 },
        Definition::ThreadName { thread, name },
        Definition::ThreadEnd { thread, time: 180 },
        Definition::Helper(thread),
        Definition::Refine { location, frames },
        Definition::Warning("warned".into()),
        Definition::Loss { cause: "dropped".into(), count: 4 },
        Definition::Total { metric: MetricId(2), count: Err("absent".into()) },
        Definition::Experiment(experiment),
        Definition::Outcome(Outcome {
            end: 195,
            exit: Exit::Signal(9),
            user_ns: 1,
            system_ns: 2,
            peak_memory_bytes: 3,
            cost,
        }),
    ] {
        writer.interner.note(definition);
    }
}

fn write_one_of_everything(path: &Path) {
    let [job, host, boot_id, command, taut_version] =
        ["job", "host", "boot", "./app", "0.1.0"].map(String::from);
    let components = vec!["sampling".into()];
    let run = Run {
        job,
        host,
        boot_id,
        command,
        taut_version,
        cpu_count: 2,
        components,
        sample_period_ns: 5,
        start: at(100),
    };
    let mut writer = Writer::new(std::fs::File::create(path).unwrap(), run).unwrap();
    let [name, other] = ["solve", "app.c"].map(|text| writer.interner.string(text));
    let process = writer.interner.define(Process { pid: 7, parent: None, start: 101 });
    let thread = writer.interner.define(Thread { process, tid: 8, index: 1, start: 102 });
    let device = writer.interner.define(Device { name: "device".into(), uuid: "12".into() });
    let [track, stream, ..] = [
        (TrackKind::Thread(thread), Clock::Ticks),
        (TrackKind::Stream { device, context: 1, stream: 2 }, Clock::Device),
        (TrackKind::Ranges, Clock::Ticks),
        (TrackKind::Memory(device), Clock::Monotonic),
    ]
    .map(|(kind, clock)| writer.interner.define(Track { process, kind, clock }));
    let module = Some(writer.interner.define(Module { path: "app".into(), build_id: vec![1, 2] }));
    let frames = [FrameKind::Native, FrameKind::Inlined, FrameKind::Python].map(|kind| Frame {
        function: name,
        file: Some(other),
        line: 3,
        kind,
    });
    let location = writer.interner.define(Location { module, address: 4096, frames: frames[..1].into() });
    let (stack, scope) = (writer.interner.stack(None, location), Some(writer.interner.scope(None, other)));
    let metric = writer.interner.define(Metric { name: "cycles".into(), unit: "events".into() });
    let series = writer.interner.define(Series { name, unit: other, process: Some(process) });
    define_amendments(&mut writer, frames.into());

    let detail = |link| Some(Box::new(Detail { link: Some(link), attributes: vec![(other, 64)] }));
    let call = Span {
        track,
        name,
        category: Category::GpuApi,
        start: 220,
        end: 240,
        depth: 1,
        is_unfinished: true,
        detail: detail(Link::Cause { key: 5 }),
    };
    let effect = detail(Link::Effect { key: 5, index: 1, track, caused_at: 220, scope });
    writer.events.span(&Span {
        track: stream,
        category: Category::GpuKernel,
        start: 130,
        end: 140,
        detail: effect,
        ..call.clone()
    });
    writer.events.span(&call);
    writer.events.mark(&Mark { track, name, category: Category::Progress, time: 250, detail: None });
    writer.events.sample(&Sample {
        thread,
        time: 150,
        stack,
        metric,
        weight: 9,
        quality: StackQuality::Inferred,
    });
    writer.events.state(&State {
        thread,
        start: 150,
        end: 160,
        activity: Activity::Blocked,
        cpu: 1,
        is_estimated: true,
    });
    writer.events.counter(&Counter { series, time: 170, value: 2.5 });
    writer.finish(at(200)).unwrap();
}

fn read(path: &Path) -> (String, Vec<Event>) {
    let (recording, mut events) = (Recording::open(path).unwrap(), Vec::new());
    assert!(recording.is_complete());
    recording.parts[0].read(Window::default(), &|_| (), |event| events.push(event.clone())).unwrap();
    (format!("{:?}", recording.parts[0].catalog), events)
}

#[test]
fn a_part_of_version_1_reads_whole() {
    let today = tempfile::NamedTempFile::new().unwrap();
    write_one_of_everything(today.path());
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1.taut");
    assert_eq!(read(&released), read(today.path()));
    assert_eq!(read(&released).1.len(), 6);
}
