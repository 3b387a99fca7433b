// Which lanes and rows the timeline shows, and where they lie on its canvas.

import { count } from "./format.js";
import { chosen, chosenList } from "./state.js";

/** @import { LinkedEvent } from "./backend.js" */
/** @import { Interval } from "./state.js" */
/** @typedef {{key: string, group: string, name: string, kind: string, process: string | null, thread: string | null, rows: number[], is_folded: boolean, unit: string, peak: number}} Lane */
/** The start, the length and the number of events. Then the index of the name and the share that the events fill,
 * or for a counter its greatest and its last value.
 * @typedef {[number, number, number, number, number]} Block */
/** @typedef {{names: string[], rows: {lane: number, row: number, blocks: Block[]}[]}} View */
/** A row of a lane. With no row it has only the lane's name, and with no lane it is a heading.
 * @typedef {{top: number, height: number, text: string, lane?: number, row?: number, unfolds?: boolean}} Band */
/** @typedef {{lane: number, row: number, start: number, end: number}} Position */
/** The key of a lane, a start and a length. @typedef {[string, number, number][]} Path */
/** `charts` has the rows of each lane's flame chart, and the first of them that tells something.
 * @typedef {{path: Path, lanes: Lane[], bands: Band[], view: View, charts: Map<number, {rows: number[], first: number}>, shown: Interval, range: Interval | null, picked: Position | null, links: LinkedEvent[], gutter: number, scroll: number, width: number, height: number}} Scene */

export const RULER = 22;
export const [STATE_ROW, SAMPLE_ROW, MARK_ROW, FIRST_SPAN_ROW, FIRST_CHART_ROW] = [0, 1, 2, 3, 100];
const ROW_HEIGHTS = [7, 15, 9];
/** The threads that are not open share this many rows of spans, and as many of flame charts. */
const SHARED_ROWS = 16;
const [FEWEST_SHARED_ROWS, FEWEST_CHART_ROWS] = [3, 5];
/** A lane with this share of the critical path is not folded. */
const NOTABLE_PATH_SHARE = 0.02;
const MOST_COUNTERS_AT_FIRST = 16;

/** @param {Lane} lane */
export const laneName = (lane) => lane.name.replace(/^(GPU \d+) .*:/, "$1:");

/** @param {Lane} lane */
export const canOpen = (lane) =>
  lane.rows.includes(SAMPLE_ROW) || lane.rows.includes(FIRST_SPAN_ROW + FEWEST_SHARED_ROWS);

/** @param {Lane[]} lanes */
export const showsCounters = (lanes) =>
  chosen("counters")
    ? chosen("counters") === "1"
    : lanes.filter(({ kind }) => kind === "counter").length <= MOST_COUNTERS_AT_FIRST;

/** Notes which rows the flame charts of these lanes have. Those at the root with only one function say nothing.
 * @param {Scene} scene @param {number[]} lanes */
export function noteCharts({ view, charts }, lanes) {
  for (const lane of lanes) {
    const own = view.rows.filter((row) => row.lane === lane && row.row >= FIRST_CHART_ROW);
    const varied = own.findIndex(({ blocks }) => blocks.some((block) => block[3] !== blocks[0][3]));
    charts.set(lane, {
      rows: own.map(({ row }) => row),
      first: Math.max(0, (varied < 0 ? own.length - 2 : varied) - 1),
    });
  }
}

/** @param {Scene} scene */
function lanesOnPath({ path }) {
  const [times, whole] = [new Map(), path.reduce((sum, stretch) => sum + stretch[2], 0)];
  for (const [key, , length] of path) times.set(key, (times.get(key) ?? 0) + length);
  return new Set([...times].filter(([, time]) => time >= NOTABLE_PATH_SHARE * whole).map(([key]) => key));
}

/** The indices of the lanes that are pinned and of the others that are shown, and how many are idle.
 * @param {Scene} scene @param {Position[]} needed */
function chooseLanes(scene, needed) {
  const [{ lanes }, wanted, onPath] = [scene, chosen("lanes").toLowerCase(), lanesOnPath(scene)];
  const pinned = chosenList("pinned")
    .map((key) => lanes.findIndex((lane) => lane.key === key))
    .filter((index) => index >= 0);
  const [hasSlots, hasCounters] = [lanes.some(({ kind }) => kind === "slot"), showsCounters(lanes)];
  let idle = 0;
  const others = [...lanes.keys()].filter((index) => {
    const lane = lanes[index];
    if (pinned.includes(index)) return false;
    if (needed.some((position) => position.lane === index)) return true;
    if (wanted) return `${lane.group} ${laneName(lane)} ${lane.name}`.toLowerCase().includes(wanted);
    if (chosen("process") && lane.process !== chosen("process")) return false;
    if (chosen("thread")) return lane.thread === chosen("thread");
    if (lane.kind === "counter") return hasCounters;
    const isIdle = lane.is_folded && (hasSlots || !onPath.has(lane.key));
    idle += Number(isIdle);
    return !isIdle || !!chosen("idle");
  });
  return { pinned, others, idle, hasSlots };
}

/** Returns the bands, and the lanes that want a flame chart. @param {Scene} scene */
export function layOut(scene) {
  const needed = scene.picked ? [scene.picked, ...scene.links] : [];
  const { pinned, others, idle, hasSlots } = chooseLanes(scene, needed);
  const threads = [...pinned, ...others].filter((index) => scene.lanes[index].kind === "thread").length;
  const [share, opened] = [Math.floor(SHARED_ROWS / Math.max(1, threads)), chosenList("open")];
  /** @type {Band[]} */
  const bands = [];
  const charted = new Set();
  let [top, group, hasFold] = [RULER, "", idle === 0];
  /** @param {Omit<Band, "top">} band */
  const add = (band) => (bands.push({ ...band, top }), (top += band.height));
  const addFold = () => {
    const text = `${chosen("idle") ? "▾ Fold" : "▸ Show"} ${count(idle)} ${hasSlots ? "idle or packed" : "idle"} ${idle > 1 ? "lanes" : "lane"}`;
    if (!hasFold) add({ height: 22, text, unfolds: true });
    hasFold = true;
  };
  for (const index of [...pinned, ...others]) {
    const [lane, chart] = [scene.lanes[index], scene.charts.get(index) ?? { rows: [], first: 0 }];
    const heading = pinned.includes(index) ? `Pinned, ${lane.group}` : lane.group;
    if (lane.kind === "counter" && !pinned.includes(index)) addFold();
    if (heading !== group) add({ height: 22, text: (group = heading) });
    const [isOpen, own] = [opened.includes(lane.key), needed.filter((at) => at.lane === index).map(({ row }) => row)];
    const chartRows = isOpen
      ? chart.rows
      : share < FEWEST_CHART_ROWS
        ? []
        : chart.rows.slice(chart.first, chart.first + share);
    const spanRows = lane.rows.filter(
      (row) => isOpen || lane.kind !== "thread" || row < FIRST_SPAN_ROW + Math.max(share, FEWEST_SHARED_ROWS),
    );
    if (isOpen || share >= FEWEST_CHART_ROWS || own.some((row) => row >= FIRST_CHART_ROW)) charted.add(index);
    const first = top;
    if (scene.gutter === 0) add({ height: 16, text: laneName(lane), lane: index });
    for (const row of [...new Set([...spanRows, ...chartRows, ...own])].sort((a, b) => a - b)) {
      const height = lane.kind === "counter" ? 28 : row >= FIRST_CHART_ROW ? 14 : (ROW_HEIGHTS[row] ?? 17);
      if (row >= FIRST_CHART_ROW && (bands.at(-1)?.row ?? 0) < FIRST_CHART_ROW) top += 4;
      add({ height, text: top === first ? laneName(lane) : "", lane: index, row });
    }
    top = Math.max(top, first + 15) + 5;
  }
  addFold();
  if (others.length === 0 && pinned.length === 0)
    add({
      height: 22,
      text: chosen("lanes") ? "No lane matches the filter." : "This recording has no events to draw.",
    });
  return { bands, charted };
}

/** @param {Scene} scene */
export const visibleBands = ({ bands, scroll, height }) =>
  bands.filter((band) => band.top + band.height + 15 > scroll && band.top < scroll + height);

/** @param {Scene} scene @param {Position} position */
export const bandOf = ({ bands }, { lane, row }) => bands.find((band) => band.lane === lane && band.row === row);

/** @param {Scene} scene @param {Band} band */
export const blocksOn = (scene, band) =>
  scene.view.rows.find(({ lane, row }) => lane === band.lane && row === band.row)?.blocks ?? [];

/** @param {Scene} scene @param {number} time */
export const xOf = ({ shown, width, gutter }, time) =>
  gutter + ((time - shown.from) / (shown.to - shown.from)) * (width - gutter);

/** @param {Scene} scene @param {number} x */
export const timeAt = ({ shown, width, gutter }, x) =>
  shown.from + (Math.max(0, x - gutter) / (width - gutter)) * (shown.to - shown.from);
