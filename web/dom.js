// Making elements. Text only ever becomes a text node, so no name can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/** @template {Element} E @param {E} node @param {Attributes} attributes @param {Child[]} children */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  for (const child of children) if (child) node.append(child);
  return node;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} attributes @param {Child[]} children */
export const html = (tag, attributes = {}, children = []) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes, children = []) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} label @param {() => void} act @param {Attributes} attributes */
export function button(label, act, attributes = {}) {
  const node = html("button", attributes, [label]);
  node.addEventListener("click", act);
  return node;
}

/** @param {string} label @param {string} value @param {(text: string) => void} search */
export function searchBox(label, value, search) {
  const node = html("input", { type: "search", placeholder: label, "aria-label": label, value });
  node.addEventListener("input", () => search(node.value.trim()));
  return node;
}

/** @param {string[][]} colours Each with its meaning first. */
export const legend = (colours, rest = "") =>
  html("p", { class: "faint" }, [
    ...colours.map(([name, colour]) => html("span", { class: "key", style: `--colour:${colour}` }, [name])),
    rest,
  ]);

/** @param {Error} error @param {() => void} retry */
export const failure = (error, retry, consequence = "") =>
  html("p", { class: "alarm", role: "alert" }, [`${consequence} ${error.message} `, button("Try again", retry)]);

/** Calls that come while the work is under way lead to one more round, and until then make it stale.
 * @param {() => Promise<void>} work */
export function oneAtATime(work) {
  let isRunning = false;
  const run = async () => {
    run.isStale = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (run.isStale) {
        run.isStale = false;
        await work();
      }
    } finally {
      isRunning = false;
    }
  };
  run.isStale = false;
  return run;
}

/** @param {string} text */
export const note = (text) => html("p", { class: "faint" }, [text]);

/** What lies between backticks is code. @param {string} text */
export const sentence = (text) => text.split("`").map((part, place) => (place % 2 ? html("code", {}, [part]) : part));

/** @param {string} title @param {Child[]} controls @param {Child[]} children */
export function section(title, controls, children) {
  const heading = html("div", { class: "bar" }, [html("h2", {}, [title]), ...controls]);
  return html("section", { id: title.toLowerCase().replaceAll(" ", "-"), "aria-label": title }, [heading, ...children]);
}
