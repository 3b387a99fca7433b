// Where lanes lie on the timeline's canvas, and how they are painted.

import { moment, quantity, roundStep, scatter } from "./format.js";

/** @typedef {{key: string | null, group: string, name: string, kind: string, rows: number[], unit: string, peak: number}} Lane */
/** The start, the length and the number of events. Then the index of the name and the share that the events fill,
 * or for a counter its greatest and its last value.
 * @typedef {[number, number, number, number, number]} Block */
/** @typedef {{names: string[], rows: {lane: number, row: number, blocks: Block[]}[]}} View */
/** A row of a lane, or with no lane the heading of a group. @typedef {{top: number, height: number, text: string, lane?: number, row?: number}} Band */
/** @typedef {{lane: number, row: number, start: number, end: number}} Position */
/** @typedef {{from: number, to: number}} Interval */
/** The key of a lane, a start and a length. @typedef {[string, number, number][]} Path */
/** @typedef {{path: Path, lanes: Lane[], bands: Band[], view: View, shown: Interval, range: Interval | null, picked: Position[], scroll: number, width: number, height: number}} Scene */

export const [GUTTER, RULER] = [210, 22];
const [STATE_ROW, MARK_ROW, ROW_HEIGHTS] = [0, 2, [7, 15, 9]];
/** @type {Record<string, string>} */
const STATE_COLOURS = { running: "#3fae73", "waiting for a CPU": "#e8833a", blocked: "#8a94a640" };

/** @param {Lane[]} lanes @param {(lane: Lane) => boolean} isShown */
export function layOut(lanes, isShown) {
  /** @type {Band[]} */
  const bands = [];
  let [top, group] = [RULER, ""];
  lanes.forEach((lane, index) => {
    if (!isShown(lane)) return;
    if (lane.group !== group) {
      bands.push({ top, height: 20, text: (group = lane.group) });
      top += 23;
    }
    const first = top;
    for (const row of lane.rows) {
      const height = lane.kind === "counter" ? 28 : (ROW_HEIGHTS[row] ?? 17);
      bands.push({ top, height, text: top === first ? lane.name : "", lane: index, row });
      top += height;
    }
    top = Math.max(top, first + 15) + 5;
  });
  return bands;
}

/** @param {Scene} scene */
export const visibleBands = ({ bands, scroll, height }) =>
  bands.filter((band) => band.top + band.height + 15 > scroll && band.top < scroll + height);

/** @param {Scene} scene @param {Band} band */
export const blocksOn = (scene, band) =>
  scene.view.rows.find(({ lane, row }) => lane === band.lane && row === band.row)?.blocks ?? [];

/** @param {Scene} scene @param {number} time */
export const xOf = ({ shown, width }, time) =>
  GUTTER + ((time - shown.from) / (shown.to - shown.from)) * (width - GUTTER);

/** @param {Scene} scene @param {number} x */
export const timeAt = ({ shown, width }, x) => shown.from + ((x - GUTTER) / (width - GUTTER)) * (shown.to - shown.from);

/** @param {CanvasRenderingContext2D} context @param {string} text @param {number} x @param {number} y @param {number} room */
function write(context, text, x, y, room) {
  const fitting = Math.floor(room / 6.7);
  if (fitting >= 3) context.fillText(text.length > fitting ? `${text.slice(0, fitting - 1)}…` : text, x, y);
}

/** @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Band} band @param {string[]} colours @param {string} foreground */
function paintBlocks(context, scene, band, colours, foreground) {
  const y = band.top - scene.scroll;
  for (const [start, length, events, name, fill] of blocksOn(scene, band)) {
    const [left, right] = [Math.max(GUTTER, xOf(scene, start)), Math.min(scene.width, xOf(scene, start + length))];
    if (right < left) continue;
    const width = Math.max(right - left - (right - left > 4 ? 1 : 0), band.row === MARK_ROW ? 2 : 1);
    context.fillStyle = band.row === STATE_ROW ? STATE_COLOURS[scene.view.names[name]] : colours[name];
    context.globalAlpha = band.row === MARK_ROW ? 1 : 0.35 + 0.65 * fill;
    context.fillRect(left, y, events > 1 ? width + 0.5 : width, band.height - 1);
    context.globalAlpha = 1;
    if (band.height > 10 && width > 24) {
      context.fillStyle = foreground;
      write(
        context,
        events > 1 ? `${events} events` : scene.view.names[name],
        left + 3,
        y + band.height / 2,
        width - 4,
      );
    }
  }
}

/** @param {CanvasRenderingContext2D} context @param {Scene} scene @param {Band} band @param {Lane} lane */
function paintCounter(context, scene, band, lane) {
  const [blocks, base] = [blocksOn(scene, band), band.top - scene.scroll + band.height];
  const x = (/** @type {number} */ time) => Math.min(scene.width, Math.max(GUTTER, xOf(scene, time)));
  const y = (/** @type {number} */ value) => base - (Math.max(0, value) / lane.peak) * (band.height - 2);
  context.beginPath();
  blocks.forEach(([start, length, , greatest, last], place) => {
    const [end, next] = [x(start + length), x(blocks[place + 1]?.[0] ?? start + length + LAST_READING_NS)];
    context.rect(x(start), y(greatest), end - x(start), base - y(greatest));
    context.rect(end, y(last), next - end, base - y(last));
  });
  context.fillStyle = "#5b9be699";
  context.fill();
}

/** A line along the top of each lane that the path is on, which steps from lane to lane where there is room.
 * @param {CanvasRenderingContext2D} context @param {Scene} scene */
function paintPath(context, scene) {
  const tops = new Map(
    scene.bands.toReversed().map(({ lane, top }) => [scene.lanes[lane ?? -1]?.key, top - scene.scroll - 3]),
  );
  const shown = scene.path.filter(([, start, length]) => start <= scene.shown.to && start + length >= scene.shown.from);
  context.fillStyle = "#e5304c";
  shown.forEach(([key, start, length], place) => {
    const [left, right] = [start, start + length].map((time) =>
      Math.min(scene.width, Math.max(GUTTER, xOf(scene, time))),
    );
    const [y, next] = [tops.get(key), tops.get(shown[place + 1]?.[0] ?? "")];
    if (y === undefined) return;
    context.fillRect(left, y, right - left, 3);
    if (next !== undefined && shown.length < 150)
      context.fillRect(right - 0.5, Math.min(y, next), 1, Math.abs(y - next));
  });
}

/** A recording repeats a counter's value this often if the value has not changed. */
const LAST_READING_NS = 5e9;

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function paint(canvas, scene) {
  const { width, height, shown, scroll } = scene;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const isDark = Number(getComputedStyle(canvas).color.match(/\d+/)?.[0]) > 128;
  const [foreground, faint, rule, background, accent] = isDark
    ? ["#e4e8ef", "#98a2b3", "#2d3440", "#12151a", "#7db1ff"]
    : ["#1b2230", "#5b6577", "#e1e5eb", "#f6f7f9", "#1f62d0"];
  const colours = scene.view.names.map((name) => `hsl(${360 * scatter(name)} ${isDark ? "42% 38%" : "62% 73%"})`);
  const step = Math.max(1, roundStep(((shown.to - shown.from) * 130) / (width - GUTTER)));
  const ticks = Array.from(
    { length: Math.floor(shown.to / step) - Math.ceil(shown.from / step) + 1 },
    (_, place) => (Math.ceil(shown.from / step) + place) * step,
  );
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, {
    font: `11px ${getComputedStyle(canvas).getPropertyValue("--mono")}`,
    textBaseline: "middle",
    fillStyle: rule,
  });
  for (const tick of ticks) context.fillRect(xOf(scene, tick), 0, 1, height);

  for (const band of visibleBands(scene)) {
    const [y, lane] = [band.top - scroll, scene.lanes[band.lane ?? -1]];
    if (!lane) {
      context.fillStyle = background;
      context.fillRect(0, y, width, band.height);
    } else if (lane.kind === "counter") {
      paintCounter(context, scene, band, lane);
      context.fillStyle = faint;
      write(context, `up to ${quantity(lane.peak, lane.unit)}`, 16, y + 21, GUTTER - 20);
    } else paintBlocks(context, scene, band, colours, foreground);
    context.fillStyle = lane ? foreground : accent;
    if (lane) write(context, band.text.replace(/^(GPU \d+) .*:/, "$1:"), 16, y + 8, GUTTER - 20);
    else write(context, band.text, 6, y + 11, width);
  }

  paintPath(context, scene);
  Object.assign(context, { strokeStyle: foreground, lineWidth: 1.5 });
  context.beginPath();
  const corners = scene.picked.flatMap((position) => {
    const band = scene.bands.find(({ lane, row }) => lane === position.lane && row === position.row);
    const [left, right] = [position.start, position.end].map((time) =>
      Math.min(width + 9, Math.max(GUTTER, xOf(scene, time))),
    );
    if (band) context.rect(left, band.top - scroll, Math.max(2, right - left), band.height - 1);
    return band ? [[left, band.top - scroll + band.height / 2]] : [];
  });
  corners.forEach(([x, y], place) => (place ? context.lineTo(x, y) : context.moveTo(x, y)));
  context.stroke();

  context.fillStyle = background;
  context.fillRect(0, 0, width, RULER - 1);
  context.fillStyle = faint;
  for (const tick of ticks) context.fillText(moment(tick, step), xOf(scene, tick) + 3, 11);
  if (scene.range) {
    const [left, right] = [scene.range.from, scene.range.to].map((time) =>
      Math.min(width, Math.max(GUTTER, xOf(scene, time))),
    );
    context.fillStyle = `${accent}30`;
    context.fillRect(left, 0, right - left, height);
    context.fillStyle = accent;
    context.fillRect(left, RULER - 4, right - left, 3);
  }
}
