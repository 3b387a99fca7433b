// browse.js BROWSER ADDRESS SCRIPT: opens the page in chromium or firefox, and prints as JSON what the script returns.
// The script is the body of a function of `page` and `drawn`. Any error, dialog or outside request is a failure.
const playwright = require("../../target/tools/node_modules/playwright-core");

const LAUNCHES = {
  chromium: { executablePath: "/usr/bin/chromium" },
  firefox: { executablePath: "/usr/bin/firefox-esr", channel: "moz-firefox" },
};

async function main(name, address, script) {
  const browser = await playwright[name].launch(LAUNCHES[name]);
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  const faults = [];
  page.setDefaultTimeout(Number(process.env.BROWSER_TIMEOUT_MS ?? 100_000));
  page.on("pageerror", (error) => faults.push(error.stack));
  // The page itself says so when a request fails.
  const isFault = (message) => message.type() === "error" && !message.text().startsWith("Failed to load resource");
  page.on("console", (message) => isFault(message) && faults.push(message.text()));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  const isOwn = (url) => url.startsWith(address.split("#")[0]) || url.startsWith("data:");
  page.on("request", (request) => isOwn(request.url()) || faults.push(request.url()));
  const drawn = async () => (await page.locator(".lanes[data-shown]").getAttribute("data-shown")).split("-").map(Number);
  try {
    await page.goto(address);
    await drawn();
    console.log(JSON.stringify(await new main.constructor("page", "drawn", script)(page, drawn)));
  } finally {
    faults.forEach((fault) => console.error(fault));
    await browser.close();
  }
  process.exitCode = faults.length;
}

main(...process.argv.slice(2));
