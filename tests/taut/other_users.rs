//! People share machines, and they share recordings.

use crate::harness::{TestDir, text};

#[test]
fn an_agent_folder_that_others_could_change_or_move_is_refused_and_sampling_goes_on() {
    let dir = TestDir::with(&["shares.c"]);
    dir.run("mkdir -m 777 open; mkdir -m 1777 sticky; mkdir open/own; ln -s open/own link");
    for folder in ["open", "sticky", "open/own", "link"] {
        dir.run(&format!("TAUT_CACHE_DIR={folder} taut record -fo r.rec -- shares short"));
        let report = dir.report("");
        report.assert_warns("another user could write");
        assert!(report.cpu("heavy") > 0.0);
    }
    assert!(dir.run("TAUT_CACHE_DIR=sticky/own taut record -- printenv LD_PRELOAD").contains("/sticky/own/"));
}

#[test]
fn a_recording_holds_no_value_of_the_environment() {
    let dir = TestDir::with(&["shares.c"]);
    let secrets = "API_TOKEN=hunter2 MASTER_ADDR=hunter2 TORCHELASTIC_RUN_ID=hunter2 RANK=0 WORLD_SIZE=1";
    for sampler in crate::harness::SAMPLERS {
        dir.run(&format!("{secrets} taut record -fo r.rec {sampler} -- sh -c 'shares short; env true'"));
        let part = dir.path(dir.run("echo r.rec/*").trim());
        let all = text(&Vec::from_iter(crate::parts::read(&part).into_iter().flat_map(|chunk| chunk.plain)));
        assert!(
            all.contains("env true")
                && !all.contains("hunter2")
                && !part.to_string_lossy().contains("hunter2")
        );
    }
}
