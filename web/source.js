// Source code, with time beside each line.

import { sourceFile } from "./backend.js";
import { button, html, note } from "./dom.js";
import { nanoseconds } from "./format.js";
import { choose } from "./state.js";

/** By file and line: the line's own CPU time, and with its callees CPU, blocked and GPU time.
 * @typedef {Record<string, Record<string, number[]>>} LineTimes */

const TIME_TITLES = ["Self CPU", "Total CPU", "Blocked", "GPU"];

/** The name and the line come first, so that a narrow place cuts off only the folder.
 * @param {string} file @param {number} line */
export function lineButton(file, line, hasFolder = false) {
  const cut = file.lastIndexOf("/") + 1;
  const node = button(`${file.slice(cut)}:${line}`, () => choose({ file, line: `${line}` }), { class: "link" });
  if (hasFolder && cut > 0) node.append(html("span", { class: "folder" }, [` ${file.slice(0, cut)}`]));
  return node;
}

/** Without the file's text, it lists the lines that have time.
 * @param {string} file @param {number} line @param {LineTimes} all @param {number} around How many lines on each side. */
export async function sourceListing(file, line, all, around) {
  const [answer, times] = [await sourceFile(file), Object.hasOwn(all, file) ? all[file] : {}];
  const text = "Ok" in answer ? answer.Ok.lines : [];
  const numbers = ("Ok" in answer ? text.map((_, place) => place + 1) : Object.keys(times).map(Number)).filter(
    (number) => Math.abs(number - line) <= around,
  );
  const most = TIME_TITLES.map((_, column) => Math.max(0, ...Object.values(times).map((own) => own[column])));
  const columns = [...TIME_TITLES.keys()].filter((column) => most[column] > 0);
  /** @param {number} number @param {number} column */
  const cell = (number, column, ns = times[number]?.[column] ?? 0) =>
    html("td", { class: "weighed", style: `--share:${(100 * ns) / most[column]}%` }, [ns > 0 && nanoseconds(ns)]);
  const row = (/** @type {number} */ number) =>
    html("tr", number === line ? { "aria-current": "true" } : {}, [
      ...columns.map((column) => cell(number, column)),
      html("td", { class: "faint" }, [`${number}`]),
      html("td", { class: "code" }, [text[number - 1]?.slice(0, 400)]),
    ]);
  const headings = [...columns.map((column) => TIME_TITLES[column]), ""].map((title) => html("th", {}, [title]));
  return html("div", { class: "source" }, [
    "Err" in answer && note(answer.Err),
    "Ok" in answer &&
      answer.Ok.has_changed &&
      html("p", { class: "alarm" }, ["This file has changed since the recording began, so its lines may have moved."]),
    html("table", {}, [
      html("thead", {}, [html("tr", {}, [...headings, html("th", { class: "code" }, [lineButton(file, line, true)])])]),
      html("tbody", {}, numbers.map(row)),
    ]),
  ]);
}
