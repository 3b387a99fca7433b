//! Flags, variables and the file of settings.

use crate::harness::TestDir;

/// Which of two components are on, and the wall time that was kept.
fn outcome(dir: &TestDir, variables: &str, options: &str) -> (bool, bool, f64) {
    dir.run(&format!("{variables} taut record -qfo r.rec {options} -- sleep 0.35"));
    let report = dir.report("");
    let has = |name: &str| report.list("components").contains(&name.into());
    (has("locks"), has("mpi"), (report.number("/wall_seconds") * 10.0).round() / 10.0)
}

#[test]
fn flags_override_variables_and_those_the_file() {
    let dir = TestDir::with(&[]);
    dir.run(r#"mkdir -p .config/taut; taut avail --toml | sed '/^\[locks/,/^$/s/# enabled = false/enabled = true/; s/# duration = ""/duration = "100ms"/' > .config/taut/config.toml"#);
    assert_eq!(outcome(&dir, "", ""), (true, true, 0.1));
    let variables = "TAUT_WINDOW_DURATION=0.2 TAUT_LOCKS_ENABLED=off TAUT_DISABLE=mpi";
    assert_eq!(outcome(&dir, variables, ""), (false, false, 0.2));
    assert_eq!(outcome(&dir, variables, "--duration 0.3 --enable locks,mpi"), (true, true, 0.3));

    dir.run(r#"printf '\xef\xbb\xbfdisable = ["MPI"]\r\n\r\n[Window]\r\nKEEP_LAST = 0.2\r\n' > other.toml; iconv -t UTF-16 <(tail -c +4 other.toml) > wide.toml"#);
    assert_eq!(outcome(&dir, "TAUT_CONFIG=other.toml", ""), (false, false, 0.2));
    assert_eq!(outcome(&dir, "TAUT_CONFIG=absent", "--config wide.toml"), (false, false, 0.2));
}

#[test]
fn a_mistake_is_named_with_its_place_and_a_near_match() {
    let dir = TestDir::with(&[]);
    for (text, message) in [
        (
            r"[sampling]\nfreg = 5",
            "c.toml: there is no setting `sampling.freg`. Did you mean `sampling.freq`?",
        ),
        ("freq = 5", "Did you mean `sampling.freq`?"),
        (r"[sampling]\nfreq = 0", "from 1 to 20000, not `0`"),
        (r"[mpi]\nenabled = 7", "true or false"),
        (r"\n[window]\ndelay = 5s", "line 3 is not TOML"),
    ] {
        let refusal = dir.refusal(&format!("printf '{text}' > c.toml; taut record --config c.toml -- true"));
        assert!(refusal.contains(message), "{refusal}");
    }
    assert!(dir.refusal("taut record --config absent -- true").contains("cannot read settings from absent"));
    assert!(
        dir.refusal("TAUT_SAMPLING_FREQ=fast taut record -- true")
            .contains("TAUT_SAMPLING_FREQ: sampling.freq takes")
    );
    for (typed, hint) in [
        ("FREQ", "Did you mean `TAUT_SAMPLING_FREQ`?"),
        ("CONFG", "Did you mean `TAUT_CONFIG`?"),
        ("OUTPUT", "OUTPUT`. `taut avail`"),
    ] {
        let said = dir.run(&format!("TAUT_{typed}=5 taut record -q -- true 2>&1"));
        assert!(said.contains(hint), "{said}");
    }
    // A nested Taut does not take the variables that the outer Taut sets for its agents for mistyped settings.
    assert_eq!(dir.run("taut record -q -- taut record -q -- true 2>&1 | grep -c variable || true"), "0\n");
}

#[test]
fn what_was_asked_for_and_has_no_part_in_the_run_is_named() {
    let dir = TestDir::with(&[]);
    dir.record("--summary-only --enable process-metrics", "true")
        .assert_warns("process-metrics is not recorded: --summary-only");
    dir.record("--ranks 5", "true").assert_warns("no process was seen to have one of the chosen ranks");
    dir.run("taut causal -fo r.rec --enable locks --set window.delay=3 -- true");
    ["locks is not recorded", "`window` are ignored"]
        .into_iter()
        .for_each(|words| dir.report("").assert_warns(words));
    assert!(dir.record("", "env RANK=8 true")["processes"][0]["rank"].is_null());
}
