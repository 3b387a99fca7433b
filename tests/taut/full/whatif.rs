//! The critical path and `taut whatif`, on real programs. The analysis has its own tests of GPUs and large jobs.

use crate::full::page::browse_file;
use crate::harness::{TestDir, assert_near};
use serde_json::{Value, json};

fn what_if(dir: &TestDir, options: &str) -> Value {
    dir.run(&format!("taut whatif r.rec --json {options}")).parse().unwrap()
}

/// Runs a line that records into `r.rec` up to three times, and keeps the run that the machine held up least. Returns
/// that run's delay in seconds.
pub fn record_least_delayed(dir: &TestDir, line: &str) -> f64 {
    const NEGLIGIBLE_SECONDS: f64 = 0.01;
    let mut least = f64::INFINITY;
    for _ in 0..3 {
        dir.run(&format!("rm -rf r.rec; {line}"));
        let delay = dir.report("").delay_seconds();
        if delay < least {
            dir.run("rm -rf least.rec; mv r.rec least.rec");
            least = delay;
        }
        if least < NEGLIGIBLE_SECONDS {
            break;
        }
    }
    dir.run("rm -rf r.rec; mv least.rec r.rec");
    least
}

/// Each speed-up saves about the given milliseconds. A delay changes the true gain by up to its own length, even off the
/// critical path, where it takes slack away.
#[track_caller]
pub fn assert_saves(dir: &TestDir, delay_seconds: f64, cases: &[(&str, f64)], case: &str) {
    for (speedup, truth) in cases {
        let answer = what_if(dir, &format!("--speedup {speedup}"));
        let saved = 1e3
            * (answer["baseline_seconds"].as_f64().unwrap() - answer["predicted_seconds"].as_f64().unwrap());
        assert!(
            (saved - truth).abs() < 15.0 + truth / 10.0 + 1e3 * delay_seconds,
            "{case}: {speedup} saves {saved} ms, and not {truth}, with {delay_seconds} s of delay"
        );
    }
}

#[test]
fn gains_level_off_however_threads_and_processes_wait() {
    let _alone = TestDir::alone();
    let dir = TestDir::with(&[]);
    dir.build("gcc", "waits.c", "-g -fopenmp -o waits");
    let rounds =
        [("long=40", 80.0), ("long=100", 120.0), ("short=100", 0.0), ("long=100 short=100 serial=50", 250.0)];
    let phases = [("long=40", 80.0), ("long=100", 110.0), ("short=100", 0.0), ("long=100 short=100", 200.0)];
    for (scenario, cases) in [
        ("barrier", &[("long=100", 140.0), ("short=100", 0.0)][..]),
        ("semaphore", &rounds),
        ("pipe", &rounds),
        ("openmp", &rounds),
        ("join", &phases),
        ("children", &phases),
        ("delegated", &[("short=100", 90.0), ("'s*=50'", 95.0), ("waits=50", 95.0)]),
        ("polled", &[("long=50", 150.0)]),
        ("watched", &[("long=50", 150.0)]),
        ("stopped", &[("long=50", 160.0)]),
        ("rearmed", &[("long=50", 120.0)]),
        ("socket", &[("long=50", 120.0)]),
        ("filled", &[("long=100", 80.0)]),
        ("heartbeat", &[("long=50", 160.0)]),
        ("pool", &[("long=80", 120.0), ("short=50", 0.0)]),
    ] {
        let delay = record_least_delayed(&dir, &format!("taut record -fo r.rec -- waits {scenario}"));
        assert_saves(&dir, delay, cases, scenario);
    }
    let delay = record_least_delayed(&dir, "taut record -fo r.rec --disable perf-events -- waits barrier");
    assert_saves(&dir, delay, &[("long=100", 140.0)], "with timers");
    let delay = record_least_delayed(&dir, "taut record -fo r.rec --disable perf-events -- waits pipe");
    assert_saves(&dir, delay, &rounds, "pipes with timers");
    let delay = record_least_delayed(&dir, "taut record -fo r.rec --disable wakeups -- waits semaphore");
    assert_saves(&dir, delay, &rounds, "with inferred wakers");
}

#[test]
fn threads_that_shared_one_core_take_half_as_long_on_two() {
    let dir = TestDir::with(&["waits.c"]);
    dir.record("", "taskset -c $(taskset -pc $$ | grep -o '[0-9]*$') waits crowd");
    for (cores, gain) in [(1, 0.0), (2, 50.0), (4, 75.0), (64, 75.0)] {
        let answer = what_if(&dir, &format!("--cores {cores}"));
        assert!((answer["gain"].as_f64().unwrap() - gain).abs() < 5.0, "{answer}");
    }
    assert!(dir.run("taut whatif --cores 2").contains("On 2 cores, "));
}

#[test]
fn the_report_the_page_and_perfetto_show_the_path() {
    let (dir, alone) = (TestDir::with(&["waits.c"]), TestDir::alone());
    let delay = record_least_delayed(&dir, "taut record -fo r.rec -- waits sampled");
    drop(alone);
    let report = dir.report("");
    let wall = report.number("/wall_seconds");
    let parts = report.columns("/critical_path/parts", &["seconds"]);
    assert_near(parts.as_array().unwrap().iter().map(|part| part[0].as_f64().unwrap()).sum(), wall, 1e-6);
    let unchanged = what_if(&dir, "--speedup compute=0");
    assert_eq!([&unchanged["baseline_seconds"], &unchanged["predicted_seconds"]], [wall; 2]);
    assert_saves(&dir, delay, &[("compute=25", 30.0), ("compute_less=100", 0.0)], "sampled");

    let best = &what_if(&dir, "")["targets"][0];
    assert_eq!((&best["name"], &best["next_limit"]), (&json!("burn"), &json!("nap")));
    // `compute` takes 120 ms, and the other thread half of that.
    assert!((best["levels_off_at"].as_f64().unwrap() - 50.0).abs() < 20.0 + 100.0 * delay / 0.12, "{best}");
    assert!(
        dir.run("taut report --critical-path")
            .lines()
            .take(6)
            .any(|line| line.starts_with("Making `burn` 50% faster gains"))
    );
    assert!(dir.run("taut report --critical-path").contains("Own, on the path"));
    let script = r#"
        const red = () => {
            const canvas = document.querySelector("canvas");
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return new Uint32Array(data.buffer).filter((pixel) => pixel === 0xff4c30e5).length > 1000;
        };
        return [(await page.locator(".findings summary").first().textContent()).slice(0, 10), await page.evaluate(red)];"#;
    assert_eq!(browse_file(&dir, script), json!(["burn takes", true]));
    let [path] = dir.perfetto(["select sum(dur) / 1e9 from slice join track on track.id = track_id where track.name = 'Critical path'"]);
    assert_near(path[0][0].as_f64().unwrap(), wall, 0.1);
}

#[test]
fn a_pause_of_the_recording_is_nobodys_work() {
    let dir = TestDir::with(&[]);
    let script = "import time, tautprof\ndef step(seconds):\n    end = time.thread_time() + seconds\n    while time.thread_time() < end: pass\n\
                  tautprof.pause(); step(0.6); tautprof.resume(); step(0.2)";
    std::fs::write(dir.path("paused.py"), script).unwrap();
    dir.prepare("cp -r $ROOT/python/tautprof .");
    let report = dir.record("", "python3 paused.py");
    let parts = report["critical_path"]["parts"].as_array().unwrap();
    let paused = parts.iter().find(|part| part["kind"] == "unrecorded").unwrap()["seconds"].as_f64().unwrap();
    assert!(paused > 0.55, "{parts:?}");
    assert_saves(&dir, report.delay_seconds(), &[("step=100", 200.0)], "paused");
}
