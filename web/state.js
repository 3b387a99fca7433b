// What the user has chosen. It lives in the address, so that reloading, going back and a link all keep it.

/** @typedef {"zoom" | "range" | "process" | "thread" | "event" | "find" | "lanes" | "pinned" | "open" | "idle" | "counters" | "finding" | "file" | "line" | "metric" | "inverted" | "frames" | "widths"} Key */
/** @typedef {{from: number, to: number}} Interval */

/** Changes of the same keys that follow this closely are one step of the history. */
const SAME_STEP_MS = 700;
/** Browsers refuse more than about 20 changes of the address a second. */
const WRITING_GAP_MS = 80;

let choices = new URLSearchParams(location.hash.slice(1));
/** @type {[Key[], () => void][]} */
const watchers = [];
const writing = { keys: "", changedAt: 0, writtenAt: 0, isNewStep: false, timer: 0 };

/** Empty if nothing is chosen. @param {Key} key */
export const chosen = (key) => choices.get(key) ?? "";

/** @param {Key} key */
export const chosenList = (key) => chosen(key).split(",").filter(Boolean);

/** @param {Key} key @returns {Interval | null} */
export function chosenInterval(key) {
  const [from, to] = chosen(key).split("-").map(Number);
  return from >= 0 && to > from ? { from, to } : null;
}

/** @param {Interval} interval */
export const intervalText = ({ from, to }) => `${Math.round(from)}-${Math.max(Math.round(to), Math.round(from) + 1)}`;

/** @param {Key[]} keys @param {() => void} follow */
export const watch = (keys, follow) => watchers.push([keys, follow]);

/** @param {URLSearchParams} next */
function adopt(next) {
  const before = choices;
  choices = next;
  for (const [keys, follow] of watchers) if (keys.some((key) => before.get(key) !== next.get(key))) follow();
}

function writeAddress() {
  clearTimeout(writing.timer);
  history[writing.isNewStep ? "pushState" : "replaceState"](null, "", `#${choices}`);
  Object.assign(writing, { isNewStep: false, writtenAt: performance.now(), timer: 0 });
}

/** @param {Partial<Record<Key, string>>} values */
export function choose(values) {
  const [next, keys, now] = [new URLSearchParams(choices), Object.keys(values).join(), performance.now()];
  for (const [key, value] of Object.entries(values))
    if (value) next.set(key, value);
    else next.delete(key);
  if (`${next}` === `${choices}`) return;
  const isNewStep = keys !== writing.keys || now - writing.changedAt > SAME_STEP_MS;
  if (isNewStep && writing.timer) writeAddress();
  Object.assign(writing, { keys, changedAt: now, isNewStep: writing.isNewStep || isNewStep });
  adopt(next);
  if (isNewStep || now - writing.writtenAt > WRITING_GAP_MS) writeAddress();
  else writing.timer ||= setTimeout(writeAddress, WRITING_GAP_MS);
}

/** Adds the item to a list, or takes it out. @param {Key} key @param {string} item */
export function toggleIn(key, item) {
  const items = chosenList(key);
  choose({ [key]: (items.includes(item) ? items.filter((own) => own !== item) : [...items, item]).join() });
}

addEventListener("popstate", () => {
  clearTimeout(writing.timer);
  Object.assign(writing, { keys: "", timer: 0 });
  adopt(new URLSearchParams(location.hash.slice(1)));
});

/** Searches for events, and goes to a match even if the search is the same as before. @param {string} find */
export function goToMatch(find) {
  choose({ find });
  dispatchEvent(new Event("gotomatch"));
}
