//! `taut diff`

use crate::lab::{Lab, assert_near, text};
use serde_json::Value;

#[test]
fn a_real_change_is_ranked_and_fails_a_job_and_noise_does_not() {
    let lab = Lab::with(&["versions.c"]);
    lab.run("taut record -o a.rec -- versions 100; taut record -o b.rec -- versions 400 400");
    let changes =
        lab.run("taut diff a.rec b.rec --callees --json").parse::<Value>().unwrap()["changes"].take();
    let of = |name: &str| changes.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
    assert_eq!(
        ["solve", "step", "same"].map(|name| of(name)["verdict"].as_str().unwrap()),
        ["slower", "slower", "noise"]
    );
    assert_near(of("solve")["change_seconds"].as_f64().unwrap(), 0.3, 0.15);
    let sleep = changes.as_array().unwrap().iter().find(|row| row["kind"] == "blocked").unwrap();
    assert!(sleep["name"].as_str().unwrap().contains("sleep") && sleep["verdict"] == "slower", "{sleep}");
    assert_near(sleep["change_seconds"].as_f64().unwrap(), 0.4, 0.25);

    let status = |arguments: &str| lab.attempt(&format!("taut diff --callees {arguments}")).status.code();
    assert_eq!(status("a.rec b.rec --only '^solve$' --fail-above 50%"), Some(3));
    assert_eq!(status("a.rec b.rec --only '^solve$' --fail-above 500"), Some(0));
    assert_eq!(status("b.rec a.rec --only '^solve$' --fail-above 0"), Some(0));
    assert_eq!(status("a.rec b.rec --only '^same$' --fail-above 5"), Some(0));
    assert_eq!(status("a.rec a.rec --fail-above 0"), Some(0));
    assert!(lab.refusal("taut diff a.rec b.rec --callees --only slove").contains("`solve`"));
    lab.run("truncate -s -20 b.rec/*");
    let cut_off = lab.attempt("taut diff a.rec b.rec --fail-above 500");
    assert!(cut_off.status.code() == Some(1) && text(&cut_off.stderr).contains("incomplete"));
}
