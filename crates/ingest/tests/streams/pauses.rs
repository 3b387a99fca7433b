//! Which parts of a run are recorded.

use crate::stream::{MAIN, Ring, Stream, ns, sampling, ticks};
use taut_config::window::Window;
use taut_ingest::Settings;
use taut_ingest::input::Observed;
use taut_wire::record::PauseRequest;
use taut_wire::record::pause_request::{ENTER, LEAVE, PAUSE, RESUME};

fn request(stream: &mut Stream, us: u64, pid: u32, kind: u8) {
    stream.in_process(
        us,
        pid,
        pid,
        Observed::PauseRequest(PauseRequest { time: ns(us), ticks: ticks(us), kind }),
    );
}

/// The program and its child, with the pid 21, both run all the time.
fn parent_and_child(window: Window) -> Stream {
    let mut stream = Stream::new(Settings { window, ..sampling() });
    stream.runs(0, MAIN).forks(0, MAIN, 21).in_process(0, 21, 21, Observed::SwitchedIn { cpu: 1 });
    stream
}

#[test]
fn a_pause_leaves_out_the_states_and_the_spans_that_begin_in_it() {
    let (mut stream, mut ring) = (parent_and_child(Window::default()), Ring::of(MAIN));
    request(&mut stream, 200, MAIN, PAUSE);
    request(&mut stream, 600, MAIN, RESUME);
    stream.trace(ring.begin(100, "across").begin(300, "step").end(400).begin(700, "step").end(800).end(900));
    let snapshot = stream.finish(1000);
    assert_eq!(snapshot.spans(), ["10: across 100-900", "10:   step 700-800"]);
    assert_eq!([snapshot.states(MAIN), snapshot.states(21)], ["running 0-200, running 600-1000"; 2]);
}

#[test]
fn a_child_that_has_resumed_by_itself_no_longer_follows_its_parent() {
    let mut stream = parent_and_child(Window::default());
    request(&mut stream, 100, 21, RESUME);
    request(&mut stream, 200, MAIN, PAUSE);
    let snapshot = stream.finish(1000);
    assert_eq!([snapshot.states(MAIN), snapshot.states(21)], ["running 0-200", "running 0-1000"]);
}

#[test]
fn all_processes_are_recorded_while_any_is_in_a_chosen_region() {
    let mut stream = parent_and_child(Window { regions: vec!["solve".into()], ..Window::default() });
    for (us, pid, kind) in
        [(100, 21, ENTER), (200, MAIN, ENTER), (300, 21, LEAVE), (400, MAIN, LEAVE), (700, 21, ENTER)]
    {
        request(&mut stream, us, pid, kind);
    }
    stream.in_process(800, 21, 21, Observed::Ended { cpu_ns: None });
    assert_eq!(stream.finish(1000).states(MAIN), "running 100-400, running 700-800");
}

#[test]
fn the_delay_and_the_duration_bound_the_recording() {
    let stream =
        parent_and_child(Window { delay_ns: 300_000, duration_ns: Some(400_000), ..Window::default() });
    assert_eq!(stream.finish(1000).states(21), "running 300-700");
}

#[test]
fn a_rank_that_is_not_chosen_is_left_out_and_its_launcher_is_not() {
    let mut stream = parent_and_child(Window { ranks: vec![0..=0], ..Window::default() });
    stream.in_process(
        50,
        21,
        21,
        Observed::AgentLoaded { parent: MAIN, command: b"solver\0".into(), rank: Some(1) },
    );
    stream.trace(Ring::in_process(21, 21, 50).begin(60, "step").end(70));
    let snapshot = stream.finish(1000);
    assert_eq!((snapshot.states(MAIN).as_str(), snapshot.spans().len()), ("running 0-1000", 0));
    assert!(snapshot.catalog().processes[1].is_left_out);
}
