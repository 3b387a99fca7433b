// Trying a speed-up or a number of cores in the replay.

import { ask, hasServer } from "./backend.js";
import { gainCharts } from "./charts.js";
import { html, note, oneAtATime, sentence } from "./dom.js";

/** @import { Interval } from "./state.js" */
/** @import { Row } from "./table.js" */

let whatIfForms = 0;

/** @param {string} first The name that is tried first. @param {string[]} names @param {Interval | null} range
 * @param {HTMLElement} [chart] If it is given, the form answers at once, and draws the name's curve there. */
export function whatIfForm(first, names, range, chart) {
  if (!hasServer) return note("taut view and taut whatif try other speed-ups, and other numbers of cores.");
  const list = html(
    "datalist",
    { id: `targets-${++whatIfForms}` },
    names.map((value) => html("option", { value })),
  );
  const name = html("input", { value: first, list: list.id, "aria-label": "What gets faster" });
  const percent = html("input", {
    type: "range",
    min: 0,
    max: 100,
    step: 5,
    value: chart ? 50 : 0,
    "aria-label": "Speed-up",
  });
  const cores = html("input", { type: "number", min: 1, max: 4096, placeholder: "as run", "aria-label": "Cores" });
  const [share, answer] = [
    html("b", {}, [`${percent.value}%`]),
    html("output", {}, [note("Move the slider, and the replay answers.")]),
  ];
  const predict = oneAtATime(async () => {
    answer.ariaBusy = "true";
    const speedup = percent.value !== "0" && { name: name.value.trim(), percent: percent.value };
    try {
      const { sentence: text, answer: result } = await ask("whatif", { ...range, ...speedup, cores: cores.value });
      answer.replaceChildren(
        ...sentence(text),
        ...result.cautions.map((/** @type {string} */ own) => note(`Caution: ${own}.`)),
      );
      const axis = `gain in ${range ? "the steps" : "the run"}, by speed-up`;
      const curves = result.targets.map((/** @type {Row} */ { name, curve }) => ({
        finding: `\`${name}\``,
        curve,
        axis,
      }));
      if (curves.length > 0) chart?.replaceChildren(gainCharts(curves));
    } catch (error) {
      answer.replaceChildren(...sentence(/** @type {Error} */ (error).message));
    }
    answer.ariaBusy = "false";
  });
  percent.addEventListener("input", () => ((share.textContent = `${percent.value}%`), predict()));
  cores.addEventListener("input", predict);
  name.addEventListener("change", predict);
  if (chart) predict();
  return html("div", { class: "whatif", role: "group", "aria-label": "What if" }, [
    html("div", { class: "bar" }, ["If", name, list, "took", percent, share, "less time, on", cores, "cores:"]),
    answer,
  ]);
}
