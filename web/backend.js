// Where the page's data comes from: what is embedded in it, and the server if there is one.

import { count, nanoseconds } from "./format.js";
import { FIRST_CHART_ROW } from "./layout.js";

/** @import { Content } from "./sections.js" */
/** @import { Lane, Position, View } from "./layout.js" */
/** @import { Interval } from "./state.js" */
/** @typedef {{lanes: Lane[], omitted_lanes: number, resolution: number, view: View}} Overview */
/** @typedef {{lines: string[], has_changed: boolean}} SourceFile */
/** @typedef {{function: string, file: string | null, line: number, is_users: boolean}} StackFrame */
/** @typedef {Position & {name: string, category: string, attributes: Record<string, string>, stack: StackFrame[], regions: string[]}} EventDetails */
/** @typedef {Position & {name: string, relation: string, is_cause: boolean, is_inferred: boolean, arrow: [number, number]}} LinkedEvent */
/** @typedef {{count: number, reachable: number, place: number, position: Position | null}} Match */
/** @typedef {{lanes: Lane[], remark: string, view: (lanes: number[], charts: number[], shown: Interval, columns: number) => Promise<View>, event: (position: Position, isMerged: boolean) => Promise<EventDetails | null>, links: (position: Position) => Promise<LinkedEvent[]>, search: (text: string, range: Interval | null, wanted: {place: number} | {after: number}) => Promise<Match>}} Events */

/** @type {Interval & {title: string, part_of: number | null, content: Content, preview_every: number, overview: Overview | null, sources: Record<string, SourceFile> | null}} */
export const embedded = JSON.parse(document.getElementById("start")?.textContent ?? "");
export const hasServer = !embedded.overview;

/** Tries once more if the connection fails. An error's message is for the user.
 * @param {string} route @param {Record<string, unknown>} values */
export async function ask(route, values = {}) {
  const pairs = Object.entries({ ...values, reading: embedded.to }).map(([name, value]) => [name, `${value ?? ""}`]);
  const send = () => fetch(`${route}?${new URLSearchParams(pairs)}`);
  const response = await send()
    .catch(send)
    .catch(() => null);
  if (!response?.ok) throw new Error(response ? await response.text() : "taut view does not answer.");
  return response.json();
}

/** @param {Interval} interval */
const wholeNumbers = ({ from, to }) => ({ from: Math.floor(from), to: Math.max(Math.ceil(to), Math.floor(from) + 1) });

/** As the server matches: a part of a name in any letter case, or between double quotes a whole name.
 * @param {string} text @returns {(name: string) => boolean} */
export const nameMatcher = (text) =>
  /^".*"$/s.test(text)
    ? (name) => name === text.slice(1, -1)
    : (name) => name.toLowerCase().includes(text.toLowerCase());

/** @param {number} preview @returns {Promise<Events>} */
export async function serverEvents(preview) {
  const at = (/** @type {Position} */ { lane, row, start, end }) => ({ preview, lane, row, start, end });
  return {
    lanes: await ask("lanes", { preview }),
    remark: "Shift+drag, or Enter for what is in view, narrows all below to a range.",
    view: (lanes, charts, shown, columns) => ask("view", { preview, lanes, charts, columns, ...wholeNumbers(shown) }),
    event: (position, isMerged) => ask("event", { ...at(position), merged: Number(isMerged) }),
    links: (position) => ask("links", at(position)),
    search: (text, range, wanted) => ask("search", { preview, text, ...range, ...wanted }),
  };
}

/** A file has one view for every window, and knows no more about an event than its block shows.
 * @param {Overview} overview @returns {Events} */
export function fileEvents({ lanes, omitted_lanes: omitted, resolution, view }) {
  const limits = [
    resolution > 0 && `merges events within ${nanoseconds(resolution)}, and searches only the longest of them`,
    omitted > 0 && `leaves out ${count(omitted)} quieter lanes`,
  ].filter(Boolean);
  const charted = new Set(view.rows.filter(({ row }) => row >= FIRST_CHART_ROW).map(({ lane }) => lane));
  const named = view.rows.filter(({ lane, row }) => lanes[lane].kind !== "counter" && row > 0);
  return {
    lanes,
    remark:
      limits.length > 0
        ? `This file ${limits.join(", and ")}; taut view shows all.`
        : "taut view also gives each event's stack and arrows, and narrows the tables to a range.",
    view: async () => view,
    links: async () => [],
    async event({ lane, row, start }) {
      const blocks = view.rows.find((own) => own.lane === lane && own.row === row)?.blocks;
      const block = blocks?.find(([own]) => own === start);
      if (!block) return null;
      const category = block[2] > 1 ? `the longest in a block of ${count(block[2])} events, whose times these are` : "";
      const [name, end] = [view.names[block[3]], start + block[1]];
      return { lane, row, start, end, name, category, attributes: {}, stack: [], regions: [] };
    },
    async search(text, _, wanted) {
      const matches = view.names.map(nameMatcher(text));
      const all = named
        .filter(({ lane, row }) => row > 1 || !charted.has(lane))
        .flatMap(({ lane, row, blocks }) =>
          blocks.filter((block) => matches[block[3]]).map(([start, ns]) => ({ lane, row, start, end: start + ns })),
        )
        .sort((a, b) => a.start - b.start);
      const asked = "place" in wanted ? wanted.place : all.filter(({ start }) => start < wanted.after).length;
      const place = (asked + all.length) % Math.max(1, all.length);
      return { count: all.length, reachable: all.length, place, position: all[place] ?? null };
    },
  };
}

/** @param {string} file @returns {Promise<{Ok: SourceFile} | {Err: string}>} */
export async function sourceFile(file) {
  if (hasServer) return ask("source", { file }).catch((error) => ({ Err: error.message }));
  if (!embedded.sources) return { Err: "This file holds no source. Write it with --source, or use taut view." };
  return Object.hasOwn(embedded.sources, file)
    ? { Ok: embedded.sources[file] }
    : { Err: "This source file could not be read, or did not fit, when the page was written." };
}
