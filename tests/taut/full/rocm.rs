//! The AMD back end against a stand-in for rocprofiler-sdk. It shows that Taut reads each layout, and cannot show how
//! the real library loads, calls and ends it. `tests/gpu/check_amd.py` does that, on an AMD GPU.

use crate::harness::{Report, TestDir, assert_near};
use serde_json::json;

pub const SDK: &str = "--set rocm.sdk=librocprofiler-sdk.so";
pub const VERSIONS: [u32; 4] = [400, 500, 600, 10201];

pub fn dir_with_rocm(version: u32) -> TestDir {
    let dir = TestDir::with(&[]);
    dir.build(
        "gcc",
        "rocm_stand_in.c",
        &format!("-DVERSION={version} -shared -fPIC -o librocprofiler-sdk.so"),
    );
    // The driver's header needs only the kernel's types from the one for graphics.
    dir.prepare("mkdir drm && echo '#include <linux/types.h>' > drm/drm.h");
    dir.build("gcc", "rocm_user.c", "-g -I. -rdynamic -L. -lrocprofiler-sdk -Wl,-rpath,$PWD -o user");
    dir
}

#[track_caller]
fn assert_has_all_work(report: &Report) {
    let work = ["scale(float*, int)", "ncclDevKernel", "copy host to device"];
    let microseconds = work.map(|name| (report.of("spans", name, "total_seconds") * 1e6).round() as u64);
    assert_eq!((work.map(|name| report.count(name)), microseconds), ([9, 1, 1], [9000, 5, 2]));
}

#[test]
fn the_stand_ins_layouts_are_those_of_amds_headers() {
    let flags =
        r#"-DVERSION=10201 -DPUBLISHED -D__HIP_PLATFORM_AMD__ -I"$ROOT/target/tools/rocm" -fsyntax-only"#;
    TestDir::with(&[]).build("g++ -xc++", "rocm_layouts.h", flags);
}

#[test]
fn records_of_each_sdk_version_decode_link_and_reach_perfetto() {
    for version in VERSIONS {
        let dir = dir_with_rocm(version);
        let report = dir.record(SDK, "user");
        report.assert_clean();
        assert_has_all_work(&report);
        let calls =
            ["hipLaunchKernel", "hipGetDevice", "SCRATCH_MEMORY_ALLOC", "pushed", "started", "ncclAllReduce"];
        assert_eq!(
            calls.map(|call| report.count(call)),
            [10, 0, 1, 1, 1, (version >= 500).into()],
            "{version}"
        );
        assert_near(report.of("spans", "steps", "gpu_seconds"), 9e-3, 1e-6);
        assert_eq!(
            report.columns("/gpus", &["name", "kernels", "copies"]),
            json!([["Stand-in", 1, 0], ["Stand-in", 9, 1]])
        );

        let [arrows, shape, memory] = dir.perfetto([
            "select call.name, count(*), min(work.ts >= call.ts) from flow join slice call on call.id = slice_out
             join slice work on work.id = slice_in where work.name != 'ncclDevKernel' group by 1 order by 1",
            "select distinct substr(key, 7), int_value from slice join args using (arg_set_id)
             where name glob 'scale*' and key glob 'debug.*' order by 1",
            "select value from counter join counter_track track on track.id = track_id where name = 'GPU 1 memory' order by ts",
        ]);
        assert_eq!(arrows, json!([["hipLaunchKernel", 9, 1], ["hsa_amd_memory_async_copy", 1, 1]]));
        let sizes =
            [("block_x", 64), ("block_y", 2), ("block_z", 1), ("grid_x", 10), ("grid_y", 3), ("grid_z", 1)];
        assert_eq!(shape, json!([&sizes[..], &[("registers", 24), ("shared_bytes", 1024)]].concat()));
        assert_eq!(memory, if version >= 600 { json!([[4096.0], [0.0]]) } else { json!([]) });
    }
}

#[test]
fn h11_buffered_work_on_amd_survives_exit_and_a_killed_tail_is_counted() {
    let dir = dir_with_rocm(10201);
    assert_has_all_work(&dir.record(SDK, "user _exit"));
    dir.attempt(&format!("taut record -fo r.rec {SDK} -- user kill"));
    let report = dir.report("");
    assert_has_all_work(&report);
    assert_eq!(report.columns("/losses", &["count"]), json!([[1]]));
}

#[test]
fn further_calls_are_recorded_on_request() {
    let report = dir_with_rocm(10201).record(&format!("{SDK} --set rocm.calls=hipGet"), "user");
    assert_eq!(report.count("hipGetDevice"), 9);
}

#[test]
fn a_runtime_that_does_not_load_taut_or_is_too_new_runs_on_and_is_named() {
    let dir = dir_with_rocm(10201);
    dir.record("", "user").assert_warns("rocprofiler-sdk did not load Taut");
    dir.record(SDK, "env -u LD_PRELOAD user");
    dir_with_rocm(20000).record(SDK, "user").assert_warns("Taut knows rocprofiler-sdk 0.4 to 1.x");
}
