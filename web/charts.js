// Charts: the curves of gain, the ranks' times, memory over time, and the communication matrix.

import { html, note, sentence, svg } from "./dom.js";
import { bytes, count, roundStep, seconds } from "./format.js";

/** @import { Row } from "./table.js" */
/** @typedef {{ranks_per_cell: number, side: number, cells: [number, number, number, number][]}} Matrix */
/** @typedef {{from_seconds: number, to_seconds: number, names: string[], bytes: number[][]}} MemoryChart */

/** @param {number} x @param {number} y @param {string} anchor @param {string} text */
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, [text]);

/** @param {number} width @param {number} height @param {string} title @param {Element[]} shapes */
const picture = (width, height, title, shapes) =>
  svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title }, shapes);

/** Each row has a `finding`, and a `curve` of `speedup` and `gain`, perhaps with `low` and `high`.
 * All the curves are drawn to one scale.
 * @param {Row[]} curves */
export function gainCharts(curves) {
  const gains = curves.flatMap((curve) => curve.curve).map((point) => point.gain);
  const step = roundStep((Math.max(10, ...gains) - Math.min(0, ...gains)) / 3);
  const [least, most] = [
    Math.floor(Math.min(0, ...gains) / step) * step,
    Math.ceil(Math.max(10, ...gains) / step) * step,
  ];
  const x = (/** @type {number} */ speedup) => 44 + 3.2 * speedup;
  const y = (/** @type {number} */ gain) =>
    160 - (150 * (Math.min(most, Math.max(least, gain)) - least)) / (most - least);

  /** @param {Row} curve */
  function chart(curve) {
    /** @type {Row[]} */
    const points = curve.curve;
    const line = (/** @type {string} */ key) =>
      points.map((point) => `${x(point.speedup)},${y(point[key] ?? point.gain)}`);
    const interval = (/** @type {Row} */ point) =>
      "low" in point ? ` (${point.low.toFixed(1)} to ${point.high.toFixed(1)})` : "";
    const levels = Array.from({ length: Math.round((most - least) / step) + 1 }, (_, place) => least + place * step);
    const shapes = [
      ...levels.flatMap((gain) => [
        svg("line", { class: "rule", x1: x(0), x2: x(100), y1: y(gain), y2: y(gain) }),
        label(38, y(gain) + 4, "end", `${gain}%`),
      ]),
      ...[0, 25, 50, 75, 100].map((speedup) => label(x(speedup), 175, "middle", `${speedup}%`)),
      label(
        x(50),
        190,
        "middle",
        curve.axis ?? `gain in ${(curve.progress_point ?? "wall time").slice(0, 30)}, by speed-up`,
      ),
      svg("polygon", { class: "band", points: [...line("high"), ...line("low").reverse()].join(" ") }),
      svg("polyline", { class: "curve", points: line("gain").join(" ") }),
      ...points.map((point) =>
        svg("circle", { class: "mark", cx: x(point.speedup), cy: y(point.gain), r: 3 }, [
          svg("title", {}, [`${point.speedup}% gains ${point.gain.toFixed(1)}%${interval(point)}`]),
        ]),
      ),
    ];
    return html("figure", {}, [
      picture(380, 196, curve.finding || curve.axis, shapes),
      html("figcaption", {}, [...sentence(curve.finding), ...(curve.cautions ?? []).map(note)]),
    ]);
  }

  return html("div", { class: "charts" }, curves.map(chart));
}

const RANK_TIMES = [
  ["computing_seconds", "outside MPI", "#5b9be6"],
  ["waiting_seconds", "waiting", "#e8833a"],
  ["transfer_seconds", "transfer", "#4fb286"],
  ["other_seconds", "other MPI", "#9aa3b2"],
];

/** @param {Row[]} ranks */
export function rankChart(ranks) {
  const longest = ranks.reduce(
    (most, rank) =>
      Math.max(
        most,
        RANK_TIMES.reduce((sum, [key]) => sum + rank[key], 0),
      ),
    1e-9,
  );
  const width = Math.min(70, 690 / ranks.length);
  const bars = ranks.flatMap((rank, place) => {
    let top = 240;
    return RANK_TIMES.map(([key, name, fill]) => {
      const height = (230 * rank[key]) / longest;
      const title = svg("title", {}, [`rank ${rank.rank}, ${name}: ${seconds(rank[key])}`]);
      return svg(
        "rect",
        { x: 60 + place * width, y: (top -= height), width: width > 6 ? width - 2 : width, height, fill },
        [title],
      );
    });
  });
  const labelled = ranks.flatMap((rank, place) =>
    place % Math.ceil(ranks.length / 16) ? [] : [label(60 + (place + 0.5) * width, 255, "middle", `${rank.rank}`)],
  );
  const scale = [0, 0.5, 1].map((share) => label(54, 244 - 230 * share, "end", seconds(share * longest)));
  const keys = RANK_TIMES.map(([, name, colour]) =>
    html("span", { class: "key", style: `--colour:${colour}` }, [name]),
  );
  return html("figure", { class: "wide", style: "max-width:900px" }, [
    picture(760, 260, "Each rank's time", [...bars, ...labelled, ...scale]),
    html("figcaption", { class: "faint" }, ["Each rank's time:", ...keys]),
  ]);
}

const LINE_COLOURS = ["#5b9be6", "#e8833a", "#4fb286", "#c678dd", "#e5c04b", "#e06c75", "#56b6c2"];
const OTHER_LINES_COLOUR = "#9aa3b2";

/** Each line's live bytes, stacked. @param {MemoryChart} chart @param {string} title */
export function memoryChart({ from_seconds: from, to_seconds: to, names, bytes: slices }, title) {
  const tops = slices.map((slice) => slice.map((_, line) => slice.slice(0, line + 1).reduce((sum, own) => sum + own)));
  const highest = Math.max(1, ...tops.map((slice) => slice[slice.length - 1]));
  const x = (/** @type {number} */ slice) => 70 + (680 * slice) / slices.length;
  const y = (/** @type {number} */ live) => 200 - (190 * live) / highest;
  const edge = (/** @type {number} */ line) =>
    tops.flatMap((slice, place) => [place, place + 1].map((side) => `${x(side)},${y(slice[line] ?? 0)}`));
  const colour = (/** @type {number} */ line) => (line + 1 < names.length ? LINE_COLOURS[line] : OTHER_LINES_COLOUR);
  const areas = names.map((name, line) =>
    svg("polygon", { fill: colour(line), points: [...edge(line), ...edge(line - 1).reverse()].join(" ") }, [
      svg("title", {}, [`${name}: up to ${bytes(Math.max(...slices.map((slice) => slice[line])))}`]),
    ]),
  );
  const scales = [0, 0.5, 1].flatMap((share) => [
    label(64, y(share * highest) + 4, "end", bytes(share * highest)),
    label(x(share * slices.length), 216, share < 1 ? "middle" : "end", seconds(from + share * (to - from))),
  ]);
  const keys = names.map((name, line) => html("span", { class: "key", style: `--colour:${colour(line)}` }, [name]));
  return html("figure", { class: "wide", style: "max-width:900px" }, [
    picture(760, 222, title, [...areas, ...scales]),
    html("figcaption", { class: "faint" }, [`${title}:`, ...keys]),
  ]);
}

/** @param {Matrix} matrix */
export function matrixChart({ ranks_per_cell: group, side, cells }) {
  const [size, most] = [260 / side, cells.reduce((most, cell) => Math.max(most, cell[3]), 1)];
  const ranks = (/** @type {number} */ cell) =>
    group > 1 ? `ranks ${cell * group}-${cell * group + group - 1}` : `rank ${cell}`;
  const squares = cells.map(([from, to, messages, sent]) =>
    svg(
      "rect",
      {
        class: "mark",
        x: 50 + to * size,
        y: 20 + from * size,
        width: size,
        height: size,
        opacity: 0.15 + (0.85 * sent) / most,
      },
      [svg("title", {}, [`${ranks(from)} to ${ranks(to)}: ${bytes(sent)} in ${count(messages)} messages`])],
    ),
  );
  const ticks = Array.from({ length: side }, (_, cell) => cell).filter((cell) => cell % Math.ceil(side / 8) === 0);
  const labels = ticks.flatMap((cell) => [
    label(50 + (cell + 0.5) * size, 14, "middle", `${cell * group}`),
    label(44, 24 + (cell + 0.5) * size, "end", `${cell * group}`),
  ]);
  return html("figure", {}, [
    picture(380, 284, "Communication matrix", [
      svg("rect", { class: "ground", x: 50, y: 20, width: 260, height: 260 }),
      ...squares,
      ...labels,
    ]),
    html("figcaption", { class: "faint" }, [`Bytes sent by each row to each column, up to ${bytes(most)}`]),
  ]);
}
