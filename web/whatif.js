// Trying a speed-up or a number of cores in the replay.

import { ask, hasServer } from "./backend.js";
import { html, note, oneAtATime, sentence } from "./dom.js";

/** @import { Interval } from "./state.js" */

let whatIfForms = 0;

/** @param {string} first The name that is tried first. @param {string[]} names @param {Interval | null} range */
export function whatIfForm(first, names, range) {
  if (!hasServer) return note("taut view and taut whatif try other speed-ups, and other numbers of cores.");
  const list = html(
    "datalist",
    { id: `targets-${++whatIfForms}` },
    names.map((value) => html("option", { value })),
  );
  const name = html("input", { value: first, list: list.id, "aria-label": "What gets faster" });
  const percent = html("input", { type: "range", min: 0, max: 100, step: 5, value: 0, "aria-label": "Speed-up" });
  const cores = html("input", { type: "number", min: 1, max: 4096, placeholder: "as run", "aria-label": "Cores" });
  const [share, answer] = [
    html("b", {}, ["0%"]),
    html("output", { class: "faint" }, ["Move the slider, and the replay answers."]),
  ];
  const predict = oneAtATime(async () => {
    answer.ariaBusy = "true";
    const speedup = percent.value !== "0" && { name: name.value.trim(), percent: percent.value };
    const text = await ask("whatif", { ...range, ...speedup, cores: cores.value }).then(
      (result) =>
        [result.sentence, ...result.answer.cautions.map((/** @type {string} */ own) => `Caution: ${own}.`)].join(" "),
      (error) => error.message,
    );
    answer.replaceChildren(...sentence(text));
    [answer.ariaBusy, answer.className] = ["false", ""];
  });
  percent.addEventListener("input", () => ((share.textContent = `${percent.value}%`), predict()));
  cores.addEventListener("input", predict);
  name.addEventListener("change", predict);
  return html("div", { class: "whatif", role: "group", "aria-label": "What if" }, [
    html("div", { class: "bar" }, ["If", name, list, "took", percent, share, "less time, on", cores, "cores:"]),
    answer,
  ]);
}
