//! Command lines in the forms of ROCm Systems Profiler's manual, and the files that it describes.

use crate::harness::{TestDir, assert_near};
use serde_json::json;

const SETUP: &str = ". rps/share/rocprofiler-systems/setup-env.sh;";

pub const PLAIN_NAMES: &str = "--use-pid off --time-output off";

pub fn installed(dir: TestDir) -> TestDir {
    dir.run("taut install --rocprof-sys rps");
    dir.build("cc", "user_api.c", "-g -O1 -Irps/include -Lrps/lib -lrocprof-sys-user -o app");
    dir
}

/// What the line says on both outputs.
#[track_caller]
pub fn run(dir: &TestDir, line: &str) -> String {
    dir.run(&format!("{SETUP} set -e; exec 2>&1; {line} || {{ echo FAILED; }}")).trim().to_owned()
}

/// The label and the count of each row of a table, sorted.
#[track_caller]
pub fn rows(dir: &TestDir, path: &str) -> Vec<String> {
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
    let mut rows = Vec::from_iter(dir.run(&format!("cat {path}")).lines().filter_map(row));
    rows.sort();
    rows
}

#[test]
fn a_launcher_traces_the_selection_of_a_program_and_of_a_library() {
    let dir = installed(TestDir::with(&[]));
    let said = run(
        &dir,
        "rocprof-sys-instrument -l --min-instructions=8 -E custom_push_region '^main$' -o -- ./app",
    );
    assert!(said.contains("app.inst is no rewritten binary") && said.contains("cannot honour -l,"), "{said}");
    assert!(dir.run("cat rocprofsys-app-output/*/instrumentation/instrumented.txt").contains("fibonacci"));
    assert!(
        dir.run("cat rocprofsys-app-output/*/instrumentation/excluded.json").contains("custom_push_region")
    );
    run(&dir, &format!("rocprof-sys-run --profile {PLAIN_NAMES} -- ./app.inst"));
    assert_eq!(
        dir.run("ls -I 'taut-*.rec' rocprofsys-app.inst-output | xargs"),
        "metadata.json rocpd.db wall_clock.json wall_clock.txt\n"
    );
    let found = rows(&dir, "rocprofsys-app.inst-output/wall_clock.txt");
    assert!(
        found.contains(&"|1>>>       |_fibonacci x40".into()) && !found.concat().contains("custom"),
        "{found:#?}"
    );

    run(
        &dir,
        "rocprof-sys-instrument -M sampling -o foo.samp --env ROCPROFSYS_PROFILE=ON ROCPROFSYS_OUTPUT_PATH=sampled -- ./app",
    );
    assert_eq!(dir.attempt("./foo.samp fail").status.code(), Some(1));
    assert!(dir.run("cat sampled/*/sampling_percent-*.txt").contains("|_slow"));
    run(&dir, "ROCPROFSYS_OUTPUT_PATH=covered rocprof-sys-instrument -M coverage -i 0 -- ./app");
    assert!(dir.run("head -1 covered/*/coverage-*.txt").trim().starts_with("120 "));

    dir.plugin("libplug.so.2", "plugged", "-Wl,-soname,libplug.so.2");
    dir.prepare(
        "echo 'void plugged(double); int main(void) { plugged(1); }' | cc -xc - -xnone libplug.so.2 -o host",
    );
    run(&dir, "mkdir own; rocprof-sys-instrument -R plugged -o own/libplug.so.2 -- ./libplug.so.2");
    run(&dir, &format!("LD_LIBRARY_PATH=own rocprof-sys-run -P {PLAIN_NAMES} -- ./host"));
    assert_eq!(rows(&dir, "rocprofsys-host-output/wall_clock.txt"), ["|0>>> host x1", "|0>>> |_plugged x1"]);
    assert!(run(&dir, "rocprof-sys-instrument -o app -- ./app").contains("is the program itself"));
}

#[test]
fn flags_override_variables_and_those_files_and_nothing_is_ignored_silently() {
    let dir = installed(TestDir::with(&[]));
    run(&dir, "rocprof-sys-avail -G ~/.rocprof-sys.cfg; rocprof-sys-avail -G own -F json xml");
    for file in ["~/.rocprof-sys.cfg", "own.json", "own.xml"] {
        let said = run(&dir, &format!("rocprof-sys-run -c {file} -- true"));
        assert!(said.contains("perfetto-trace-") && !said.contains("warning"), "{said}");
    }
    dir.run(r#"printf '\xef\xbb\xbfOur cluster\r\n$BASE = file\r\n\r\nomnitrace_output_path = "$BASE"  # why\r\nROCPROFSYS_TIME_OUTPUT=no\r\nROCPROFSYS_USE_PID\tOFF\r\n$env:GREETING = hello\r\n' > ~/.rocprof-sys.cfg"#);
    let said = run(&dir, "rocprof-sys-run -- sh -c 'echo $GREETING'");
    assert!(
        said.contains("hello")
            && said.contains("file/perfetto-trace.proto")
            && said.contains("skipped, at line 1"),
        "{said}"
    );
    // A pipe can be read only once, and the program is looked for on the PATH that the file sets.
    dir.run("mkdir own; printf '#!/bin/sh\necho \"<$LIST>\"' > own/show; chmod +x own/show");
    let file = "printf '$env:PATH = own:$env:PATH\\n$env:LIST = $env:LIST,b'";
    let said = run(&dir, &format!("{file} | LIST=a rocprof-sys-run -c /dev/stdin -- show"));
    assert!(said.contains("<a,b>") && said.contains("perfetto-trace-"), "{said}");
    let variables =
        "OMNITRACE_OUTPUT_PATH=old OMNITRACE_OUTPUT_PREFIX=%env{SITE}%-%arg1%-%args_hash%- SITE=/a/b";
    assert!(
        run(&dir, &format!("{variables} omnitrace-run -- true x"))
            .contains("old/a_b-x-9dd4e461268c8034f5c8564e155c67a6-perfetto")
    );
    assert!(
        run(&dir, &format!("{variables} ROCPROFSYS_OUTPUT_PATH=new rocprof-sys-run -- true x"))
            .contains("/new/")
    );
    assert!(run(&dir, &format!("{variables} rocprof-sys-run -o flag -- true x")).contains("/flag/"));

    dir.run("echo 'ROCPROFSYS_OUTPUT_PATH = $env:SCRATCH/lost' > unset.cfg");
    assert!(run(&dir, "rocprof-sys-run -c unset.cfg -- true").contains("a variable that is not set"));
    assert!(run(&dir, "rocprof-sys-run --list-presets").contains("profile-only"));
    // `env` stands for a launcher, which makes a rank of what it starts.
    let launch = "env PMI_RANK=3 PMI_SIZE=4 true";
    assert!(
        run(&dir, &format!("rocprof-sys-run -l ^true$ -o ranked -- {launch}"))
            .contains("perfetto-trace-3.proto")
    );

    let unhonoured = "ROCPROFSYS_TIMELINE_PROFILE=ON ROCPROFSYS_SAMPLING_FRQ=5 ROCPROFSYS_PAPI_EVENTS='PAPI_FP_OPS perf::PERF_COUNT_SW_PAGE_FAULTS'";
    let said = run(
        &dir,
        &format!("{unhonoured} ROCPROFSYS_PERFETTO_BACKEND=inprocess rocprof-sys-run -c -t 0 -- true"),
    );
    let warning = "cannot honour `PAPI_FP_OPS` in ROCPROFSYS_PAPI_EVENTS, ROCPROFSYS_SAMPLING_FRQ, -t, ROCPROFSYS_TIMELINE_PROFILE, and";
    assert!(said.contains(warning) && said.contains("Did you mean ROCPROFSYS_SAMPLING_FREQ?"), "{said}");
    assert!(
        run(&dir, "ROCPROFSYS_TRACE=maybe rocprof-sys-run -- true")
            .contains("ROCPROFSYS_TRACE takes ON or OFF, not `maybe`")
    );
    assert!(
        run(&dir, "ROCPROFSYS_ENABLED=0 rocprof-sys-run -c -- ./app").ends_with("no profiler is attached")
    );
    assert!(run(&dir, "rocprof-sys-avail -S -bd -r use_pid").contains("| ROCPROFSYS_USE_PID "));
    assert!(run(&dir, "rocprof-sys-avail wall_clock -C").contains("| wall_clock | true"));
}

#[test]
fn what_a_command_implies_overrides_a_file_and_a_delay_of_samples_hides_no_region() {
    let dir = installed(TestDir::with(&[]));
    let settings = [
        "USE_SAMPLING = false",
        "SAMPLING_DELAY = 500",
        "TRACE = 0",
        "OUTPUT_PATH = ${SITE}/out",
        "OUTPUT_PREFIX = $UNSET",
    ];
    std::fs::write(dir.path("own.cfg"), settings.map(|line| format!("ROCPROFSYS_{line}\n")).concat())
        .unwrap();
    let said =
        run(&dir, &format!("SITE=site rocprof-sys-sample -P -c own.cfg {PLAIN_NAMES} -- ./app crossed"));
    assert!(!said.contains("cannot honour") && said.contains("skipped, at line 5"), "{said}");
    assert!(rows(&dir, "site/out/wall_clock.txt").contains(&"|1>>> step x20".into()));
    assert!(dir.run("tail site/out/wall_clock.txt").contains("split in two"));
    assert!(!dir.run("cat site/out/sampling_percent.txt || true").contains("slow"));
    assert!(dir.run("taut report site/out/*.rec --tree").contains("slow"));
}

#[test]
fn a_launcher_keeps_its_flags_and_the_programs_name_and_never_starts_itself() {
    let dir = installed(TestDir::with(&[]));
    let said = run(
        &dir,
        &format!(
            "ln -s /bin/sh mine; rocprof-sys-instrument {PLAIN_NAMES} -M sampling -o mine.inst -- ./mine"
        ),
    );
    assert!(run(&dir, "./mine.inst -c 'echo $0'").contains("/mine\n"), "{said}");
    dir.run("ls rocprofsys-mine.inst-output/perfetto-trace.proto");

    let said = run(&dir, "rocprof-sys-instrument -R fibonacci fibbonacci -o -- ./app");
    assert!(
        said.contains("-R `fibbonacci` matches no function") && !said.contains("no function is selected"),
        "{said}"
    );
    assert!(run(&dir, "mv app.inst app; ./app").contains("which is a launcher too"));
}

#[test]
fn stopping_the_trace_leaves_out_functions_and_keeps_regions() {
    let dir = installed(TestDir::with(&[]));
    run(&dir, "rocprof-sys-instrument -R slow -o -- ./app");
    for (scenario, calls) in [("", [20, 20]), ("stop-thread", [0, 20]), ("stop", [0, 0])] {
        run(&dir, &format!("rocprof-sys-run -P {PLAIN_NAMES} -o out -- ./app.inst {scenario}"));
        let found = rows(&dir, "out/wall_clock.txt");
        let has = |thread: usize, row: &str| {
            found.iter().any(|own| own.starts_with(&format!("|{thread}>")) && own.ends_with(row))
        };
        assert_eq!([0, 1].map(|thread| if has(thread, "slow x20") { 20 } else { 0 }), calls, "{found:#?}");
        assert!(has(0, "inner x20") && has(1, "inner x20"), "{found:#?}");
    }
}

#[test]
fn a_pop_ends_the_region_that_it_names() {
    let dir = installed(TestDir::with(&[]));
    run(&dir, "rocprof-sys-run -o out -- ./app crossed; ln -s out/*/*.rec r.rec");
    let ends = dir.query("select name, depth from spans where name in ('first', 'second', 'third') order by start_ns + duration_ns, depth desc");
    assert_eq!(ends, json!([["second", 1], ["first", 0], ["third", 1], ["second", 0]]));
    dir.report("").assert_warns("was not open on its thread");
}

#[test]
fn periods_repeat_and_nothing_between_them_is_recorded() {
    let dir = installed(TestDir::with(&[]));
    let said = run(
        &dir,
        "rocprof-sys-run -o out --periods 0.2:0.2:2 0.4:0.2 -- ./app ticks; ln -s out/*/*.rec r.rec",
    );
    assert!(!said.contains("cannot honour"), "{said}");
    // By the middle of each fifth of a second since the first period began. On a busy machine, some of them may have no tick.
    let fifths = dir.query("select distinct time_ns / 200000000 from marks where time_ns % 200000000 between 9e7 and 11e7 order by 1");
    let (fifths, allowed) = (fifths.as_array().unwrap(), [0, 2, 5].map(|fifth| json!([fifth])));
    assert!(fifths.len() >= 2 && fifths.iter().all(|fifth| allowed.contains(fifth)), "{fifths:?}");
    let report = dir.report("");
    assert_eq!(report.list("recorded_stretches").len(), 3);
    assert_near(report.number("/recorded_seconds"), 0.6, 0.02);
    assert!(dir.refusal("taut record --set window.periods=1 -- true").contains("DELAY:DURATION"));
}

#[test]
fn ranks_that_start_at_different_times_share_a_folder_and_the_last_merges_their_traces() {
    let dir = installed(TestDir::with(&[]));
    let rank = |rank| {
        format!(
            "env WORLD_SIZE=2 MASTER_PORT=1 RANK={rank} ROCPROFSYS_TIME_FORMAT=%s.%f rps/bin/rocprof-sys-run -o out --"
        )
    };
    let mut first = dir.start(&format!("{} sh -c 'echo ready; cat'", rank(0)));
    first.line();
    dir.run(&format!("{} true", rank(1)));
    assert_eq!(dir.run("cd out/*; ls *.proto"), "perfetto-trace-1.proto\n");
    first.wait();
    let files =
        "merged.proto metadata-0.json perfetto-trace-0.proto perfetto-trace-1.proto rocpd-0.db rocpd-1.db";
    assert_eq!(dir.run("ls -A out | wc -l; cd out/*; ls -I '*.rec' | xargs"), format!("1\n{files}\n"));
    assert_eq!(dir.run("grep -ao 'rank [01]' out/*/merged.proto | sort -u | xargs"), "rank 0 rank 1\n");
}
