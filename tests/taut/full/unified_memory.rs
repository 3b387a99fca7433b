//! The GPUs' migrations and faults, made up in their drivers' formats.

use crate::full::cuda::dir_with_cupti;
use crate::full::rocm::{SDK, dir_with_rocm};
use crate::harness::{SAMPLERS, assert_near};
use serde_json::json;

const TRAFFIC: [&str; 3] = ["migrations", "migrated_bytes", "faults"];

const BOUNCE: [&str; 4] = ["offset", "bytes", "round_trips", "migrated_bytes"];

#[test]
fn amds_lines_are_paired_and_charged_to_allocations_and_kernels() {
    let dir = dir_with_rocm(10201);
    let line = dir.prepare(r#"grep -n GRID "$ROOT/tests/programs/rocm_user.c" | cut -d: -f1"#);
    for (sampler, ending) in SAMPLERS.into_iter().zip(["", "_exit"]) {
        let report = dir.record(&format!("{SDK} {sampler}"), &format!("user paging {ending}"));
        let (huge, grid, bounced) = (5u64 << 30, 1u64 << 20, 3u64 << 16);
        let memory = &report["unified_memory"];
        assert_eq!(TRAFFIC.map(|key| &memory[key]), [8, huge + grid + 2 * bounced, 4]);
        let causes =
            report.columns("/unified_memory/causes", &["direction", "cause", "migrations", "migrated_bytes"]);
        let expected = json!([
            ["host to device", "prefetch", 2, huge + grid],
            ["device to host", "CPU fault", 3, bounced],
            ["host to device", "GPU fault", 3, bounced],
        ]);
        assert_eq!((causes, &memory["failed_migrations"]), (expected, &json!(1)));
        assert_near(report.number("/unified_memory/causes/1/bytes_per_second"), 65536.0 / 8e-6, 1e-9);

        // The grid is freed before its address is used again.
        assert_eq!(
            report.columns("/unified_memory/allocations", &TRAFFIC),
            json!([[1, huge, 1], [7, grid + 2 * bounced, 3]])
        );
        let site = &memory["allocations"][1]["site"];
        let (place, stack) = (site["place"].as_str().unwrap(), site["stack"].to_string());
        assert!(
            place.starts_with("make_grid") && place.ends_with(&format!("rocm_user.c:{}", line.trim())),
            "{site}"
        );
        assert!(stack.starts_with(r#"["hipMallocManaged"#) && stack.contains("main at"), "{site}");
        assert_eq!(
            report.columns("/unified_memory/kernels", &["kernel", "migrations"]),
            json!([[null, 2], ["scale(float*, int)", 6]])
        );
        assert_eq!(
            report.columns("/unified_memory/bouncing", &BOUNCE),
            json!([[65536, 65536, 3, 65536 + 2 * bounced]])
        );

        assert_near(report.of("spans", "queues stopped: pinned memory moved", "total_seconds"), 7e-6, 1e-9);
        let marks = [
            "restoring queues is put off",
            "invalid GPU memory access",
            "thermal throttling",
            "GPU reset ends",
        ];
        assert_eq!(marks.map(|name| report.of("marks", name, "count")), [1.0; 4]);
        // Two events that the driver says it dropped, a fault with no end, and a line of no known kind.
        assert_eq!(report.number("/lost_events") - report.lost_samples(), 4.0, "{}", report["losses"]);
        report.assert_warns("`63 news`");
    }
    let [tracks, stacks] = dir.perfetto([
        "select track.name glob '*: unified memory', count(*) from slice join track on track.id = track_id where category = 'migration' group by 1",
        "select count(*) from args where key = 'debug.stack' and string_value glob '*hipMallocManaged*make_grid*'",
    ]);
    assert_eq!((tracks, stacks), (json!([[1, 9]]), json!([[1]])));
    let text = dir.run("taut report --unified-memory");
    assert!(
        text.contains("65.5 kB into the allocation of make_grid") && text.contains("[no kernel]"),
        "{text}"
    );
    assert_eq!(
        dir.record(&format!("{SDK} --disable unified-memory"), "user")["unified_memory"]["recorded"],
        false
    );
}

#[test]
fn cuptis_records_decode_with_the_headers_of_each_version() {
    for version in ["12.0", "12.9", "13.0", "13.5"] {
        let report = dir_with_cupti(version).record("", "user paging");
        report.assert_clean();
        let causes = report.columns("/unified_memory/causes", &["direction", "cause", "migrated_bytes"]);
        let expected = json!([
            ["device to host", "CPU fault", 16384],
            ["host to device", "GPU fault", 16384],
            ["device to device", "prefetch", 4096],
        ]);
        assert_eq!(causes, expected, "{version}");
        assert_eq!(
            report.columns("/unified_memory/allocations", &TRAFFIC),
            json!([[4, 32768, 12], [1, 4096, 0]])
        );
        assert_eq!(
            report.columns("/unified_memory/kernels", &["kernel", "faults"]),
            json!([["pager", 12], [null, 0]])
        );
        assert_eq!(report.columns("/unified_memory/bouncing", &BOUNCE), json!([[4096, 8192, 2, 32768]]));
        assert!(
            report["unified_memory"]["bouncing"][0]["site"]["place"].as_str().unwrap().starts_with("main at")
        );
        assert_eq!((report.count("GPU write fault"), report.of("marks", "thrashing", "count")), (2, 1.0));
    }
}
