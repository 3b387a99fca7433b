//! Databases of Nsight Systems and of ROCm, made up here. `.ci/run` imports a real one of the first kind.

use crate::harness::TestDir;
use serde_json::json;

const NSYS: &str = "
    CREATE TABLE StringIds (id, value);
    INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'void scale(int)'), (3, 'solve');
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS
        SELECT 2000 start, 3000 end, (1 << 48) + (70 << 24) + 71 globalTid, 1 nameId, 5 correlationId;
    CREATE TABLE NVTX_EVENTS AS
        SELECT 1000 start, 4000 end, (1 << 48) + (70 << 24) + 71 globalTid, NULL text, 3 textId, 59 eventType;
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS
        SELECT 5000 start, 9000 end, (1 << 48) + (70 << 24) globalPid, 0 deviceId, 7 streamId, 5 correlationId,
            2 demangledName, 2 gridX, 1 gridY, 1 gridZ, 64 blockX, 1 blockY, 1 blockZ, 32 registersPerThread,
            0 staticSharedMemory, 0 dynamicSharedMemory;";
const ROCPD: &str = r#"
    CREATE TABLE rocpd_metadata AS SELECT 'schema_version' tag, '3' value;
    CREATE TABLE regions (start, end, nid, pid, tid, stack_id, category, name, extdata);
    INSERT INTO regions VALUES (2000, 3000, 1, 70, 71, 5, 'HIP_RUNTIME_API_EXT', 'hipLaunchKernel', '{}'),
        (1000, 4000, 1, 70, 71, 4, 'MARKER_CORE_RANGE_API', 'roctxThreadRangeA', '{"message": "solve"}');
    CREATE TABLE kernels AS
        SELECT 5000 start, 9000 end, 1 nid, 70 pid, 5 stack_id, 'void scale(int)' name, 2 agent_abs_index, 1 stream_id,
            128 grid_x, 1 grid_y, 1 grid_z, 64 workgroup_x, 1 workgroup_y, 1 workgroup_z, 0 lds_size, 1 dispatch_id;"#;

#[test]
fn a_kernel_is_linked_to_its_call_and_its_range_and_an_unknown_schema_is_named() {
    let dir = TestDir::with(&[]);
    let create = |sql: &str| {
        std::fs::write(dir.path("in.sql"), sql).unwrap();
        dir.run("rm -f in.db && sqlite3 in.db < in.sql && gzip -kf in.db");
    };
    for (sql, file) in [(NSYS, "in.db"), (ROCPD, "in.db.gz")] {
        create(sql);
        dir.run(&format!("taut import {file} -fo r.rec"));
        let report = dir.report("");
        assert_eq!((report.count("scale(int)"), report.of("spans", "solve", "gpu_seconds")), (1, 4e-6));
        assert_eq!(
            dir.query("select pid, tid from spans where name glob '*LaunchKernel'"),
            json!([[70, 71]])
        );
    }
    for (sql, message) in [
        (ROCPD.replace("'3'", "'4.0'"), "version `4.0` of rocpd"),
        (NSYS.replace("gridX", "blocks"), "no such column: gridX"),
        ("CREATE TABLE other (a);".into(), "neither an export of Nsight Systems nor"),
    ] {
        create(&sql);
        assert!(dir.refusal("taut import in.db -o other.rec").contains(message), "{message}");
    }
}

#[test]
fn a_wait_for_one_stream_is_not_for_the_other_whichever_type_nsight_gives_it() {
    let dir = TestDir::with(&[]);
    for kind in [2, 3] {
        let sql = format!(
            "{NSYS}
            INSERT INTO StringIds VALUES (4, 'cudaStreamSynchronize_v3020'), (5, 'beside()'), (6, 'cudaFree_v3020');
            INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME SELECT start, end, globalTid, name, call
                FROM (SELECT globalTid FROM NVTX_EVENTS), (SELECT 3100 start, 3200 end, 1 name, 6 call
                    UNION SELECT 4000, 9100, 4, 7 UNION SELECT 9200, 11000, 6, 8);
            INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL SELECT 5000, 9050, globalPid, 0, 8, 6, 5, 1, 1, 1, 1, 1, 1, 1, 0, 0
                FROM CUPTI_ACTIVITY_KIND_KERNEL;
            CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION AS SELECT {kind} syncType, 4294967295 eventId,
                (1 << 48) + (70 << 24) globalPid, 0 deviceId, 7 streamId, 7 correlationId;"
        );
        std::fs::write(dir.path("in.sql"), sql).unwrap();
        dir.run("rm -f in.db && sqlite3 in.db < in.sql && taut import in.db -fo r.rec");
        let answer: serde_json::Value =
            dir.run("taut whatif r.rec --json --speedup 'scale(int)=25'").parse().unwrap();
        assert_eq!(answer["gain"].as_f64().map(f64::round), Some(10.0), "type {kind}");
    }
}
