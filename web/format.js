// Numbers as text, in the unit that suits them.

/** @param {number} value */
const threeFigures = (value) => value.toFixed(value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);

/** @param {number} value @param {[number, string][]} units From the largest. */
function scaled(value, units) {
  const [size, name] = units.find(([size]) => value >= size * 0.9995) ?? units[units.length - 1];
  return `${size === units[units.length - 1][0] ? Math.round(value / size) : threeFigures(value / size)} ${name}`;
}

/** @param {number} ns */
export const nanoseconds = (ns) =>
  ns
    ? scaled(ns, [
        [1e9, "s"],
        [1e6, "ms"],
        [1e3, "µs"],
        [1, "ns"],
      ])
    : "0";

/** @param {number} value */
export const seconds = (value) => nanoseconds(value * 1e9);

/** @param {number} value */
export const bytes = (value) =>
  scaled(value, [
    [1e12, "TB"],
    [1e9, "GB"],
    [1e6, "MB"],
    [1e3, "kB"],
    [1, "B"],
  ]);

/** @param {number} value */
export const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 0 });

/** @param {number} value */
export const percent = (value) => `${value.toFixed(1)}%`;

/** @param {number} value @param {string} unit */
export const quantity = (value, unit) =>
  unit.startsWith("bytes") ? bytes(value) + unit.slice(5) : `${count(value)} ${unit.replace(/^(1|count$)/, "")}`;

/** A time, with enough digits to tell it from a time that is `step` later. @param {number} ns @param {number} step */
export function moment(ns, step) {
  return `${(ns / 1e9).toFixed(Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(Math.max(step, 1))))))} s`;
}

/** The smallest of 1, 2, 5, 10 and so on that is at least `least`. @param {number} least */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** A hash of the name, from 0 to 1. @param {string} name */
export function scatter(name) {
  let hash = 2166136261;
  for (let place = 0; place < Math.min(name.length, 200); place++)
    hash = Math.imul(hash ^ name.charCodeAt(place), 16777619);
  return (Math.imul(hash ^ (hash >>> 15), 2246822519) >>> 0) / 2 ** 32;
}
