// A table that sorts and filters.

import { button, html, note, searchBox } from "./dom.js";
import { count } from "./format.js";

/** A row of `taut report --json`. @typedef {Record<string, any>} Row */
/** The column's title; the key of its value, or a function of the row; and a formatter of numbers, or a CSS class for text.
 * @typedef {[string, string | ((row: Row) => any), ((value: number) => string) | "name" | "text"]} Column */

const FIRST_ROWS = 12;

/** @param {Row} row @param {Column} column */
const cellOf = (row, [, key]) => (typeof key === "string" ? row[key] : key(row)) ?? null;

/** The table starts sorted by its first column, with the largest first unless that column is the rank.
 * @param {string} title @param {Row[]} rows @param {Column[]} all @param {number} omitted */
export function table(title, rows, all, omitted = 0) {
  if (rows.length === 0) return null;
  const columns = all.filter((column, place) =>
    rows.some((row) => (place && column[0] !== "Rank" ? cellOf(row, column) : cellOf(row, column) !== null)),
  );
  let [sorted, isRising, limit, wanted] = [columns[0], columns[0][0] === "Rank", FIRST_ROWS, ""];
  const body = html("tbody");
  const more = button("", () => ((limit *= 5), draw()));
  const headings = columns.map((column) => {
    const sort = () => {
      [sorted, isRising] = [column, sorted === column ? !isRising : typeof column[2] === "string"];
      draw();
    };
    return html("th", { scope: "col", class: typeof column[2] === "string" ? column[2] : "" }, [
      button(column[0], sort),
    ]);
  });

  /** @param {Row} a @param {Row} b */
  function compare(a, b) {
    const [first, second] = [a, b].map((row) => cellOf(row, sorted));
    const order =
      typeof sorted[2] === "string" ? `${first}`.localeCompare(`${second}`) : (first ?? -1) - (second ?? -1);
    return isRising ? order : -order;
  }

  function draw() {
    const texts = columns.filter((column) => typeof column[2] === "string");
    const kept = rows
      .filter((row) => !wanted || texts.some((column) => `${cellOf(row, column)}`.toLowerCase().includes(wanted)))
      .sort(compare);
    const most = rows.reduce((most, row) => Math.max(most, cellOf(row, sorted) || 0), 0);
    /** @param {Row} row @param {Column} column */
    const cell = (row, column) => {
      const [value, show] = [cellOf(row, column), column[2]];
      if (value === null) return html("td");
      if (typeof show === "string")
        return html("td", { class: show, title: `${value}`.slice(0, 2000) }, [`${value}`.slice(0, 2000)]);
      return html(
        "td",
        column === sorted && column[0] !== "Rank"
          ? { class: "weighed", style: `--share:${(100 * value) / most}%` }
          : {},
        [show(value)],
      );
    };
    body.replaceChildren(
      ...kept.slice(0, limit).map((row) =>
        html(
          "tr",
          {},
          columns.map((column) => cell(row, column)),
        ),
      ),
    );
    headings.forEach(
      (heading, place) => (heading.ariaSort = columns[place] !== sorted ? null : isRising ? "ascending" : "descending"),
    );
    [more.hidden, more.textContent] = [kept.length <= limit, `Show more of ${count(kept.length)}`];
  }

  draw();
  return html("div", { role: "group", "aria-label": title }, [
    html("div", { class: "bar" }, [
      html("h3", {}, [title]),
      more,
      rows.length > FIRST_ROWS && searchBox("Filter", (text) => ((wanted = text), draw())),
    ]),
    html("div", { class: "scroller" }, [html("table", {}, [html("thead", {}, [html("tr", {}, headings)]), body])]),
    omitted > 0 && note(`${count(omitted)} lighter rows are left out; taut report --json has all.`),
  ]);
}
