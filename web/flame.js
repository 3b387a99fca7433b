// The flame graph, with callers above their callees.

import { button, html, legend, note, searchBox, section } from "./dom.js";
import { framesOf } from "./flame_tree.js";
import { bytes, count, nanoseconds, percent, scatter } from "./format.js";
import { choose, chosen, watch } from "./state.js";

/** @import { Flame, Frame } from "./flame_tree.js" */

const FRAME_HEIGHT = 20;
const NARROWEST_SHARE = 0.002;
/** A search zooms in until its heaviest match has this share of the width. */
const MATCH_SHARE = 0.08;
const [SLOWER_HUE, FASTER_HUE] = [4, 215];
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

/** @param {Frame} frame */
const isMatch = (frame) =>
  frame.depth > 0 && !!chosen("frames") && frame.name.toLowerCase().includes(chosen("frames").toLowerCase());

/** A matching frame inside another matching frame counts once. @param {Frame[]} matches */
function matchingWeight(matches) {
  let [sum, end] = [0, 0];
  for (const frame of matches) if (frame.left >= end) [sum, end] = [sum + frame.weight, frame.left + frame.weight];
  return sum;
}

class FlameGraph {
  graph = html("div", { class: "flame" });
  status = html("span", { class: "faint", role: "status" });
  search = searchBox("Search functions", "", (frames) => choose({ frames }));
  buttons = html("div", { class: "bar" });
  key = html("div");
  /** @type {Map<Frame, HTMLElement>} */
  shown = new Map();
  /** @type {Flame[]} */
  flames = [];
  /** The title and the flames of an earlier recording. @type {[string, Flame[]] | null} */
  before = null;
  hasOldWidths = false;
  /** @type {Frame[]} */
  frames = [];
  /** @type {Frame | undefined} */
  zoomed;

  get flame() {
    return this.flames.find(({ metric }) => metric === chosen("metric")) ?? this.flames[0];
  }

  build() {
    const { flame } = this;
    if (!flame) return;
    const before = this.before ? (this.before[1].find(({ metric }) => metric === flame.metric) ?? null) : undefined;
    const [isInverted, hasOldWidths] = [!!chosen("inverted"), !!before && !!chosen("widths")];
    this.hasOldWidths = hasOldWidths;
    this.frames = before && hasOldWidths ? framesOf(before, isInverted, flame) : framesOf(flame, isInverted, before);
    /** @param {string} label @param {boolean} isOn @param {Parameters<typeof choose>[0]} values */
    const toggle = (label, isOn, values) => button(label, () => choose(values), { "aria-pressed": `${isOn}` });
    const focused = [...this.buttons.children].indexOf(document.activeElement ?? this.graph);
    this.buttons.replaceChildren(
      ...this.flames.map(({ metric }) => toggle(METRICS[metric]?.[0] ?? metric, metric === flame.metric, { metric })),
      toggle("Inverted", isInverted, { inverted: isInverted ? "" : "1" }),
      ...(before ? [toggle("Widths from before", hasOldWidths, { widths: hasOldWidths ? "" : "before" })] : []),
    );
    /** @type {HTMLElement | undefined} */ (this.buttons.children[focused])?.focus();
    const colours = [SLOWER_HUE, FASTER_HUE].map((hue) => `hsl(${hue} 78% 66%)`);
    this.key.replaceChildren(
      this.before
        ? legend([
            [`more than in ${this.before[0]}`, colours[0]],
            ["less", colours[1]],
          ])
        : "",
    );
    this.showMatch();
  }

  /** Zooms and scrolls to the heaviest match. */
  showMatch() {
    if (!this.flame) return;
    if (this.search.value.trim() !== chosen("frames")) this.search.value = chosen("frames");
    const heaviest = this.frames.filter(isMatch).sort((a, b) => b.weight - a.weight)[0];
    this.zoomed = heaviest ?? this.frames[0];
    while (this.zoomed.parent && this.zoomed.parent.weight * MATCH_SHARE <= heaviest.weight)
      this.zoomed = this.zoomed.parent;
    this.draw(this.zoomed);
    this.graph.scrollTop = (heaviest?.depth ?? 0) * FRAME_HEIGHT - this.graph.clientHeight / 2;
  }

  /** @param {number} weight */
  amount(weight) {
    return { ns: nanoseconds, bytes, count }[this.flame.unit](weight);
  }

  /** The weights before and after, if two recordings are compared. @param {Frame} frame */
  change({ weight, other }) {
    return other === undefined ? null : this.hasOldWidths ? [weight, other] : [other, weight];
  }

  /** @param {Frame} frame */
  describe(frame) {
    const change = this.change(frame)?.map((weight) => this.amount(weight));
    return (
      change?.join(" before, and now ") ??
      `${this.amount(frame.weight)}, ${percent((100 * frame.weight) / this.frames[0].weight)}`
    );
  }

  /** @param {Frame} frame */
  colour(frame) {
    const [before, after] = this.change(frame) ?? [];
    if (after === undefined) return `--hue:${(METRICS[this.flame.metric]?.[1] ?? 260) + 34 * scatter(frame.name)}`;
    return `--hue:${after > before ? SLOWER_HUE : FASTER_HUE};--strength:${Math.abs(after - before) / Math.max(after, before, 1)}`;
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.draw((this.zoomed = frame));
    this.shown.get(frame)?.focus();
  }

  /** @param {KeyboardEvent} event @param {Frame} frame */
  move(event, frame) {
    const level = [...this.shown.keys()].filter((other) => other.depth === frame.depth);
    const place = level.indexOf(frame);
    const next = {
      ArrowUp: frame.parent,
      ArrowDown: frame.children[0],
      ArrowLeft: level[place - 1],
      ArrowRight: level[place + 1],
    }[event.key];
    if (event.key.startsWith("Arrow") || event.key === "Escape") event.preventDefault();
    if (event.key === "Escape") this.zoom(this.frames[0]);
    if (next) this.shown.get(next)?.focus();
  }

  /** @param {Frame} zoomed */
  draw(zoomed) {
    this.shown.clear();
    let deepest = 0;
    for (const frame of this.frames) {
      const [left, right] = [frame.left, frame.left + frame.weight].map((edge) =>
        Math.min(1, Math.max(0, (edge - zoomed.left) / zoomed.weight)),
      );
      if (right - left < NARROWEST_SHARE) continue;
      const node = button(frame.name, () => this.zoom(frame), {
        style: `left:${100 * left}%;width:${100 * (right - left)}%;top:${frame.depth * FRAME_HEIGHT}px;${this.colour(frame)}`,
        title: `${frame.name}\n${this.describe(frame)}`,
        tabindex: frame === zoomed ? 0 : -1,
        class: isMatch(frame) ? "match" : "",
      });
      node.addEventListener("keydown", (event) => this.move(event, frame));
      this.shown.set(frame, node);
      deepest = Math.max(deepest, frame.depth);
    }
    this.graph.replaceChildren(
      html("div", { style: `height:${FRAME_HEIGHT * (deepest + 1)}px` }, [...this.shown.values()]),
    );
    this.graph.classList.toggle("searching", !!chosen("frames"));
    const weight = matchingWeight(this.frames.filter(isMatch));
    this.status.textContent = !chosen("frames")
      ? `${zoomed.name.slice(0, 60)}: ${this.describe(zoomed)}`
      : weight > 0
        ? `Matches: ${this.amount(weight)}, ${percent((100 * weight) / this.frames[0].weight)}`
        : "No function matches";
  }
}

const flameGraph = new FlameGraph();
watch(["metric", "inverted", "widths"], () => flameGraph.build());
watch(["frames"], () => flameGraph.showMatch());

/** @param {Flame[]} flames @param {[string, Flame[]] | null} before */
export function flameSection(flames, before) {
  Object.assign(flameGraph, { flames, before }).build();
  if (flames.length === 0) return null;
  const { status, search, buttons, graph, key } = flameGraph;
  // Only an element that is on the page can scroll.
  requestAnimationFrame(() => chosen("frames") && flameGraph.showMatch());
  const help = note("Click or Enter zooms in, Escape zooms out, and the arrow keys move.");
  return section("Flame graph", [status, search, buttons], [graph, key, help]);
}
