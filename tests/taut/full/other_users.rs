//! A second user, who tries to reach a running recording. These tests need root or `sudo`.

use crate::harness::{TestDir, is_root, text};
use std::process::Command;

/// What a line of shell says when a second user runs it. It must fail.
#[track_caller]
fn refusal_to_a_stranger(dir: &TestDir, line: &str) -> String {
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
    let output = Command::new(words[0]).args(&words[1..]).current_dir(dir.path("")).output().unwrap();
    assert!(!output.status.success(), "{line} did not fail");
    text(&output.stderr)
}

#[test]
fn a_stranger_can_touch_neither_the_recording_nor_the_rings_nor_the_agent() {
    let dir = TestDir::with(&[]);
    let program = "sh -c 'echo ${TAUT_ARENA%/*} ${TAUT_PATCH_MAILBOX%/*} $LD_PRELOAD; read go'";
    let mut job =
        dir.start(&format!("sh -c 'umask 0; exec \"$@\"' - taut record -o r.rec --functions x -- {program}"));
    let line = job.line();
    let [arena, mailbox, agent] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
    let (part, folder) = (dir.run("echo r.rec/*"), agent.rsplit_once('/').unwrap().0);
    dir.run(&format!("test -r {} -a -w {arena} -a -w {mailbox} -a -r {agent}", part.trim()));
    for line in [
        format!("cat {part}"),
        format!("head -c 1 {arena}"),
        format!("echo >> {arena}"),
        format!("echo >> {mailbox}"),
        format!("echo >> {agent}"),
        format!("rm -f {agent}"),
        format!("mv {folder} {folder}.old"),
    ] {
        assert!(refusal_to_a_stranger(&dir, &line).contains("Permission denied"), "{line}");
    }
}

#[test]
fn the_collectors_socket_answers_only_its_own_user() {
    let dir = TestDir::with(&[]);
    let mut job = dir.start("taut record -o r.rec -- sh -c 'echo ${TAUT_ARENA##*/}; read go'");
    let line = job.line();
    let (name, secret) = line.rsplit_once('-').unwrap();
    let ask = format!(
        r#"/usr/bin/python3 -c 'import socket as s, struct, sys; c = s.socket(s.AF_UNIX, s.SOCK_SEQPACKET); c.connect("\0{name}"); print("connected", file=sys.stderr); c.send(struct.pack("QQ", 1, 0x{secret})); assert s.recv_fds(c, 24, 1)[1]'"#
    );
    dir.run(&ask);
    assert!(refusal_to_a_stranger(&dir, &ask).starts_with("connected\n"));
}
