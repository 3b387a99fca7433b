//! The page, served and as a file, in Chromium.

use crate::cuda::lab_with_cupti;
use crate::lab::{Lab, eventually, repository, succeed};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

/// See `tests/tools/browse.js`.
#[track_caller]
pub fn browse(address: &str, script: &str) -> Value {
    succeed(Command::new("node").arg(repository("tests/tools/browse.js")).args([address, script]))
        .parse()
        .unwrap()
}

#[track_caller]
pub fn browse_file(lab: &Lab, script: &str) -> Value {
    lab.run("taut report r.rec --html r.html");
    browse(&format!("file://{}", lab.path("r.html").display()), script)
}

#[test]
fn the_keyboard_zooms_chooses_a_range_searches_and_sorts() {
    let lab = Lab::with(&["shares.c"]);
    lab.record("", "shares");
    let mut server = lab.start("taut view r.rec");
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
    let lab = lab_with_cupti("13.0");
    lab.record("", "user");
    let mut server = lab.start("taut view r.rec");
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
    let lab = Lab::with(&[]);
    lab.simulate(16, 4000);
    let script = r#"
        const count = (label) => page.locator(`[aria-label="${label}"] rect:has(title)`).count();
        return [await count("Communication matrix"), await count("Each rank's time"), await page.getByText("This file merges events").count()];"#;
    assert_eq!(browse_file(&lab, script), json!([32, 64, 1]));
    assert!(lab.path("r.html").metadata().unwrap().len() < 5_000_000);
}

#[test]
fn a_long_recording_ends_up_with_every_event_after_its_preview() {
    let lab = Lab::with(&["regions.c"]);
    let count = lab.record("", "regions flood 17000000").count("tick");
    let mut server = lab.start("taut view r.rec");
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
    let lab = Lab::with(&["regions.c"]);
    let hostile = "</script><img src=x onerror=alert(1)><!--{script}";
    lab.prepare(&format!("objcopy --redefine-sym 'renamed={}' regions", hostile.replace('=', ":")));
    lab.record("", &format!("regions names 0 '{hostile}' < /dev/null"));
    let script = r#"
        const texts = await page.locator("td.name, .flame button, code").allTextContents();
        const has = (part) => texts.some((text) => text.includes(part));
        return [has("<b>&\"';"), has("</script><img src:x"), has("onerror=alert(1)"), await page.locator("main img, td b").count(),
                await page.evaluate("document.documentElement.scrollWidth <= innerWidth")];"#;
    assert_eq!(browse_file(&lab, script), json!([true, true, true, 0, true]));
}

#[test]
fn the_server_keeps_nothing_for_a_refused_request() {
    let lab = Lab::with(&[]);
    lab.simulate(2, 10);
    let mut server = lab.start("taut view r.rec");
    let address = server.line();
    let (host, path) = address.trim_start_matches("http://").split_once('/').unwrap();
    let status = |request: String| {
        let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
        stream.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer[9..12].parse::<u16>().unwrap()
    };
    let sockets = || lab.run(&format!("find /proc/{}/fd -lname 'socket:*' | wc -l", server.child.id()));
    let before = sockets();
    for rest in [
        "Content-Length: 5\r\n\r\nhello".into(),
        "Content-Length: 999999999999999\r\n\r\nhello".into(),
        "Transfer-Encoding: chunked\r\n\r\n5\r\nhello".into(),
        format!("Cookie: {}", "x".repeat(1 << 20)),
    ] {
        for method in ["GET", "POST"].repeat(10) {
            assert_eq!(status(format!("{method} / HTTP/1.1\r\nHost: {host}\r\n{rest}")), 400);
        }
    }
    eventually(|| (sockets() == before).then_some(()));
    assert_eq!(status(format!("GET /{path} HTTP/1.0\r\nHost: {host}\r\n\r\n")), 200);
}

#[test]
fn the_server_answers_only_on_loopback_to_its_own_name_and_token() {
    let lab = Lab::with(&[]);
    lab.simulate(2, 10);
    let mut server = lab.start("taut view r.rec");
    let address = server.line();
    let (host, path) = address.trim_start_matches("http://").split_once('/').unwrap();
    let status = |name: &str, path: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
        write!(stream, "GET /{path} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer[9..12].parse::<u16>().unwrap()
    };
    assert_eq!([status(host, path), status("localhost:9", &format!("{path}lanes"))], [200; 2]);
    assert_eq!(
        [
            status("localhost.example", path),
            status(host, ""),
            status(host, &path[1..]),
            status(host, "lanes")
        ],
        [403; 4]
    );
    assert_eq!(status(host, &format!("{path}view?lanes=99&from=5&to=1&columns=x")), 400);
    let port: u16 = host.rsplit(':').next().unwrap().parse().unwrap();
    assert!(lab.run("cat /proc/net/tcp").contains(&format!("0100007F:{port:04X} 00000000:0000 0A")));
    assert_ne!(lab.start("taut view r.rec").line().rsplit('/').nth(1), address.rsplit('/').nth(1));
}
