//! Each mistake gets its cause and its remedy, and nothing is overwritten.

use crate::harness::{TestDir, text};

#[track_caller]
fn assert_refused(dir: &TestDir, line: &str, status: i32, words: &[&str]) {
    let listing = || dir.run("find . -type f -printf '%p %s %T@\\n' -o -print");
    let before = listing();
    let output = dir.attempt(line);
    let message = text(&output.stderr);
    assert!(
        output.status.code() == Some(status) && words.iter().all(|word| message.contains(word)),
        "{line}: {output:?}"
    );
    assert_eq!(listing(), before, "{line}");
}

#[test]
fn mistakes_in_recording() {
    let dir = TestDir::with(&[]);
    dir.record("", "true");
    dir.run("echo precious > notes; mkdir -m 500 locked; mkdir data; touch data/file");
    for (arguments, status, words) in [
        ("-- nowhere", 127, &["`nowhere`", "./NAME"][..]),
        ("-fo r.rec -- nowhere", 127, &["`nowhere`"]),
        ("-- ./notes", 126, &["`./notes`", "execute"]),
        ("-o r.rec -- touch ran", 1, &["r.rec already holds", "--force"]),
        ("-fo notes -- touch ran", 1, &["notes exists and is not a recording"]),
        ("-fo data -- touch ran", 1, &["data exists and is not a recording"]),
        ("-o locked/r.rec -- touch ran", 1, &["cannot write locked/r.rec", "Permission denied"]),
        ("--disable cudda -- touch ran", 2, &["Did you mean `cuda`?"]),
        ("--enable nvtx --disable NVTX -- touch ran", 2, &["both enabled and disabled"]),
        ("--set agent.ring-kib=big -- touch ran", 2, &["whole number from 4"]),
        ("--cpu-events cycels -- touch ran", 2, &["Did you mean `cycles`?"]),
        ("--freq 0 -- touch ran", 2, &["1..=20000"]),
    ] {
        assert_refused(&dir, &format!("taut record {arguments}"), status, words);
    }
    assert_eq!(dir.record("", "sh -c :")["command"], "sh -c :");
    assert_eq!(
        dir.run("ls r.rec | wc -l; taut record true; taut record true; ls -d taut-*"),
        "1\ntaut-1.rec\ntaut-2.rec\n"
    );
}

#[test]
fn a_recording_that_the_program_deletes_is_lost_and_one_that_it_renames_is_followed() {
    let dir = TestDir::with(&[]);
    for launcher in ["", "RANK=0 WORLD_SIZE=2"] {
        let deleted = dir.attempt(&format!("{launcher} taut record -o gone.rec -- rm -r gone.rec"));
        assert!(
            deleted.status.success() && text(&deleted.stderr).contains("is lost: gone.rec was deleted"),
            "{deleted:?}"
        );
        let renamed =
            dir.attempt(&format!("rm -rf new.rec; {launcher} taut record -o old.rec -- mv old.rec new.rec"));
        assert!(text(&renamed.stderr).contains("new.rec`"), "{renamed:?}");
    }
    dir.run("taut record -o old.rec --keep-last 0.2 -- sh -c 'mv old.rec r.rec; sleep 1'");
    let report = dir.report("");
    report.assert_warns("were dropped");
    assert!(report.number("/wall_seconds") < 0.5 && report.list("warnings").len() == 1, "{}", *report);
}

#[test]
fn a_start_that_could_not_be_cut_off_is_not_called_dropped() {
    let dir = TestDir::with(&[]);
    dir.run("taut record -o r.rec --keep-last 0.2 -- sh -c 'chmod 500 r.rec; sleep 0.5'; chmod 700 r.rec");
    let report = dir.report("");
    report.assert_warns("could not be cut off");
    assert!(report.number("/wall_seconds") >= 0.5 && !report["warnings"].to_string().contains("dropped"));
}

#[test]
fn mistakes_in_reading() {
    let dir = TestDir::with(&["shares.c"]);
    assert_refused(&dir, "taut report", 1, &["no recording", "taut record"]);
    dir.record("", "shares short");
    dir.run("echo precious > notes; cp -r r.rec newer; cp -r r.rec broken; truncate -s 150 broken/*");
    dir.run("printf '\\x63' | dd of=$(echo newer/*) bs=1 seek=8 conv=notrunc");
    for (arguments, status, words) in [
        ("report absent", 1, &["cannot read absent"][..]),
        ("report notes", 1, &["notes is not a Taut recording"]),
        ("report newer", 1, &["version 99", "up to version 3", "newer Taut"]),
        ("report broken", 1, &["damaged"]),
        ("report --pid 1", 1, &["no process", "--threads"]),
        ("report --thread nobody", 1, &["`nobody`"]),
        ("report --from 1h", 1, &["after the recording"]),
        ("report --from soon", 2, &["such as 1.5"]),
        ("report --callers haevy", 1, &["Did you mean `heavy`?"]),
        ("export --format folded -o notes", 1, &["notes exists", "--force"]),
        ("export --format folded --metric cycles -fo notes", 1, &["no metric `cycles`", "cpu, blocked"]),
        (
            "export --format ctf --metric cpu -o trace",
            1,
            &["--metric is for --format folded or pprof or hatchet"],
        ),
        ("export --format perfetto -o absent/trace", 1, &["cannot write absent/trace"]),
        ("export --format svg -o picture", 2, &["perfetto", "folded"]),
    ] {
        assert_refused(&dir, &format!("taut {arguments}"), status, words);
    }
}
