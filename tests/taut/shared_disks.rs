//! Recording onto a file system that hosts share. `tests/programs/shared_disk.c` stands in for one.

use crate::lab::{Lab, Running, eventually};

/// Also returns the start of a command line that runs Taut on such a file system.
fn lab_with(flags: &str) -> (Lab, &'static str) {
    let lab = Lab::with(&[]);
    lab.build("gcc", "shared_disk.c", &format!("-shared -fPIC {flags} -o disk.so"));
    (lab, "env LD_PRELOAD=./disk.so taut")
}

fn start_recording(lab: &Lab, taut: &str, options: &str) -> Running {
    let mut job = lab.start(&format!("{taut} record -o r.rec {options} -- sh -c 'echo started; cat'"));
    assert_eq!(job.line(), "started");
    job
}

#[test]
fn without_locks_a_live_recording_is_not_replaced_and_a_dead_one_is() {
    let (lab, taut) = lab_with("-DNO_LOCKS");
    let mut job = start_recording(&lab, taut, "");
    for signal in [libc::SIGCONT, libc::SIGSTOP] {
        job.signal_leader(signal);
        assert!(lab.refusal(&format!("{taut} record -fo r.rec true")).contains("still writing"));
        assert!(lab.run(&format!("{taut} report r.rec")).contains("still being written"));
    }
    job.signal_group(libc::SIGKILL);
    job.child.wait().unwrap();
    lab.run(&format!("{taut} record -fo r.rec true"));
    assert_eq!(lab.report("")["command"], "true");
}

#[test]
fn an_idle_recording_of_another_host_is_not_replaced() {
    let (lab, taut) = lab_with("-DOTHER_HOST");
    let _job = start_recording(&lab, taut, "--delay 1h");
    assert!(lab.refusal("taut record -fo r.rec true").contains("still writing"));
    assert!(lab.run("taut report r.rec").contains("still being written"));
}

#[test]
fn a_growing_part_is_synced_and_a_sync_that_hangs_holds_nothing_up() {
    let (lab, taut) = lab_with("-DSYNC_HANGS");
    let mut job = start_recording(&lab, taut, "");
    eventually(|| lab.path("syncing").exists().then_some(()));
    let seconds = lab.report_when(|_| true).number("/wall_seconds");
    lab.report_when(|report| report.number("/wall_seconds") > seconds + 1.5);
    drop(job.child.stdin.take());
    assert!(job.child.wait().unwrap().success());
    assert_eq!(lab.report("")["complete"], true);
}

#[test]
fn a_full_disk_that_only_a_sync_reports_is_told() {
    let (lab, taut) = lab_with("-DSYNC_FAILS");
    let _job = start_recording(&lab, taut, "");
    lab.report_when(|report| report["warnings"].to_string().contains("Disk quota exceeded"));
}

#[test]
fn the_file_of_the_agent_is_never_replaced() {
    let lab = Lab::with(&[]);
    let inodes = lab.run("for n in $(seq 12); do taut record -qo $n.rec -- sh -c 'grep -m1 taut-agent /proc/$$/maps' & done | cut -d' ' -f5- | sort -u");
    assert!(inodes.lines().count() == 1 && !inodes.contains("deleted"), "{inodes}");
    let damaged = lab.run("file=$(echo .cache/taut/*.so); chmod u+w $file; echo damage > $file; echo $file");
    lab.record("", "true").assert_clean();
    assert_eq!(lab.run(&format!("cat {damaged}")), "damage\n");
}
