// browse.js ADDRESS SCRIPT: opens the page in Chromium, and prints as JSON what the script returns.
// The script is the body of a function of `page` and `drawn`. Any error, dialog or outside request is a failure.
const { chromium } = require("../../target/tools/node_modules/playwright-core");

async function main(address, script) {
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
  const page = await browser.newPage({ viewport: { width: 1300, height: 1000 } });
  const faults = [];
  page.setDefaultTimeout(100_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("request", (request) => request.url().startsWith(address) || faults.push(request.url()));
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
