//! The first screen of MPI jobs, Python programs, builds and servers.

use crate::findings::{SOURCES, assert_at_fault, assert_diagnosed, finding, hang_of};
use crate::harness::{SAMPLERS, TestDir};
use serde_json::json;

const MPIRUN: &str =
    "mpirun.openmpi --oversubscribe --mca btl self,vader --mca pml ob1 --mca oob_tcp_if_include lo -n 2";
const PYTHON: &str = "/usr/bin/python3 on_cpu.py";

fn dir_with_sources() -> TestDir {
    let dir = TestDir::with(&[]);
    dir.prepare(&format!(r#"cp "$ROOT/{SOURCES}"/*.* .; mpicc.openmpi -O2 -g ranks.c -o ranks"#));
    dir
}

#[test]
fn a_slow_rank_is_named_with_its_function_and_the_job_gets_its_efficiencies() {
    let (_alone, dir) = (TestDir::alone(), dir_with_sources());
    let report = dir.record("", &format!("{MPIRUN} ranks mesh"));
    assert_at_fault(&report, "imbalance", "mesh");
    assert_eq!(finding(&report, "imbalance").unwrap()["ranks"], json!([1]));
    assert!(report.number("/efficiencies/load_balance") < 0.9);
    assert_eq!(finding(&dir.record("", &format!("{MPIRUN} ranks mesh mended")), "imbalance"), None);
    assert_at_fault(&dir.record("", &format!("{MPIRUN} ranks volume")), "communication", "volume");
}

#[test]
fn a_wrong_tag_and_a_skipped_collective_are_traced_to_their_rank() {
    for (name, title) in [
        ("tag", "Rank 0 waits for tag 7 from rank 1, which sent tag 8."),
        ("skipped", "Rank 1 called `MPI_Finalize` where rank 0 called `MPI_Allreduce`."),
    ] {
        let dir = dir_with_sources();
        let job = dir.start(&format!("{MPIRUN} taut record -o r.rec -- ranks {name}"));
        // Source lines are read in the background, and so may come after the hang.
        let report = dir.report_when(|report| {
            report["findings"][0]["title"] == title && report["findings"][0]["line"].is_u64()
        });
        assert_at_fault(&report, "hang", name);
        assert_eq!(report["findings"][0]["ranks"], json!([1]));
        job.end_mpirun();
    }
}

#[test]
fn faults_of_python_programs_are_diagnosed_at_their_lines_and_their_twins_are_not() {
    let (_alone, dir) = (TestDir::alone(), dir_with_sources());
    for (name, kind) in [("gil", "gil"), ("cache", "lock_contention"), ("chunks", "imbalance")] {
        let report = assert_diagnosed(&dir, PYTHON, name, kind);
        // The threads of `cache` also pass the GIL around, and without it their own lock would remain.
        assert_eq!(finding(&report, "gil").is_some(), name == "gil");
    }
}

#[test]
fn python_threads_that_sleep_under_one_lock_queue_for_it_and_not_for_a_cpu() {
    let dir = TestDir::with(&[]);
    let source = "import threading, time
lock = threading.Lock()
def work():
    for _ in range(40):
        with lock:
            time.sleep(0.01)
for _ in range(4):
    threading.Thread(target=work).start()
";
    std::fs::write(dir.path("queued.py"), source).unwrap();
    let report = dir.record("", "/usr/bin/python3 queued.py");
    assert_eq!(finding(&report, "lock_contention").unwrap()["function"], "work");
    let path = dir.report("--critical-path");
    let parts = path["critical_path"]["parts"].as_array().unwrap();
    let asleep = parts.iter().find(|part| part["kind"] == "io_and_sleep").unwrap();
    assert!(asleep["seconds"].as_f64().unwrap() > 1.5, "{parts:?}");
}

#[test]
fn a_task_that_sleeps_waits_for_a_timer() {
    let dir = TestDir::with(&[]);
    let source = "import asyncio\nasync def job():\n    await asyncio.sleep(1)\nasyncio.run(job())\n";
    std::fs::write(dir.path("task.py"), source).unwrap();
    dir.record("", "/usr/bin/python3 task.py");
    assert!(
        dir.run("taut report r.rec")
            .lines()
            .any(|line| line.contains("a timer") && line.contains("task.py:3"))
    );
}

#[test]
fn pythons_locks_and_a_full_pipe_are_deadlocks() {
    for name in ["accounts", "full_pipe"] {
        let dir = dir_with_sources();
        let _job = dir.start(&format!("taut record -o r.rec -- {PYTHON} {name}"));
        assert_at_fault(&hang_of(&dir), "hang", name);
    }
}

#[test]
fn a_job_that_waits_for_a_dead_worker_or_in_a_stuck_event_loop_hangs() {
    for (last_line, before) in [
        ("multiprocessing.Pool(1).map(os._exit, [1])", ""),
        ("asyncio.run(asyncio.Event().wait())", ""),
        ("jobs.join()", "jobs = queue.Queue(); jobs.put(0); threading.Thread(target=jobs.get).start()"),
    ] {
        let dir = TestDir::with(&[]);
        let source =
            format!("import asyncio, multiprocessing, os, queue, threading\n{before}\n{last_line}\n");
        std::fs::write(dir.path("stuck.py"), source).unwrap();
        let _job = dir.start("taut record -o r.rec -- /usr/bin/python3 stuck.py");
        assert_eq!(hang_of(&dir)["findings"][0]["line"], 3, "{last_line}");
    }
}

#[test]
fn a_server_that_got_no_request_has_no_findings() {
    let dir = TestDir::with(&[]);
    let mut job = dir.start("taut record -o r.rec -- /usr/bin/python3 -um http.server -b 127.0.0.1 0");
    job.line();
    let serving_from = dir.report_when(|_| true).number("/wall_seconds");
    let report = dir.report_when(|report| report.number("/wall_seconds") > 2.0 * serving_from + 3.0);
    assert_eq!(report["findings"], json!([]));
    assert!(dir.run("taut report r.rec").contains("This is a server, and no request came to it."));
}

#[test]
fn sleeping_is_io_and_importing_is_start_up() {
    let (_alone, dir) = (TestDir::alone(), TestDir::with(&[]));
    dir.prepare(r#"printf 'import time\nfor _ in range(20):\n    time.sleep(0.05)\n' > naps.py; echo 'import slow' > late.py"#);
    dir.prepare("mkdir site-packages; printf 'import time\\nwhile time.process_time() < 0.5: sum(range(10_000))\\n' > site-packages/slow.py");
    for (script, kind, line) in [("naps", "io", 3), ("late", "start_up", 1)] {
        let report =
            dir.record("", &format!("env PYTHONPATH=$PWD/site-packages /usr/bin/python3 {script}.py"));
        assert_eq!(
            finding(&report, kind).map(|own| &own["line"]),
            Some(&json!(line)),
            "{}",
            report["findings"]
        );
        assert_eq!(finding(&report, if kind == "io" { "start_up" } else { "io" }), None);
    }
}

#[test]
fn a_wait_for_no_descriptors_is_a_sleep() {
    let dir = TestDir::with(&[]);
    dir.prepare(r#"printf 'import os, select\nselect.select([], [], [], 0.4)\nselect.select(os.pipe()[:1], [], [], 0.4)\n' > waits.py"#);
    for options in SAMPLERS {
        dir.record(options, "/usr/bin/python3 waits.py");
        let lines = dir.query(
            "select distinct line from frames where file glob '*waits.py'
             and stack in (select stack from frames where function = '[sleep]')",
        );
        assert_eq!(lines, json!([[2]]), "{options}");
    }
}

#[test]
fn a_build_names_the_file_that_should_start_first() {
    let (_alone, dir) = (TestDir::alone(), dir_with_sources());
    let build = |order: &str| dir.record("", &format!("sh -c 'rm -f *.o; make -rs -f files.mk -j2 {order}'"));
    let report = build("short long.o");
    assert_eq!(
        finding(&report, "serial_phase").map(|own| &own["file"]),
        Some(&json!("long.c")),
        "{}",
        report["findings"]
    );
    assert!(dir.run("taut report r.rec --threads").contains("long.c: "));
    assert!(dir.run("taut whatif r.rec --speedup long.c=50").contains("a gain of"));
    assert_eq!(finding(&build("long.o short"), "serial_phase"), None);
}

#[test]
fn a_server_is_judged_by_its_requests_and_is_no_hang_when_idle() {
    let dir = TestDir::with(&[]);
    let source = "import http.server\n\
        class Handler(http.server.BaseHTTPRequestHandler):\n    \
            def do_GET(self):\n        \
                sum(range(500_000))\n        \
                self.send_error(404)\n\
        server = http.server.HTTPServer(('127.0.0.1', 0), Handler)\n\
        print(server.server_port, flush=True)\n\
        server.serve_forever()\n";
    std::fs::write(dir.path("serve.py"), source).unwrap();
    let mut job = dir.start("taut record -o r.rec -- /usr/bin/python3 serve.py");
    let ask = format!(
        "exec 3<>/dev/tcp/127.0.0.1/{}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3",
        job.line()
    );
    dir.run(&format!("for _ in $(seq 30); do {ask}; sleep 0.03; done"));
    let report = dir.report_when(|report| {
        report["steps"]["count"] == 30
            && report.number("/wall_seconds") > report.number("/steps/to_seconds") + 2.0
    });
    assert_eq!(
        report.columns("/findings", &["kind", "line", "gain_of"])[0],
        json!(["hot_code", 4, "requests"])
    );
    assert!(report.number("/findings/0/gain") > 25.0, "{}", report["findings"]);
}
