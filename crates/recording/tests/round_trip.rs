//! What is written reads back, and a damaged file never passes for whole.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::path::Path;
use taut_recording::*;

fn at(time: u64) -> SyncPoint {
    SyncPoint { ticks: time, monotonic: time, ..SyncPoint::default() }
}

/// Numbers of every encoded length, as likely short as long.
fn number(bits: u32) -> impl Strategy<Value = u64> {
    (any::<u64>(), 1..=bits).prop_map(|(number, bits)| number >> (64 - bits))
}

const NAMES: u32 = 300;

fn event() -> impl Strategy<Value = Event> {
    (0..9, 0..2u32, 0..NAMES, number(20), number(40), number(30)).prop_map(
        |(kind, track, name, small, start, length)| {
            let (track, name, thread, end) = (TrackId(track), StringId(name), ThreadId(0), start + length);
            let detail = Some(Box::new(Detail {
                link: Some(Link::Cause { key: start }),
                attributes: vec![(name, length)],
            }));
            let span = Span {
                track,
                name,
                category: Category::Region,
                start,
                end,
                depth: small as u32,
                is_unfinished: false,
                detail: None,
            };
            match kind {
                0 => Event::Mark(Mark { track, name, category: Category::Progress, time: start, detail }),
                1 => Event::Sample(Sample {
                    thread,
                    time: start,
                    stack: StackId(0),
                    metric: MetricId::BLOCKED,
                    weight: length,
                    quality: StackQuality::Cut,
                }),
                2 => Event::State(State {
                    thread,
                    start,
                    end,
                    activity: Activity::Runnable,
                    cpu: small as u32,
                    is_estimated: true,
                }),
                3 => Event::Counter(Counter { series: SeriesId(0), time: start, value: length as f64 / 3.0 }),
                4 => Event::Span(Span { category: Category::GpuApi, is_unfinished: true, detail, ..span }),
                5 => Event::Span(span),
                _ => Event::Span(Span {
                    start: start % 9000,
                    end: start % 9000 + length % 9000,
                    depth: span.depth % 130,
                    ..span
                }),
            }
        },
    )
}

fn write(path: &Path, events: &[Event]) {
    let mut writer = Writer::new(std::fs::File::create(path).unwrap(), Run::default()).unwrap();
    (0..NAMES).for_each(|name| _ = writer.interner.string(&name.to_string()));
    let process = writer.interner.define(Process { pid: 1, parent: None, start: 0 });
    let thread = writer.interner.define(Thread { process, tid: 1, index: 0, start: 0 });
    for clock in [Clock::Ticks, Clock::Monotonic] {
        writer.interner.define(Track { process, kind: TrackKind::Thread(thread), clock });
    }
    let frames = vec![Frame { function: StringId(0), file: None, line: 0, kind: FrameKind::Native }];
    let location = writer.interner.define(Location { module: None, address: 0, frames });
    writer.interner.stack(None, location);
    writer.interner.define(Series { name: StringId(0), unit: StringId(1), process: None });
    for (time, batch) in (1..).zip(events.chunks(40)) {
        for event in batch {
            match event {
                Event::Span(span @ Span { detail: None, .. }) => {
                    writer.events.span_run(TrackId(0), |_| ());
                    writer.events.span_run(span.track, |run| {
                        run.put(span.name, span.category, span.depth, span.start, span.end)
                    });
                }
                Event::Span(span) => writer.events.span(span),
                Event::Mark(mark) => writer.events.mark(mark),
                Event::Sample(sample) => writer.events.sample(sample),
                Event::State(state) => writer.events.state(state),
                Event::Counter(counter) => writer.events.counter(counter),
            }
        }
        writer.flush(at(time), []);
    }
    writer.finish(at(1 << 41)).unwrap();
}

/// Each batch has its tallied spans last.
fn in_file_order(mut events: Vec<Event>) -> Vec<Event> {
    events
        .chunks_mut(40)
        .for_each(|batch| batch.sort_by_key(|event| matches!(event, Event::Span(Span { detail: None, .. }))));
    events
}

fn read(path: &Path) -> Result<(Vec<Event>, bool), Error> {
    let (recording, mut events) = (Recording::open(path)?, Vec::new());
    recording.parts[0].read(Window::default(), &|_| (), |event| events.push(event.clone()))?;
    Ok((events, recording.is_complete()))
}

#[test]
fn workers_encode_at_once_and_share_one_numbering() {
    const WORKERS: u32 = 4;
    const SPANS: u64 = 5000;
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.reopen().unwrap(), Run::default()).unwrap();
    writer.flush(at(0), []);
    let process = writer.interner.define(Process { pid: 1, parent: None, start: 0 });
    let (sender, receiver) = std::sync::mpsc::channel();
    for tid in 0..WORKERS {
        let (mut encoder, sender) = (writer.events.for_worker(), sender.clone());
        std::thread::spawn(move || {
            let thread = encoder.interner.define(Thread { process, tid, index: tid, start: 0 });
            let kind = TrackKind::Thread(thread);
            let track = encoder.interner.define(Track { process, kind, clock: Clock::Monotonic });
            for start in 0..SPANS {
                let name = encoder.interner.string(&format!("span {start}"));
                let (category, end) = (Category::Region, start + 1);
                encoder.span(&Span {
                    track,
                    name,
                    category,
                    start,
                    end,
                    depth: 0,
                    is_unfinished: false,
                    detail: None,
                });
                if end % 500 == 0 {
                    let next = encoder.for_worker();
                    encoder.compress_tallied();
                    sender.send(std::mem::replace(&mut encoder, next)).unwrap();
                }
            }
        });
    }
    drop(sender);
    for (time, encoded) in (1..).zip(receiver) {
        writer.events.append(encoded);
        writer.flush(at(time), []);
    }
    writer.finish(at(SPANS)).unwrap();

    let recording = Recording::open(file.path()).unwrap();
    let (part, mut counts) = (&recording.parts[0], [0; WORKERS as usize]);
    let check = |event: &Event| {
        let Event::Span(span) = event else { panic!("{event:?} was not written") };
        let count = &mut counts[span.track.0 as usize];
        assert_eq!(part.catalog.text(Some(span.name)), format!("span {count}"));
        *count += 1;
    };
    part.read(Window::default(), &|_| (), check).unwrap();
    assert_eq!(counts, [SPANS; WORKERS as usize]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn events_read_back_as_written(events in prop::collection::vec(event(), 0..200)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        write(file.path(), &events);
        prop_assert_eq!(read(file.path()).unwrap(), (in_file_order(events), true));
    }

    #[test]
    fn a_cut_file_gives_its_start_and_a_flipped_one_nothing_false(
        events in prop::collection::vec(event(), 1..200), place: prop::sample::Index, bit in 0..8u8,
    ) {
        let file = tempfile::NamedTempFile::new().unwrap();
        write(file.path(), &events);
        let events = in_file_order(events);
        let mut bytes = std::fs::read(file.path()).unwrap();
        let place = place.index(bytes.len());
        std::fs::write(file.path(), &bytes[..place]).unwrap();
        if let Ok((start, is_complete)) = read(file.path()) {
            prop_assert!(events.starts_with(&start) && !is_complete);
        }
        bytes[place] ^= 1u8 << bit;
        std::fs::write(file.path(), &bytes).unwrap();
        if let Ok((kept, is_complete)) = read(file.path()) {
            prop_assert!(kept.iter().all(|event| events.contains(event)));
            prop_assert!(!is_complete || kept == events);
        }
    }
}
