// Painting the timeline's canvas.

import { nameMatcher } from "./backend.js";
import { moment, quantity, roundStep, scatter } from "./format.js";
import { MARK_ROW, RULER, STATE_ROW, bandOf, blocksOn, canOpen, visibleBands, xOf } from "./layout.js";
import { chosen, chosenList } from "./state.js";

/** @import { Band, Lane, Position, Scene } from "./layout.js" */
/** @typedef {CanvasRenderingContext2D} Context */

/** @type {Record<string, string>} */
export const STATE_COLOURS = { running: "#3fae73", "waiting for a CPU": "#e8833a", blocked: "#8a94a640" };
export const PATH_COLOUR = "#e5304c";
/** The room for the mark that pins a lane, at the end of its name. */
export const PIN_WIDTH = 20;
/** A recording repeats a counter's value this often if the value has not changed. */
const LAST_READING_NS = 5e9;

/** @param {Scene} scene @param {number} time */
const xWithin = (scene, time) => Math.min(scene.width + 9, Math.max(scene.gutter, xOf(scene, time)));

/** @param {Context} context @param {string} text @param {number} x @param {number} y @param {number} room */
function write(context, text, x, y, room) {
  const fitting = Math.floor(room / 6.7);
  if (fitting >= 3) context.fillText(text.length > fitting ? `${text.slice(0, fitting - 1)}…` : text, x, y);
}

/** @param {Context} context @param {Scene} scene @param {Band} band @param {string[]} colours @param {string} foreground */
function paintBlocks(context, scene, band, colours, foreground) {
  const y = band.top - scene.scroll;
  for (const [start, length, events, name, fill] of blocksOn(scene, band)) {
    const [left, right] = [
      Math.max(scene.gutter, xOf(scene, start)),
      Math.min(scene.width, xOf(scene, start + length)),
    ];
    if (right < left) continue;
    const width = Math.max(right - left - (right - left > 4 ? 1 : 0), band.row === MARK_ROW ? 2 : 1);
    context.fillStyle = band.row === STATE_ROW ? STATE_COLOURS[scene.view.names[name]] : colours[name];
    context.globalAlpha = band.row === MARK_ROW ? 1 : 0.35 + 0.65 * fill;
    context.fillRect(left, y, events > 1 ? width + 0.5 : width, band.height - 1);
    context.globalAlpha = 1;
    context.fillStyle = foreground;
    if (band.height > 10 && width > 24)
      write(
        context,
        events > 1 ? `${events} events: ${scene.view.names[name]}` : scene.view.names[name],
        left + 3,
        y + band.height / 2,
        width - 4,
      );
  }
}

/** @param {Context} context @param {Scene} scene @param {Band} band @param {Lane} lane */
function paintCounter(context, scene, band, lane) {
  const [blocks, base] = [blocksOn(scene, band), band.top - scene.scroll + band.height];
  const x = (/** @type {number} */ time) => xWithin(scene, time);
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

/** @param {Context} context @param {Scene} scene @param {Band} band @param {Lane} lane @param {string[]} colours */
function paintLabel(context, scene, band, lane, [foreground, faint]) {
  const [y, end] = [band.top - scene.scroll + 8, (scene.gutter || scene.width) - PIN_WIDTH];
  context.fillStyle = foreground;
  write(context, band.text, 16, y, end - 16);
  context.fillStyle = faint;
  if (canOpen(lane)) context.fillText(chosenList("open").includes(lane.key) ? "▾" : "▸", 5, y);
  context.fillText(chosenList("pinned").includes(lane.key) ? "★" : "☆", end + 4, y);
  if (lane.kind === "counter") write(context, `up to ${quantity(lane.peak, lane.unit)}`, 16, y + 13, end - 16);
}

/** A line along the top of each lane that the path is on, which steps from lane to lane where there is room.
 * @param {Context} context @param {Scene} scene */
function paintPath(context, scene) {
  const tops = new Map(
    scene.bands.toReversed().map(({ lane, top }) => [scene.lanes[lane ?? -1]?.key, top - scene.scroll - 3]),
  );
  const shown = scene.path.filter(([, start, length]) => start <= scene.shown.to && start + length >= scene.shown.from);
  context.fillStyle = PATH_COLOUR;
  shown.forEach(([key, start, length], place) => {
    const [left, right] = [start, start + length].map((time) => xWithin(scene, time));
    const [y, next] = [tops.get(key), tops.get(shown[place + 1]?.[0] ?? "")];
    if (y === undefined) return;
    context.fillRect(left, y, right - left, 3);
    if (next !== undefined && shown.length < 150)
      context.fillRect(right - 0.5, Math.min(y, next), 1, Math.abs(y - next));
  });
}

/** Frames the chosen event and those that it is linked to, with an arrow from each cause to its effect.
 * @param {Context} context @param {Scene} scene @param {Position} picked */
function paintChoice(context, scene, picked) {
  /** Returns the height of its middle. @param {Position} position */
  function outline(position) {
    const [band, left] = [bandOf(scene, position), xWithin(scene, position.start)];
    if (!band) return NaN;
    if (position.end >= scene.shown.from)
      context.rect(left, band.top - scene.scroll, Math.max(2, xWithin(scene, position.end) - left), band.height - 1);
    return band.top - scene.scroll + band.height / 2;
  }
  context.beginPath();
  const own = outline(picked);
  for (const link of scene.links) {
    const [fromY, toY] = link.is_cause ? [outline(link), own] : [own, outline(link)];
    const [fromX, toX] = link.arrow.map((time) => xWithin(scene, time));
    const angle = Math.atan2(toY - fromY, toX - fromX);
    for (const [x, y] of [
      [fromX, fromY],
      ...[-0.4, 0.4].map((turn) => [toX - 9 * Math.cos(angle + turn), toY - 9 * Math.sin(angle + turn)]),
    ]) {
      context.moveTo(x, y);
      context.lineTo(toX, toY);
    }
  }
  context.stroke();
}

/** @param {HTMLCanvasElement} canvas @param {Scene} scene */
export function paint(canvas, scene) {
  const { width, height, shown, scroll } = scene;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = /** @type {Context} */ (canvas.getContext("2d"));
  const isDark = Number(getComputedStyle(canvas).color.match(/\d+/)?.[0]) > 128;
  const [foreground, faint, rule, background, accent] = isDark
    ? ["#e4e8ef", "#98a2b3", "#2d3440", "#12151a", "#7db1ff"]
    : ["#1b2230", "#5b6577", "#e1e5eb", "#f6f7f9", "#1f62d0"];
  const matches = nameMatcher(chosen("find"));
  const colours = scene.view.names.map((name) =>
    matches(name) ? `hsl(${360 * scatter(name)} ${isDark ? "42% 38%" : "62% 73%"})` : rule,
  );
  const step = Math.max(1, roundStep(((shown.to - shown.from) * 130) / (width - scene.gutter)));
  const ticks = Array.from(
    { length: Math.floor(shown.to / step) - Math.ceil(shown.from / step) + 1 },
    (_, place) => (Math.ceil(shown.from / step) + place) * step,
  );
  context.scale(devicePixelRatio, devicePixelRatio);
  const font = `11px ${getComputedStyle(canvas).getPropertyValue("--mono")}`;
  Object.assign(context, { font, textBaseline: "middle", fillStyle: rule, strokeStyle: foreground, lineWidth: 1.5 });
  for (const tick of ticks) context.fillRect(xOf(scene, tick), 0, 1, height);

  for (const band of visibleBands(scene)) {
    const lane = scene.lanes[band.lane ?? -1];
    if (!lane) {
      context.fillStyle = background;
      context.fillRect(0, band.top - scroll, width, band.height - 3);
      context.fillStyle = accent;
      write(context, band.text, 6, band.top - scroll + 10, width);
      continue;
    }
    if (lane.kind === "counter") paintCounter(context, scene, band, lane);
    else paintBlocks(context, scene, band, colours, foreground);
    if (band.text) paintLabel(context, scene, band, lane, [foreground, faint]);
  }
  paintPath(context, scene);
  if (scene.picked) paintChoice(context, scene, scene.picked);

  context.fillStyle = background;
  context.fillRect(0, 0, width, RULER - 1);
  context.fillStyle = faint;
  for (const tick of ticks) context.fillText(moment(tick, step), xOf(scene, tick) + 3, 11);
  if (scene.range) {
    const [left, right] = [scene.range.from, scene.range.to].map((time) => xWithin(scene, time));
    context.fillStyle = `${accent}30`;
    context.fillRect(left, 0, right - left, height);
    context.fillStyle = accent;
    context.fillRect(left, RULER - 4, right - left, 3);
  }
}
