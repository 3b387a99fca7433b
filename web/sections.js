// The parts of the page that show a summary. Each is left out if the recording has nothing for it.

import { gainCharts, matrixChart, memoryChart, rankChart } from "./charts.js";
import { html, note, section } from "./dom.js";
import { whatIfTargets } from "./findings.js";
import { flameSection } from "./flame.js";
import { bytes, count, percent, quantity, seconds } from "./format.js";
import { table } from "./table.js";
import { whatIfForm } from "./whatif.js";

/** @import { Matrix, MemoryChart } from "./charts.js" */
/** @import { Headline } from "./findings.js" */
/** @import { Flame } from "./flame_tree.js" */
/** @import { Path } from "./layout.js" */
/** @import { LineTimes } from "./source.js" */
/** @import { Interval } from "./state.js" */
/** @import { StepStrip } from "./steps.js" */
/** @import { Column, Row } from "./table.js" */
/** @typedef {{headline: Headline, lacks_findings: boolean, steps: StepStrip | null, advice: string[], path: Path, notes: string[], flames: Flame[], before: [string, Flame[]] | null, line_times: LineTimes, layers: Row[], matrix: Matrix | null, memory_charts: (MemoryChart | null)[], omitted: Record<string, number>, summary: Row}} Content */

/** @type {Column[]} */
const TRAFFIC = [
  ["Migrated", "migrated_bytes", bytes],
  ["Migrations", "migrations", count],
  ["Time", "migration_seconds", seconds],
  ["Bandwidth", "bytes_per_second", (rate) => `${bytes(rate)}/s`],
  ["Faults", "faults", count],
  ["Host faults", "host_faults", count],
];

/** @param {Row} row */
const sourceLine = (row) => `${row.file}:${row.line}`;
/** @type {Column[]} */
const MEMORY_LINES = [
  ["At the peak", "peak_bytes", bytes],
  ["At the end", "end_bytes", bytes],
  ["Allocated", "allocated_bytes", bytes],
  ["Line", (row) => (row.line ? sourceLine(row) : null), "line"],
  ["Function", "function", "name"],
];
/** @param {Row} row */
const siteOf = (row) => row.site?.place ?? "[other memory]";

/** @type {Column[]} */
const LAYER_TIMES = [
  ["Host", "host_seconds", seconds],
  ["GPU", "gpu_seconds", seconds],
  ["Backward, host", "backward_host_seconds", seconds],
  ["Backward, GPU", "backward_gpu_seconds", seconds],
  ["Count", "count", count],
];

/** @param {Row} summary @param {Row} event */
function cpuEventTable({ functions }, { name, count: total }) {
  const title = `${name}: ${total === null ? "unavailable" : `${count(total)} in the whole run`}`;
  const rows = functions.flatMap((/** @type {Row} */ row) =>
    row.events?.[name] ? { ...row, ...row.events[name] } : [],
  );
  /** @type {Column[]} */
  const columns = [
    ["Self", "self", count],
    ["Total", "total", count],
    ["Function", "name", "name"],
    ["Module", "module", "text"],
  ];
  return table(title, rows, columns) ?? html("h3", {}, [title]);
}

/** @param {Content} content @param {Interval | null} range */
export function summarySections(content, range) {
  const { headline, advice, flames, before, layers, matrix, memory_charts: charts, omitted, summary } = content;
  const [printed, targets] = [
    (/** @type {string} */ text) => text !== "" && html("pre", {}, [text]),
    whatIfTargets(summary),
  ];
  /** @param {string} title @param {string} path @param {Column[]} columns @param {(row: Row) => boolean} isShown */
  const list = (title, path, columns, isShown = () => true) =>
    table(title, (path.split(".").reduce((outer, key) => outer?.[key], summary) ?? []).filter(isShown), columns, {
      omitted: omitted[path],
    });
  /** @param {string} title @param {(Element | null | false)[]} parts */
  const group = (title, parts) => (parts.some(Boolean) ? section(title, [], parts) : null);
  /** @param {Row} row */
  const isOnGpu = (row) => ["gpu_kernel", "gpu_copy"].includes(row.category);
  /** @type {Column} */
  const imbalance = ["Imbalance", (row) => row.ranks && 100 * row.ranks.imbalance, percent];
  /** @type {Column[]} */
  const spanColumns = [
    ["Count", "count", count],
    ["Mean", "mean_seconds", seconds],
    ["Longest", "max_seconds", seconds],
    ["Bytes", "bytes", bytes],
    imbalance,
  ];
  const counters = summary.gpu_counters.flatMap((/** @type {Row} */ kernel) =>
    kernel.counters.map((/** @type {Row} */ own) => ({ ...own, kernel: kernel.kernel })),
  );

  return [
    group("Waiting threads", [printed(headline.waiting_threads)]),
    group("Causal curves", [
      summary.causal.length > 0 && gainCharts(summary.causal),
      summary.causal.length > 0 && note("Shading is the 95% interval."),
    ]),
    group("Critical path", [
      advice.length > 0 &&
        gainCharts(
          advice.map((finding, place) => ({ finding, curve: summary.critical_path.opportunities[place].curve })),
        ),
      advice.length > 0 &&
        note("Predicted by a replay, which knows nothing of contention for cores, memory or the GPU."),
      targets.length > 0 && whatIfForm(targets[0], targets, range),
      list(
        "Functions on the path",
        "critical_path.functions",
        [
          ["Own, on the path", "own_path_seconds", seconds],
          ["With callees", "path_seconds", seconds],
          ["Total with callees", "total_seconds", seconds],
          ["GPU idle", "gpu_idle_seconds", seconds],
          ["Function", "name", "event"],
          ["Module", "module", "text"],
        ],
        (row) => row.own_path_seconds > 0,
      ),
      list("Spans and kernels on the path", "critical_path.spans", [
        ["On the path", "path_seconds", seconds],
        ["Total", "total_seconds", seconds],
        ["Launched, on the path", "launched_path_seconds", seconds],
        ["Category", "category", "text"],
        ["Name", "name", "event"],
      ]),
    ]),
    flameSection(flames, before),
    group("Model", [
      table(
        "Layers, with repeated blocks folded",
        layers.map(({ sums, depth, copies }) => ({ ...sums, name: "\u2003".repeat(depth) + sums.name, copies })),
        [
          ...LAYER_TIMES,
          ["Type", (row) => (row.copies > 1 ? `${row.copies} × ${row.type}` : row.type), "text"],
          ["Layer", "name", "name"],
        ],
        { keepsOrder: true },
      ),
      list("Each layer", "layers", [...LAYER_TIMES, ["Type", "type", "text"], ["Layer", "name", "event"]]),
      list("Operators", "operators", [
        ...(summary.gpus.length > 0 ? /** @type {Column[]} */ ([["Self GPU", "self_gpu_seconds", seconds]]) : []),
        ["Self host", "self_host_seconds", seconds],
        ["Total GPU", "gpu_seconds", seconds],
        ["Total host", "host_seconds", seconds],
        ["Count", "count", count],
        ["Operator", "name", "event"],
      ]),
    ]),
    group(
      "CPU events",
      summary.cpu_events.map((/** @type {Row} */ event) => cpuEventTable(summary, event)),
    ),
    group(
      "Functions",
      summary.summary_only
        ? []
        : [
            list("By CPU time", "functions", [
              ["Self CPU", "self_seconds", seconds],
              ["Total", "total_seconds", seconds],
              ["Blocked", "off_cpu_seconds", seconds],
              ["GPU", "gpu_seconds", seconds],
              imbalance,
              ["Function", "name", "event"],
              ["Module", "module", "text"],
            ]),
            list(
              "Hot source lines",
              "lines",
              [
                ["Self CPU", "self_seconds", seconds],
                ["Line", sourceLine, "line"],
                ["Function", "function", "name"],
              ],
              (row) => row.self_seconds > 0,
            ),
            list("Where threads wait", "waits", [
              ["Blocked", "seconds", seconds],
              ["In", "call", "event"],
              ["Called by", (row) => row.caller?.name, "name"],
            ]),
          ],
    ),
    group("Memory", [
      charts[0] && memoryChart(charts[0], "The heap over time"),
      list("The heap, by line", "memory.host.lines", MEMORY_LINES),
      charts[1] && memoryChart(charts[1], "GPU memory over time"),
      list("GPU memory, by line", "memory.gpu.lines", MEMORY_LINES),
      list("GPU memory, by layer", "memory.gpu.layers", [...MEMORY_LINES.slice(0, 3), ["Layer", "name", "name"]]),
    ]),
    group("Spans", [
      list(
        "Regions and calls",
        "spans",
        [
          ["Total", "total_seconds", seconds],
          ["Self", "self_seconds", seconds],
          ["GPU", "gpu_seconds", seconds],
          ["Waiting", "waiting_seconds", seconds],
          ...spanColumns,
          ["Category", "category", "text"],
          ["Name", "name", "event"],
        ],
        (row) => !isOnGpu(row) && !["operator", "layer"].includes(row.category),
      ),
      list("Marks and progress points", "marks", [
        ["Count", "count", count],
        ["Category", "category", "text"],
        ["Name", "name", "event"],
      ]),
      list("Locks", "locks", [
        ["Waited", "seconds", seconds],
        ["Count", "count", count],
        ["Thread", (row) => row.waiter.name, "text"],
        ["For thread", (row) => row.holder?.name, "text"],
        ["In", "call", "event"],
      ]),
    ]),
    group("GPU", [
      list(
        "Kernels and copies",
        "spans",
        [["Total", "total_seconds", seconds], ...spanColumns, ["Name", "name", "event"]],
        isOnGpu,
      ),
      list("By the Python line that launched them", "gpu_lines", [
        ["GPU time", "gpu_seconds", seconds],
        ["By sampling", "sampled_seconds", seconds],
        ["Line", sourceLine, "line"],
        ["Function", "function", "name"],
      ]),
      list("What bounds each kernel", "gpu_counters", [
        ["Counted", "launches", count],
        ["Bound by", "bound", "text"],
        ["Memory", "memory_percent", percent],
        ["Compute", "compute_percent", percent],
        ["Bandwidth", "bytes_per_second", (rate) => `${bytes(rate)}/s`],
        ["Occupancy", "occupancy_percent", percent],
        ["L1 hits", "l1_hit_percent", percent],
        ["L2 hits", "l2_hit_percent", percent],
        ["Kernel", "kernel", "event"],
      ]),
      table("Hardware counters", counters, [
        ["Launches", "launches", count],
        ["Mean", (row) => quantity(row.mean, row.unit), "text"],
        ["Counter", "name", "name"],
        ["Kernel", "kernel", "name"],
      ]),
    ]),
    group("Unified memory", [
      list("By cause", "unified_memory.causes", [
        ...TRAFFIC,
        ["Direction", "direction", "text"],
        ["Cause", "cause", "name"],
      ]),
      list("By allocation", "unified_memory.allocations", [
        ...TRAFFIC,
        ["Allocated", "bytes", bytes],
        ["Allocated in", siteOf, "name"],
      ]),
      list("By the kernel that ran", "unified_memory.kernels", [
        ...TRAFFIC,
        ["Kernel", (row) => row.kernel ?? "[none]", "name"],
      ]),
      list("Ranges that bounce", "unified_memory.bouncing", [
        ["Migrated", "migrated_bytes", bytes],
        ["Round trips", "round_trips", count],
        ["Size", "bytes", bytes],
        ["Offset", "offset", count],
        ["Allocated in", siteOf, "name"],
      ]),
      list("The host's page faults", "unified_memory.host_fault_sites", [
        ["Faults", "host_faults", count],
        ["In", siteOf, "name"],
      ]),
    ]),
    group("Ranks", [
      printed(headline.ranks),
      summary.job && html("div", { class: "charts" }, [rankChart(summary.job.ranks), matrix && matrixChart(matrix)]),
      list("Each rank", "job.ranks", [
        ["Rank", "rank", String],
        ["Wall", "wall_seconds", seconds],
        ["Outside MPI", "computing_seconds", seconds],
        ["Waiting", "waiting_seconds", seconds],
        ["Transfer", "transfer_seconds", seconds],
        ["Waited for", "caused_waiting_seconds", seconds],
        ["Came last", "last_arrivals", count],
        ["Host", "host", "name"],
      ]),
    ]),
    group("Threads", [
      !summary.imported &&
        list("By CPU time", "threads", [
          ["CPU", "cpu_seconds", seconds],
          ["Blocked", "blocked_seconds", seconds],
          ["Waiting for a CPU", "runnable_seconds", seconds],
          ["Rank", "rank", String],
          ["Process", "pid", String],
          ["Thread", "tid", String],
          ["Name", "name", "name"],
        ]),
    ]),
  ].filter((part) => part !== null);
}
