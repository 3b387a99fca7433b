//! Floods of events: what is recorded is kept, and what is lost is counted.

use crate::harness::{NO_DROPS, SAMPLERS, TestDir, assert_near, eventually};
use crate::loss::lost;
use std::io::Write;
use taut_recording::{Event, Recording, Window};

#[test]
fn h12_the_program_runs_on_when_only_the_recorder_is_killed() {
    for sampler in SAMPLERS {
        let dir = TestDir::with(&["regions.c"]);
        let mut job =
            dir.start(&format!("env TMPDIR=$PWD taut record -o r.rec {sampler} -- regions wait 2000000"));
        job.line();
        let mut input = job.child.stdin.take().unwrap();
        job.signal_leader(libc::SIGKILL);
        job.wait();
        writeln!(input).unwrap();
        assert_eq!([job.line(), job.line()], ["done", ""]);
        let group = job.child.id();
        eventually(|| {
            dir.prepare(&format!("cat /proc/[0-9]*/stat 2>/dev/null | awk '$5 == {group} && $3 != \"Z\"'"))
                .is_empty()
                .then_some(())
        });
        assert_eq!(dir.run("ls -A /dev/shm | grep taut; ls -A | grep -e taut -e tmp"), "taut\n");
    }
}

#[test]
fn h14_a_tiny_ring_counts_what_it_drops() {
    let dir = TestDir::with(&["regions.c"]);
    let report = dir.record("--set agent.ring-kib=4 --set agent.patience-ms=0", "regions flood 1000000");
    let dropped = lost(&report, "events that found their ring full");
    assert!(dropped > 0 && report.number("/lost_events") >= dropped as f64);
    assert_eq!(report.count("tick") + dropped, 1_000_000);
    assert!(dir.run("taut report").contains("lost: "));
    assert!(dir.run("taut export --format folded -o -").contains(&format!("lost {dropped} events")));
    let [notes] = dir.perfetto(["select name from slice where category = 'warning'"]);
    assert!(notes.to_string().contains(&format!("lost {dropped} events")));

    let patient = dir.record("--set agent.ring-kib=4 --set agent.patience-ms=60000", "regions flood 100000");
    assert_eq!(patient.count("tick"), 100_000);
}

#[test]
fn h14_a_full_disk_counts_what_it_could_not_take() {
    let dir = TestDir::with(&["regions.c"]);
    // A limit on file size fails a write as a full disk does, and needs no mount.
    assert_eq!(
        dir.run(
            "ulimit -f 2000; taut record -o r.rec --set agent.patience-ms=60000 -- regions flood 8000000"
        ),
        "done\n"
    );
    let report = dir.report("");
    let unwritten = lost(&report, "spans that could not be written");
    assert!(unwritten > 0 && report.count("tick") > 0);
    assert_eq!((report.count("tick") + unwritten, &report["complete"]), (8_000_000, &false.into()));
    report.assert_warns("writing the recording failed");
}

#[test]
fn h15_memory_is_flat_and_size_is_linear_in_the_events() {
    let dir = TestDir::with(&["regions.c"]);
    let [(few_peak, few_bytes), (many_peak, many_bytes)] = [10_000_000, 100_000_000].map(|regions| {
        dir.run(&format!(
            "taut record -fo r.rec {NO_DROPS} --disable source-lines -- regions flood {regions}"
        ));
        // An unoptimised report of so many events takes most of a minute.
        let recording = Recording::open(&dir.path("r.rec")).unwrap();
        let (part, mut spans) = (&recording.parts[0], 0);
        let is_tick =
            |event: &Event| matches!(event, Event::Span(span) if &part.catalog[span.name] == "tick");
        part.read(Window::default(), &|_| (), |event| spans += u64::from(is_tick(event))).unwrap();
        assert_eq!(spans, regions);
        (
            part.catalog.outcome.as_ref().unwrap().cost.collector_peak_memory_bytes as f64,
            dir.run("cat r.rec/* | wc -c").trim().parse::<f64>().unwrap(),
        )
    });
    // The queue between the collector's threads may or may not fill.
    assert!(many_peak < few_peak + 80e6, "{few_peak} grew to {many_peak}");
    assert_near(many_bytes / few_bytes, 10.0, 0.6);
}

#[test]
fn regions_that_never_stop_overlapping_are_all_kept() {
    let report = TestDir::with(&["regions.c"]).record(NO_DROPS, "regions leapfrog 9000000");
    assert_eq!((report.count("tick"), report.count("tock")), (9_000_001, 9_000_000));
}
