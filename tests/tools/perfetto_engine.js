// Passes one stream of requests from stdin to Perfetto's trace processor, and its replies to stdout.
// The argument is the folder that holds the processor's WebAssembly build.
"use strict";
const { readFileSync } = require("node:fs");
const { basename, join } = require("node:path");
const { compileFunction } = require("node:vm");

const folder = process.argv[2];

// The engine was built to be a browser's worker, which fetches its own code.
Object.assign(globalThis, {
  self: globalThis,
  location: new URL("http://localhost/"),
  WorkerGlobalScope: Object,
  XMLHttpRequest: class {
    open(_method, url) {
      this.response = readFileSync(join(folder, basename(url)));
    }
    send() {}
  },
});
const replies = [];
const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
console.log = console.error;
// Node would print the whole minified line of an error.
process.on("uncaughtException", (error) => {
  console.error(error.message);
  process.exit(1);
});
// It refuses to start if it can see `process`.
compileFunction(readFileSync(join(folder, "engine_bundle.js"), "utf8"), ["process"])();

setImmediate(() => {
  globalThis.onmessage({ data: port });
  port.onmessage({ data: readFileSync(0) });
  process.stdout.write(Buffer.concat(replies));
});
