// The timeline, which follows the chosen zoom, lanes and event.

import { drawer, showDetails, showFailure } from "./details.js";
import { button, failure, html, legend, note, oneAtATime, searchBox, section } from "./dom.js";
import { moment } from "./format.js";
import { listenForGestures, tip } from "./gestures.js";
import { RULER, bandOf, layOut, noteCharts, showsCounters, visibleBands } from "./layout.js";
import { PATH_COLOUR, STATE_COLOURS, paint } from "./paint.js";
import { EventSearch } from "./search.js";
import { choose, chosen, chosenInterval, chosenList, intervalText, watch } from "./state.js";
import { stepStrip } from "./steps.js";

/** @import { Events } from "./backend.js" */
/** @import { Band, Block, Position, Scene } from "./layout.js" */
/** @import { Content } from "./sections.js" */
/** @import { Interval } from "./state.js" */

const [NARROWEST_NS, PIXELS_PER_BLOCK] = [50, 2];
/** In a narrower timeline, each lane's name stands above it. */
const [GUTTER, NARROWEST_WITH_GUTTER] = [220, 640];
/** An event that is shown on request takes at least this share of the width. */
const REVEALED_SHARE = 0.02;
const HELP =
  "Drag or A and D pan; Ctrl+wheel or W and S zoom; a click or the arrows choose an event, F fits it, and [ and ] follow its arrows. A click on a lane's name shows all its rows.";

export class TimelinePanel {
  canvas = html("canvas");
  spacer = html("div");
  frame = html("div", { class: "lanes", tabindex: 0, role: "application", "aria-label": "Timeline" }, [
    this.canvas,
    this.spacer,
  ]);
  steps = html("div");
  key = html("div");
  trouble = html("div");
  help = note("");
  clearRange = button("", () => choose({ range: "" }), { hidden: "" });
  filter = searchBox("Filter lanes", chosen("lanes"), (lanes) => choose({ lanes }));
  counters = button("Counters", () => choose({ counters: showsCounters(this.scene.lanes) ? "0" : "1" }));
  /** @type {Set<number>} */
  charted = new Set();
  tallest = 0;
  picks = 0;
  load = oneAtATime(() => this.loadView().catch((error) => this.fail(error)));

  /** @param {Events} events @param {Interval} whole */
  constructor(events, whole) {
    this.events = events;
    this.whole = whole;
    /** @type {Scene} */
    this.scene = {
      ...{
        path: [],
        lanes: [],
        bands: [],
        view: { names: [], rows: [] },
        charts: new Map(),
        shown: whole,
        range: null,
      },
      ...{ picked: null, links: [], gutter: GUTTER, scroll: 0, width: 0, height: 0 },
    };
    this.search = new EventSearch(this);
    const controls = [
      this.clearRange,
      ...this.search.controls,
      this.filter,
      this.counters,
      button("+", () => this.zoom(0.5), { "aria-label": "Zoom in" }),
      button("−", () => this.zoom(2), { "aria-label": "Zoom out" }),
      button("All", () => this.show(0, Infinity)),
    ];
    this.node = section("Timeline", controls, [this.trouble, this.steps, this.frame, this.key, this.help, tip]);
    new ResizeObserver(() => this.arrange()).observe(this.frame);
    this.frame.addEventListener("scroll", () => this.refresh());
    listenForGestures(this);
    watch(["zoom", "range", "find"], () => this.refresh());
    watch(["lanes", "pinned", "open", "idle", "counters", "process", "thread"], () => this.arrange());
    watch(["event"], () => this.loadEvent());
    this.showEvents(events);
  }

  /** @param {Events} events */
  showEvents(events) {
    this.events = events;
    Object.assign(this.scene, { lanes: events.lanes, view: { names: [], rows: [] }, charts: new Map() });
    this.help.textContent = `${HELP} ${events.remark}`;
    this.loadEvent();
    this.search.update();
  }

  /** @param {Content} content Of the whole run. */
  showFindings({ path, steps }) {
    this.scene.path = path;
    this.steps.replaceChildren(steps ? stepStrip(steps) : "");
    const colours = [...Object.entries(STATE_COLOURS), ...(path.length > 0 ? [["critical path", PATH_COLOUR]] : [])];
    const others =
      "Other colours go by name. Under its state, a thread has its sampled function, its spans and its flame chart.";
    this.key.replaceChildren(legend(colours, others));
    this.arrange();
  }

  /** @param {Error} error */
  fail(error) {
    this.trouble.replaceChildren(failure(error, () => this.refresh()));
  }

  arrange() {
    const { scene, frame } = this;
    scene.gutter = frame.clientWidth < NARROWEST_WITH_GUTTER ? 0 : GUTTER;
    ({ bands: scene.bands, charted: this.charted } = layOut(scene));
    // The frame only grows, so that the rest of the page stands still.
    frame.style.setProperty("--height", `${(this.tallest = Math.max(this.tallest, this.fullHeight() + 4))}px`);
    if (this.filter.value.trim() !== chosen("lanes")) this.filter.value = chosen("lanes");
    this.counters.ariaPressed = `${showsCounters(scene.lanes)}`;
    this.refresh();
  }

  fullHeight() {
    return (this.scene.bands.at(-1)?.top ?? 0) + 36;
  }

  /** Paints the view that is loaded, and paints again when the server has answered. */
  refresh() {
    const [{ scene, frame }, range] = [this, chosenInterval("range")];
    Object.assign(scene, { shown: chosenInterval("zoom") ?? this.whole, range });
    const step = range ? (range.to - range.from) / 100 : 0;
    Object.assign(this.clearRange, {
      hidden: !range,
      textContent: range && `${moment(range.from, step)} to ${moment(range.to, step)} ✕`,
    });
    if (frame.clientWidth === 0) return;
    this.spacer.style.height = `${Math.max(0, this.fullHeight() - frame.clientHeight)}px`;
    Object.assign(scene, { width: frame.clientWidth, height: frame.clientHeight, scroll: frame.scrollTop });
    paint(this.canvas, scene);
    delete frame.dataset.shown;
    this.load();
  }

  async loadView() {
    const { scene, events } = this;
    const lanes = [...new Set(visibleBands(scene).flatMap((band) => band.lane ?? []))];
    const charts = lanes.filter((lane) => this.charted.has(lane));
    const view = await events.view(
      lanes,
      charts,
      scene.shown,
      Math.ceil((scene.width - scene.gutter) / PIXELS_PER_BLOCK),
    );
    if (events !== this.events) return;
    const before = JSON.stringify([...scene.charts]);
    scene.view = view;
    noteCharts(scene, charts);
    this.trouble.replaceChildren();
    if (before !== JSON.stringify([...scene.charts])) {
      ({ bands: scene.bands } = layOut(scene));
      const needsMore = visibleBands(scene).some(({ lane }) => lane !== undefined && !lanes.includes(lane));
      if (needsMore || this.fullHeight() + 4 > this.tallest) return this.arrange();
      this.spacer.style.height = `${Math.max(0, this.fullHeight() - this.frame.clientHeight)}px`;
    }
    paint(this.canvas, scene);
    if (!this.load.isStale) this.frame.dataset.shown = intervalText(scene.shown);
  }

  async loadEvent() {
    const [{ scene, events }, wanted] = [this, chosen("event")];
    const [key, row, start, end] = wanted.split("_");
    const position = { lane: scene.lanes.findIndex((lane) => lane.key === key), row: +row, start: +start, end: +end };
    const isWanted = () => wanted === chosen("event") && events === this.events;
    Object.assign(scene, { picked: position.lane >= 0 ? position : null, links: [] });
    this.arrange();
    try {
      const event = scene.picked && (await events.event(position, false));
      if (!isWanted()) return;
      showDetails(this, event, null);
      if (!event) return;
      scene.picked = event;
      this.scrollTo(position);
      const links = await events.links(event);
      if (!isWanted()) return;
      const top = bandOf(scene, position)?.top ?? 0;
      scene.links = links;
      showDetails(this, event, links);
      this.arrange();
      // The rows of linked events may have pushed the chosen one down.
      this.frame.scrollTop += (bandOf(scene, position)?.top ?? 0) - top;
    } catch (error) {
      if (isWanted()) showFailure(failure(/** @type {Error} */ (error), () => this.loadEvent()));
    }
  }

  /** Brings the row into the frame, and into the window above the drawer. @param {Position} position */
  scrollTo(position) {
    const [{ frame }, band] = [this, bandOf(this.scene, position)];
    if (!band) return;
    frame.scrollTop = Math.min(band.top - RULER, Math.max(frame.scrollTop, band.top + 30 - frame.clientHeight));
    const y = frame.getBoundingClientRect().top + band.top - frame.scrollTop;
    if (y < 2 * RULER || y + band.height > innerHeight - drawer.offsetHeight) this.node.scrollIntoView();
  }

  /** @param {number} from @param {number} length */
  zoomText(from, length) {
    length = Math.max(length, NARROWEST_NS);
    from = Math.min(Math.max(from, this.whole.from), this.whole.to - length);
    return length < this.whole.to - this.whole.from ? intervalText({ from, to: from + length }) : "";
  }

  /** @param {number} from @param {number} length */
  show(from, length) {
    choose({ zoom: this.zoomText(from, length) });
  }

  /** @param {{start: number, end: number}} event */
  fit({ start, end }) {
    this.show(start - 0.1 * (end - start), 1.2 * (end - start));
  }

  /** @param {number} factor @param {number} [around] By default the chosen event if it is in view, or else the middle. */
  zoom(factor, around) {
    const [{ from, to }, picked] = [this.scene.shown, this.scene.picked?.start ?? -1];
    around ??= picked >= from && picked <= to ? picked : (from + to) / 2;
    const length = Math.max(NARROWEST_NS, (to - from) * factor);
    this.show(around - ((around - from) * length) / (to - from), length);
  }

  /** @param {number} share */
  pan(share) {
    const { from, to } = this.scene.shown;
    this.show(from + share * (to - from), to - from);
  }

  /** @param {Position} position */
  eventText({ lane, row, start, end }) {
    return [this.scene.lanes[lane].key, row, start, end].join("_");
  }

  /** A block of several events stands for its longest. @param {Band} band @param {Block} block */
  async pick({ lane = 0, row = 0 }, [start, length, events]) {
    const [block, turn] = [{ lane, row, start, end: start + length }, ++this.picks];
    const position = events > 1 ? await this.events.event(block, true).catch((error) => this.fail(error)) : block;
    if (position && turn === this.picks) choose({ event: this.eventText(position), file: "", line: "" });
  }

  /** Chooses the event, and zooms as little as it takes to see it. @param {Position} position */
  reveal(position) {
    const [{ from, to }, { start, end }] = [this.scene.shown, position];
    const length = Math.max(1.2 * (end - start), Math.min(to - from, (end - start || Infinity) / REVEALED_SHARE));
    const isInView = length === to - from && start >= from && end <= to;
    const zoom = isInView ? chosen("zoom") : this.zoomText((start + end - length) / 2, length);
    choose({ event: this.eventText(position), zoom, file: "", line: "" });
    this.scrollTo(position);
  }

  /** Pins the lanes of two events next to each other, and zooms to both. @param {Position[]} both */
  showBoth(...both) {
    const [start, end] = [Math.min(...both.map((own) => own.start)), Math.max(...both.map((own) => own.end))];
    const keys = both
      .toSorted((a, b) => a.row - b.row || a.lane - b.lane)
      .map(({ lane }) => this.scene.lanes[lane].key);
    const [pinned, open] = [
      [...new Set([...keys, ...chosenList("pinned")])],
      chosenList("open").filter((key) => key !== keys[0]),
    ];
    choose({
      zoom: this.zoomText(start - 0.1 * (end - start), 1.2 * (end - start)),
      pinned: pinned.join(),
      open: open.join(),
    });
    this.frame.scrollTop = 0;
    this.node.scrollIntoView();
  }
}
