// Puts the page together, from the data embedded in it, and from the server if there is one.

import { button, html, note, section } from "./dom.js";
import { count, nanoseconds } from "./format.js";
import { findingsSection, summarySections } from "./sections.js";
import { timelineSection } from "./timeline.js";

/** @import { Lane, Interval, View } from "./paint.js" */
/** @import { Content } from "./sections.js" */
/** @import { Source } from "./timeline.js" */
/** @typedef {{lanes: Lane[], omitted_lanes: number, resolution: number, view: View}} Overview */

/** @type {Interval & {title: string, content: Content, preview_every: number, overview: Overview | null}} */
const start = JSON.parse(document.getElementById("start")?.textContent ?? "");
const [links, summaries] = [html("nav", { "aria-label": "Sections" }), html("div", { class: "sections" })];
const trouble = html("span", { class: "alarm", role: "alert" });
const placeholder = section("Timeline", [], [note("Reading the events…")]);
let latestChoice = 0;
let repaint = () => {};

/** @param {string} route @param {Record<string, number | number[]>} values */
async function ask(route, values = {}) {
  const response = await fetch(
    `${route}?${Object.entries(values)
      .map((pair) => pair.join("="))
      .join("&")}`,
  ).catch(() => null);
  trouble.textContent = !response ? "taut view has stopped." : response.ok ? "" : await response.text();
  if (!response?.ok) throw new Error(trouble.textContent);
  return response.json();
}

/** @param {Interval} interval */
const wholeNumbers = ({ from, to }) => ({ from: Math.floor(from), to: Math.max(Math.ceil(to), Math.floor(from) + 1) });

/** @param {Content} content @param {Interval | null} range */
function showSummary(content, range) {
  const remark = range ? [note(`What follows is of the chosen ${nanoseconds(range.to - range.from)} only.`)] : [];
  summaries.replaceChildren(...remark, ...summarySections(content));
  links.replaceChildren(
    ...[...document.querySelectorAll("section")].map(({ id, ariaLabel }) => html("a", { href: `#${id}` }, [ariaLabel])),
  );
}

/** @param {Interval | null} range */
async function chooseRange(range) {
  const choice = ++latestChoice;
  summaries.ariaBusy = "true";
  const content = range ? await ask("content", wholeNumbers(range)) : start.content;
  if (choice !== latestChoice) return;
  showSummary(content, range);
  summaries.ariaBusy = "false";
}

/** @param {number} preview @returns {Promise<Source>} */
async function fromServer(preview) {
  return {
    lanes: await ask("lanes", { preview }),
    view: (lanes, shown, columns) => ask("view", { preview, lanes, columns, ...wholeNumbers(shown) }),
    event: ({ lane, row, start, end }) => ask("event", { preview, lane, row, from: start, to: end }),
    choose: chooseRange,
    remark: "Shift+drag, or Enter for what is in view, narrows all below to a range.",
  };
}

/** @param {Overview} overview @returns {Source} */
function fromFile({ lanes, omitted_lanes: omitted, resolution, view }) {
  const limits = [
    resolution > 0 && `merges events within ${nanoseconds(resolution)}`,
    omitted > 0 && `leaves out ${count(omitted)} quieter lanes`,
  ].filter(Boolean);
  const remark =
    limits.length > 0
      ? `This file ${limits.join(" and ")}; taut view shows all.`
      : "taut view also gives each event's details, and narrows the tables to a range.";
  return { lanes, view: async () => view, remark };
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function switchTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ?? (prefersDark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
  repaint();
}

document.title = `${start.title} · Taut`;
document.body.append(
  html("header", {}, [
    html("h1", {}, [html("b", {}, ["Taut"]), start.title]),
    links,
    trouble,
    button("◐", switchTheme, { "aria-label": "Switch between light and dark" }),
  ]),
  html("main", {}, [findingsSection(start.content), placeholder, summaries]),
);
showSummary(start.content, null);
prefersDark.addEventListener("change", () => repaint());
const whole = { from: start.from, to: Math.max(start.to, start.from + 100) };
/** @type {{node: HTMLElement, shown: () => Interval}} */
let timeline = { node: placeholder, shown: () => whole };
for (const preview of start.preview_every > 1 ? [1, 0] : [0]) {
  const source = start.overview ? fromFile(start.overview) : await fromServer(preview);
  const next = timelineSection(source, whole, timeline.shown(), start.content.path);
  const text = `A preview, with one part in ${start.preview_every} of the events. The rest is being read.`;
  if (preview) next.node.querySelector(".lanes")?.before(html("p", { class: "alarm preview" }, [text]));
  const hasFocus = timeline.node.contains(document.activeElement);
  timeline.node.replaceWith(next.node);
  if (hasFocus) /** @type {HTMLElement} */ (next.node.querySelector(".lanes")).focus();
  [timeline, repaint] = [next, next.repaint];
}
