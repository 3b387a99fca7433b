// The timeline: panning, zooming, and choosing an event or a range, by pointer and by keyboard.

import { button, html, note, searchBox, section } from "./dom.js";
import { count, moment, nanoseconds, quantity } from "./format.js";
import { GUTTER, RULER, blocksOn, layOut, paint, timeAt, visibleBands, xOf } from "./paint.js";

/** @import { Band, Block, Lane, Path, Scene, Position, Interval, View } from "./paint.js" */
/** @typedef {Position & {name: string, category: string, attributes: Record<string, string>, stack: string[], launch: {call: EventDetails, regions: string[]} | null}} EventDetails */
/** A file has one view for every window, and knows no more about an event than its block shows.
 * @typedef {{lanes: Lane[], view: (lanes: number[], shown: Interval, columns: number) => Promise<View>, event?: (position: Position) => Promise<EventDetails | null>, choose?: (range: Interval | null) => void, remark: string}} Source */

const [NARROWEST_NS, PIXELS_PER_BLOCK, TALLEST_START] = [50, 2, 440];

class TimelinePanel {
  canvas = html("canvas");
  spacer = html("div");
  frame = html("div", { class: "lanes", tabindex: 0, role: "application", "aria-label": "Timeline" }, [
    this.canvas,
    this.spacer,
  ]);
  detail = html("div", { class: "detail", role: "status" });
  tip = html("div", { class: "tip", hidden: "" });
  clearRange = button("", () => this.choose(null), { hidden: "" });
  isLoading = false;
  isStale = false;
  wanted = "";
  hasCounters = true;
  /** @type {Band | undefined} */
  current;

  /** @param {Source} source @param {Interval} whole */
  constructor(source, whole) {
    this.source = source;
    this.whole = whole;
    /** @type {Scene} */
    this.scene = {
      path: [],
      lanes: source.lanes,
      bands: [],
      view: { names: [], rows: [] },
      shown: whole,
      range: null,
      picked: [],
      scroll: 0,
      width: 0,
      height: 0,
    };
    this.hasCounters = source.lanes.filter((lane) => lane.kind === "counter").length <= 16;
    this.arrange();
    this.frame.style.setProperty("--height", `${Math.min(TALLEST_START, this.fullHeight() + 4)}px`);
    new ResizeObserver(() => this.refresh()).observe(this.frame);
    this.frame.addEventListener("scroll", () => this.refresh());
    this.frame.addEventListener("keydown", (event) => this.press(event));
    this.canvas.addEventListener("wheel", (event) => this.roll(event), { passive: false });
    this.canvas.addEventListener("pointerdown", (event) => this.drag(event));
    this.canvas.addEventListener("pointermove", (event) => this.hover(event));
    this.canvas.addEventListener("pointerleave", () => (this.tip.hidden = true));
  }

  fullHeight() {
    return (this.scene.bands.at(-1)?.top ?? 0) + 36;
  }

  arrange() {
    const isWanted = (/** @type {Lane} */ lane) => `${lane.group} ${lane.name}`.toLowerCase().includes(this.wanted);
    this.scene.bands = layOut(
      this.scene.lanes,
      (lane) => (this.hasCounters || lane.kind !== "counter") && isWanted(lane),
    );
  }

  /** Paints the view that is loaded, and paints again when the server has answered. One request is under way at a time. */
  async refresh() {
    const { scene, frame } = this;
    if (frame.clientWidth <= GUTTER) return;
    this.spacer.style.height = `${Math.max(0, this.fullHeight() - frame.clientHeight)}px`;
    Object.assign(scene, { width: frame.clientWidth, height: frame.clientHeight, scroll: frame.scrollTop });
    paint(this.canvas, scene);
    this.isStale = true;
    if (this.isLoading) return;
    this.isLoading = true;
    delete frame.dataset.shown;
    try {
      while (this.isStale) {
        this.isStale = false;
        const lanes = new Set(visibleBands(scene).flatMap((band) => band.lane ?? []));
        scene.view = await this.source.view(
          [...lanes],
          scene.shown,
          Math.ceil((scene.width - GUTTER) / PIXELS_PER_BLOCK),
        );
        paint(this.canvas, scene);
      }
      frame.dataset.shown = `${Math.round(scene.shown.from)}-${Math.round(scene.shown.to)}`;
    } finally {
      this.isLoading = false;
    }
  }

  /** @param {number} from @param {number} length */
  show(from, length) {
    length = Math.min(Math.max(length, NARROWEST_NS), this.whole.to - this.whole.from);
    from = Math.min(Math.max(from, this.whole.from), this.whole.to - length);
    this.scene.shown = { from, to: from + length };
    this.refresh();
  }

  /** @param {number} factor @param {number} [around] By default the chosen event if it is in view, or else the middle. */
  zoom(factor, around) {
    const [{ from, to }, picked] = [this.scene.shown, this.scene.picked[0]?.start];
    around ??= picked >= from && picked <= to ? picked : (from + to) / 2;
    const length = Math.max(NARROWEST_NS, (to - from) * factor);
    this.show(around - ((around - from) * length) / (to - from), length);
  }

  /** @param {number} share */
  pan(share) {
    const { from, to } = this.scene.shown;
    this.show(from + share * (to - from), to - from);
  }

  /** @param {Interval | null} range */
  choose(range) {
    if (!this.source.choose || (range === this.scene.range && !range)) return;
    this.scene.range = range;
    const step = range ? (range.to - range.from) / 100 : 0;
    Object.assign(this.clearRange, {
      hidden: !range,
      textContent: range && `${moment(range.from, step)} to ${moment(range.to, step)} ✕`,
    });
    paint(this.canvas, this.scene);
    this.source.choose(range);
  }

  /** @param {WheelEvent} event */
  roll(event) {
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (!event.ctrlKey && !event.metaKey && !isSideways) return;
    event.preventDefault();
    if (isSideways) this.pan(event.deltaX / this.scene.width);
    else
      this.zoom(
        1.005 ** Math.max(-120, Math.min(120, event.deltaY)),
        timeAt(this.scene, Math.max(GUTTER, event.offsetX)),
      );
  }

  /** @param {PointerEvent} down */
  drag(down) {
    const [{ from, to }, anchor, done] = [
      this.scene.shown,
      timeAt(this.scene, Math.max(GUTTER, down.offsetX)),
      new AbortController(),
    ];
    const isChoosing = this.source.choose && (down.shiftKey || down.offsetY < RULER);
    let hasMoved = false;
    /** @param {PointerEvent} event */
    const move = (event) => {
      hasMoved ||= Math.abs(event.clientX - down.clientX) > 3;
      if (!hasMoved) return;
      if (!isChoosing)
        return this.show(
          from - ((event.clientX - down.clientX) * (to - from)) / (this.scene.width - GUTTER),
          to - from,
        );
      const time = Math.min(to, Math.max(from, timeAt(this.scene, event.offsetX)));
      this.scene.range = { from: Math.min(anchor, time), to: Math.max(anchor, time) };
      paint(this.canvas, this.scene);
    };
    const finish = () => {
      done.abort();
      const hit = this.hit(down);
      if (hasMoved && isChoosing) this.choose(this.scene.range);
      else if (!hasMoved && hit) this.pick(hit.band, hit.block);
    };
    this.canvas.setPointerCapture(down.pointerId);
    this.canvas.addEventListener("pointermove", move, { signal: done.signal });
    this.canvas.addEventListener("lostpointercapture", finish, { signal: done.signal });
  }

  /** @param {PointerEvent} event */
  hit({ offsetX: x, offsetY: y }) {
    const { scene } = this;
    const band = visibleBands(scene).find(
      ({ top, height }) => y + scene.scroll >= top && y + scene.scroll < top + height,
    );
    if (band?.lane === undefined || x < GUTTER || y < RULER) return null;
    const isCounter = scene.lanes[band.lane].kind === "counter";
    const within = (/** @type {number} */ slack) =>
      blocksOn(scene, band).findLast(
        ([start, length]) => xOf(scene, start) - slack <= x && (isCounter || x <= xOf(scene, start + length) + slack),
      );
    const block = within(0) ?? within(3);
    return block && { band, block };
  }

  /** @param {Band} band @param {Block} block */
  caption(band, [, length, events, name, last]) {
    const lane = this.scene.lanes[band.lane ?? 0];
    if (lane.kind === "counter") return `${lane.name}\n${quantity(last, lane.unit)}`;
    const text = this.scene.view.names[name];
    return events > 1
      ? `${count(events)} events over ${nanoseconds(length)}; the longest is\n${text}`
      : `${text}\n${length ? nanoseconds(length) : ""}`;
  }

  /** @param {PointerEvent} event */
  hover(event) {
    const hit = event.buttons ? null : this.hit(event);
    this.tip.hidden = !hit;
    if (!hit) return;
    this.tip.textContent = this.caption(hit.band, hit.block);
    Object.assign(this.tip.style, {
      left: `${Math.min(event.clientX + 12, innerWidth - 320)}px`,
      top: `${event.clientY + 16}px`,
    });
  }

  /** @param {Band} band @param {Block} block */
  async pick(band, block) {
    const position = { lane: band.lane ?? 0, row: band.row ?? 0, start: block[0], end: block[0] + block[1] };
    [this.current, this.scene.picked] = [band, [position]];
    this.detail.replaceChildren(`${this.caption(band, block)} at ${moment(position.start, 1)}`);
    paint(this.canvas, this.scene);
    const event =
      this.scene.lanes[position.lane].kind !== "counter" &&
      (await this.source.event?.({ ...position, end: block[2] > 1 ? position.end : position.start }));
    if (!event || this.scene.picked[0] !== position) return;
    this.scene.picked = event.launch ? [event, event.launch.call] : [event];
    this.detail.replaceChildren(...this.describe(event));
    paint(this.canvas, this.scene);
  }

  /** @param {EventDetails} event */
  describe(event) {
    const facts = [
      event.category,
      event.end > event.start && nanoseconds(event.end - event.start),
      `at ${moment(event.start, 1)}`,
      ...Object.entries(event.attributes).map((pair) => pair.join(" ")),
    ];
    /** @type {HTMLElement[]} */
    const parts = [
      html("div", {}, [
        html("b", { class: "name" }, [event.name.slice(0, 2000)]),
        note(facts.filter(Boolean).join(" · ")),
      ]),
    ];
    if (event.launch) {
      const { call, regions } = event.launch;
      const inside = regions.length > 0 ? `, inside ${regions.toReversed().join(" › ")}` : "";
      const text = ` on ${this.scene.lanes[call.lane].name}, ${nanoseconds(event.start - call.start)} earlier${inside} `;
      const reveal = () => {
        this.frame.scrollTop = (this.scene.bands.find(({ lane }) => lane === call.lane)?.top ?? 0) - 2 * RULER;
        this.show(call.start - 0.1 * (event.end - call.start), 1.2 * (event.end - call.start));
      };
      parts.push(html("p", {}, ["Launched by ", html("code", {}, [call.name]), text, button("Show both", reveal)]));
    }
    return [...parts, html("pre", {}, [(event.launch?.call ?? event).stack.join("\n")])];
  }

  /** Chooses the next event along the row, or the nearest event on another row. @param {number} along @param {number} down */
  step(along, down) {
    const { scene, frame } = this;
    const bands = scene.bands.filter((band) => band.lane !== undefined);
    const place = this.current ? bands.indexOf(this.current) + down : 0;
    const band = (this.current = bands[Math.min(bands.length - 1, Math.max(0, place))]);
    if (!band) return;
    frame.scrollTop = Math.min(band.top - 2 * RULER, Math.max(frame.scrollTop, band.top + 40 - scene.height));
    const [blocks, time] = [blocksOn(scene, band), scene.picked[0]?.start ?? scene.shown.from];
    const block =
      along > 0
        ? blocks.find(([start]) => start > time)
        : along < 0
          ? blocks.findLast(([start, length]) => start < time && start + length <= time)
          : (blocks.find(([start, length]) => start + length > time) ?? blocks.at(-1));
    if (block) this.pick(band, block);
    else this.pan(along / 2);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const picked = this.scene.picked[0];
    /** @type {Record<string, () => void>} */
    const actions = {
      w: () => this.zoom(0.5),
      s: () => this.zoom(2),
      a: () => this.pan(-0.25),
      d: () => this.pan(0.25),
      0: () => this.show(0, Infinity),
      f: () => picked && this.show(picked.start - 0.1 * (picked.end - picked.start), 1.2 * (picked.end - picked.start)),
      enter: () => this.choose(this.scene.shown),
      escape: () => this.choose(null),
      arrowleft: () => this.step(-1, 0),
      arrowright: () => this.step(1, 0),
      arrowup: () => this.step(0, -1),
      arrowdown: () => this.step(0, 1),
    };
    const action = actions[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}

/** @param {Source} source @param {Interval} whole @param {Interval} shown @param {Path} path */
export function timelineSection(source, whole, shown, path) {
  const panel = new TimelinePanel(source, whole);
  Object.assign(panel.scene, { shown, path });
  const rearrange = () => (panel.arrange(), panel.refresh());
  const counters = button(
    "Counters",
    () => ((counters.ariaPressed = String((panel.hasCounters = !panel.hasCounters))), rearrange()),
    { "aria-pressed": `${panel.hasCounters}` },
  );
  const controls = [
    panel.clearRange,
    searchBox("Filter lanes", (text) => ((panel.wanted = text), rearrange())),
    counters,
    button("+", () => panel.zoom(0.5), { "aria-label": "Zoom in" }),
    button("−", () => panel.zoom(2), { "aria-label": "Zoom out" }),
    button("All", () => panel.show(0, Infinity)),
  ];
  const help = `A thread shows its state, its sampled function and its spans. ${path.length > 0 ? "The red line is the critical path. " : ""}Drag or A and D pan; Ctrl+wheel or W and S zoom; a click or the arrows choose an event, and F fits it. ${source.remark}`;
  return {
    node: section("Timeline", controls, [panel.frame, panel.detail, note(help), panel.tip]),
    repaint: () => panel.refresh(),
    shown: () => panel.scene.shown,
  };
}
