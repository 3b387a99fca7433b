//! The CUDA back end against a stand-in for CUPTI, built with NVIDIA's real headers.
//! `tests/gpu/check.py` has the tests that need a GPU.

use crate::full::python::line_of;
use crate::harness::{Report, TestDir, assert_near};
use serde_json::json;

pub fn dir_with_cupti(version: &str) -> TestDir {
    let (dir, major) = (TestDir::with(&[]), &version[..2]);
    let headers = format!(r#""$ROOT/target/tools/cupti-{version}""#);
    let records = [
        ("KERNEL", "Kernel"),
        ("COPY", "Memcpy"),
        ("PEER_COPY", "MemcpyPtoP"),
        ("FILL", "Memset"),
        ("MEMORY", "Memory"),
        ("DEVICE", "Device"),
        ("PAGING", "UnifiedMemoryCounter"),
    ];
    let newest = records.map(|(role, record)| {
        format!("-D{role}=$(grep -oE 'CUpti_Activity{record}[0-9]+;' {headers}/cupti_activity.h | tr -d ';' | sort -V | tail -1)")
    });
    let library = format!("-shared -fPIC -Wl,-Bsymbolic,-soname,libcupti.so.{major} -o libcupti.so.{major}");
    let counters =
        if version == "12.0" { "" } else { r#""$ROOT/tests/programs/cupti_counters_stand_in.cpp""# };
    dir.build("gcc", "cupti_stand_in.c", &format!("{counters} -I{headers} {} {library}", newest.join(" ")));
    dir.build("gcc", "cupti_user.c", &format!("-g libcupti.so.{major} -Wl,-rpath,$PWD -o user"));
    dir.prepare(&format!("ln -s libcupti.so.{major} libcuda.so.1"));
    dir
}

#[track_caller]
fn assert_has_all_work(report: &Report) {
    let work = ["scale(float*, int)", "node", "copy host to device", "copy device to peer", "memset"];
    let microseconds = work.map(|name| (report.of("spans", name, "total_seconds") * 1e6).round() as u64);
    assert_eq!((work.map(|name| report.count(name)), microseconds), ([4, 3, 1, 1, 1], [4, 60, 2, 3, 4]));
}

#[test]
fn h24_records_of_each_cupti_version_decode_link_and_reach_perfetto() {
    for version in ["12.0", "12.9", "13.0", "13.5"] {
        let dir = dir_with_cupti(version);
        let report = dir.record("", "user");
        report.assert_clean();
        assert_has_all_work(&report);
        assert_eq!(
            ["cuLaunchKernel", "cuGraphLaunch", "cuCtxGetDevice"].map(|call| report.count(call)),
            [5, 1, 0]
        );
        assert_near(report.of("spans", "inner", "gpu_seconds"), 4e-6, 1e-6);
        assert_near(report.of("spans", "outer", "gpu_seconds"), 64e-6, 1e-6);
        assert_near(report.number("/gpus/0/busy_seconds"), 53e-6, 1e-6);
        assert_eq!(
            (&report["gpus"][0]["name"], &report["gpus"][0]["uuid"]),
            (&"Stand-in".into(), &format!("12{:030x}", 0x34).into())
        );
        assert_eq!(
            (report.of("metrics", "GPU 2 memory", "max"), report.number("/processes/0/threads")),
            (4096.0, 1.0)
        );

        let [overlapping, arrows, arguments] = dir.perfetto([
            "select dur, depth from slice where name = 'node'",
            "select call.name, work.name, count(*), min(work.ts >= call.ts) from flow
             join slice call on call.id = slice_out join slice work on work.id = slice_in group by 1, 2 order by 1",
            "select name, group_concat(pair, ' ') from (select distinct name, substr(key, 7) || '=' || int_value as pair
             from slice join args using (arg_set_id) where category glob 'gpu*' and key glob 'debug.*' order by 1, 2) group by 1",
        ]);
        assert_eq!(overlapping, json!([[20_000, 0], [20_000, 0], [20_000, 0]]), "{version}");
        let expected = json!([
            ["cuGraphLaunch", "node", 3, 1],
            ["cuLaunchKernel", "scale(float*, int)", 4, 1],
            ["cuMemcpyHtoD_v2", "copy host to device", 1, 1],
            ["cuMemcpyPeer", "copy device to peer", 1, 1],
            ["cuMemsetD8_v2", "memset", 1, 1],
        ]);
        assert_eq!(arrows, expected, "{version}");
        let shape = |graph| {
            format!(
                "block_x=128 block_y=5 block_z=6 {graph}grid_x=4 grid_y=3 grid_z=2 registers=40 shared_bytes=1024"
            )
        };
        let expected = json!([
            ["allocate device memory", "address=28672 bytes=4096"],
            ["copy device to peer", "bytes=200 graph=9 graph_node=99"],
            ["copy host to device", "bytes=100 graph=9 graph_node=99"],
            ["host waits for stream", "context=1 stream=7"],
            ["memset", "bytes=300 graph=9 graph_node=99"],
            ["node", shape("graph=9 graph_node=99 ")],
            ["record event", "context=1 event=555 stream=21"],
            ["scale(float*, int)", shape("")],
            ["stream waits for event", "context=1 event=555 stream=14"],
        ]);
        assert_eq!(arguments, expected, "{version}");
    }
}

#[test]
fn pytorchs_backward_pass_is_charged_to_the_regions_of_its_caller() {
    let report = dir_with_cupti("13.0").record("", "user backward");
    assert_near(report.of("spans", "backward", "gpu_seconds"), 60e-6, 1e-6);
    assert_near(report.of("spans", "outer", "gpu_seconds"), 64e-6, 1e-6);
}

#[test]
fn h11_buffered_work_survives_exit_and_a_killed_tail_is_counted() {
    let dir = dir_with_cupti("13.0");
    assert_has_all_work(&dir.record("", "user _exit"));
    dir.attempt("taut record -fo r.rec -- user kill");
    let report = dir.report("");
    assert_has_all_work(&report);
    assert_eq!(report["losses"][0]["count"], 2);
    assert!(report["losses"][0]["cause"].as_str().unwrap().starts_with("GPU launches"));
}

#[test]
fn h25_taut_steps_aside_for_the_programs_own_profiler() {
    let report = dir_with_cupti("13.0").record("", "user own-profiler");
    assert_has_all_work(&report);
    report.assert_warns("started a CUPTI profiler of its own");
}

#[test]
fn h26_each_kernel_of_a_graph_links_to_its_replay_and_a_capture_loses_nothing() {
    let dir = dir_with_cupti("13.0");
    // The graph in `outer` is replayed with no capture seen.
    let report = dir.record("", "user captured");
    report.assert_clean();
    assert_near(report.of("spans", "outer", "gpu_seconds"), 64e-6, 1e-6);
    assert_near(report.of("spans", "replays", "gpu_seconds"), 120e-6, 1e-6);
    let [replays] = dir
        .perfetto(["select call.name, count(*) from flow join slice call on call.id = slice_out
         join slice work on work.id = slice_in where work.name = 'node' group by call.id"]);
    assert_eq!(replays, json!([["cuGraphLaunch", 3], ["cuGraphLaunch", 3], ["cuGraphLaunch", 3]]));
}

#[test]
fn gpu_time_is_charged_to_the_python_line_that_launched_it() {
    let dir = dir_with_cupti("13.0");
    dir.prepare(
        r#"cp "$ROOT/tests/programs/snake.py" . && mkdir -p site-packages/torch/autograd
           echo 'def backward(driver): driver.stand_in_backward()' > site-packages/torch/autograd/__init__.py"#,
    );
    let report = dir.record("", "env PYTHONPATH=site-packages python3 snake.py gpu");
    let microseconds = |seconds: &serde_json::Value| (seconds.as_f64().unwrap() * 1e6).round() as u64;
    let lines = report.list("gpu_lines").iter().map(|row| {
        [
            row["line"].as_u64().unwrap(),
            microseconds(&row["gpu_seconds"]),
            microseconds(&row["sampled_seconds"]),
        ]
    });
    assert_eq!(Vec::from_iter(lines), [[line_of(&dir, "BACKWARD"), 60, 60], [line_of(&dir, "LAUNCH"), 3, 0]]);
    assert_near(report.of("functions", "gpu", "gpu_seconds"), 63e-6, 1e-6);
    assert!(dir.run("taut report").contains("[backward pass, by sampling]"));
    assert!(
        dir.run("taut export --format folded --metric gpu -o -")
            .contains("<module>;gpu;launch;<module>;scale(float*, int) 3")
    );
}

#[test]
fn a_budget_suspends_cupti_and_the_recorded_steps_are_whole() {
    let dir = dir_with_cupti("13.0");
    let steps: f64 = dir.run("taut record -qfo r.rec --overhead 5 -- user steps").trim().parse().unwrap();
    let report = dir.report("");
    report.assert_clean();
    let (stretches, recorded) =
        (report["recorded_stretches"].as_array().unwrap().len() as f64, report.number("/steps/count"));
    assert!(
        stretches >= 2.0
            && recorded < steps
            && report.number("/recorded_seconds") < report.number("/wall_seconds")
    );
    assert!((report.count("scale(float*, int)") as f64 / 20.0 - recorded).abs() <= stretches);
    assert_eq!(report.count("scale(float*, int)"), report.count("cuLaunchKernel"));
    let reused =
        dir.query("select link from spans where category = 'gpu_kernel' group by 1 having count(*) > 1");
    assert_eq!(reused, json!([]));
    assert!(dir.run("taut report r.rec").contains("All totals are of that time"));
}

#[test]
fn a_wait_for_another_contexts_stream_is_followed_and_graphs_that_kernels_launch_are_not_passed_over() {
    let dir = dir_with_cupti("13.0");
    let report = dir.record("", "user two-devices");
    report.assert_warns("a CUDA graph that kernels can launch");
    assert_eq!(report.count("cuLibraryLoadData"), 1);
    assert_near(seconds_saved(&dir, "on_peer=50"), 0.2, 0.1);
}

pub fn seconds_saved(dir: &TestDir, speedup: &str) -> f64 {
    let answer: serde_json::Value =
        dir.run(&format!("taut whatif r.rec --speedup '{speedup}' --json")).parse().unwrap();
    answer["baseline_seconds"].as_f64().unwrap() - answer["predicted_seconds"].as_f64().unwrap()
}

#[test]
fn nvmls_sensors_are_read_as_its_header_declares_them() {
    for (flags, used) in [("", 4096.0), ("-DOLD", 5000.0)] {
        let dir = TestDir::with(&[]);
        dir.build(
            "gcc",
            "nvml_stand_in.c",
            &format!(r#"{flags} -I"$ROOT/target/tools/nvml" -shared -fPIC -o libnvidia-ml.so.1"#),
        );
        let _job = dir.start("env LD_LIBRARY_PATH=. taut record -o r.rec -- cat");
        let report = dir.report_when(|report| report.of("metrics", "GPU 0 memory clock", "max") > 0.0);
        let sensors =
            ["busy", "memory busy", "memory used", "power", "temperature", "core clock", "memory clock"];
        let read = sensors.map(|name| report.of("metrics", &format!("GPU 0 {name}"), "max"));
        assert_eq!(read, [80.0, 5.0, used, 250.0, 61.0, 2100.0, 900.0]);
    }
}
