//! The CTF export, read by babeltrace2.

use crate::full::cuda::dir_with_cupti;
use crate::harness::{TestDir, text};
use serde_json::json;

struct Line {
    time: u64,
    class: String,
    fields: String,
}

impl Line {
    fn field(&self, name: &str) -> &str {
        let (_, rest) = self
            .fields
            .split_once(&format!(" {name} = "))
            .unwrap_or_else(|| panic!("no {name} in {}", self.fields));
        rest.strip_prefix('"')
            .map_or_else(|| rest.split([',', ' ']).next(), |rest| rest.split('"').next())
            .unwrap()
    }

    fn number(&self, name: &str) -> u64 {
        self.field(name).parse().unwrap()
    }
}

/// With what the reader warned of. It fails on a stream that is out of order.
fn read(dir: &TestDir, options: &str) -> (Vec<Line>, String) {
    dir.run(&format!("taut export r.rec --format ctf -fo r.ctf {options}"));
    let output = dir.attempt("babeltrace2 --clock-cycles --no-delta r.ctf");
    assert!(output.status.success(), "{}", text(&output.stderr));
    let line = |line: &str| {
        let (time, (class, fields)) =
            line[1..].split_once("] ").map(|(time, rest)| (time, rest.split_once(": ").unwrap())).unwrap();
        Line { time: time.parse().unwrap(), class: class.into(), fields: fields.into() }
    };
    (text(&output.stdout).lines().map(line).collect(), text(&output.stderr))
}

#[test]
fn every_kind_of_event_has_its_count_time_and_fields() {
    let dir = dir_with_cupti("13.0");
    dir.build("gcc", "shares.c", "-g -o shares");
    let report = dir.record("", "sh -c 'user & shares short; wait'");
    let (lines, _) = read(&dir, "");
    let of = |class: &'static str| lines.iter().filter(move |line| line.class == class);
    let span =
        |line: &Line| json!([line.time, line.field("name"), line.number("duration"), line.number("pid")]);
    for category in ["region", "gpu_api", "gpu_kernel", "gpu_copy"] {
        let mut found: Vec<_> = of(category).map(span).collect();
        found.sort_by_key(|row| (row[0].as_u64(), row[2].as_u64()));
        let sql = format!(
            "select start_ns, name, duration_ns, pid from spans where category = '{category}' order by 1, 3"
        );
        assert!(found.len() >= 3 && json!(found) == dir.query(&sql), "{category}: {found:?}");
    }
    for (class, table) in [("sample", "samples"), ("thread_state", "states"), ("counter", "counters")] {
        assert_eq!(json!([[of(class).count()]]), dir.query(&format!("select count(*) from {table}")));
    }
    let running = of("thread_state")
        .filter(|line| line.field("state") == "running")
        .map(|line| line.number("duration"));
    assert!(running.sum::<u64>() as f64 / 1e9 >= report.cpu("heavy").max(0.29));
    let (kernel, sample) = (
        of("gpu_kernel").next().unwrap(),
        of("sample").find(|line| line.field("function") == "burn").unwrap(),
    );
    assert!(of("gpu_api").any(|call| call.field("link") == kernel.field("link") && call.time <= kernel.time));
    assert!(
        of("stack")
            .any(|stack| stack.field("stack") == sample.field("stack") && stack.fields.contains("\"heavy\""))
    );
    assert_eq!(
        of("gpu_copy").map(|copy| copy.number("bytes") as f64).sum::<f64>(),
        report
            .list("spans")
            .iter()
            .filter(|row| row["category"] == "gpu_copy")
            .map(|row| row["bytes"].as_f64().unwrap())
            .sum::<f64>()
    );
    assert!(of("gpu_dependency_mark").any(|mark| mark.field("name") == "record event"));

    let (lines, _) = read(&dir, "--rocprof-names");
    let count = |class: &str| lines.iter().filter(|line| line.class == class).count();
    assert_eq!(
        ["cuLaunchKernelBegin", "cuLaunchKernelEnd", "hip_op_begin", "hip_op_end", "gpu_kernel"].map(count),
        [5, 5, 10, 10, 0]
    );
    assert!(
        lines
            .iter()
            .any(|line| line.class == "hip_op_begin" && line.field("kernel_name") == "scale(float*, int)")
    );
}

#[test]
fn many_ranks_take_few_files_and_their_messages_link() {
    let dir = TestDir::with(&[]);
    dir.simulate(64, 20);
    let (lines, _) = read(&dir, "");
    assert!(std::fs::read_dir(dir.path("r.ctf")).unwrap().count() <= 4);
    assert_eq!(
        lines.iter().filter(|line| line.class == "mpi" && line.number("rank") == 63).count() as u64,
        20 * (crate::simulation::EVENTS_PER_STEP - 2)
    );
    let links = |direction: &str| {
        let ends =
            lines.iter().filter(|line| line.class == "message" && line.field("direction") == direction);
        ends.map(|line| line.number("link")).collect::<std::collections::BTreeSet<_>>()
    };
    assert!(links("send").len() == 64 * 20 * 2 && links("send") == links("receive"));
}

#[test]
fn h14_h16_losses_are_discards_and_names_stay_text() {
    let dir = TestDir::with(&["regions.c"]);
    let lost = dir
        .record("--set agent.ring-kib=4 --set agent.patience-ms=0", "regions flood 300000")
        .number("/lost_events");
    let (_, warnings) = read(&dir, "--category mpi");
    assert!(lost > 0.0 && warnings.contains(&format!("discarded {lost} events")), "{warnings}");
    dir.record("", "regions names");
    let (lines, _) = read(&dir, "--category region");
    let regions: Vec<_> = lines.iter().filter(|line| line.class == "region").collect();
    assert_eq!(
        (regions.len(), regions[0].field("name"), regions[5].field("name").len()),
        (6, r"line\nbreak\r\e[31m\a", 100_000)
    );
}
