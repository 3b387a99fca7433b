//! People share machines, and they share recordings.

use crate::lab::{Lab, is_root, text};
use std::process::Command;

/// What a line of shell says when a second user runs it. It must fail.
#[track_caller]
fn refusal_to_a_stranger(lab: &Lab, line: &str) -> String {
    let words = [
        "sudo",
        "-n",
        "setpriv",
        "--reuid=65533",
        "--regid=65533",
        "--clear-groups",
        "env",
        "LC_ALL=C",
        "sh",
        "-c",
        line,
    ];
    let words = &words[if is_root() { 2 } else { 0 }..];
    let output = Command::new(words[0]).args(&words[1..]).current_dir(lab.path("")).output().unwrap();
    assert!(!output.status.success(), "{line} did not fail");
    text(&output.stderr)
}

#[test]
fn a_stranger_can_touch_neither_the_recording_nor_the_rings_nor_the_agent() {
    let lab = Lab::with(&[]);
    let program = "sh -c 'echo ${TAUT_ARENA%/*} ${TAUT_PATCH_MAILBOX%/*} $LD_PRELOAD; read go'";
    let mut job =
        lab.start(&format!("sh -c 'umask 0; exec \"$@\"' - taut record -o r.rec --functions x -- {program}"));
    let line = job.line();
    let [arena, desk, agent] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
    let (part, folder) = (lab.run("echo r.rec/*"), agent.rsplit_once('/').unwrap().0);
    lab.run(&format!("test -r {} -a -w {arena} -a -w {desk} -a -r {agent}", part.trim()));
    for line in [
        format!("cat {part}"),
        format!("head -c 1 {arena}"),
        format!("echo >> {arena}"),
        format!("echo >> {desk}"),
        format!("echo >> {agent}"),
        format!("rm -f {agent}"),
        format!("mv {folder} {folder}.old"),
    ] {
        assert!(refusal_to_a_stranger(&lab, &line).contains("Permission denied"), "{line}");
    }
}

#[test]
fn the_collectors_socket_answers_only_its_own_user() {
    let lab = Lab::with(&[]);
    let mut job = lab.start("taut record -o r.rec -- sh -c 'echo ${TAUT_ARENA##*/}; read go'");
    let line = job.line();
    let (name, secret) = line.rsplit_once('-').unwrap();
    let ask = format!(
        r#"/usr/bin/python3 -c 'import socket as s, struct, sys; c = s.socket(s.AF_UNIX, s.SOCK_SEQPACKET); c.connect("\0{name}"); print("connected", file=sys.stderr); c.send(struct.pack("QQ", 1, 0x{secret})); assert s.recv_fds(c, 24, 1)[1]'"#
    );
    lab.run(&ask);
    assert!(refusal_to_a_stranger(&lab, &ask).starts_with("connected\n"));
}

#[test]
fn an_agent_folder_that_others_could_change_or_move_is_refused_and_sampling_goes_on() {
    let lab = Lab::with(&["shares.c"]);
    lab.run("mkdir -m 777 open; mkdir -m 1777 sticky; mkdir open/own; ln -s open/own link");
    for folder in ["open", "sticky", "open/own", "link"] {
        lab.run(&format!("TAUT_CACHE_DIR={folder} taut record -fo r.rec -- shares short"));
        let report = lab.report("");
        report.assert_warns("another user could write");
        assert!(report.cpu("heavy") > 0.0);
    }
    assert!(lab.run("TAUT_CACHE_DIR=sticky/own taut record -- printenv LD_PRELOAD").contains("/sticky/own/"));
}

#[test]
fn a_recording_holds_no_value_of_the_environment() {
    let lab = Lab::with(&["shares.c"]);
    let secrets = "API_TOKEN=hunter2 MASTER_ADDR=hunter2 TORCHELASTIC_RUN_ID=hunter2 RANK=0 WORLD_SIZE=1";
    for sampler in crate::lab::SAMPLERS {
        lab.run(&format!(
            "{secrets} taut record -fo r.rec {sampler} -- sh -c 'shares short; python3 -c pass'"
        ));
        let part = lab.path(lab.run("echo r.rec/*").trim());
        let all = text(&Vec::from_iter(crate::parts::read(&part).into_iter().flat_map(|chunk| chunk.plain)));
        assert!(
            all.contains("python3 -c pass")
                && !all.contains("hunter2")
                && !part.to_string_lossy().contains("hunter2")
        );
    }
}
