// The steps as a strip of bars, in which slow ones stand out.

import { button, html } from "./dom.js";
import { count, nanoseconds } from "./format.js";
import { choose, intervalText } from "./state.js";

/** @typedef {{number: number, from: number, to: number, is_slow: boolean}} Step */
/** @typedef {{bars: Step[], steps_per_bar: number, typical: Step}} StepStrip */

/** A longer step's bar is cut, so that a slow warm-up leaves the others their height. */
const TALLEST_IN_TYPICAL_STEPS = 4;

/** @param {StepStrip} strip */
export function stepStrip({ bars, steps_per_bar: group, typical }) {
  const length = (/** @type {Step} */ step) => step.to - step.from;
  const tallest = Math.min(Math.max(...bars.map(length)), TALLEST_IN_TYPICAL_STEPS * length(typical));
  /** @param {Step} step */
  function bar(step) {
    const title = `Step ${count(step.number)}: ${nanoseconds(length(step))}${step.is_slow ? ", slow" : ""}`;
    const style = `--height:${Math.min(100, (100 * length(step)) / tallest)}%`;
    const attributes = {
      title,
      "aria-label": title,
      style,
      class: step.is_slow ? "slow" : "",
      tabindex: step.is_slow ? 0 : -1,
    };
    return button("", () => choose({ zoom: intervalText(step) }), attributes);
  }
  return html("div", { class: "steps", role: "group", "aria-label": "Steps" }, [
    html("span", { class: "faint" }, [group > 1 ? `Steps, the longest of each ${count(group)}` : "Steps"]),
    html("div", {}, bars.map(bar)),
  ]);
}
