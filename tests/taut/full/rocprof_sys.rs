//! The stand-in for ROCm Systems Profiler, with Python, CMake, GPUs and other projects' readers.

use crate::full::rocm::dir_with_rocm;
use crate::harness::{TestDir, assert_near, text};
use crate::rocprof_sys::{PLAIN_NAMES, installed, rows, run};
use serde_json::{Value, json};

#[track_caller]
fn json_of(dir: &TestDir, path: &str) -> Value {
    dir.run(&format!("cat {path}")).parse().unwrap()
}

#[test]
fn sampling_gives_every_file_under_its_name_and_their_readers_read_them() {
    let dir = installed(TestDir::with(&[]));
    let said = run(
        &dir,
        "SECRET=hush rocprof-sys-sample -PTDH -E all -o rocprof-sys-output %tag%/ -c -- ./app 30 4 & wait; echo $!",
    );
    assert!(
        said.contains("80 pushes, success") && said.contains("Outputting '") && !said.contains("warning"),
        "{said}"
    );
    let pid = said.lines().last().unwrap();
    dir.run("mv rocprof-sys-output/20??-??-??_??.??/app out");
    let names = dir.run("ls out | xargs").replace(&format!("-{pid}."), ".");
    let tables = ["sampling_cpu_clock", "sampling_percent", "sampling_wall_clock"]
        .map(|name| format!("{name}.json {name}.txt"))
        .join(" ");
    assert_eq!(
        names,
        format!(
            "metadata.json perfetto-trace.proto rocpd.db {tables} taut.rec wall_clock.json wall_clock.txt\n"
        )
    );

    let expected =
        ["|0>>>   |_inner x20", "|0>>> app x1", "|0>>> |_step x20", "|1>>> step x20", "|1>>> |_inner x20"];
    let mut found = rows(&dir, "out/wall_clock-*.txt");
    found.retain(|row| !row.contains("pthread"));
    assert_eq!(found, expected);
    let flat = &json_of(&dir, "out/wall_clock-*.json")["timemory"]["wall_clock"];
    assert_eq!(
        (&flat["unit_repr"], &flat["ranks"][0]["graph"][0]["prefix"]),
        (&json!("sec"), &json!("|0>>> app"))
    );
    let hatchet = |file: &str, path: &str| {
        let tree = dir.prepare(&format!(
            "$ROOT/target/tools/python/bin/python $ROOT/tests/tools/hatchet_tree.py out/{file}-*.json"
        ));
        let tree: Vec<(String, u32, f64, f64)> = serde_json::from_str(&tree).unwrap();
        tree.iter().filter(|row| row.0.ends_with(path)).map(|row| row.2).sum::<f64>()
    };
    dir.run("mv out/taut-*.rec r.rec");
    let report = dir.report("");
    assert_near(hatchet("wall_clock", "step > inner"), report.of("spans", "inner", "total_seconds"), 1e-6);
    assert_near(hatchet("sampling_cpu_clock", "work > slow"), report.cpu("slow"), 1e-6);
    let slices = "select name, depth, count(*) from slice where category = 'user' group by 1, 2";
    assert_eq!(
        dir.read_perfetto(&format!("out/perfetto-trace-{pid}.proto"), [slices]),
        [json!([["inner", 1, 40], ["step", 0, 40]])]
    );

    let metadata = &json_of(&dir, "out/metadata-*.json")["rocprofiler-systems"]["metadata"];
    assert_eq!(metadata["settings"]["ROCPROFSYS_USE_MPIP"]["value"], false);
    assert!(metadata["output"]["protobuf"][0]["value"][0].as_str().unwrap().ends_with(".proto"));
    assert_eq!(dir.run("grep -rl hush out r.rec || true"), "");
}

#[test]
fn programs_of_any_release_link_and_load_with_nothing_installed() {
    let dir = installed(TestDir::with(&[]));
    dir.prepare(r#"sed 's/rocprofiler-systems/omnitrace/; s/rocprofsys/omnitrace/g; s/ROCPROFSYS/OMNITRACE/g' "$ROOT/tests/programs/user_api.c" > old.cpp
        echo 'cmake_minimum_required(VERSION 3.15)
              project(old CXX)
              find_package(omnitrace REQUIRED COMPONENTS user)
              add_executable(old old.cpp)
              target_link_libraries(old omnitrace::omnitrace-user-library pthread)' > CMakeLists.txt
        CXXFLAGS="-I$ROOT/include -I$ROOT/tests/programs" cmake -DCMAKE_PREFIX_PATH="$PWD/rps" . && make
        echo | gcc -shared -xc - -Wl,-soname,librocprof-sys-user.so.0.1 -o older.so
        echo 'int main(void) {}' | gcc -xc - -xnone -Wl,--no-as-needed older.so -o older"#);
    dir.run(&format!("mv rps gone; rm older.so; taut omnitrace-run -P {PLAIN_NAMES} -- ./old && taut rocprof-sys-run -- ./older"));
    assert!(rows(&dir, "omnitrace-old-output/wall_clock.txt").contains(&"|1>>> step x20".into()));
}

#[test]
fn python_scripts_have_their_calls_and_regions() {
    let dir = installed(TestDir::with(&[]));
    dir.prepare(r#"cp "$ROOT/tests/programs/profiled.py" ."#);
    let rows_after = |line: &str| {
        let said = run(
            &dir,
            &format!(
                "export ROCPROFSYS_{{FLAT_,}}PROFILE=ON ROCPROFSYS_{{USE_PID,TIME_OUTPUT}}=OFF; {line} -- ./profiled.py 4"
            ),
        );
        assert!(said.starts_with("3\n"), "{said}");
        rows(&dir, "rocprofsys-profiled-output/wall_clock.txt")
    };
    assert_eq!(
        rows_after("rocprof-sys-python -b"),
        ["|0>>> fibonacci x9", "|0>>> marked x1", "|0>>> python3 x1", "|0>>> run x1"]
    );
    let all = rows_after("python3 -m rocprofsys --label file line -E ^fib");
    assert!(
        all.contains(&"|0>>> [outside][profiled.py:24] x1".into()) && !all.concat().contains("fibonacci"),
        "{all:#?}"
    );
    assert!(
        rows_after("rocprof-sys-run -o rocprofsys-profiled-output -- python3 -m rocprofsys")
            .contains(&"|0>>> fibonacci x9".into())
    );
    assert!(run(&dir, "python3 profiled.py 4").contains("nothing is recorded. Start the script as"));
}

#[test]
fn causal_runs_add_to_their_files() {
    let dir = installed(TestDir::with(&[]));
    let causal =
        "rocprof-sys-causal -n 2 -s 0 40-50:10 -m func -e -o experiments.func -F 'slow;absent_too' -FE main";
    let records = || {
        json_of(&dir, "rocprofsys-app-output/causal/experiments.func.json")["rocprofsys"]["causal"]["records"]
            .take()
    };
    dir.run("mkdir -p rocprofsys-app-output/causal; echo theirs > rocprofsys-app-output/causal/experiments.func.coz");
    run(&dir, &format!("{causal} -- ./app"));
    assert_eq!(dir.run("cat rocprofsys-app-output/causal/*.old1"), "theirs\n");
    let first = records();
    run(&dir, &format!("{causal} -- ./app"));
    assert!(records().as_array().unwrap().len() > first.as_array().unwrap().len());
    run(&dir, "rocprof-sys-causal --reset -n 2 -s 0 50 -e -o experiments.func -F slow -- ./app");
    let all = records();
    let experiments = Vec::from_iter(
        all.as_array().unwrap().iter().flat_map(|record| record["experiments"].as_array().unwrap()),
    );
    assert!(
        all.as_array().unwrap().len() == 4 && experiments.iter().any(|each| each["virtual_speedup"] == 50),
        "{all}"
    );
    assert!(experiments.iter().all(|each| each["selection"]["info"]["dfunc"] == "slow"));
    assert!(
        dir.run("cat rocprofsys-app-output/causal/experiments.func.coz")
            .contains("selected=slow\tspeedup=0.50")
    );
}

#[test]
fn enter_ends_an_attachment() {
    let dir = installed(TestDir::with(&["phases.c"]));
    let job = dir.start("phases ticks");
    let mut taut = dir
        .start(&format!("rps/bin/rocprof-sys-attach -p {} -o . {PLAIN_NAMES} -F perfetto", job.child.id()));
    dir.run(&format!("ln -s taut-{}.rec r.rec", taut.child.id()));
    dir.report_when(|report| report.cpu("tick") > 0.0);
    std::io::Write::write_all(taut.child.stdin.as_mut().unwrap(), b"\n").unwrap();
    assert!(taut.wait().success());
    assert_eq!(
        dir.read_perfetto("perfetto-trace.proto", ["select count(*) > 0 from perf_sample"]),
        [json!([[1]])]
    );
}

/// With a stand-in for AMD's library.
#[test]
fn kernels_counters_and_migrations_have_their_files() {
    let dir = dir_with_rocm(10201);
    let start = format!("TAUT_ROCM_SDK=librocprofiler-sdk.so taut rocprof-sys-run -P -o out {PLAIN_NAMES}");
    let said = text(&dir.attempt(&format!("{start} -G SQ_WAVES:device=1 -- user")).stderr);
    let counted = json_of(&dir, "out/rocprof-device-*-SQ_WAVES.json");
    let counted = counted["timemory"].as_object().unwrap().values().next().unwrap();
    assert!(counted["ranks"][0]["graph"].to_string().contains("scale(float*, int)"), "{said}");
    assert!(dir.run("cat out/roctracer.txt").contains("copy host to device"));

    dir.run(&format!("ROCPROFSYS_USE_UNIFIED_MEMORY_PROFILING=1 {start} -- user paging"));
    let memory = json_of(&dir, "out/unified_memory.json");
    let moved = |way: &str| {
        memory["devices"]
            .as_array()
            .unwrap()
            .iter()
            .map(|each| each["migrations"][way]["count"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(
        (moved("host_to_device"), moved("device_to_host"), &memory["summary"]["total_page_faults"]),
        (5, 3, &json!(4))
    );
}
