//! The page, served and as a file, in Chromium and Firefox.

mod investigating;
mod wording;

use crate::harness::{TestDir, repository, succeed};
use serde_json::{Value, json};
use std::process::Command;

const BROWSERS: [&str; 2] = ["chromium", "firefox"];
/// Functions that each script may use.
const PRELUDE: &str = r#"
    const text = (selector) => page.locator(selector).first().textContent();
    const press = (name) => page.getByRole("button", { name }).first().click();
    const settled = async () => (await page.locator(".sections[aria-busy=false]").waitFor(), drawn());
    const details = async (words) => (await page.locator(".detail[aria-busy=false]", { hasText: words }).waitFor(), text(".detail"));
    const find = async (words) => (await page.getByPlaceholder("Search events").fill(words), press("Next match"));
    const painted = async () => (await drawn(), page.evaluate(() => new Promise((done) => {
        const [texts, { prototype }] = [[], CanvasRenderingContext2D];
        const { fillText } = prototype;
        prototype.fillText = (own, x, y) => y < document.querySelector(".lanes").clientHeight && texts.push(own);
        document.querySelector("header > button").click();
        prototype.fillText = fillText;
        done(texts);
    })));
    const isInView = (selector) => page.locator(selector).first().evaluate((node) => {
        const { left, top, height } = node.getBoundingClientRect();
        return node.contains(document.elementFromPoint(left + 2, top + height / 2));
    });"#;

/// See `tests/tools/browse.js`.
#[track_caller]
fn browse_in(browser: &str, address: &str, script: &str) -> Value {
    let script = PRELUDE.to_owned() + script;
    succeed(Command::new("node").arg(repository("tests/tools/browse.js")).args([browser, address, &script]))
        .parse()
        .unwrap()
}

#[track_caller]
fn browse(address: &str, script: &str) -> Value {
    browse_in(BROWSERS[0], address, script)
}

#[track_caller]
pub fn browse_served(dir: &TestDir, options: &str, script: &str) -> Value {
    browse(&dir.start(&format!("taut view r.rec {options}")).line(), script)
}

#[track_caller]
pub fn browse_file(dir: &TestDir, script: &str) -> Value {
    browse_written(dir, "", script)
}

#[track_caller]
fn browse_written(dir: &TestDir, options: &str, script: &str) -> Value {
    dir.run(&format!("taut report r.rec --html r.html {options}"));
    browse(&format!("file://{}", dir.path("r.html").display()), script)
}

#[test]
fn the_file_of_a_large_job_is_bounded_and_has_its_ranks() {
    let dir = TestDir::with(&[]);
    dir.simulate(16, 4000);
    let script = r#"
        const count = (label) => page.locator(`[aria-label="${label}"] rect:has(title)`).count();
        return [await count("Communication matrix"), await count("Each rank's time"), await page.getByText("This file merges events").count()];"#;
    assert_eq!(browse_file(&dir, script), json!([32, 64, 1]));
    assert!(dir.path("r.html").metadata().unwrap().len() < 5_000_000);
}

#[test]
fn a_long_recording_ends_up_with_every_event_after_its_preview() {
    let dir = TestDir::with(&["regions.c"]);
    let count = dir.record("", "regions flood 17000000").count("tick");
    let mut server = dir.start("taut view r.rec");
    let script = r#"
        await page.locator(".preview").waitFor({ state: "detached" });
        await drawn();
        const events = async (preview) => {
            const { names, rows } = await (await fetch(`view?preview=${preview}&lanes=0&columns=500&from=0&to=999000000000`)).json();
            return rows.flatMap((row) => (row.row === 3 ? row.blocks : [])).reduce((sum, block) => sum + block[2] * (names[block[3]] === "tick"), 0);
        };
        return [await page.evaluate(events, 0), (await page.evaluate(events, 1)) < 12e6];"#;
    assert_eq!(browse(&server.line(), script), json!([count, true]));
}

#[test]
fn h16_names_stay_text_on_the_page() {
    let dir = TestDir::with(&["regions.c"]);
    let hostile = "</script><img src=x onerror=alert(1)><!--{script}";
    dir.prepare(&format!("objcopy --redefine-sym 'renamed={}' regions", hostile.replace('=', ":")));
    dir.record("", &format!("regions names 0 '{hostile}' < /dev/null"));
    let script = r#"
        const texts = await page.locator("td.name, .flame button, code").allTextContents();
        const has = (part) => texts.some((text) => text.includes(part));
        return [has("<b>&\"';"), has("</script><img src:x"), has("onerror=alert(1)"), await page.locator("main img, td b").count(),
                await page.evaluate("document.documentElement.scrollWidth <= innerWidth")];"#;
    assert_eq!(browse_file(&dir, script), json!([true, true, true, 0, true]));
}
