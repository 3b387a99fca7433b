//! Hardware counters, against stand-ins for both vendors' libraries. `tests/gpu` holds real values against the truth.

use crate::full::cuda::dir_with_cupti;
use crate::full::rocm::{SDK, VERSIONS, dir_with_rocm};
use crate::harness::{Report, TestDir, assert_near};
use serde_json::json;

const VERDICT: [&str; 7] =
    ["kernel", "launches", "passes", "bound", "memory_percent", "compute_percent", "bytes_per_second"];

/// The stand-in for the driver is on the loader's path, and so is CUPTI.
fn on_nvidia(dir: &TestDir, variables: &str, options: &str) -> Report {
    dir.run(&format!(
        "{variables} LD_LIBRARY_PATH=. taut record -fo r.rec --set cuda.cupti=libcuda.so.1 {options} -- user"
    ));
    dir.report("")
}

#[test]
fn nvidias_kernels_are_counted_up_to_the_cap_and_keep_their_place_on_the_timeline() {
    for version in ["12.9", "13.0", "13.5"] {
        let dir = dir_with_cupti(version);
        let report = on_nvidia(&dir, "", "--gpu-counters all");
        assert_eq!(
            report.columns("/gpu_counters", &VERDICT),
            json!([["scale(float*, int)", 3, 4, "compute", 20.0, 90.0, 2e9]])
        );
        assert_eq!((report.count("scale(float*, int)"), report.count("node")), (4, 3));
        report.assert_lost_only_perf_records();
        assert_near(report.of("spans", "scale(float*, int)", "total_seconds"), 7e-6, 1e-6);
        report.assert_warns("ran alone, and 4 times over");
        let [hits] = dir.perfetto(["select real_value from args where key glob '*hit_rate*' limit 1"]);
        assert_eq!(hits, json!([[50.0]]));
    }
}

#[test]
fn counters_are_chosen_by_name_device_and_kernel() {
    let dir = dir_with_cupti("13.0");
    let report = on_nvidia(
        &dir,
        "",
        "--gpu-counters 'DRAM__bytes_read:device=2, sm__throughput:device=1' --gpu-launches 0",
    );
    let rollups = ["avg", "max", "min", "sum"]
        .map(|rollup| json!([format!("dram__bytes_read.{rollup}"), "bytes", 4, 3000.0]));
    assert_eq!(
        report.columns("/gpu_counters/0/counters", &["name", "unit", "launches", "mean"]),
        json!(rollups)
    );
    assert!(dir.run("taut report --gpu-counters").contains("3.00 kB        dram__bytes_read.sum"));
    on_nvidia(&dir, "", "--gpu-counters all --gpu-kernels gemm").assert_warns("no kernel was counted");
    assert_eq!(
        on_nvidia(&dir, "", "--gpu-counters 'Cache hits' --gpu-kernels 'gemm|scale'")
            .list("gpu_counters")
            .len(),
        1
    );
}

#[test]
fn a_wrong_choice_is_refused_before_the_program_starts() {
    let dir = dir_with_cupti("13.0");
    for (options, message) in [
        ("--gpu-counters dram__byte_read.sum", "Did you mean `dram__bytes_read`"),
        ("--gpu-counters dram__bytes_read.sun", "Did you mean `dram__bytes_read.sum`"),
        ("--gpu-counters ocupancy", "Did you mean `occupancy`"),
        ("--gpu-counters all:device=3", "numbered from 0 to 2"),
        ("--gpu-counters all:gpu=1", "NAME:device=N"),
        ("--gpu-counters all --gpu-kernels '^gemm'", "parts of kernels' names"),
    ] {
        let said = dir.refusal(&format!(
            "LD_LIBRARY_PATH=. taut record --set cuda.cupti=libcuda.so.1 {options} -- touch ran"
        ));
        assert!(said.contains(message) && !dir.path("ran").exists(), "{options}: {said}");
    }
    let listed = dir.run("LD_LIBRARY_PATH=. taut avail --set cuda.cupti=libcuda.so.1 BYTES_W");
    assert_eq!(
        listed.trim(),
        "GPU 0, 1, 2 (chip): 1 counter\ndram__bytes_write  (counter, bytes)  What it counts"
    );
}

#[test]
fn h19_refused_gpu_counters_read_as_unavailable_and_the_rest_works() {
    let forbidden = on_nvidia(&dir_with_cupti("13.0"), "REFUSE_COUNTERS=1", "--gpu-counters all");
    forbidden.assert_warns("NVreg_RestrictProfilingToAdminUsers=0");
    let too_old = dir_with_cupti("12.0").record("--gpu-counters all", "user");
    too_old.assert_warns("CUDA 12.6 or later");
    let refused =
        dir_with_rocm(10201).record(&format!("{SDK} --gpu-counters all"), "env REFUSE_COUNTERS=1 user");
    refused.assert_warns("GPU counters are unavailable");
    for (report, kernels) in [(forbidden, 4), (too_old, 4), (refused, 9)] {
        assert_eq!((report.list("gpu_counters").len(), report.count("scale(float*, int)")), (0, kernels));
    }
}

#[test]
fn amds_instances_are_combined_and_kept_and_sets_take_turns() {
    for version in VERSIONS {
        let dir = dir_with_rocm(version);
        let report = dir.record(
            &format!("{SDK} --gpu-counters memory-bandwidth:device=1,compute-throughput:device=1,sq_waves:device=1,GRBM_COUNT:device=1"),
            "user",
        );
        assert_eq!(
            report.columns("/gpu_counters", &VERDICT[..6]),
            json!([["scale(float*, int)", 6, 1, "memory", 80.0, 10.0]])
        );
        let expected = json!([
            ["FETCH_SIZE", "sum", 3, 3000.0],
            ["GRBM_COUNT", "max", 3, 501.0],
            ["MemUnitBusy", "mean", 3, 80.0],
            ["SQ_WAVES", "sum", 3, 4950.0],
            ["VALUBusy", "mean", 3, 10.0],
            ["WRITE_SIZE", "sum", 3, 1000.0],
        ]);
        assert_eq!(
            report.columns("/gpu_counters/0/counters", &["name", "rule", "launches", "mean"]),
            expected,
            "{version}"
        );
        assert_eq!(
            report["gpu_counters"][0]["counters"][3]["parts"],
            json!(Vec::from_iter((0..100).map(f64::from)))
        );
        assert_eq!(
            report["gpu_counters"][0]["bytes_per_second"].as_f64(),
            (version >= 500).then_some(4.096e9)
        );
        assert!(
            dir.refusal(&format!("taut record {SDK} --gpu-counters SQ_WAVE -- true")).contains("`SQ_WAVES`")
        );
    }
}

#[test]
fn a_devices_counters_are_sampled_over_time_and_no_kernel_runs_alone() {
    let nvidia = on_nvidia(&dir_with_cupti("13.0"), "", "--gpu-sample memory-bandwidth");
    assert_eq!(nvidia.of("metrics", "GPU 2 dram__bytes_read.sum", "max"), 1.5e6);
    nvidia.assert_warns("on GPU 0, counters are unavailable: another profiler");
    assert!(nvidia.list("gpu_counters").is_empty());
    for version in [400, 10201] {
        let amd =
            dir_with_rocm(version).record(&format!("{SDK} --gpu-sample MemUnitBusy:device=1"), "user sample");
        assert_eq!(amd.list("warnings").len(), 1, "{}", amd["warnings"]);
        amd.assert_warns("only for a process with CAP_PERFMON");
        assert_eq!(
            ["GPU 0 MemUnitBusy", "GPU 1 MemUnitBusy"].map(|name| amd.of("metrics", name, "max")),
            [0.0, 80.0]
        );
    }
}

#[test]
fn nvidias_sampling_works_on_chips_without_a_timer_and_goes_on_after_an_overflow() {
    let dir = dir_with_cupti("13.5");
    for variables in ["CHIP=TU104", "CHIP=GA100", "CHIP=GA102 OVERFLOW=1"] {
        let report = on_nvidia(&dir, variables, "--gpu-sample memory-bandwidth:device=2");
        assert_eq!(report.of("metrics", "GPU 2 dram__bytes_read.sum", "max"), 1.5e6, "{variables}");
        assert_eq!(
            report["warnings"].to_string().contains("dropped samples"),
            variables.contains("OVERFLOW")
        );
    }
}

#[test]
fn one_process_samples_each_of_amds_gpus_and_none_a_hidden_one() {
    for version in [400, 10201] {
        let dir = dir_with_rocm(version);
        let report = dir.record(
            &format!("{SDK} --gpu-sample MemUnitBusy"),
            "sh -c 'user worker & user worker && wait $!'",
        );
        // Each line is a sample's GPU and process. After 30 of them a worker ends, and the other may take its GPUs.
        assert_eq!(
            dir.run("head -30 samples | sort -u | cut -c-2 | uniq -d"),
            "",
            "{}",
            dir.run("cat samples")
        );
        let is_expected = |warning: &serde_json::Value| warning.to_string().contains("CAP_PERFMON");
        assert!(report.list("warnings").iter().all(is_expected), "{}", report["warnings"]);
        assert_eq!(
            ["GPU 1 MemUnitBusy", "GPU 2 MemUnitBusy"].map(|name| report.of("metrics", name, "max")),
            [80.0, 0.0]
        );
    }
}

#[test]
fn an_instinct_gets_its_cache_hits_from_counts_and_a_radeon_needs_stable_power() {
    let (dir, options) = (dir_with_rocm(10201), format!("{SDK} --gpu-counters cache-hits:device=1"));
    let instinct = dir.record(&options, "user");
    assert_eq!(instinct.columns("/gpu_counters", &["l2_hit_percent"]), json!([[75.0]]));
    let is_warned = |report: Report| report["warnings"].to_string().contains("power state");
    assert!(!is_warned(instinct));
    for (level, is_unstable) in [("auto", true), ("profile_standard", false)] {
        dir.run(&format!("echo {level} > level"));
        assert_eq!(is_warned(dir.record(&options, "env RADEON=1 user")), is_unstable);
    }
}

#[test]
fn counting_is_given_up_when_a_counted_kernel_waits_for_another() {
    let options = "--gpu-counters all --set gpu-counters.patience-s=1";
    let nvidia = dir_with_cupti("13.0");
    nvidia.run(&format!(
        "LD_LIBRARY_PATH=. taut record -o r.rec --set cuda.cupti=libcuda.so.1 {options} -- user waiting"
    ));
    let report = nvidia.report("");
    report.assert_warns("a counted kernel did not end in time");
    assert_eq!((report.list("gpu_counters").len(), report.count("cuLaunchKernel")), (0, 2));

    let amd = dir_with_rocm(10201);
    let _job = amd.start(&format!("taut record -o r.rec {SDK} {options} -- env KERNELS_WAIT=1 user stay"));
    amd.report_when(|report| report["warnings"].to_string().contains("a counted kernel did not end in time"));
}

#[test]
fn forked_children_exit_and_counting_on_amd_goes_on() {
    let report = dir_with_rocm(10201).record(&format!("{SDK} --gpu-counters SQ_WAVES"), "user forks");
    assert_eq!(report.columns("/gpu_counters", &["launches"]), json!([[2]]));
}
