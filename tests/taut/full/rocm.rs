//! The AMD back end against a stand-in for rocprofiler-sdk. It shows that Taut reads each layout, and cannot show how
//! the real library loads, calls and ends it. `tests/gpu/check_amd.py` does that, on an AMD GPU.

use crate::harness::{Report, TestDir, assert_near};
use serde_json::json;
use taut_vendors::hip::{CONFIGURED_STREAM_WORD, STREAM_WORDS};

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
    dir.build("gcc", "rocm_runtime_stand_in.c", "-DREGISTER -shared -fPIC -o librocprofiler-register.so");
    let linked = "-L. -Wl,-rpath,$PWD";
    dir.build(
        "gcc",
        "rocm_runtime_stand_in.c",
        &format!("-shared -fPIC {linked} -lrocprofiler-register -o libamdhip64.so"),
    );
    dir.build("gcc", "rocm_user.c", &format!("-g -I. -rdynamic {linked} -lamdhip64 -o user"));
    dir
}

#[track_caller]
fn assert_has_all_work(report: &Report) {
    let work = ["scale(float*, int)", "ncclDevKernel", "copy host to device"];
    let microseconds = work.map(|name| (report.of("spans", name, "total_seconds") * 1e6).round() as u64);
    assert_eq!((work.map(|name| report.count(name)), microseconds), ([9, 1, 1], [9000, 5, 2]));
}

#[test]
fn the_layouts_of_the_stand_in_and_of_hips_arguments_are_those_of_amds_headers() {
    let flags =
        r#"-DVERSION=10201 -DPUBLISHED -D__HIP_PLATFORM_AMD__ -I"$ROOT/target/tools/rocm" -fsyntax-only"#;
    let dir = TestDir::with(&[]);
    let mut streams = String::from("#include \"rocm_layouts.h\"\n");
    for (word, name) in
        STREAM_WORDS.iter().flat_map(|(word, names)| names.iter().map(move |name| (word, name)))
    {
        streams += &format!("IN_WORD({word}, {name}.stream)\n");
    }
    for field in ["hipLaunchConfig_t, stream", "HIP_LAUNCH_CONFIG, hStream"] {
        streams += &format!("static_assert(offsetof({field}) == 8 * {CONFIGURED_STREAM_WORD});\n");
    }
    std::fs::write(dir.path("streams.cpp"), streams).unwrap();
    dir.prepare(&format!(r#"g++ {flags} -I"$ROOT/tests/programs" streams.cpp"#));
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

#[test]
fn streams_keep_their_work_apart_and_the_replay_follows_their_events() {
    for version in [400, 10201] {
        let dir = dir_with_rocm(version);
        let report = dir.record(SDK, "user streams");
        report.assert_clean();
        let work =
            dir.query("select name, category, stream from spans where stream is not null order by start_ns");
        let (kernel, collective) = ("gpu_kernel", json!(["ncclDevKernel", "gpu_kernel", 1]));
        let fill = json!(["__amd_rocclr_fillBufferAligned", "gpu_copy", 0]);
        assert_eq!(
            work,
            json!([["scale(float*, int)", kernel, 1], ["consume", kernel, 2], fill, collective, collective])
        );
        // The consumer starts too long after the producer for the wait to be guessed.
        let saved = super::cuda::seconds_saved(&dir, "scale(float*, int)=50");
        assert_near(saved, report.of("spans", "scale(float*, int)", "total_seconds") / 2.0, 0.1);
    }
}

#[test]
fn a_call_that_the_sdk_refuses_leaves_the_others_traced() {
    let report = dir_with_rocm(10201).record(SDK, "env NEWER_HIP=1 user");
    report.assert_warns("some of HIP's calls are not recorded");
    assert_has_all_work(&report);
    assert_eq!(report.count("hipLaunchKernel"), 10);
}

#[test]
fn the_programs_own_sdk_comes_before_one_that_taut_has_found_but_not_before_a_named_one() {
    let dir = dir_with_rocm(10201);
    dir.prepare("mv librocprofiler-sdk.so librocprofiler-sdk.so.1");
    dir.build("gcc", "rocm_stand_in.c", "-DVERSION=20000 -shared -fPIC -o other.so");
    dir.prepare("mkdir system; cp other.so system/librocprofiler-sdk.so");
    let as_if_found = "sh -c 'LD_LIBRARY_PATH=system TAUT_ROCM_FALLBACK=$ROCPROFILER_REGISTER_LIBRARY user'";
    assert_has_all_work(&dir.record("--set rocm.sdk=other.so", as_if_found));
    dir.record("--set rocm.sdk=other.so", "user").assert_warns("and this is another");
    dir.prepare("rm librocprofiler-sdk.so.1");
    dir.record("--set rocm.sdk=other.so", as_if_found).assert_warns("and this is another");
}
