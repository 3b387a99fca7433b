//! Memory with other allocators, the sanitizers, Python, MPI, the stand-ins for GPUs, and the readers of exports.

use crate::full::cuda::dir_with_cupti;
use crate::full::page::browse_file;
use crate::full::python::interpreters;
use crate::full::pytorch::pythons;
use crate::full::rocm::{SDK, dir_with_rocm};
use crate::harness::{NO_DROPS, TestDir, assert_near, text};
use crate::memory::{MB, SAMPLED, assert_lines, assert_survives_hazards, bytes_of, findings, line_in};
use serde_json::json;

#[test]
fn jemalloc_tcmalloc_and_mimalloc_count_each_block_once() {
    let dir = TestDir::with(&["heap.cpp"]);
    for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"] {
        // The wrapper script puts its allocator in front of the agent.
        assert_lines(&dir, "", &format!("sh -c 'LD_PRELOAD={library}:$LD_PRELOAD exec heap lines'"));
        dir.build("g++", "heap.cpp", &format!("-g -Wl,--no-as-needed,-z,now -l:{library} -o linked"));
        assert_lines(&dir, "", "linked lines");
    }
    assert_survives_hazards(&dir, "env LD_PRELOAD=libjemalloc.so.2 heap hazards");
}

#[test]
fn the_sanitizers_give_their_own_verdicts() {
    let dir = TestDir::with(&[]);
    for (compiler, sanitizer) in
        [("g++", "address"), ("g++", "thread"), ("g++", "leak"), ("clang++", "address")]
    {
        dir.build(compiler, "heap.cpp", &format!("-g -w -fsanitize={sanitizer} -o heap"));
        for scenario in ["sanitized", "overflows"] {
            let bare = dir.attempt(&format!("setarch -R heap {scenario}"));
            let recorded =
                dir.attempt(&format!("taut record -fo r.rec --memory -- setarch -R heap {scenario}"));
            assert_eq!(
                (recorded.status, &recorded.stdout),
                (bare.status, &bare.stdout),
                "{}",
                text(&recorded.stderr)
            );
            assert!(scenario != "sanitized" || bare.status.success(), "{sanitizer}: {}", text(&bare.stderr));
            dir.report("").assert_warns("a sanitizer has replaced the allocator");
        }
    }
}

#[test]
fn pythons_small_objects_go_to_the_line_that_made_them() {
    let dir = TestDir::with(&[]);
    dir.prepare(r#"cp "$ROOT/tests/programs/heap.py" ."#);
    let all = interpreters(&dir);
    for python in all.iter().cloned().chain([format!("env PYTHONMALLOC=malloc {}", all[0])]) {
        let truth =
            dir.run(&format!("taut record -qfo r.rec --memory {NO_DROPS} -- {python} heap.py objects"));
        let (report, truth) = (dir.report(""), truth.trim().parse().unwrap());
        for key in ["peak_bytes", "end_bytes"] {
            assert_near(bytes_of(&report, "host", "kept", key), truth, SAMPLED);
            assert!(bytes_of(&report, "host", "temporary", key) < truth / 5.0, "{python}");
        }
        assert_eq!(
            bytes_of(&report, "host", "in_worker", "allocated_bytes").div_euclid(MB),
            2.0 * 80.0,
            "{python}"
        );
    }
}

#[test]
fn arrows_own_allocators_are_seen() {
    let dir = TestDir::with(&[]);
    for pool in ["mimalloc", "jemalloc", "system"] {
        let python = format!("env ARROW_DEFAULT_MEMORY_POOL={pool} $ROOT/target/tools/python/bin/python");
        dir.prepare(&format!("./taut record -qfo r.rec --memory -- {python} $ROOT/tests/programs/heap.py arrow; chmod -R a+rX r.rec"));
        let report = dir.report("");
        let bytes = ["peak_bytes", "end_bytes", "allocated_bytes"]
            .map(|key| (bytes_of(&report, "host", "arrow", key) / MB).round());
        assert_eq!(bytes, [340.0, 240.0, 420.0], "{pool}");
    }
}

#[test]
fn the_ranks_on_a_host_add_up() {
    let dir = TestDir::with(&["heap.cpp"]);
    let record = format!("taut record -qo r.rec --memory {NO_DROPS} -- heap together");
    dir.run(&format!("mkfifo 0 1 && mpirun.mpich -np 2 {record}"));
    let at_peak = |options| bytes_of(&dir.report(options), "host", "worker_100", "peak_bytes") / MB;
    assert_eq!(["", "--process 'rank 1'"].map(at_peak), [200.0, 100.0]);
}

#[test]
fn pprof_perfetto_and_the_page_have_the_peak() {
    let dir = TestDir::with(&["heap.cpp"]);
    let peak = dir.record("--memory", "heap lines").number("/memory/host/peak_bytes");
    dir.run("taut export r.rec --format pprof --metric memory -fo r.pprof");
    let top = dir.run("go tool pprof -top -cum -unit=B -nodefraction=0 r.pprof");
    assert!(top.contains(&format!("of {peak}B total")), "{top}");
    assert!(top.lines().any(|line| line.contains(" 500000000B") && line.ends_with("spike_500()")), "{top}");
    let [dump, counter] = dir.perfetto([
        "select heap_name, sum(size), max(size) from heap_profile_allocation group by 1",
        "select max(value) from counter join counter_track track on track.id = track_id where name = 'heap'",
    ]);
    assert_eq!((dump, counter), (json!([["heap", peak as u64, 500_000_000]]), json!([[peak]])));
    let script = r#"
        await page.getByRole("button", { name: "Memory at the peak" }).click();
        return [
            await page.locator(".flame button", { hasText: "spike_500" }).getAttribute("title"),
            await page.locator('[aria-label="The heap over time"] polygon title').first().textContent(),
        ];"#;
    let shown = browse_file(&dir, script).to_string();
    assert!(shown.contains(r"spike_500()\n500 MB") && shown.contains(": up to 500 MB"), "{shown}");
}

#[test]
fn each_way_to_allocate_on_a_gpu_counts_and_a_failure_names_the_holder() {
    for version in ["12.0", "13.5"] {
        let dir = dir_with_cupti(version);
        dir.refusal("taut record -fo r.rec -- user memory");
        let report = dir.report("");
        let at_peak = |function| bytes_of(&report, "gpu", function, "peak_bytes") / MB;
        assert_eq!(["grids", "main"].map(at_peak), [900.0, 7.0]);
        assert_eq!(findings(&report), json!([["out_of_memory", line_in(&dir, "cupti_user.c", "HOLDS")]]));
        assert_eq!(
            report.columns("/memory/gpus", &["device", "capacity_bytes"]),
            json!([[2, 4_000_000_000u64]])
        );
    }
    let dir = dir_with_rocm(10201);
    let report = dir.record(SDK, "user memory");
    assert_eq!(report.columns("/memory/gpus", &["device", "used_peak_bytes"]), json!([[1, 5_000_000]]));
    let lines = report.columns("/memory/gpu/lines", &["line", "peak_bytes", "end_bytes"]);
    assert_eq!(lines, json!([[line_in(&dir, "rocm_user.c", "HOLDS"), 5_000_000, 0]]));
    let mapped = dir.record(SDK, "user segments").columns("/memory/gpu/lines", &["peak_bytes", "end_bytes"]);
    assert_eq!(mapped, json!([[8_000_000, 4_000_000]]));
}

/// The allocator is a stand-in, under the real library's operators, layers and backward pass.
#[test]
fn tensors_have_their_line_and_layer_and_a_leak_of_them_ends_the_run() {
    let dir = dir_with_cupti("13.0");
    dir.build(
        "g++",
        "caching_allocator_stand_in.cpp",
        "-shared -fPIC -L. -l:libcupti.so.13 -Wl,-rpath,$PWD -o libc10_cuda.so",
    );
    let [kept, forward, twice] =
        ["KEPT", "ACTIVATION", "NODE"].map(|comment| line_in(&dir, "network.py", comment));
    for python in pythons(&dir) {
        let report = dir.record(NO_DROPS, &format!("{python} network.py tensors mended"));
        let gpu = ["peak_bytes", "tensor_peak_bytes", "unused_bytes", "end_bytes"]
            .map(|key| report.number(&format!("/memory/gpu/{key}")) / MB);
        assert_eq!((gpu, findings(&report)), ([230.0, 230.0, 770.0, 0.0], json!([])), "{python}");
        let lines = report.columns("/memory/gpu/lines", &["line", "peak_bytes"]);
        assert_eq!(lines, json!([[forward, 200_000_000], [twice, 30_000_000], [kept, 0]]), "{python}");
        let layers = report.columns("/memory/gpu/layers", &["name", "peak_bytes"]);
        assert_eq!(layers, json!([["1", 130_000_000], ["0", 100_000_000]]));

        dir.refusal(&format!("taut record -fo r.rec {NO_DROPS} -- {python} network.py tensors"));
        assert_eq!(
            findings(&dir.report("")),
            json!([["out_of_memory", kept], ["memory_growth", kept]]),
            "{python}"
        );
    }
}
