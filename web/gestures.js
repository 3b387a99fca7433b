// What the pointer and the keys do on the timeline.

import { hasServer } from "./backend.js";
import { html } from "./dom.js";
import { count, nanoseconds, quantity } from "./format.js";
import { RULER, bandOf, blocksOn, timeAt, visibleBands, xOf } from "./layout.js";
import { PIN_WIDTH, paint } from "./paint.js";
import { choose, chosen, intervalText, toggleIn } from "./state.js";

/** @import { Band, Block, Scene } from "./layout.js" */
/** @import { TimelinePanel } from "./timeline.js" */

export const tip = html("div", { class: "tip", hidden: "" });

/** @param {Scene} scene @param {PointerEvent} event */
function pointedAt(scene, { offsetX: x, offsetY: y }) {
  const isUnder = (/** @type {Band} */ { top, height }) => y + scene.scroll >= top && y + scene.scroll < top + height;
  const band = y < RULER ? undefined : visibleBands(scene).find(isUnder);
  const lane = scene.lanes[band?.lane ?? -1];
  if (!band || !lane || x < scene.gutter || band.row === undefined) return { band, lane, isLabel: !!lane };
  const within = (/** @type {number} */ slack) =>
    blocksOn(scene, band).findLast(
      ([start, length]) =>
        xOf(scene, start) - slack <= x && (lane.kind === "counter" || x <= xOf(scene, start + length) + slack),
    );
  return { band, lane, block: within(0) ?? within(3) };
}

/** @param {Scene} scene @param {PointerEvent} event */
const isOnPin = (scene, event) => event.offsetX > (scene.gutter || scene.width) - PIN_WIDTH;

/** @param {Scene} scene @param {PointerEvent} event */
function caption(scene, event) {
  const { lane, block, isLabel } = pointedAt(scene, event);
  if (isLabel)
    return `${lane.name}\nA click ${isOnPin(scene, event) ? "pins it at the top" : "shows all its rows"}, or undoes that`;
  if (!block) return "";
  const [, length, events, name, last] = block;
  if (lane.kind === "counter") return `${lane.name}\n${quantity(last, lane.unit)}`;
  const text = scene.view.names[name];
  return events > 1
    ? `${count(events)} events over ${nanoseconds(length)}; the longest is\n${text}`
    : `${text}\n${length ? nanoseconds(length) : ""}`;
}

/** @param {TimelinePanel} panel @param {PointerEvent} event */
function click(panel, event) {
  const { band, lane, block, isLabel } = pointedAt(panel.scene, event);
  if (band?.unfolds) choose({ idle: chosen("idle") ? "" : "1" });
  else if (isLabel) toggleIn(isOnPin(panel.scene, event) ? "pinned" : "open", lane.key);
  else if (band && block && lane.kind !== "counter") panel.pick(band, block);
}

/** @param {TimelinePanel} panel @param {PointerEvent} down */
function drag(panel, down) {
  const { scene, canvas } = panel;
  const [{ from, to }, anchor, done] = [scene.shown, timeAt(scene, down.offsetX), new AbortController()];
  const isChoosing = hasServer && (down.shiftKey || down.offsetY < RULER);
  let hasMoved = false;
  /** @param {PointerEvent} event */
  const move = (event) => {
    hasMoved ||= Math.abs(event.clientX - down.clientX) > 3;
    if (!hasMoved) return;
    if (!isChoosing)
      return panel.show(
        from - ((event.clientX - down.clientX) * (to - from)) / (scene.width - scene.gutter),
        to - from,
      );
    const time = Math.min(to, timeAt(scene, event.offsetX));
    scene.range = { from: Math.min(anchor, time), to: Math.max(anchor, time) };
    paint(canvas, scene);
  };
  /** @param {Event} event */
  const finish = (event) => {
    done.abort();
    if (hasMoved && isChoosing && scene.range) choose({ range: intervalText(scene.range) });
    else if (!hasMoved && event.type === "pointerup") click(panel, down);
  };
  canvas.setPointerCapture(down.pointerId);
  canvas.addEventListener("pointermove", move, { signal: done.signal });
  for (const type of ["pointerup", "pointercancel"]) canvas.addEventListener(type, finish, { signal: done.signal });
}

/** @param {TimelinePanel} panel @param {WheelEvent} event */
function roll(panel, event) {
  const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
  if (!event.ctrlKey && !event.metaKey && !isSideways) return;
  event.preventDefault();
  if (isSideways) panel.pan(event.deltaX / panel.scene.width);
  else panel.zoom(1.005 ** Math.max(-120, Math.min(120, event.deltaY)), timeAt(panel.scene, event.offsetX));
}

/** Chooses the next event along the row, or the nearest on another row.
 * @param {TimelinePanel} panel @param {number} along @param {number} down */
function stepToEvent(panel, along, down) {
  const { scene } = panel;
  const bands = scene.bands.filter(({ lane, row }) => row !== undefined && scene.lanes[lane ?? 0].kind !== "counter");
  const [current, time] = [scene.picked && bandOf(scene, scene.picked), scene.picked?.start ?? scene.shown.from];
  /** @param {Block[]} blocks */
  const next = (blocks) =>
    along > 0
      ? blocks.find(([start]) => start > time)
      : along < 0
        ? blocks.findLast(([start, length]) => start < time && start + length <= time)
        : (blocks.find(([start, length]) => start + length > time) ?? blocks.at(-1));
  const place = current ? bands.indexOf(current) : -1;
  const candidates =
    !current || down > 0 ? bands.slice(place + 1) : down < 0 ? bands.slice(0, place).reverse() : [current];
  const band = candidates.find((band) => next(blocksOn(scene, band)));
  const block = band && next(blocksOn(scene, band));
  if (band && block) panel.pick(band, block);
  else if (along) panel.pan(along / 2);
  else panel.frame.scrollTop += 100 * down;
}

/** Letters work wherever no text is being typed. The other keys have their own meaning outside the timeline.
 * @param {TimelinePanel} panel @param {KeyboardEvent} event */
function press(panel, event) {
  const { picked, links, lanes, shown } = panel.scene;
  const follow = (/** @type {boolean} */ isCause) =>
    links
      .filter((link) => link.is_cause === isCause)
      .slice(0, 1)
      .forEach((link) => panel.reveal(link));
  /** @type {Record<string, () => unknown>} */
  const actions = {
    w: () => panel.zoom(0.5),
    s: () => panel.zoom(2),
    a: () => panel.pan(-0.25),
    d: () => panel.pan(0.25),
    0: () => panel.show(0, Infinity),
    f: () => picked && panel.fit(picked),
    o: () => picked && toggleIn("open", lanes[picked.lane].key),
    p: () => picked && toggleIn("pinned", lanes[picked.lane].key),
    i: () => choose({ idle: chosen("idle") ? "" : "1" }),
    n: () => panel.search.step(event.shiftKey ? -1 : 1),
    "/": () => panel.search.box.focus(),
    "[": () => follow(true),
    "]": () => follow(false),
    escape: () => choose(chosen("event") || chosen("file") ? { event: "", file: "", line: "" } : { range: "" }),
    ...(event.target === panel.frame && {
      enter: () => hasServer && choose({ range: intervalText(shown) }),
      arrowleft: () => stepToEvent(panel, -1, 0),
      arrowright: () => stepToEvent(panel, 1, 0),
      arrowup: () => stepToEvent(panel, 0, -1),
      arrowdown: () => stepToEvent(panel, 0, 1),
    }),
  };
  const isTyping = event.target instanceof Element && event.target.matches("input:not([type=range]), select");
  const action = actions[event.key?.toLowerCase()];
  if (!action || isTyping || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

/** @param {TimelinePanel} panel */
export function listenForGestures(panel) {
  const { canvas } = panel;
  addEventListener("keydown", (event) => press(panel, event));
  canvas.addEventListener("wheel", (event) => roll(panel, event), { passive: false });
  canvas.addEventListener("pointerdown", (event) => drag(panel, event));
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    tip.textContent = event.buttons ? "" : caption(panel.scene, event);
    tip.hidden = !tip.textContent;
    Object.assign(tip.style, {
      left: `${Math.min(event.clientX + 12, innerWidth - 320)}px`,
      top: `${event.clientY + 16}px`,
    });
  });
}
