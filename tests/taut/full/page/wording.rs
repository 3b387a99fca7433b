//! What the page says of unusual recordings, and how its tables read.

use super::{browse_file, browse_written};
use crate::harness::TestDir;
use serde_json::json;

const WHOLE_PAGE: &str = r#"return text("main");"#;

#[test]
fn tables_sort_lines_by_number_filter_by_id_and_keep_names_in_view() {
    let dir = TestDir::with(&[]);
    let (file, line) = (format!("{}/lines.py", "long".repeat(50)), "for _ in range(3000000): pass\n");
    dir.prepare(&format!("mkdir {}", "long".repeat(50)));
    std::fs::write(dir.path(&file), "\n".repeat(42) + line + &"\n".repeat(185) + line).unwrap();
    let tid = dir.record("", &format!("sh -c 'python3 {file}; true'")).list("threads")[0]["tid"].clone();
    let script = r#"
        const [lines, threads] = ['[aria-label="Hot source lines"]', "section[aria-label=Threads]"].map((own) => page.locator(own));
        await lines.getByPlaceholder("Filter").fill("lines.py:");
        await lines.getByRole("button", { name: "Line", exact: true }).click();
        const order = (await lines.locator("td .link").allTextContents()).map((own) => own.split(" ")[0]).filter((own) => /:(43|229)$/.test(own));
        const rows = async (words) => (await threads.getByPlaceholder("Filter").fill(words), threads.locator("tbody tr").count());
        await page.setViewportSize({ width: 420, height: 800 });
        await lines.locator("td .link").first().scrollIntoViewIfNeeded();
        const isReadable = [await isInView('[aria-label="Hot source lines"] td .link'), await page.evaluate("document.documentElement.scrollWidth <= innerWidth")];
        return [order, await rows("TID"), await rows("null"), isReadable];"#;
    let shown = browse_file(&dir, &script.replace("TID", &tid.to_string()));
    assert_eq!(shown, json!([["lines.py:43", "lines.py:229"], 1, 0, [true, true]]));
}

#[test]
fn a_part_of_a_run_and_a_recording_of_totals_say_what_they_are() {
    let dir = TestDir::with(&["shares.c"]);
    dir.record("--cpu-events page-faults:100", "shares");
    let shown = browse_written(&dir, "--during heavy", WHOLE_PAGE).to_string();
    assert!(shown.contains("This is a part of the run") && shown.contains("page-faults: "), "{shown}");
    dir.record("--summary-only", "shares short");
    let shown = browse_file(&dir, WHOLE_PAGE).to_string();
    assert!(shown.contains("has only totals") && !shown.contains("[unsampled]"), "{shown}");
}

#[test]
fn every_curve_of_an_import_is_drawn_and_what_it_lacks_is_said() {
    let dir = TestDir::with(&[]);
    let experiment = |line: u32, speedup: u32| {
        let ns = 1_000_000_000 - speedup * line * 400_000;
        format!(
            "experiment\tselected=a.c:{line}\tspeedup=0.{speedup:02}\tduration={ns}\tselected-samples=100\n\
             throughput-point\tname=a.c:99\tdelta=100\n"
        )
    };
    let all = (1..=20).flat_map(|line| [0, 20, 40, 60].map(|speedup| experiment(line, speedup)));
    std::fs::write(dir.path("profile.coz"), String::from_iter(all)).unwrap();
    dir.run("taut import profile.coz -o r.rec");
    let first = dir.report("").list("causal")[0].clone();
    let shown = browse_file(
        &dir,
        r#"return [await page.locator("svg .curve").count(), await text('[aria-label="Findings"]')];"#,
    );
    let words = shown[1].as_str().unwrap();
    assert!(
        shown[0] == 20 && words.contains(&first["finding"].as_str().unwrap().replace('`', "")),
        "{shown}"
    );
    assert!(words.contains("only the results of experiments"), "{words}");
    assert!(!words.contains("0wall time"), "{words}");
}

#[test]
fn the_caution_of_an_experiment_is_in_the_headline() {
    let dir = TestDir::with(&["shares.c"]);
    // Three busy processes share one core.
    dir.run("taskset -c $(cut -d' ' -f39 /proc/self/stat) taut causal -fo r.rec -- sh -c 'for copy in 1 2 3; do timeout 3 ./shares rounds & done; wait'");
    let caution = dir.report("").list("causal")[0]["cautions"][0].clone();
    let shown = browse_file(&dir, r#"return text(".findings");"#);
    assert!(shown.as_str().unwrap().contains(&format!("Caution: {}", caution.as_str().unwrap())), "{shown}");
}
