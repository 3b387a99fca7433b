// The headline figures and the findings. A finding opens to show its evidence, curve, lines and a typical step.

import { gainCharts } from "./charts.js";
import { button, html, note, section, sentence } from "./dom.js";
import { bytes, count, seconds } from "./format.js";
import { sourceListing } from "./source.js";
import { choose, chosen, goToMatch, intervalText } from "./state.js";
import { whatIfForm } from "./whatif.js";

/** @import { Content } from "./sections.js" */
/** @import { Row } from "./table.js" */
/** @typedef {{title: string, waits: string[], evidence: string, remedy: string, curve: Row[]}} WordedFinding */
/** @typedef {{findings: WordedFinding[], remarks: string[], waiting_threads: string, ranks: string}} Headline */

const LINES_AROUND_FINDING = 4;

/** @param {Row} summary */
function figuresOf(summary) {
  /** @param {string} key */
  const overGpus = (key) =>
    summary.gpus.reduce((/** @type {number} */ sum, /** @type {Row} */ gpu) => sum + gpu[key], 0);
  const ending = summary.exit_signal ? `signal ${summary.exit_signal}` : `${summary.exit_status ?? "not recorded"}`;
  const figures = [
    ["wall time", summary.wall_seconds > 0 && seconds(summary.wall_seconds)],
    ["recorded", summary.recorded_stretches.length > 0 && seconds(summary.recorded_seconds)],
    ["CPU time", summary.cpu_seconds > 0 && seconds(summary.cpu_seconds)],
    ["cores busy", summary.cpu_seconds > 0 && (summary.cpu_seconds / summary.recorded_seconds).toFixed(1)],
    ["GPU busy", summary.gpus.length > 0 && seconds(overGpus("busy_seconds"))],
    ["kernels", summary.gpus.length > 0 && count(overGpus("kernels"))],
    ["peak memory", summary.memory.resident_peak_bytes && bytes(summary.memory.resident_peak_bytes)],
    ["peak GPU memory", summary.memory.gpu && bytes(summary.memory.gpu.peak_bytes)],
    ["ranks", summary.job && count(summary.job.ranks.length)],
    ["exit status", !summary.imported && summary.wall_seconds > 0 && ending],
  ].filter(([, figure]) => figure);
  const tile = (/** @type {string[]} */ [name, figure]) =>
    html("div", {}, [html("b", {}, [figure]), html("span", { class: "faint" }, [name])]);
  return html("div", { class: "figures" }, figures.map(tile));
}

/** The names on the critical path. @param {Row} summary @returns {string[]} */
export function whatIfTargets({ critical_path: path }) {
  const rows = path ? [...path.opportunities, ...path.spans.slice(0, 30), ...path.functions.slice(0, 30)] : [];
  return [...new Set(rows.map((row) => row.name))];
}

/** @param {Content} content @param {number} place */
async function findingBody({ headline, summary, steps, line_times: times }, place) {
  const [{ waits, evidence, curve }, finding] = [headline.findings[place], summary.findings[place]];
  const typical = finding.kind === "start_up" ? null : steps?.typical;
  const [from, to] = [summary.steps?.from_seconds, summary.steps?.to_seconds].map((time) => Math.round(time * 1e9));
  const named = finding.title.split("`")[1];
  const slowest = steps?.bars.find((step) => step.number === summary.steps.slow?.slowest[0]);
  /** @param {string} label @param {import("./steps.js").Step} step */
  const stepButton = (label, step) =>
    button(label, () => {
      choose({ zoom: intervalText(step) });
      document.getElementById("timeline")?.scrollIntoView();
    });
  const [target, chart] = [named ?? finding.function ?? "", html("div")];
  const scope = finding.gain_of === "steps" ? "a step" : "the run";
  return html("div", { class: "opened" }, [
    html("div", {}, [
      ...[...waits, evidence].map((text) => html("p", {}, sentence(text))),
      html("div", { class: "bar" }, [
        typical && stepButton("Show a typical step", typical),
        typical && slowest && stepButton("Show the slowest step", slowest),
        named && button("Find it on the timeline", () => goToMatch(named)),
      ]),
      finding.line && (await sourceListing(finding.file, finding.line, times, LINES_AROUND_FINDING)),
      finding.gain_of &&
        whatIfForm(
          target,
          whatIfTargets(summary),
          finding.gain_of === "steps" ? { from, to } : null,
          target && curve.length === 0 ? chart : undefined,
        ),
    ]),
    curve.length > 0
      ? gainCharts([{ finding: "", curve, axis: `gain in ${scope}, by how much of the remedy` }])
      : chart,
  ]);
}

/** @param {Content} content @param {number} place @param {string} id Its value in the address. */
function findingItem(content, place, id) {
  const { title, remedy, waits } = content.headline.findings[place];
  const heading = html("summary", {}, [html("b", {}, sentence(title)), " ", ...sentence(remedy)]);
  const node = html("details", { "data-finding": id }, [heading]);
  let body;
  node.addEventListener("toggle", async () => node.append(await (body ??= findingBody(content, place))));
  heading.addEventListener("click", (event) => {
    event.preventDefault();
    choose({ finding: node.open ? "0" : id });
  });
  // Who waits for whom is all that there is to say of a hang.
  node.dataset.opens = waits.length > 0 ? "at once" : "";
  return node;
}

export function openChosenFinding() {
  for (const node of document.querySelectorAll("details"))
    if (node.dataset.finding)
      node.open = chosen("finding") ? chosen("finding") === node.dataset.finding : !!node.dataset.opens;
}

/** @param {Content} content @param {string} title @param {string[]} alarms */
export function findingsSection(content, title, alarms, prefix = "") {
  const { headline, notes, summary } = content;
  const remark = (/** @type {string} */ text) =>
    html("p", text.startsWith("Caution") ? { class: "alarm" } : {}, sentence(text));
  const footnote = (/** @type {string} */ text) =>
    html("p", { class: /^(warning|lost):/.test(text) ? "alarm" : "faint" }, sentence(text));
  return section(
    title,
    [html("code", { class: "faint" }, [summary.command.slice(0, 200)])],
    [
      ...alarms.map((text) => html("p", { class: "alarm" }, [text])),
      figuresOf(summary),
      content.lacks_findings && note("This is a long recording. Its findings are being worked out."),
      html("div", { class: "findings" }, [
        ...headline.findings.map((_, place) => findingItem(content, place, `${prefix}${place + 1}`)),
        ...headline.remarks.map(remark),
      ]),
      html("div", {}, notes.map(footnote)),
    ],
  );
}
