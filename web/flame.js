// The flame graph, with callers above their callees.

import { button, html, note, searchBox, section } from "./dom.js";
import { bytes, count, nanoseconds, percent, scatter } from "./format.js";

/** @typedef {{metric: string, unit: "ns" | "bytes" | "count", names: string[], frames: [number, number, number][]}} Flame */
/** @typedef {{name: string, weight: number, left: number, depth: number, parent?: Frame, children: Frame[]}} Frame */

const FRAME_HEIGHT = 20;
const NARROWEST_SHARE = 0.002;
/** @type {Record<string, [string, number]>} The title and the hue. */
const METRICS = {
  cpu: ["CPU", 14],
  blocked: ["Blocked", 196],
  gpu: ["GPU", 100],
  memory: ["Memory at the peak", 280],
  "memory-end": ["At the end", 280],
  "memory-allocated": ["Allocated", 280],
  "gpu-memory": ["GPU memory at the peak", 130],
};
/** The user's choices, which outlast a change of the range. */
const flameChoice = { metric: "cpu", wanted: "" };

/** The root comes first, and each frame before its callees. @param {Flame} flame */
function framesOf(flame) {
  /** @type {Frame} */
  const root = { name: "all", weight: 0, left: 0, depth: 0, children: [] };
  const [all, path] = [[root], [root]];
  for (const [depth, name, weight] of flame.frames) {
    const [parent, sibling] = [path[depth], path[depth].children.at(-1)];
    const left = sibling ? sibling.left + sibling.weight : parent.left;
    path[depth + 1] = { name: flame.names[name], weight, left, depth: depth + 1, parent, children: [] };
    parent.children.push(path[depth + 1]);
    all.push(path[depth + 1]);
    if (depth === 0) root.weight += weight;
  }
  return all;
}

/** @param {Frame} frame */
const isMatch = (frame) =>
  flameChoice.wanted !== "" && frame.depth > 0 && frame.name.toLowerCase().includes(flameChoice.wanted);

/** A matching frame inside another matching frame counts once. @param {Frame[]} frames */
function matchingWeight(frames) {
  let [sum, end] = [0, 0];
  for (const frame of frames.filter(isMatch))
    if (frame.left >= end) [sum, end] = [sum + frame.weight, frame.left + frame.weight];
  return sum;
}

/** @param {Flame[]} flames */
export function flameSection(flames) {
  if (flames.length === 0) return null;
  let flame = flames.find(({ metric }) => metric === flameChoice.metric) ?? flames[0];
  let frames = framesOf(flame);
  let zoomed = frames[0];
  /** @type {Map<Frame, HTMLElement>} */
  const shown = new Map();
  const [graph, found] = [html("div", { class: "flame" }), html("span", { class: "faint", role: "status" })];
  /** @param {number} weight */
  const amount = (weight) =>
    `${{ ns: nanoseconds, bytes, count }[flame.unit](weight)}, ${percent((100 * weight) / frames[0].weight)}`;

  /** @param {Frame} frame */
  function zoom(frame) {
    zoomed = frame;
    draw();
    shown.get(frame)?.focus();
  }

  /** @param {KeyboardEvent} event @param {Frame} frame */
  function move(event, frame) {
    const level = [...shown.keys()].filter((other) => other.depth === frame.depth);
    const place = level.indexOf(frame);
    const next = {
      ArrowUp: frame.parent,
      ArrowDown: frame.children[0],
      ArrowLeft: level[place - 1],
      ArrowRight: level[place + 1],
    }[event.key];
    if (event.key.startsWith("Arrow")) event.preventDefault();
    if (event.key === "Escape") zoom(frames[0]);
    if (next) shown.get(next)?.focus();
  }

  function draw() {
    shown.clear();
    for (const frame of frames) {
      const [left, right] = [frame.left, frame.left + frame.weight].map((edge) =>
        Math.min(1, Math.max(0, (edge - zoomed.left) / zoomed.weight)),
      );
      if (right - left < NARROWEST_SHARE) continue;
      const hue = (METRICS[flame.metric]?.[1] ?? 260) + 34 * scatter(frame.name);
      const style = `left:${100 * left}%;width:${100 * (right - left)}%;top:${frame.depth * FRAME_HEIGHT}px;--hue:${hue}`;
      const title = `${frame.name}\n${amount(frame.weight)}`;
      const node = button(frame.name, () => zoom(frame), {
        style,
        title,
        tabindex: frame === zoomed ? 0 : -1,
        class: isMatch(frame) ? "match" : "",
      });
      node.addEventListener("keydown", (event) => move(event, frame));
      shown.set(frame, node);
    }
    graph.replaceChildren(
      html(
        "div",
        {
          style: `height:${FRAME_HEIGHT * [...shown.keys()].reduce((most, { depth }) => Math.max(most, depth + 1), 0)}px`,
        },
        [...shown.values()],
      ),
    );
    graph.classList.toggle("searching", flameChoice.wanted !== "");
    found.textContent = flameChoice.wanted
      ? `Matches: ${amount(matchingWeight(frames))}`
      : `${zoomed.name.slice(0, 60)}: ${amount(zoomed.weight)}`;
    choices.forEach((choice, place) => (choice.ariaPressed = String(flames[place] === flame)));
  }

  const choices = flames.map((own) =>
    button(METRICS[own.metric]?.[0] ?? own.metric, () => {
      [flame, frames, flameChoice.metric] = [own, framesOf(own), own.metric];
      zoomed = frames[0];
      draw();
    }),
  );
  const search = searchBox("Search functions", (text) => ((flameChoice.wanted = text), draw()));
  search.value = flameChoice.wanted;
  draw();
  return section(
    "Flame graph",
    [found, search, ...choices],
    [graph, note("Click or Enter zooms in, Escape zooms out, and the arrow keys move.")],
  );
}
