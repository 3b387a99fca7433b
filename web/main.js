// Puts the page together, and keeps its tables to the chosen range and threads.

import { ask, embedded, fileEvents, hasServer, serverEvents } from "./backend.js";
import { drawer, showLineTimes } from "./details.js";
import { button, failure, html, note, oneAtATime, section } from "./dom.js";
import { findingsSection, openChosenFinding } from "./findings.js";
import { moment, nanoseconds, seconds } from "./format.js";
import { summarySections } from "./sections.js";
import { choose, chosen, chosenInterval, watch } from "./state.js";
import { TimelinePanel } from "./timeline.js";

/** @import { Content } from "./sections.js" */
/** @import { Row } from "./table.js" */

/** The list of threads offers those with the most CPU time. */
const OFFERED_THREADS = 300;

const [sectionLinks, summaries] = [html("nav", { "aria-label": "Sections" }), html("div", { class: "sections" })];
const [headlineHolder, timelineHolder] = [
  html("div"),
  html("div", {}, [section("Timeline", [], [note("Reading the events…")])]),
];
const scopeList = html("select", { "aria-label": "Threads that are shown" });
let wholeRun = embedded.content;
/** @type {TimelinePanel | undefined} */
let timeline;

function offerScopes() {
  /** @type {Row[]} */
  const threads = wholeRun.summary.threads.slice(0, OFFERED_THREADS);
  const byProcess = Map.groupBy(threads, (thread) => (thread.rank === null ? `${thread.pid}` : `rank ${thread.rank}`));
  /** @param {string} value @param {string} text */
  const option = (value, text) => html("option", { value }, [text]);
  const options = [...byProcess]
    .sort(([, [a]], [, [b]]) => (a.rank ?? 1e9) - (b.rank ?? 1e9))
    .flatMap(([process, own]) => [
      option(`${process}/`, process.replace(/^\d+$/, `process $& (${own[0].name})`)),
      ...own.map(({ tid, name, cpu_seconds: cpu }) =>
        option(`${process}/${tid}`, `\u2003thread ${tid} ${name}, ${seconds(cpu)}`),
      ),
    ]);
  scopeList.replaceChildren(option("/", "All threads"), ...options);
  scopeList.hidden = !hasServer || threads.length < 2 || wholeRun.summary.summary_only;
}

function showHeadline() {
  const step = (embedded.to - embedded.from) / 100;
  const alarms = [
    wholeRun.summary.complete
      ? ""
      : `This recording is incomplete.${hasServer ? " If it is still being written, reload for newer data." : ""}`,
    embedded.part_of === null
      ? ""
      : `This is a part of the run: ${moment(embedded.from, step)} to ${moment(embedded.to, step)} of ${nanoseconds(embedded.part_of)}.`,
  ];
  headlineHolder.replaceChildren(findingsSection(wholeRun, "Findings", alarms.filter(Boolean)));
  openChosenFinding();
  timeline?.showFindings(wholeRun);
}

/** @param {Node[]} parts */
function showSections(parts) {
  summaries.replaceChildren(...parts);
  const link = (/** @type {Element} */ node) =>
    button(node.ariaLabel ?? "", () => node.scrollIntoView(), { class: "link" });
  sectionLinks.replaceChildren(...[...document.querySelectorAll("section")].map(link));
}

const followScope = oneAtATime(async () => {
  const [range, process, thread] = [chosenInterval("range"), chosen("process"), chosen("thread")];
  const parts = [
    range && `the chosen ${nanoseconds(range.to - range.from)}`,
    thread ? `thread ${thread}` : process.replace(/^\d/, "process $&"),
  ];
  const scope = hasServer ? parts.filter(Boolean).join(" of ") : "";
  scopeList.value = `${process}/${thread}`;
  try {
    /** @type {Content} */
    const content = scope ? await ask("content", { ...range, process, thread }) : wholeRun;
    if (followScope.isStale) return;
    const comparison = wholeRun.before ? " Only the whole run is compared with the earlier one." : "";
    const remark = scope ? [html("p", { class: "scope" }, [`What follows is of ${scope} only.${comparison}`])] : [];
    const hasFindings = scope && !process && !content.lacks_findings;
    const findings = hasFindings ? [findingsSection(content, "Findings in the range", [], "r")] : [];
    showSections([...remark, ...findings, ...summarySections(content, range)]);
    openChosenFinding();
    showLineTimes(content.line_times);
  } catch (error) {
    showSections([failure(/** @type {Error} */ (error), loadScope, `The tables of ${scope} are missing.`)]);
  }
  summaries.ariaBusy = "false";
});

function loadScope() {
  summaries.ariaBusy = "true";
  followScope();
}

async function loadFindings() {
  try {
    wholeRun = await ask("findings");
    showHeadline();
    loadScope();
  } catch (error) {
    headlineHolder.append(failure(/** @type {Error} */ (error), () => (showHeadline(), loadFindings())));
  }
}

async function loadTimeline() {
  const whole = { from: embedded.from, to: Math.max(embedded.to, embedded.from + 100) };
  const text = `A preview, with one part in ${embedded.preview_every} of the events. The rest is being read.`;
  const notice = html("p", { class: "alarm preview" }, [text]);
  for (const preview of embedded.preview_every > 1 ? [1, 0] : [0]) {
    const events = embedded.overview ? fileEvents(embedded.overview) : await serverEvents(preview);
    if (timeline) timeline.showEvents(events);
    else timelineHolder.replaceChildren((timeline = new TimelinePanel(events, whole)).node);
    timeline.showFindings(wholeRun);
    if (preview) timeline.frame.before(notice);
    else notice.remove();
  }
  if (wholeRun.lacks_findings) loadFindings();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function switchTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ?? (prefersDark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
  timeline?.refresh();
}

document.title = `${embedded.title} · Taut`;
document.body.append(
  html("header", {}, [
    html("h1", {}, [html("b", {}, ["Taut"]), embedded.title]),
    sectionLinks,
    scopeList,
    button("◐", switchTheme, { "aria-label": "Switch between light and dark" }),
  ]),
  html("main", {}, [headlineHolder, timelineHolder, summaries]),
  drawer,
);
prefersDark.addEventListener("change", () => timeline?.refresh());
scopeList.addEventListener("change", () => {
  const [process, thread] = scopeList.value.split("/");
  choose({ process, thread });
});
watch(["range", "process", "thread"], loadScope);
watch(["finding"], openChosenFinding);
offerScopes();
showHeadline();
loadScope();
loadTimeline().catch((error) => timelineHolder.append(failure(error, () => location.reload())));
