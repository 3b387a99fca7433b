//! The critical path and `taut whatif`, on real programs. The analysis has its own tests of GPUs and large jobs.

use crate::lab::{Lab, assert_near};
use crate::page::browse_file;
use serde_json::{Value, json};

fn what_if(lab: &Lab, options: &str) -> Value {
    lab.run(&format!("taut whatif r.rec --json {options}")).parse().unwrap()
}

/// Runs a line that records into `r.rec`, and keeps the run that the machine held up least. A stall changes the true
/// gains even off the path, where it takes slack away.
pub fn record_undisturbed(lab: &Lab, line: &str) {
    let seconds_of = |run: u32| {
        lab.run(line);
        let report = lab.report("");
        lab.run(&format!("mv r.rec run-{run}.rec"));
        let work: f64 = ["long", "short"].iter().map(|name| report.of("spans", name, "total_seconds")).sum();
        (work + report.number("/wall_seconds") + report.number("/runnable_seconds"), run)
    };
    let (_, least) = (0..3).map(seconds_of).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    lab.run(&format!("mv run-{least}.rec r.rec; rm -r run-*.rec"));
}

/// Each speed-up saves about so many milliseconds.
#[track_caller]
pub fn assert_saves(lab: &Lab, cases: &[(&str, f64)], case: &str) {
    for (speedup, truth) in cases {
        let answer = what_if(lab, &format!("--speedup {speedup}"));
        let saved = 1e3
            * (answer["baseline_seconds"].as_f64().unwrap() - answer["predicted_seconds"].as_f64().unwrap());
        assert!(
            (saved - truth).abs() < 15.0 + truth / 10.0,
            "{case}: {speedup} saves {saved} ms, and not {truth}"
        );
    }
}

#[test]
fn gains_level_off_however_threads_and_processes_wait() {
    let _alone = Lab::alone();
    let lab = Lab::with(&[]);
    lab.build("gcc", "waits.c", "-g -fopenmp -o waits");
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
    ] {
        record_undisturbed(&lab, &format!("taut record -fo r.rec -- waits {scenario}"));
        assert_saves(&lab, cases, scenario);
    }
    record_undisturbed(&lab, "taut record -fo r.rec --disable perf-events -- waits barrier");
    assert_saves(&lab, &[("long=100", 140.0)], "with timers");
    assert!(lab.run("taut whatif").contains("no context switches"));
}

#[test]
fn the_report_the_page_and_perfetto_show_the_path() {
    let _alone = Lab::alone();
    let lab = Lab::with(&["waits.c"]);
    record_undisturbed(&lab, "taut record -fo r.rec -- waits sampled");
    let report = lab.report("");
    let wall = report.number("/wall_seconds");
    let parts = report.columns("/critical_path/parts", &["seconds"]);
    assert_near(parts.as_array().unwrap().iter().map(|part| part[0].as_f64().unwrap()).sum(), wall, 1e-6);
    let unchanged = what_if(&lab, "--speedup compute=0");
    assert_eq!([&unchanged["baseline_seconds"], &unchanged["predicted_seconds"]], [wall; 2]);
    assert_saves(&lab, &[("compute=25", 30.0), ("compute_less=100", 0.0)], "sampled");

    let best = &what_if(&lab, "")["targets"][0];
    assert_eq!((&best["name"], &best["next_limit"]), (&json!("burn"), &json!("nap")));
    assert_near(best["levels_off_at"].as_f64().unwrap(), 50.0, 0.4);
    assert!(
        lab.run("taut report").lines().take(6).any(|line| line.starts_with("Making `burn` 50% faster gains"))
    );
    assert!(lab.run("taut report --critical-path").contains("Own, on the path"));
    let script = r#"
        const red = () => {
            const canvas = document.querySelector("canvas");
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return new Uint32Array(data.buffer).filter((pixel) => pixel === 0xff4c30e5).length > 1000;
        };
        return [(await page.locator(".findings li").first().textContent()).slice(0, 11), await page.evaluate(red)];"#;
    assert_eq!(browse_file(&lab, script), json!(["Making burn", true]));
    let [path] = lab.perfetto(["select sum(dur) / 1e9 from slice join track on track.id = track_id where track.name = 'Critical path'"]);
    assert_near(path[0][0].as_f64().unwrap(), wall, 0.1);
}

#[test]
fn what_cannot_be_replayed_gets_its_cause_and_remedy() {
    let lab = Lab::with(&["regions.c"]);
    lab.run("taut record -o r.rec -- regions nest; taut record -o totals.rec --summary-only -- regions nest");
    for (arguments, words) in [
        ("r.rec --speedup setp=10", "Did you mean `step`?"),
        ("r.rec --speedup step=200", "from 0 to 100"),
        ("r.rec --speedup step", "such as solve=30"),
        ("r.rec --speedup part=10", "`*part*` stands for all"),
        ("r.rec --speedup gpu_kernel=10", "no span of that category"),
        ("r.rec --from 1h", "begins after the recording"),
        ("totals.rec", "Record without --summary-only"),
    ] {
        let refusal = lab.refusal(&format!("taut whatif {arguments}"));
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_pause_of_the_recording_is_nobodys_work() {
    let lab = Lab::with(&[]);
    let script = "import time, tautprof\ndef step(seconds):\n    end = time.thread_time() + seconds\n    while time.thread_time() < end: pass\n\
                  tautprof.pause(); step(0.6); tautprof.resume(); step(0.2)";
    std::fs::write(lab.path("paused.py"), script).unwrap();
    lab.prepare("cp -r $ROOT/python/tautprof .");
    let report = lab.record("", "python3 paused.py");
    assert_eq!(report["critical_path"]["parts"][0]["kind"], "unrecorded");
    assert!(what_if(&lab, "--speedup step=100")["gain"].as_f64().unwrap() < 45.0);
}
