"use strict";
const { configs } = require("./target/tools/node_modules/@eslint/js");
const globals = require("./target/tools/node_modules/globals");

module.exports = [
  { ignores: ["target/"] },
  configs.recommended,
  { files: ["web/*.js"], languageOptions: { globals: globals.browser } },
  // What drives a browser also has code that runs inside it.
  { ignores: ["web/*.js"], languageOptions: { sourceType: "commonjs", globals: { ...globals.node, document: "readonly" } } },
];
