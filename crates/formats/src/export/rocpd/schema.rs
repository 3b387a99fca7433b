//! Version 3 of rocpd's tables, and the views that AMD's viewer and users' queries read.

use std::fmt::Write;

/// Each table's columns between `id, guid` and `extdata`. A column is an integer, or after `:` of that type.
const TABLES: [(&str, &str); 19] = [
    ("string", "string:TEXT"),
    (
        "info_node",
        "hash machine_id:TEXT system_name:TEXT hostname:TEXT release:TEXT version:TEXT hardware_name:TEXT domain_name:TEXT",
    ),
    ("info_process", "nid ppid pid init fini start end command:TEXT environment:JSONB"),
    ("info_thread", "nid ppid pid tid name:TEXT start end"),
    (
        "info_agent",
        "nid pid type:TEXT absolute_index logical_index type_index uuid name:TEXT model_name:TEXT vendor_name:TEXT product_name:TEXT user_name:TEXT",
    ),
    ("info_queue", "nid pid name:TEXT"),
    ("info_stream", "nid pid name:TEXT"),
    (
        "info_pmc",
        "nid pid agent_id target_arch:TEXT event_code instance_id name:TEXT symbol:TEXT description:TEXT long_description:TEXT \
                  component:TEXT units:TEXT value_type:TEXT block:TEXT expression:TEXT is_constant is_derived",
    ),
    ("info_code_object", "nid pid agent_id uri:TEXT load_base load_size load_delta storage_type:TEXT"),
    (
        "info_kernel_symbol",
        "nid pid code_object_id kernel_name:TEXT display_name:TEXT kernel_object kernarg_segment_size \
                            kernarg_segment_alignment group_segment_size private_segment_size sgpr_count arch_vgpr_count accum_vgpr_count",
    ),
    ("track", "nid pid tid name_id"),
    ("event", "category_id stack_id parent_stack_id correlation_id call_stack:JSONB line_info:JSONB"),
    ("arg", "event_id position type:TEXT name:TEXT value:TEXT"),
    ("pmc_event", "event_id pmc_id value:REAL"),
    ("region", "nid pid tid start end name_id event_id"),
    ("sample", "track_id timestamp event_id"),
    (
        "kernel_dispatch",
        "nid pid tid agent_id kernel_id dispatch_id queue_id stream_id start end private_segment_size group_segment_size \
                         workgroup_size_x workgroup_size_y workgroup_size_z grid_size_x grid_size_y grid_size_z region_name_id event_id",
    ),
    (
        "memory_copy",
        "nid pid tid start end name_id dst_agent_id dst_address src_agent_id src_address size queue_id stream_id region_name_id event_id",
    ),
    (
        "memory_allocate",
        "nid pid tid agent_id type:TEXT level:TEXT start end address size queue_id stream_id event_id",
    ),
];

/// Readers take a null as an error, so what Taut does not know is 0 or empty. A reference to nothing stays null.
fn declare(column: &str) -> String {
    let (name, kind) = column.split_once(':').unwrap_or((column, "INTEGER"));
    let default = match kind {
        "TEXT" => "''",
        "JSONB" => "'{}'",
        _ if ["agent_id", "queue_id", "stream_id", "tid"].contains(&name) => "NULL",
        _ => "0",
    };
    format!(", \"{name}\" {kind} DEFAULT {default}")
}

/// The tables' names end in the GUID, and a view of each has the plain name.
pub fn create(guid: &str) -> String {
    let mut sql = format!(
        "CREATE TABLE rocpd_metadata_{guid} (id INTEGER PRIMARY KEY, tag TEXT, value TEXT);
         INSERT INTO rocpd_metadata_{guid} (tag, value) VALUES ('schema_version', '3'), ('uuid', '_{guid}'), ('guid', '{guid}');"
    );
    for (name, columns) in TABLES {
        let extra = (!["string", "info_node"].contains(&name)).then_some("extdata:JSONB");
        let columns = String::from_iter(columns.split_whitespace().chain(extra).map(declare));
        let _ = writeln!(
            sql,
            "CREATE TABLE rocpd_{name}_{guid} (id INTEGER PRIMARY KEY, guid TEXT DEFAULT '{guid}'{columns});"
        );
    }
    for name in TABLES.map(|(name, _)| name).into_iter().chain(["metadata"]) {
        let _ = writeln!(sql, "CREATE VIEW rocpd_{name} AS SELECT * FROM rocpd_{name}_{guid};");
    }
    views().iter().for_each(|(name, select)| _ = writeln!(sql, "CREATE VIEW {name} AS SELECT {select};"));
    sql
}

fn views() -> [(&'static str, String); 11] {
    let text = |id: &str| format!("(SELECT string FROM rocpd_string WHERE id = {id})");
    let [category, name, region] = ["event.category_id", "own.name_id", "own.region_name_id"].map(text);
    let agent = |table: &str, prefix: &str| {
        format!(
            "{table}.absolute_index {prefix}agent_abs_index, {table}.logical_index {prefix}agent_log_index,
             {table}.type_index {prefix}agent_type_index, {table}.type {prefix}agent_type"
        )
    };
    let [of_agent, of_target, of_source] =
        [agent("agent", ""), agent("target", "dst_"), agent("source", "src_")];
    let axes = |size: &str, shown: &str| {
        ["x", "y", "z"].map(|axis| format!("own.{size}_size_{axis} {shown}_{axis}")).join(", ")
    };
    let host = "node.id nid, machine_id, system_name, hostname, release system_release, version system_version, process.guid, process.ppid, process.pid";
    let owner = "own.nid, process.pid, thread.tid";
    let times = "own.start, own.end, own.end - own.start duration";
    let links = "event.stack_id, event.parent_stack_id, event.correlation_id corr_id";
    let details = "event.extdata, event.call_stack, event.line_info";
    let of_owner = "JOIN rocpd_info_process process ON process.id = own.pid JOIN rocpd_info_thread thread ON thread.id = own.tid";
    let joins = format!("JOIN rocpd_event event ON event.id = own.event_id {of_owner}");
    let with_queues = "LEFT JOIN rocpd_info_queue queue ON queue.id = own.queue_id LEFT JOIN rocpd_info_stream stream ON stream.id = own.stream_id";
    let with_agent = "JOIN rocpd_info_agent agent ON agent.id = own.agent_id";
    let with_symbol = "JOIN rocpd_info_kernel_symbol symbol ON symbol.id = own.kernel_id";
    let registers = "symbol.arch_vgpr_count vgpr_count, symbol.accum_vgpr_count, symbol.sgpr_count";
    [
        ("processes", format!("{host}, init, start, end, fini, command FROM rocpd_info_process process JOIN rocpd_info_node node ON node.id = process.nid")),
        ("threads", format!(
            "{host}, own.tid, own.start, own.end, own.name FROM rocpd_info_thread own
             JOIN rocpd_info_process process ON process.id = own.pid JOIN rocpd_info_node node ON node.id = own.nid"
        )),
        ("regions", format!("own.id, own.guid, {category} category, {name} name, {owner}, {times}, own.event_id, {links}, {details} FROM rocpd_region own {joins}")),
        ("region_args", "own.id, own.guid, own.nid, process.pid, arg.type, arg.name, arg.value FROM rocpd_region own
             JOIN rocpd_arg arg USING (event_id) JOIN rocpd_info_process process ON process.id = own.pid".into()),
        ("samples", format!(
            "sample.id, sample.guid, {category} category, {name} name, {owner}, timestamp, sample.event_id, {links}, {details}
             FROM rocpd_sample sample JOIN rocpd_track own ON own.id = sample.track_id JOIN rocpd_event event ON event.id = sample.event_id {of_owner}"
        )),
        ("regions_and_samples", "* FROM regions UNION ALL SELECT id, guid, category, name, nid, pid, tid, timestamp, timestamp, 0, event_id,
             stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info FROM samples".into()),
        ("kernels", format!(
            "own.id, own.guid, thread.tid, {category} category, {region} region, display_name name, own.nid, process.pid, {of_agent},
             code_object_id, kernel_id, dispatch_id, stream_id, queue_id, queue.name queue, stream.name stream, {times}, {}, {},
             own.group_segment_size lds_size, own.private_segment_size scratch_size, {registers},
             symbol.group_segment_size static_lds_size, symbol.private_segment_size static_scratch_size, {links}
             FROM rocpd_kernel_dispatch own {joins} {with_agent} {with_symbol} {with_queues}",
            axes("grid", "grid"), axes("workgroup", "workgroup")
        )),
        ("memory_copies", format!(
            "own.id, own.guid, {category} category, {owner}, {times}, {name} name, {region} region_name, stream_id, queue_id,
             stream.name stream_name, queue.name queue_name, size, target.name dst_device, {of_target}, dst_address,
             source.name src_device, {of_source}, src_address, {links} FROM rocpd_memory_copy own {joins} {with_queues}
             JOIN rocpd_info_agent target ON target.id = dst_agent_id JOIN rocpd_info_agent source ON source.id = src_agent_id"
        )),
        ("memory_allocations", format!(
            "own.id, own.guid, {category} category, {owner}, {times}, own.type, level, agent.name agent_name, {of_agent}, address, size,
             queue_id, queue.name queue_name, stream_id, stream.name stream_name, {links} FROM rocpd_memory_allocate own {joins} {with_agent} {with_queues}"
        )),
        ("counters_collection", format!(
            "min(reading.id) id, own.guid, dispatch_id, kernel_id, own.event_id, event.correlation_id, event.stack_id, event.parent_stack_id,
             process.pid, thread.tid, own.agent_id, {of_agent}, queue_id, {}, grid_size_x * grid_size_y * grid_size_z grid_size,
             display_name kernel_name, {region} kernel_region, {}, workgroup_size_x * workgroup_size_y * workgroup_size_z workgroup_size,
             own.group_segment_size lds_block_size, own.private_segment_size scratch_size, {registers}, counter.name counter_name,
             counter.symbol counter_symbol, component, description, block, expression, value_type, counter.id counter_id,
             sum(reading.value) value, own.start, own.end, is_constant, is_derived, own.end - own.start duration, {category} category,
             own.nid, event.extdata, code_object_id FROM rocpd_kernel_dispatch own {joins} {with_agent} {with_symbol}
             JOIN rocpd_pmc_event reading ON reading.event_id = own.event_id JOIN rocpd_info_pmc counter ON counter.id = reading.pmc_id
             GROUP BY own.id, counter.id",
            axes("grid", "grid_size"), axes("workgroup", "workgroup_size")
        )),
        ("top_kernels", "name, count(*) total_calls, sum(duration) / 1e3 total_duration, sum(duration) / count(*) / 1e3 average,
             1e2 * sum(duration) / sum(sum(duration)) OVER () percentage FROM kernels GROUP BY name ORDER BY total_duration DESC".into()),
    ]
}
