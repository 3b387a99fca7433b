// The drawer at the bottom of the window: the chosen event, and source code.

import { hasServer } from "./backend.js";
import { button, html, note } from "./dom.js";
import { moment, nanoseconds } from "./format.js";
import { STATE_ROW, laneName } from "./layout.js";
import { lineButton, sourceListing } from "./source.js";
import { choose, chosen, watch } from "./state.js";

/** @import { EventDetails, LinkedEvent, StackFrame } from "./backend.js" */
/** @import { LineTimes } from "./source.js" */
/** @import { TimelinePanel } from "./timeline.js" */

const LINES_AROUND_CHOICE = 1500;

const [detailPane, sourcePane] = [html("div", { class: "detail", role: "status" }), html("div", { class: "listing" })];
const closeDrawer = button("✕", () => choose({ event: "", file: "", line: "" }), { "aria-label": "Close the details" });
export const drawer = html("aside", { "aria-label": "Details", hidden: "" }, [detailPane, sourcePane, closeDrawer]);
/** @type {{times: LineTimes, frame?: StackFrame, turn: number}} The frame is the user's own in the chosen event's stack. */
const listed = { times: {}, turn: 0 };

async function showSource() {
  const turn = ++listed.turn;
  const [file, line] = chosen("file")
    ? [chosen("file"), Number(chosen("line"))]
    : [listed.frame?.file, listed.frame?.line ?? 0];
  const listing = file && (await sourceListing(file, line, listed.times, LINES_AROUND_CHOICE));
  if (turn !== listed.turn) return;
  sourcePane.replaceChildren(listing || "");
  [sourcePane.hidden, detailPane.hidden] = [!listing, !detailPane.hasChildNodes()];
  drawer.hidden = sourcePane.hidden && detailPane.hidden;
  const current = sourcePane.querySelector("[aria-current]")?.getBoundingClientRect().top ?? 0;
  sourcePane.scrollTop += current - sourcePane.getBoundingClientRect().top - sourcePane.clientHeight / 2;
}
watch(["file", "line"], showSource);

/** @param {LineTimes} times */
export function showLineTimes(times) {
  listed.times = times;
  showSource();
}

/** @param {HTMLElement} message */
export function showFailure(message) {
  detailPane.replaceChildren(message);
  listed.frame = undefined;
  showSource();
}

/** @param {StackFrame} frame */
const frameParts = ({ function: name, file, line }) => [
  file && line > 0 ? lineButton(file, line) : "",
  " ",
  html("code", {}, [name.slice(0, 300)]),
];

/** @param {TimelinePanel} panel @param {EventDetails} event @param {LinkedEvent} link */
function linkLine(panel, event, link) {
  const [lane, own] = [link, event].map((position) => panel.scene.lanes[position.lane]);
  const isState = link.row === STATE_ROW;
  const where = lane.process === own.process ? "" : `, ${lane.process?.replace(/^\d/, "process $&")}`;
  return html("p", {}, [
    `${link.relation} `,
    button(isState ? laneName(lane) : link.name.slice(0, 80), () => panel.reveal(link), { class: "link name" }),
    `${isState ? "" : ` on ${laneName(lane)}`}${where}${link.is_inferred ? " (inferred)" : ""} `,
    button("Show both", () => panel.showBoth(event, link)),
  ]);
}

/** @param {TimelinePanel} panel @param {EventDetails | null} event @param {LinkedEvent[] | null} links Null while they are sought. */
export function showDetails(panel, event, links) {
  const own = event?.stack.find((frame) => frame.is_users);
  const frame = own?.line ? own : undefined;
  if (event) {
    const facts = [
      event.category,
      event.end > event.start && nanoseconds(event.end - event.start),
      `at ${moment(event.start, 1)}`,
      ...Object.entries(event.attributes).map((pair) => pair.join(" ")),
      event.regions.length > 0 && `inside ${event.regions.toReversed().join(" › ")}`,
    ];
    const item = (/** @type {StackFrame} */ frame) =>
      html("li", { class: frame.is_users ? "own" : "" }, frameParts(frame));
    detailPane.replaceChildren(
      html("b", { class: "name", title: event.name.slice(0, 2000) }, [event.name.slice(0, 2000)]),
      own ? html("p", {}, [html("mark", {}, ["Your code: ", ...frameParts(own)])]) : "",
      note(facts.filter(Boolean).join(" · ")),
      ...(links?.map((link) => linkLine(panel, event, link)) ??
        (hasServer ? [note("Looking for what it waited for…")] : [])),
      html("ol", { "aria-label": "Stack" }, event.stack.map(item)),
    );
    drawer.hidden = detailPane.hidden = false;
  } else detailPane.replaceChildren();
  detailPane.ariaBusy = `${!!event && !links}`;
  if (event && links) return;
  listed.frame = frame;
  showSource();
}
