//! The recordings in `version-2` are real ones, which the last release with that format made of the tests' programs.
//! `contents.txt` is what that release read from them. Neither may ever change.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;
use taut_recording::*;

/// For each kind of thing, how many there are and a checksum of them that does not depend on their order.
#[derive(Default)]
struct Contents(BTreeMap<String, (u64, u32)>);

impl Contents {
    fn add<T: Debug>(&mut self, kind: &str, all: impl IntoIterator<Item = T>) {
        for one in all {
            let (count, checksum) = self.0.entry(kind.into()).or_default();
            *count += 1;
            *checksum = checksum.wrapping_add(crc32fast::hash(format!("{one:?}").as_bytes()));
        }
    }

    fn add_definitions(&mut self, catalog: &Catalog) {
        self.add("run", [&catalog.run]);
        self.add("string", catalog.strings.iter());
        let processes = catalog.processes.iter();
        self.add(
            "process",
            processes.map(|it| (it.pid, it.parent, it.start, it.end, &it.execs, it.command, it.rank)),
        );
        let threads = catalog.threads.iter();
        self.add(
            "thread",
            threads.map(|it| (it.process, it.tid, it.index, it.start, it.end, it.name, it.is_helper)),
        );
        self.add("device", &catalog.devices);
        self.add("track", &catalog.tracks);
        self.add("module", &catalog.modules);
        self.add("location", &catalog.locations);
        self.add("stack", &catalog.stacks);
        self.add("scope", &catalog.scopes);
        self.add("metric", &catalog.metrics);
        self.add("series", &catalog.series);
        self.add("total", &catalog.totals);
        self.add("experiment", &catalog.experiments);
        self.add("call", catalog.calls_with_totals());
        self.add("communicator", &catalog.communicators);
        self.add("route", &catalog.routes);
        self.add("gpu counter", &catalog.gpu_counters);
        self.add("counted kernel", &catalog.counted_kernels);
        self.add("energy", &catalog.energy);
        self.add("span cost", &catalog.span_costs);
        self.add("coverage", &catalog.coverage);
        self.add("warning", &catalog.warnings);
        self.add("loss", &catalog.losses);
        self.add("outcome", &catalog.outcome);
        self.add("rank", catalog.own_rank.map(|rank| (rank, catalog.job_size)));
        self.add("excerpt", catalog.excerpt_has_totals);
        self.add("left out", catalog.processes.iter().filter(|it| it.is_left_out).map(|it| it.pid));
        let flags =
            [catalog.watches_paging, catalog.is_summary_only, catalog.has_pauses, catalog.chooses_ranks];
        self.add("flag", (0..).zip(flags).filter(|&(_, is_set)| is_set));
    }

    fn add_event(&mut self, event: &Event) {
        match event {
            Event::Span(it) => self.add(
                &format!("span of {}", it.category.name()),
                [(it.track, it.name, it.start, it.end, it.depth, it.is_unfinished, &it.detail)],
            ),
            Event::Mark(it) => self
                .add(&format!("mark of {}", it.category.name()), [(it.track, it.name, it.time, &it.detail)]),
            Event::Sample(it) => {
                self.add("sample", [(it.thread, it.time, it.stack, it.metric, it.weight, it.quality)])
            }
            Event::State(it) => {
                self.add("state", [(it.thread, it.start, it.end, it.activity, it.cpu, it.is_estimated)])
            }
            Event::Counter(it) => self.add("counter", [(it.series, it.time, it.value)]),
        }
    }

    fn add_transfer(&mut self, it: &Transfer) {
        self.add(
            "transfer",
            [(it.route, it.number, it.phase, it.needs, it.bytes, it.posted, it.call, it.is_timed)],
        );
    }
}

fn list(folder: &Path, name: &str) -> String {
    let (recording, mut contents) = (Recording::open(&folder.join(name)).unwrap(), Contents::default());
    assert!(recording.is_complete(), "{name}");
    for part in &recording.parts {
        contents.add_definitions(&part.catalog);
        part.read(Window::default(), &|_| (), |event| contents.add_event(event)).unwrap();
        part.transfers().read(usize::MAX, |transfer| contents.add_transfer(transfer)).unwrap();
    }
    contents
        .0
        .iter()
        .map(|(kind, (count, checksum))| format!("{name}, {kind}: {count} {checksum:08x}\n"))
        .collect()
}

const RECORDINGS: [&str; 8] =
    ["job", "process-tree", "gpu", "counters", "causal", "summary", "excerpt", "chosen-rank"];

#[test]
fn recordings_of_version_2_read_whole() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-2");
    let released = std::fs::read_to_string(folder.join("contents.txt")).unwrap();
    let today = String::from_iter(RECORDINGS.map(|name| list(&folder, name)));
    today.lines().zip(released.lines()).for_each(|(today, released)| assert_eq!(today, released));
    assert_eq!(today.len(), released.len());
}
