//! Getting from a finding to its cause.

use super::{BROWSERS, browse, browse_in, browse_served, browse_written};
use crate::full::cuda::dir_with_cupti;
use crate::full::pytorch::pythons;
use crate::harness::{TestDir, assert_near};
use serde_json::json;
use std::io::Write;

#[test]
fn the_address_keeps_the_view_and_the_tables_follow_it() {
    let dir = TestDir::with(&["shares.c"]);
    dir.record("", "shares");
    let mut server = dir.start("taut view r.rec");
    let script = r#"
        const has = async () => (await settled(), Promise.all(["heavy", "aside"].map((name) => page.locator(".flame button", { hasText: name }).count())));
        const [whole, before, table] = [await drawn(), await has(), page.locator('[aria-label="Functions"] [role=group]').first()];
        await table.getByPlaceholder("Filter").fill("heav");
        await press("Zoom in");
        for (const key of "waaaaaaa") await page.keyboard.press(key);
        const zoomed = await drawn();
        await page.locator(".lanes").press("Enter");
        const [narrowed, rows] = [await has(), await table.locator("tbody .name").allTextContents()];
        await page.reload();
        const reloaded = [`${await drawn()}` === `${zoomed}`, await has()];
        await page.evaluate("history.back()");
        await page.locator(".scope").waitFor({ state: "detached" });
        const earlier = [`${await drawn()}` === `${zoomed}`, await has()];
        await page.getByLabel("Threads that are shown").selectOption({ label: await text("option:has-text('second')") });
        const ofThread = [await has(), (await painted()).filter((own) => /^(shares|second) /.test(own)).length];
        await press("Inverted");
        const roots = await page.locator(".flame button[style*='top:20px']").allTextContents();
        return [Math.round(whole[1] / zoomed[1]), before, narrowed, rows, reloaded, earlier, ofThread, roots.includes("start_thread")];"#;
    let address = server.line();
    for browser in BROWSERS {
        let expected =
            json!([4, [1, 1], [1, 0], ["heavy"], [true, [1, 0]], [true, [1, 1]], [[0, 1], 1], false]);
        assert_eq!(browse_in(browser, &address, script), expected, "{browser}");
    }
}

#[test]
fn a_finding_opens_to_its_lines_and_the_replay_answers_the_slider() {
    let dir = TestDir::with(&[]);
    let script = "import time, tautprof\ndef work(seconds):\n    end = time.thread_time() + seconds\n    while time.thread_time() < end: pass\n\
        for step in range(20):\n    work(0.1 if step == 12 else 0.02)\n    tautprof.progress('step')\n";
    std::fs::write(dir.path("loop.py"), script).unwrap();
    dir.prepare("cp -r $ROOT/python/tautprof .");
    dir.record("", "python3 loop.py");
    let gain =
        dir.run("taut whatif r.rec --json --speedup work=50").parse::<serde_json::Value>().unwrap()["gain"]
            .as_f64();
    let mut server = dir.start("taut view r.rec");
    let script = r#"
        await page.locator("summary", { hasText: "work" }).first().click();
        const line = await text(".opened tr[aria-current]");
        await press("Show a typical step");
        const [from, to] = await drawn();
        const form = page.locator('[aria-label="Critical path"] .whatif');
        await form.getByLabel("What gets faster").fill("work");
        await form.getByLabel("Speed-up").fill("50");
        await form.locator("output[aria-busy=false]").waitFor();
        await page.getByRole("button", { name: /Step 12: .*slow/ }).click();
        const slow = await drawn();
        return [
            / ms.*while time/.test(line), await page.locator(".opened .curve").count(), slow[1] - slow[0] > 1.5 * (to - from),
            Number((await form.locator("output").textContent()).match(/gain of ([\d.]+)/)[1]),
        ];"#;
    let address = server.line();
    for browser in BROWSERS {
        let shown = browse_in(browser, &address, script);
        assert_eq!(shown.as_array().unwrap()[..3], [json!(true), json!(1), json!(true)], "{browser}");
        assert_near(shown[3].as_f64().unwrap(), gain.unwrap(), 0.01);
    }
    let listing = r#"await page.locator("td .link", { hasText: "loop.py:4" }).first().click(); return text(".listing .source");"#;
    let has = |options, words| browse_written(&dir, options, listing).to_string().contains(words);
    assert!(has("", "holds no source") && !dir.run("cat r.html").contains("thread_time() < end"));
    dir.prepare("touch loop.py");
    assert!(
        has("--source", "has changed since") && dir.run("cat r.html").contains("tautprof.progress('step')")
    );
    let other = r#"return page.evaluate(async () => (await fetch("source?file=/etc/passwd")).json());"#;
    assert_eq!(browse(&address, other), json!({"Err": "The recording names no such source file."}));
}

#[test]
fn a_kernel_and_its_launch_lead_to_each_other() {
    let dir = dir_with_cupti("13.0");
    dir.record("", "user");
    let script = r#"
        const lanes = page.getByPlaceholder("Filter lanes");
        await lanes.fill((await painted()).find((own) => /^GPU 0: stream/.test(own)));
        const filtered = (await painted()).filter((own) => /^(GPU 0: stream|user )/.test(own)).length;
        await lanes.fill("no such lane");
        const none = (await painted()).includes("No lane matches the filter.");
        await lanes.fill("");
        await page.locator("td .link", { hasText: "scale(float*, int)" }).first().click();
        const kernel = await details("Launched by");
        await press("Show both");
        const both = (await painted()).filter((own) => own === "★").length;
        const isShown = await isInView(".detail b");
        await page.keyboard.press("[");
        return [filtered, none, both, isShown, /Launched by cuLaunchKernel/.test(kernel), kernel.includes("outer › inner"),
                (await details("It launched")).includes("It launched scale(float*, int)")];"#;
    assert_eq!(browse_served(&dir, "", script), json!([1, true, 2, true, true, true, true]));
}

#[test]
fn a_collective_leads_to_the_rank_that_came_last_and_a_receive_to_its_send() {
    let dir = TestDir::with(&[]);
    dir.simulate(4, 10);
    let last =
        dir.query("select rank from spans where name = 'MPI_Allreduce' order by start_ns limit 1 offset 3");
    let script = r#"
        await find("MPI_Allreduce");
        const [first, status] = [await details("The last to come"), await text(".matches")];
        await page.keyboard.press("[");
        const kept = (await details("It kept waiting")).match(/It kept waiting/g).length;
        await press("Previous match");
        await page.locator(".matches", { hasText: "40 of 40" }).waitFor();
        await find("MPI_Waitall");
        return [Number(first.match(/The last to come was MPI_Allreduce.*?rank (\d)/)[1]), status, kept, /Its partner is MPI_Isend/.test(await details("partner"))];"#;
    assert_eq!(browse_served(&dir, "", script), json!([last[0][0], "1 of 40", 3, true]));
}

#[test]
fn a_wait_has_its_stack_and_its_waker_and_samples_are_joined() {
    let dir = TestDir::with(&["shares.c"]);
    dir.record("", "shares");
    let script = r#"
        await find('"pthread_join"');
        const wait = await details("Woken by");
        await find('"doze"');
        await details(/blocked.*doze/);
        await find('"recurse"');
        await details("sampled");
        const chart = await page.evaluate(async () => {
            const { names, rows } = await (await fetch("view?lanes=0,1&charts=0,1&columns=600&from=0&to=4000000000")).json();
            return rows.flatMap(({ row, blocks }) => (row >= 100 ? blocks.filter((block) => names[block[3]] === "aside") : []));
        });
        await page.getByPlaceholder("Search functions").fill("light");
        await page.locator(".flame").scrollIntoViewIfNeeded();
        await press("Close the details");
        return [/Your code: shares.c:\d+ main/.test(wait), /Woken by .*second /.test(wait), await isInView(".flame .match"), chart.length, chart.reduce((sum, block) => sum + block[1], 0)];"#;
    let shown = browse_served(&dir, "", script);
    assert_eq!(shown.as_array().unwrap()[..3], [true; 3]);
    // A thread that shares its core has a gap each time that it is preempted.
    assert!(shown[3].as_u64().unwrap() < 100 && shown[4].as_f64().unwrap() > 150e6, "{shown}");
}

#[test]
fn idle_threads_are_folded_and_a_builds_jobs_are_packed_into_slots() {
    let dir = TestDir::with(&["shares.c"]);
    dir.record("", "sh -c 'for job in 1 2 3 4 5 6; do sleep 0.3 & done; ./shares short; wait'");
    let script = r#"
        const sleepers = async () => (await painted()).filter((own) => own.startsWith("sleep ")).length;
        const folded = await sleepers();
        await page.keyboard.press("i");
        return [folded <= 1, (await sleepers()) > 1, (await painted()).find((own) => own.startsWith("pid ")).includes("shares short")];"#;
    assert_eq!(browse_served(&dir, "", script), json!([true, true, true]));
    dir.record("", "sh -c 'seq 8 | sed s/^/0.1/ | xargs -P 2 -n 1 sleep'");
    let script = r#"return (await painted()).filter((own) => /^(slot |sleep \d)/.test(own));"#;
    assert_eq!(browse_written(&dir, "", script), json!(["slot 1", "slot 2"]));
}

#[test]
fn the_flame_graph_shows_what_changed_since_another_recording() {
    let dir = TestDir::with(&["shares.c"]);
    dir.record("", "shares");
    dir.prepare("mv r.rec before.rec");
    dir.record("", "shares paced");
    let script = r#"
        const title = (name) => page.locator(".flame button", { hasText: name }).first().getAttribute("title");
        const added = await title("the_rest");
        await press("Widths from before");
        return [added.includes("0 before"), /ms before, and now 0$/.test(await title("heavy"))];"#;
    assert_eq!(browse_served(&dir, "--against before.rec", script), json!([true, true]));
}

#[test]
fn layers_and_operators_lead_to_their_events() {
    let dir = TestDir::with(&[]);
    dir.record("", &format!("{} network.py closure", pythons(&dir).pop().unwrap()));
    let script = r#"
        await page.locator('[aria-label="Each layer"] .link', { hasText: /^head$/ }).click();
        await details("layer");
        const tree = await page.locator('[aria-label^="Layers, with"] td.name').allTextContents();
        return [await text(".matches"), tree.includes("\u2003\u2003blocks.*.act"), await page.locator('[aria-label="Operators"] td', { hasText: "aten::addmm" }).count()];"#;
    assert_eq!(browse_served(&dir, "", script), json!(["1 of 30", true, 1]));
}

#[test]
fn reloading_shows_more_of_a_recording_that_is_being_written_and_a_failure_stays() {
    let dir = TestDir::with(&[]);
    let mut job = dir.start("taut record -fo r.rec -- head -n 1");
    dir.report_when(|report| !report.list("threads").is_empty());
    let mut server = dir.start("taut view r.rec");
    let (address, script) =
        (server.line(), r#"return (await text('[aria-label="Findings"]')).includes("incomplete");"#);
    assert_eq!(browse(&address, script), true);
    writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
    job.wait();
    assert_eq!(browse(&address, script), false);
    let script = r#"
        await page.route("**/content?*", (route) => route.abort());
        await page.locator(".lanes").press("Enter");
        const failed = [(await text(".sections [role=alert]")).includes("does not answer"), await page.locator(".sections table").count()];
        await page.unroute("**/content?*");
        await press("Try again");
        return [...failed, (await text(".scope")).includes("of the chosen")];"#;
    assert_eq!(browse(&address, script), json!([true, 0, true]));
}
