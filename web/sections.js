// The parts of the page that show a summary. Each is left out if the recording has nothing for it.

import { gainCharts, matrixChart, memoryChart, rankChart } from "./charts.js";
import { html, note, section, sentence } from "./dom.js";
import { flameSection } from "./flame.js";
import { bytes, count, percent, quantity, seconds } from "./format.js";
import { table } from "./table.js";

/** @import { Matrix, MemoryChart } from "./charts.js" */
/** @import { Flame } from "./flame.js" */
/** @import { Column, Row } from "./table.js" */
/** @typedef {{findings: string[], advice: string[], path: import("./paint.js").Path, notes: string[], flames: Flame[], matrix: Matrix | null, memory_charts: (MemoryChart | null)[], omitted: Record<string, number>, summary: Row}} Content */

const DRAWN_CURVES = 12;

/** @param {Content} content */
export function findingsSection({ findings, notes, summary }) {
  /** @param {string} key */
  const overGpus = (key) =>
    summary.gpus.reduce((/** @type {number} */ sum, /** @type {Row} */ gpu) => sum + gpu[key], 0);
  const figures = [
    ["wall time", seconds(summary.wall_seconds)],
    ["CPU time", summary.cpu_seconds > 0 && seconds(summary.cpu_seconds)],
    ["cores busy", summary.cpu_seconds > 0 && (summary.cpu_seconds / summary.wall_seconds).toFixed(1)],
    ["GPU busy", summary.gpus.length > 0 && seconds(overGpus("busy_seconds"))],
    ["kernels", summary.gpus.length > 0 && count(overGpus("kernels"))],
    ["peak memory", summary.memory.resident_peak_bytes && bytes(summary.memory.resident_peak_bytes)],
    ["peak GPU memory", summary.memory.gpu && bytes(summary.memory.gpu.peak_bytes)],
    ["ranks", summary.job && count(summary.job.ranks.length)],
    [
      "exit status",
      !summary.imported &&
        (summary.exit_signal ? `signal ${summary.exit_signal}` : `${summary.exit_status ?? "not recorded"}`),
    ],
  ].filter(([, figure]) => figure);
  return section(
    "Findings",
    [html("code", { class: "faint" }, [summary.command.slice(0, 200)])],
    [
      !summary.complete && html("p", { class: "alarm" }, ["This recording is incomplete."]),
      html(
        "div",
        { class: "figures" },
        figures.map(([name, figure]) =>
          html("div", {}, [html("b", {}, [figure]), html("span", { class: "faint" }, [name])]),
        ),
      ),
      html(
        "ul",
        { class: "findings" },
        findings.map((finding) => html("li", {}, sentence(finding))),
      ),
      html(
        "div",
        {},
        notes.map((text) => html("p", { class: /^(warning|lost):/.test(text) ? "alarm" : "faint" }, sentence(text))),
      ),
    ],
  );
}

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
  ["Line", (row) => row.line && sourceLine(row), "name"],
  ["Function", "function", "name"],
];
/** @param {Row} row */
const siteOf = (row) => row.site?.place ?? "[other memory]";

/** @param {Content} content */
export function summarySections({ advice, flames, matrix, memory_charts: charts, omitted, summary }) {
  /** @param {string} title @param {string} path @param {Column[]} columns @param {(row: Row) => boolean} isShown */
  const list = (title, path, columns, isShown = () => true) =>
    table(
      title,
      (path.split(".").reduce((outer, key) => outer?.[key], summary) ?? []).filter(isShown),
      columns,
      omitted[path],
    );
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
    group("Causal curves", [
      summary.causal.length > 0 && gainCharts(summary.causal.slice(0, DRAWN_CURVES)),
      summary.causal.length > 0 && note("Shading is the 95% interval."),
    ]),
    group("Critical path", [
      advice.length > 0 &&
        gainCharts(
          advice.map((finding, place) => ({ finding, curve: summary.critical_path.opportunities[place].curve })),
        ),
      advice.length > 0 &&
        note(
          "Predicted by a replay, which knows nothing of contention for cores, memory or the GPU. taut whatif tries others.",
        ),
      list(
        "Functions on the path",
        "critical_path.functions",
        [
          ["Own, on the path", "own_path_seconds", seconds],
          ["With callees", "path_seconds", seconds],
          ["Total with callees", "total_seconds", seconds],
          ["GPU idle", "gpu_idle_seconds", seconds],
          ["Function", "name", "name"],
          ["Module", "module", "text"],
        ],
        (row) => row.own_path_seconds > 0,
      ),
      list("Spans and kernels on the path", "critical_path.spans", [
        ["On the path", "path_seconds", seconds],
        ["Total", "total_seconds", seconds],
        ["Launched, on the path", "launched_path_seconds", seconds],
        ["Category", "category", "text"],
        ["Name", "name", "name"],
      ]),
    ]),
    flameSection(flames),
    group("Functions", [
      list("By CPU time", "functions", [
        ["Self CPU", "self_seconds", seconds],
        ["Total", "total_seconds", seconds],
        ["Blocked", "off_cpu_seconds", seconds],
        ["GPU", "gpu_seconds", seconds],
        imbalance,
        ["Function", "name", "name"],
        ["Module", "module", "text"],
      ]),
      list(
        "Hot source lines",
        "lines",
        [
          ["Self CPU", "self_seconds", seconds],
          ["Line", sourceLine, "name"],
          ["Function", "function", "name"],
        ],
        (row) => row.self_seconds > 0,
      ),
      list("Where threads wait", "waits", [
        ["Blocked", "seconds", seconds],
        ["In", "call", "name"],
        ["Called by", (row) => row.caller?.name, "name"],
      ]),
    ]),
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
          ["Name", "name", "name"],
        ],
        (row) => !isOnGpu(row),
      ),
      list("Marks and progress points", "marks", [
        ["Count", "count", count],
        ["Category", "category", "text"],
        ["Name", "name", "name"],
      ]),
      list("Locks", "locks", [
        ["Waited", "seconds", seconds],
        ["Count", "count", count],
        ["Thread", (row) => row.waiter.name, "text"],
        ["For thread", (row) => row.holder?.name, "text"],
        ["In", "call", "name"],
      ]),
    ]),
    group("GPU", [
      list(
        "Kernels and copies",
        "spans",
        [["Total", "total_seconds", seconds], ...spanColumns, ["Name", "name", "name"]],
        isOnGpu,
      ),
      list("By the Python line that launched them", "gpu_lines", [
        ["GPU time", "gpu_seconds", seconds],
        ["By sampling", "sampled_seconds", seconds],
        ["Line", sourceLine, "name"],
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
        ["Kernel", "kernel", "name"],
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
