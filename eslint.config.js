"use strict";
const { configs } = require("./target/tools/node_modules/@eslint/js");

const node = ["require", "module", "process", "console", "Buffer", "URL", "setImmediate"];

module.exports = [
  { ignores: ["target/"] },
  configs.recommended,
  {
    languageOptions: { sourceType: "commonjs", globals: Object.fromEntries(node.map((name) => [name, "readonly"])) },
  },
];
