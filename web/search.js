// Searching the timeline's events by name.

import { button, html, oneAtATime, searchBox } from "./dom.js";
import { count } from "./format.js";
import { choose, chosen, chosenInterval, watch } from "./state.js";

/** @import { TimelinePanel } from "./timeline.js" */

export class EventSearch {
  box = searchBox("Search events", chosen("find"), (find) => choose({ find }));
  status = html("span", { class: "faint matches", role: "status" });
  controls = [
    this.box,
    this.status,
    button("‹", () => this.step(-1), { "aria-label": "Previous match" }),
    button("›", () => this.step(1), { "aria-label": "Next match" }),
  ];
  /** Of the match that is shown. @type {number | null} */
  place = null;
  wantsMatch = false;
  update = oneAtATime(() => this.load().catch((error) => void (this.status.textContent = error.message)));

  /** @param {TimelinePanel} panel */
  constructor(panel) {
    this.panel = panel;
    this.box.addEventListener("keydown", (event) => event.key === "Enter" && this.step(event.shiftKey ? -1 : 1));
    addEventListener("gotomatch", () => ((this.place = null), this.step(1)));
    watch(["find", "range"], () => {
      if (this.box.value.trim() !== chosen("find")) this.box.value = chosen("find");
      [this.place, this.wantsMatch] = [null, false];
      this.update();
    });
  }

  /** @param {number} by */
  step(by) {
    [this.place, this.wantsMatch] = [this.place === null ? (by < 0 ? -1 : null) : this.place + by, true];
    this.update();
  }

  async load() {
    const [text, { place, panel }] = [chosen("find"), this];
    this.status.textContent = text && (place === null ? "Searching…" : this.status.textContent);
    if (!text) return;
    const wanted = place === null ? { after: Math.floor(panel.scene.shown.from) } : { place };
    const match = await panel.events.search(text, chosenInterval("range"), wanted);
    if (text !== chosen("find") || place !== this.place) return;
    const limit = match.reachable < match.count ? `; choose a range to get past ${count(match.reachable)}` : "";
    const matches = `${match.count ? count(match.count) : "No"} ${match.count === 1 ? "match" : "matches"}`;
    if (this.wantsMatch && match.position) {
      [this.place, this.wantsMatch] = [match.place, false];
      panel.reveal(match.position);
    }
    const shown =
      this.place === null || !match.position ? matches : `${count(match.place + 1)} of ${count(match.count)}`;
    this.status.textContent = `${shown}${chosen("range") ? " in the range" : ""}${limit}`;
  }
}
