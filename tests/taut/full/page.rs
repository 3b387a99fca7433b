//! The page, served and as a file, in Chromium.

use crate::full::cuda::dir_with_cupti;
use crate::harness::{TestDir, repository, succeed};
use serde_json::{Value, json};
use std::process::Command;

/// See `tests/tools/browse.js`.
#[track_caller]
pub fn browse(address: &str, script: &str) -> Value {
    succeed(Command::new("node").arg(repository("tests/tools/browse.js")).args([address, script]))
        .parse()
        .unwrap()
}

#[track_caller]
pub fn browse_file(dir: &TestDir, script: &str) -> Value {
    dir.run("taut report r.rec --html r.html");
    browse(&format!("file://{}", dir.path("r.html").display()), script)
}

#[test]
fn the_keyboard_zooms_chooses_a_range_searches_and_sorts() {
    let dir = TestDir::with(&["shares.c"]);
    dir.record("", "shares");
    let mut server = dir.start("taut view r.rec");
    let script = r#"
        const frames = () => page.locator(".flame button").allTextContents();
        const [first, whole, before] = [await page.locator("section").first().getAttribute("aria-label"), await drawn(), await frames()];
        await page.locator(".lanes").focus();
        for (const key of "wwaaaaaaa") await page.keyboard.press(key);
        const zoomed = await drawn();
        await page.keyboard.press("Enter");
        await page.locator(".sections[aria-busy=false]").waitFor();
        const narrowed = await frames();
        await page.keyboard.press("Escape");
        await page.getByPlaceholder("Search functions").fill("asid");
        const table = page.locator('[aria-label="Functions"] [role=group]').first();
        await table.getByRole("button", { name: "Blocked" }).press("Enter");
        const paper = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
        const light = await paper();
        await page.emulateMedia({ colorScheme: "dark" });
        return [
            first, Math.round(whole[1] / zoomed[1]), [before, narrowed].map((all) => ["heavy", "aside"].map((name) => all.includes(name))),
            await page.locator(".flame .match").allTextContents(), await table.locator("th[aria-sort=descending]").textContent(), light !== await paper(),
        ];"#;
    assert_eq!(
        browse(&server.line(), script),
        json!(["Findings", 4, [[true, true], [true, false]], ["aside"], "Blocked", true])
    );
}

#[test]
fn a_kernel_shows_its_launch() {
    let dir = dir_with_cupti("13.0");
    dir.record("", "user");
    let mut server = dir.start("taut view r.rec");
    let script = r#"
        await page.getByPlaceholder("Filter lanes").fill("stream");
        await drawn();
        await page.locator(".lanes").press("ArrowDown");
        await page.getByRole("button", { name: "Show both" }).waitFor();
        return page.locator(".detail").textContent();"#;
    let detail = browse(&server.line(), script).to_string();
    assert!(
        ["scale(float*, int)", "Launched by cuLaunchKernel", "outer › inner"]
            .iter()
            .all(|words| detail.contains(words)),
        "{detail}"
    );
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
