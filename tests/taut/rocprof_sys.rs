//! Command lines in the forms of ROCm Systems Profiler's manual, and the files that it describes.

use crate::lab::{Lab, assert_near, text};
use crate::rocm::lab_with_rocm;
use serde_json::{Value, json};

const SETUP: &str = ". rps/share/rocprofiler-systems/setup-env.sh;";
const PLAIN_NAMES: &str = "--use-pid off --time-output off";

fn installed(lab: Lab) -> Lab {
    lab.run("taut install --rocprof-sys rps");
    lab.build("gcc", "user_api.c", "-g -O1 -Irps/include -Lrps/lib -lrocprof-sys-user -o app");
    lab
}

/// What the line says on both outputs.
#[track_caller]
fn run(lab: &Lab, line: &str) -> String {
    lab.run(&format!("{SETUP} set -e; exec 2>&1; {line} || {{ echo FAILED; }}")).trim().to_owned()
}

#[track_caller]
fn json_of(lab: &Lab, path: &str) -> Value {
    lab.run(&format!("cat {path}")).parse().unwrap()
}

/// The label and the count of each row of a table, sorted.
#[track_caller]
fn rows(lab: &Lab, path: &str) -> Vec<String> {
    let row = |line: &str| {
        let (label, rest) = line
            .strip_prefix("| ")?
            .split_once("wall_clock")?
            .0
            .trim_end_matches([' ', '|'])
            .rsplit_once('|')?
            .0
            .rsplit_once('|')?;
        Some(format!("{} x{}", label.trim_end(), rest.trim()))
    };
    let mut rows = Vec::from_iter(lab.run(&format!("cat {path}")).lines().filter_map(row));
    rows.sort();
    rows
}

#[test]
fn sampling_gives_every_file_under_its_name_and_their_readers_read_them() {
    let lab = installed(Lab::with(&[]));
    let said = run(
        &lab,
        "SECRET=hush rocprof-sys-sample -PTDH -E all -o rocprof-sys-output %tag%/ -c -- ./app 30 4 & wait; echo $!",
    );
    assert!(
        said.contains("80 pushes, success") && said.contains("Outputting '") && !said.contains("warning"),
        "{said}"
    );
    let pid = said.lines().last().unwrap();
    lab.run("mv rocprof-sys-output/20??-??-??_??.??/app out");
    let names = lab.run("ls out | xargs").replace(&format!("-{pid}."), ".");
    let tables = ["sampling_cpu_clock", "sampling_percent", "sampling_wall_clock"]
        .map(|name| format!("{name}.json {name}.txt"))
        .join(" ");
    assert_eq!(
        names,
        format!("metadata.json perfetto-trace.proto {tables} taut.rec wall_clock.json wall_clock.txt\n")
    );

    let expected =
        ["|0>>>   |_inner x20", "|0>>> app x1", "|0>>> |_step x20", "|1>>> step x20", "|1>>> |_inner x20"];
    let mut found = rows(&lab, "out/wall_clock-*.txt");
    found.retain(|row| !row.contains("pthread"));
    assert_eq!(found, expected);
    let flat = &json_of(&lab, "out/wall_clock-*.json")["timemory"]["wall_clock"];
    assert_eq!(
        (&flat["unit_repr"], &flat["ranks"][0]["graph"][0]["prefix"]),
        (&json!("sec"), &json!("|0>>> app"))
    );
    let hatchet = |file: &str, path: &str| {
        let tree = lab.prepare(&format!(
            "$ROOT/target/tools/python/bin/python $ROOT/tests/tools/hatchet_tree.py out/{file}-*.json"
        ));
        let tree: Vec<(String, u32, f64, f64)> = serde_json::from_str(&tree).unwrap();
        tree.iter().filter(|row| row.0.ends_with(path)).map(|row| row.2).sum::<f64>()
    };
    lab.run("mv out/taut-*.rec r.rec");
    let report = lab.report("");
    assert_near(hatchet("wall_clock", "step > inner"), report.of("spans", "inner", "total_seconds"), 1e-6);
    assert_near(hatchet("sampling_cpu_clock", "work > slow"), report.cpu("slow"), 1e-6);
    let slices = "select name, depth, count(*) from slice where category = 'user' group by 1, 2";
    assert_eq!(
        lab.read_perfetto(&format!("out/perfetto-trace-{pid}.proto"), [slices]),
        [json!([["inner", 1, 40], ["step", 0, 40]])]
    );

    let metadata = &json_of(&lab, "out/metadata-*.json")["rocprofiler-systems"]["metadata"];
    assert_eq!(metadata["settings"]["ROCPROFSYS_USE_MPIP"]["value"], false);
    assert!(metadata["output"]["protobuf"][0]["value"][0].as_str().unwrap().ends_with(".proto"));
    assert_eq!(lab.run("grep -rl hush out r.rec || true"), "");
}

#[test]
fn a_launcher_traces_the_selection_of_a_program_and_of_a_library() {
    let lab = installed(Lab::with(&[]));
    let said = run(
        &lab,
        "rocprof-sys-instrument -l --min-instructions=8 -E custom_push_region '^main$' -o -- ./app",
    );
    assert!(said.contains("app.inst is no rewritten binary") && said.contains("cannot honour -l,"), "{said}");
    assert!(lab.run("cat rocprofsys-app-output/*/instrumentation/instrumented.txt").contains("fibonacci"));
    assert!(
        lab.run("cat rocprofsys-app-output/*/instrumentation/excluded.json").contains("custom_push_region")
    );
    let said = run(&lab, &format!("rocprof-sys-run --profile {PLAIN_NAMES} -- ./app.inst stop"));
    assert!(said.contains("_stop_thread_trace are not honoured"), "{said}");
    assert_eq!(
        lab.run("ls -I 'taut-*.rec' rocprofsys-app.inst-output | xargs"),
        "metadata.json wall_clock.json wall_clock.txt\n"
    );
    let found = rows(&lab, "rocprofsys-app.inst-output/wall_clock.txt");
    assert!(
        found.contains(&"|1>>>       |_fibonacci x40".into()) && !found.concat().contains("custom"),
        "{found:#?}"
    );

    run(
        &lab,
        "rocprof-sys-instrument -M sampling -o foo.samp --env ROCPROFSYS_PROFILE=ON ROCPROFSYS_OUTPUT_PATH=sampled -- ./app",
    );
    assert_eq!(lab.attempt("./foo.samp fail").status.code(), Some(1));
    assert!(lab.run("cat sampled/*/sampling_percent-*.txt").contains("|_slow"));
    run(&lab, "ROCPROFSYS_OUTPUT_PATH=covered rocprof-sys-instrument -M coverage -i 0 -- ./app");
    assert!(lab.run("head -1 covered/*/coverage-*.txt").trim().starts_with("120 "));

    lab.plugin("libplug.so.2", "plugged", "-Wl,-soname,libplug.so.2");
    lab.prepare(
        "echo 'void plugged(double); int main(void) { plugged(1); }' | gcc -xc - -xnone libplug.so.2 -o host",
    );
    run(&lab, "mkdir own; rocprof-sys-instrument -R plugged -o own/libplug.so.2 -- ./libplug.so.2");
    run(&lab, &format!("LD_LIBRARY_PATH=own rocprof-sys-run -P {PLAIN_NAMES} -- ./host"));
    assert_eq!(rows(&lab, "rocprofsys-host-output/wall_clock.txt"), ["|0>>> host x1", "|0>>> |_plugged x1"]);
    assert!(run(&lab, "rocprof-sys-instrument -o app -- ./app").contains("is the program itself"));
}

#[test]
fn flags_override_variables_and_those_files_and_nothing_is_ignored_silently() {
    let lab = installed(Lab::with(&[]));
    run(&lab, "rocprof-sys-avail -G ~/.rocprof-sys.cfg; rocprof-sys-avail -G own -F json xml");
    for file in ["~/.rocprof-sys.cfg", "own.json", "own.xml"] {
        let said = run(&lab, &format!("rocprof-sys-run -c {file} -- true"));
        assert!(said.contains("perfetto-trace-") && !said.contains("warning"), "{said}");
    }
    lab.run(r#"printf '\xef\xbb\xbfOur cluster\r\n$BASE = file\r\n\r\nomnitrace_output_path = "$BASE"  # why\r\nROCPROFSYS_TIME_OUTPUT=no\r\nROCPROFSYS_USE_PID\tOFF\r\n$env:GREETING = hello\r\n' > ~/.rocprof-sys.cfg"#);
    let said = run(&lab, "rocprof-sys-run -- sh -c 'echo $GREETING'");
    assert!(
        said.contains("hello")
            && said.contains("file/perfetto-trace.proto")
            && said.contains("skipped, at line 1"),
        "{said}"
    );
    // A pipe can be read only once, and the program is looked for on the PATH that the file sets.
    lab.run("mkdir own; printf '#!/bin/sh\necho \"<$LIST>\"' > own/show; chmod +x own/show");
    let file = "printf '$env:PATH = own:$env:PATH\\n$env:LIST = $env:LIST,b'";
    let said = run(&lab, &format!("{file} | LIST=a rocprof-sys-run -c /dev/stdin -- show"));
    assert!(said.contains("<a,b>") && said.contains("perfetto-trace-"), "{said}");
    let variables =
        "OMNITRACE_OUTPUT_PATH=old OMNITRACE_OUTPUT_PREFIX=%env{SITE}%-%arg1%-%args_hash%- SITE=/a/b";
    assert!(
        run(&lab, &format!("{variables} omnitrace-run -- true x"))
            .contains("old/a_b-x-9dd4e461268c8034f5c8564e155c67a6-perfetto")
    );
    assert!(
        run(&lab, &format!("{variables} ROCPROFSYS_OUTPUT_PATH=new rocprof-sys-run -- true x"))
            .contains("/new/")
    );
    assert!(run(&lab, &format!("{variables} rocprof-sys-run -o flag -- true x")).contains("/flag/"));

    lab.run("echo 'ROCPROFSYS_OUTPUT_PATH = $env:SCRATCH/lost' > unset.cfg");
    assert!(run(&lab, "rocprof-sys-run -c unset.cfg -- true").contains("a variable that is not set"));
    assert!(run(&lab, "rocprof-sys-run --list-presets").contains("profile-only"));
    // `env` stands for a launcher, which makes a rank of what it starts.
    let launch = "env PMI_RANK=3 PMI_SIZE=4 true";
    assert!(
        run(&lab, &format!("rocprof-sys-run -l ^true$ -o ranked -- {launch}"))
            .contains("perfetto-trace-3.proto")
    );

    let unhonoured = "ROCPROFSYS_USE_ROCPD=ON ROCPROFSYS_SAMPLING_FRQ=5 ROCPROFSYS_PAPI_EVENTS='PAPI_FP_OPS perf::PERF_COUNT_SW_PAGE_FAULTS'";
    let said = run(
        &lab,
        &format!("{unhonoured} ROCPROFSYS_PERFETTO_BACKEND=inprocess rocprof-sys-run -c -t 0 -- true"),
    );
    let warning = "cannot honour `PAPI_FP_OPS` in ROCPROFSYS_PAPI_EVENTS, ROCPROFSYS_SAMPLING_FRQ, -t, ROCPROFSYS_USE_ROCPD, and";
    assert!(said.contains(warning) && said.contains("Did you mean ROCPROFSYS_SAMPLING_FREQ?"), "{said}");
    assert!(
        run(&lab, "ROCPROFSYS_TRACE=maybe rocprof-sys-run -- true")
            .contains("ROCPROFSYS_TRACE takes ON or OFF, not `maybe`")
    );
    assert!(
        run(&lab, "ROCPROFSYS_ENABLED=0 rocprof-sys-run -c -- ./app").ends_with("no profiler is attached")
    );
    assert!(run(&lab, "rocprof-sys-avail -S -bd -r use_pid").contains("| ROCPROFSYS_USE_PID "));
    assert!(run(&lab, "rocprof-sys-avail wall_clock -C").contains("| wall_clock | true"));
}

#[test]
fn what_a_command_implies_overrides_a_file_and_a_delay_of_samples_hides_no_region() {
    let lab = installed(Lab::with(&[]));
    let settings = [
        "USE_SAMPLING = false",
        "SAMPLING_DELAY = 5",
        "TRACE = 0",
        "OUTPUT_PATH = ${SITE}/out",
        "OUTPUT_PREFIX = $UNSET",
    ];
    std::fs::write(lab.path("own.cfg"), settings.map(|line| format!("ROCPROFSYS_{line}\n")).concat())
        .unwrap();
    let said = run(&lab, &format!("SITE=site rocprof-sys-sample -P -c own.cfg {PLAIN_NAMES} -- ./app stop"));
    assert!(
        said.contains("cannot honour ROCPROFSYS_SAMPLING_DELAY") && said.contains("skipped, at line 5"),
        "{said}"
    );
    assert!(rows(&lab, "site/out/wall_clock.txt").contains(&"|1>>> step x20".into()));
    assert!(lab.run("tail -1 site/out/sampling_percent.txt").contains("are not honoured"));
}

#[test]
fn a_launcher_keeps_its_flags_and_the_programs_name_and_never_starts_itself() {
    let lab = installed(Lab::with(&[]));
    let said = run(
        &lab,
        &format!(
            "ln -s /bin/sh mine; rocprof-sys-instrument {PLAIN_NAMES} -M sampling -o mine.inst -- ./mine"
        ),
    );
    assert!(run(&lab, "./mine.inst -c 'echo $0'").contains("/mine\n"), "{said}");
    lab.run("ls rocprofsys-mine.inst-output/perfetto-trace.proto");

    let said = run(&lab, "rocprof-sys-instrument -R fibonacci fibbonacci -o -- ./app");
    assert!(
        said.contains("-R `fibbonacci` matches no function") && !said.contains("no function is selected"),
        "{said}"
    );
    assert!(run(&lab, "mv app.inst app; ./app").contains("which is a launcher too"));
}

#[test]
fn programs_of_any_release_link_and_load_with_nothing_installed() {
    let lab = installed(Lab::with(&[]));
    lab.prepare(r#"sed 's/rocprofiler-systems/omnitrace/; s/rocprofsys/omnitrace/g; s/ROCPROFSYS/OMNITRACE/g' "$ROOT/tests/programs/user_api.c" > old.cpp
        echo 'cmake_minimum_required(VERSION 3.15)
              project(old CXX)
              find_package(omnitrace REQUIRED COMPONENTS user)
              add_executable(old old.cpp)
              target_link_libraries(old omnitrace::omnitrace-user-library pthread)' > CMakeLists.txt
        CXXFLAGS="-I$ROOT/include -I$ROOT/tests/programs" cmake -DCMAKE_PREFIX_PATH="$PWD/rps" . && make
        echo | gcc -shared -xc - -Wl,-soname,librocprof-sys-user.so.0.1 -o older.so
        echo 'int main(void) {}' | gcc -xc - -xnone -Wl,--no-as-needed older.so -o older"#);
    lab.run(&format!("mv rps gone; rm older.so; taut omnitrace-run -P {PLAIN_NAMES} -- ./old && taut rocprof-sys-run -- ./older"));
    assert!(rows(&lab, "omnitrace-old-output/wall_clock.txt").contains(&"|1>>> step x20".into()));
}

#[test]
fn python_scripts_have_their_calls_and_regions() {
    let lab = installed(Lab::with(&[]));
    lab.prepare(r#"cp "$ROOT/tests/programs/profiled.py" ."#);
    let rows_after = |line: &str| {
        let said = run(
            &lab,
            &format!(
                "export ROCPROFSYS_{{FLAT_,}}PROFILE=ON ROCPROFSYS_{{USE_PID,TIME_OUTPUT}}=OFF; {line} -- ./profiled.py 4"
            ),
        );
        assert!(said.starts_with("3\n"), "{said}");
        rows(&lab, "rocprofsys-profiled-output/wall_clock.txt")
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
    assert!(run(&lab, "python3 profiled.py 4").contains("nothing is recorded. Start the script as"));
}

#[test]
fn causal_runs_add_to_their_files() {
    let lab = installed(Lab::with(&[]));
    let causal =
        "rocprof-sys-causal -n 2 -s 0 40-50:10 -m func -e -o experiments.func -F 'slow;absent_too' -FE main";
    let records = || {
        json_of(&lab, "rocprofsys-app-output/causal/experiments.func.json")["rocprofsys"]["causal"]["records"]
            .take()
    };
    lab.run("mkdir -p rocprofsys-app-output/causal; echo theirs > rocprofsys-app-output/causal/experiments.func.coz");
    run(&lab, &format!("{causal} -- ./app"));
    assert_eq!(lab.run("cat rocprofsys-app-output/causal/*.old1"), "theirs\n");
    let first = records();
    run(&lab, &format!("{causal} -- ./app"));
    assert!(records().as_array().unwrap().len() > first.as_array().unwrap().len());
    run(&lab, "rocprof-sys-causal --reset -n 2 -s 0 50 -e -o experiments.func -F slow -- ./app");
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
        lab.run("cat rocprofsys-app-output/causal/experiments.func.coz")
            .contains("selected=slow\tspeedup=0.50")
    );
}

#[test]
fn enter_ends_an_attachment() {
    let lab = installed(Lab::with(&["phases.c"]));
    let job = lab.start("phases ticks");
    let mut taut = lab
        .start(&format!("rps/bin/rocprof-sys-attach -p {} -o . {PLAIN_NAMES} -F perfetto", job.child.id()));
    lab.run(&format!("ln -s taut-{}.rec r.rec", taut.child.id()));
    lab.report_when(|report| report.cpu("tick") > 0.0);
    std::io::Write::write_all(taut.child.stdin.as_mut().unwrap(), b"\n").unwrap();
    assert!(taut.child.wait().unwrap().success());
    assert_eq!(
        lab.read_perfetto("perfetto-trace.proto", ["select count(*) > 0 from perf_sample"]),
        [json!([[1]])]
    );
}

/// With a stand-in for AMD's library.
#[test]
fn kernels_counters_and_migrations_have_their_files() {
    let lab = lab_with_rocm(10201);
    let start = format!("TAUT_ROCM_SDK=librocprofiler-sdk.so taut rocprof-sys-run -P -o out {PLAIN_NAMES}");
    let said = text(&lab.attempt(&format!("{start} -G SQ_WAVES:device=1 -- user")).stderr);
    let counted = json_of(&lab, "out/rocprof-device-*-SQ_WAVES.json");
    let counted = counted["timemory"].as_object().unwrap().values().next().unwrap();
    assert!(counted["ranks"][0]["graph"].to_string().contains("scale(float*, int)"), "{said}");
    assert!(lab.run("cat out/roctracer.txt").contains("copy host to device"));

    lab.run(&format!("ROCPROFSYS_USE_UNIFIED_MEMORY_PROFILING=1 {start} -- user paging"));
    let memory = json_of(&lab, "out/unified_memory.json");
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
