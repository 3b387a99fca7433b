// Prints the points that Coz's own viewer, from Debian's coz-profiler, would plot for a profile.
"use strict";
const { readFileSync } = require("node:fs");
const { runInNewContext } = require("node:vm");

const viewer = readFileSync("/usr/share/coz-profiler/viewer/js/profile.js", "utf8");
const Profile = runInNewContext(`${viewer}\nProfile`);
const refuse = (title, text) => {
  throw new Error(`${title}: ${text}`);
};
const text = readFileSync(process.argv[2], "utf8").replace(/^\uFEFF|\r/g, "");
for (const target of new Profile(text, null, null, null, refuse).getSpeedupData(2)) {
  for (const { name, measurements } of target.progress_points) {
    measurements.forEach((point) => console.log(target.name, name, point.speedup, point.progress_speedup.toFixed(2)));
  }
}
