// A table that sorts and filters, and whose names lead to their events and lines.

import { button, html, note, searchBox } from "./dom.js";
import { count } from "./format.js";
import { lineButton } from "./source.js";
import { goToMatch } from "./state.js";

/** A row of `taut report --json`. @typedef {Record<string, any>} Row */
/** An `event` is a name that the timeline has, and a `line` is a path, a colon and a number. @typedef {"name" | "text" | "event" | "line"} TextKind */
/** The column's title; the key of its value, or a function of the row; and a formatter of numbers, or the kind of its text.
 * @typedef {[string, string | ((row: Row) => any), ((value: number) => string) | TextKind]} Column */

const FIRST_ROWS = 12;
const collator = new Intl.Collator("en", { numeric: true });
/** How each table is sorted and filtered, which outlasts a change of the range.
 * @type {Map<string, {sorted: string, isRising: boolean, limit: number, wanted: string}>} */
const tableChoices = new Map();

/** @param {Row} row @param {Column} column */
const cellOf = (row, [, key]) => (typeof key === "string" ? row[key] : key(row)) ?? null;

/** Ids are numbers that are shown as they are. @param {Column} column */
const isSearched = ([, , show]) => typeof show === "string" || show === String;

/** @param {Column} column */
const cellClass = ([, , show]) => (typeof show !== "string" ? "" : show === "text" ? "text" : "name");

/** @param {string} text @param {TextKind} kind */
function textCell(text, kind) {
  const short = text.slice(0, 2000);
  if (kind === "line") return lineButton(text.replace(/:\d+$/, ""), Number(text.split(":").at(-1)), true);
  return kind === "event" ? button(short, () => goToMatch(`"${text}"`), { class: "link" }) : short;
}

/** The table starts sorted by its first column, with the largest first unless that column is the rank.
 * @param {string} title @param {Row[]} rows @param {Column[]} all */
export function table(title, rows, all, { omitted = 0, keepsOrder = false } = {}) {
  if (rows.length === 0) return null;
  const columns = all.filter((column, place) =>
    rows.some((row) => (place && column[0] !== "Rank" ? cellOf(row, column) : cellOf(row, column) !== null)),
  );
  const [id, first] = [`${title} ${all[0][0]}`, keepsOrder ? "" : columns[0][0]];
  const choice = tableChoices.get(id) ?? { sorted: first, isRising: first === "Rank", limit: FIRST_ROWS, wanted: "" };
  tableChoices.set(id, choice);
  const body = html("tbody");
  const more = button("", () => ((choice.limit *= 5), draw()));
  const nothing = note("No row matches the filter.");
  const headings = columns.map((column) => {
    const sort = () => {
      choice.isRising = choice.sorted === column[0] ? !choice.isRising : typeof column[2] === "string";
      choice.sorted = column[0];
      draw();
    };
    return html("th", { scope: "col", class: cellClass(column) }, [button(column[0], sort)]);
  });

  /** @param {Row} a @param {Row} b @param {Column} sorted */
  function compare(a, b, sorted) {
    const [first, second] = [a, b].map((row) => cellOf(row, sorted));
    const order =
      typeof sorted[2] === "string" ? collator.compare(first ?? "", second ?? "") : (first ?? -1) - (second ?? -1);
    return choice.isRising ? order : -order;
  }

  function draw() {
    const [sorted, wanted] = [columns.find(([name]) => name === choice.sorted), choice.wanted.toLowerCase()];
    const has = (/** @type {Row} */ row) =>
      columns.some((column) => isSearched(column) && `${cellOf(row, column) ?? ""}`.toLowerCase().includes(wanted));
    const kept = rows.filter((row) => !wanted || has(row));
    if (sorted) kept.sort((a, b) => compare(a, b, sorted));
    const most = sorted ? rows.reduce((most, row) => Math.max(most, cellOf(row, sorted) || 0), 0) : 0;
    /** @param {Row} row @param {Column} column */
    const cell = (row, column) => {
      const [value, show] = [cellOf(row, column), column[2]];
      if (value === null) return html("td", { class: cellClass(column) });
      if (typeof show === "string")
        return html("td", { class: cellClass(column), title: `${value}`.slice(0, 2000) }, [textCell(`${value}`, show)]);
      const isWeighed = column === sorted && show !== String;
      return html("td", isWeighed ? { class: "weighed", style: `--share:${(100 * value) / most}%` } : {}, [
        show(value),
      ]);
    };
    const line = (/** @type {Row} */ row) =>
      html(
        "tr",
        {},
        columns.map((column) => cell(row, column)),
      );
    body.replaceChildren(...kept.slice(0, choice.limit).map(line));
    const order = choice.isRising ? "ascending" : "descending";
    headings.forEach((heading, place) => (heading.ariaSort = columns[place] === sorted ? order : null));
    [more.hidden, more.textContent] = [kept.length <= choice.limit, `Show more of ${count(kept.length)}`];
    nothing.hidden = kept.length > 0;
  }

  const filter = searchBox("Filter", choice.wanted, (text) => ((choice.wanted = text), draw()));
  draw();
  return html("div", { role: "group", "aria-label": title }, [
    html("div", { class: "bar" }, [html("h3", {}, [title]), more, (rows.length > 1 || choice.wanted) && filter]),
    html("div", { class: "scroller" }, [
      html("table", { class: "rows" }, [html("thead", {}, [html("tr", {}, headings)]), body]),
    ]),
    nothing,
    omitted > 0 && note(`${count(omitted)} lighter rows are left out; taut report --json has all.`),
  ]);
}
