//! The rocpd export, read by SQLite's own shell and by `taut import`.

use crate::full::rocm::{SDK, dir_with_rocm};
use crate::harness::{TestDir, assert_near};

#[track_caller]
fn ask(dir: &TestDir, sql: &str) -> String {
    std::fs::write(dir.path("ask.sql"), sql).unwrap();
    dir.run("sqlite3 -bail out.db < ask.sql | xargs -d '\\n'").trim().into()
}

#[test]
fn gpu_work_keeps_its_times_shapes_calls_and_counters_and_is_imported_again() {
    let dir = dir_with_rocm(10201);
    let recorded = dir.record(&format!("{SDK} --gpu-counters SQ_WAVES:device=1"), "user");
    dir.run("taut export r.rec --format rocpd -o out.db");
    for (sql, answer) in [
        ("select value from rocpd_metadata where tag = 'schema_version'", "3"),
        (
            "select name, total_calls, total_duration from top_kernels",
            "scale(float*, int)|9|9000.0 ncclDevKernel|1|5.0",
        ),
        (
            "select distinct grid_x, grid_y, workgroup_x, lds_size, region from kernels where name glob 'scale*'",
            "640|6|64|1024|steps",
        ),
        (
            "select call.name, count(*) from kernels join regions call using (stack_id, tid) group by 1",
            "hipLaunchKernel|9 ncclAllReduce|1",
        ),
        (
            "select name, size, duration, src_agent_type, dst_agent_type from memory_copies",
            "MEMORY_COPY_HOST_TO_DEVICE|100|2000|CPU|GPU",
        ),
        (
            "select type, size, agent_type from memory_allocations order by start",
            "ALLOC|4096|GPU FREE|4096|GPU",
        ),
        ("select counter_name, count(*), max(value) from counters_collection", "SQ_WAVES|3|4950.0"),
        (
            "select max(value) from rocpd_pmc_event join samples using (event_id) where name = 'GPU 1 memory'",
            "4096.0",
        ),
        ("select count(*) from rocpd_metadata where value glob '*ran alone*'", "1"),
    ] {
        assert_eq!(ask(&dir, sql), answer, "{sql}");
    }
    dir.run("taut import out.db -fo r.rec");
    let imported = dir.report("");
    for (list, columns) in [
        ("/gpus", &["name", "kernels", "copies"][..]),
        ("/gpu_counters/0/counters", &["name", "launches", "mean"]),
    ] {
        let sorted = |report: &crate::harness::Report| {
            let mut rows = report.columns(list, columns).as_array().unwrap().clone();
            rows.sort_by_key(serde_json::Value::to_string);
            rows
        };
        assert_eq!(sorted(&imported), sorted(&recorded));
    }
    assert_near(imported.of("spans", "steps", "gpu_seconds"), 9e-3, 1e-6);
}

#[test]
fn samples_become_nested_slices_that_last_as_long_as_they_weigh() {
    let dir = TestDir::with(&[]);
    dir.prepare(r#"cc -O2 -g -pthread -I"$ROOT/include" "$ROOT/tests/programs/shares.c" -o shares"#);
    let report = dir.record("", "shares");
    dir.run("taut export r.rec --format rocpd -o out.db");
    let heaviest = report["functions"][0]["name"].as_str().unwrap();
    let sliced = ask(
        &dir,
        &format!(
            "select sum(duration) / 1e9 from regions join rocpd_sample using (event_id) where name = '{heaviest}'"
        ),
    );
    assert_near(sliced.parse().unwrap(), report.number("/functions/0/total_seconds"), 0.1);
    let crossing = "select count(*) from regions a join regions b using (tid, category) where a.start < b.start and b.start < a.end and a.end < b.end";
    assert_eq!(ask(&dir, crossing), "0");
}

#[test]
fn a_rank_that_was_left_out_has_no_rows() {
    let dir = TestDir::with(&[]);
    dir.record("--ranks 1", "sh -c 'export PMI_SIZE=2; PMI_RANK=0 sleep 0.4 & PMI_RANK=1 sleep 0.41; wait'");
    dir.run("taut export r.rec --format rocpd -o out.db");
    assert_eq!(ask(&dir, "select command from processes where command glob 'sleep*'"), "sleep 0.41");
}
