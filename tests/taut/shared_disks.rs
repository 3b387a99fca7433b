//! Recording onto a file system that hosts share. `tests/programs/shared_disk.c` stands in for one.

use crate::harness::{Running, TestDir, eventually};

/// Also returns the start of a command line that runs Taut on such a file system.
fn dir_with(flags: &str) -> (TestDir, &'static str) {
    let dir = TestDir::with(&[]);
    dir.build("cc", "shared_disk.c", &format!("-shared -fPIC {flags} -o disk.so"));
    (dir, "env LD_PRELOAD=./disk.so taut")
}

fn start_recording(dir: &TestDir, taut: &str, options: &str) -> Running {
    let mut job = dir.start(&format!("{taut} record -o r.rec {options} -- sh -c 'echo started; cat'"));
    assert_eq!(job.line(), "started");
    job
}

#[test]
fn without_locks_a_live_recording_is_not_replaced_and_a_dead_one_is() {
    let (dir, taut) = dir_with("-DNO_LOCKS");
    let mut job = start_recording(&dir, taut, "");
    for signal in [libc::SIGCONT, libc::SIGSTOP] {
        job.signal_leader(signal);
        assert!(dir.refusal(&format!("{taut} record -fo r.rec true")).contains("still writing"));
        assert!(dir.run(&format!("{taut} report r.rec")).contains("still being written"));
    }
    job.signal_group(libc::SIGKILL);
    job.wait();
    dir.run(&format!("{taut} record -fo r.rec true"));
    assert_eq!(dir.report("")["command"], "true");
}

#[test]
fn an_idle_recording_of_another_host_is_not_replaced() {
    let (dir, taut) = dir_with("-DOTHER_HOST");
    let _job = start_recording(&dir, taut, "--delay 1h");
    assert!(dir.refusal("taut record -fo r.rec true").contains("still writing"));
    assert!(dir.run("taut report r.rec").contains("still being written"));
}

#[test]
fn a_growing_part_is_synced_and_a_sync_that_hangs_holds_nothing_up() {
    let (dir, taut) = dir_with("-DSYNC_HANGS");
    let mut job = start_recording(&dir, taut, "");
    eventually(|| dir.path("syncing").exists().then_some(()));
    let seconds = dir.report_when(|_| true).number("/wall_seconds");
    dir.report_when(|report| report.number("/wall_seconds") > seconds + 1.5);
    drop(job.child.stdin.take());
    assert!(job.wait().success());
    assert_eq!(dir.report("")["complete"], true);
}

#[test]
fn a_full_disk_that_only_a_sync_reports_is_told() {
    let (dir, taut) = dir_with("-DSYNC_FAILS");
    let _job = start_recording(&dir, taut, "");
    dir.report_when(|report| report["warnings"].to_string().contains("Disk quota exceeded"));
}

#[test]
fn the_file_of_the_agent_is_never_replaced() {
    let dir = TestDir::with(&[]);
    let inodes = dir.run("for n in $(seq 12); do taut record -qo $n.rec -- sh -c 'grep -m1 taut-agent /proc/$$/maps' & done | cut -d' ' -f5- | sort -u");
    assert!(inodes.lines().count() == 1 && !inodes.contains("deleted"), "{inodes}");
    let damaged = dir.run("file=$(taut record -qfo r.rec -- printenv LD_PRELOAD); chmod u+w $file; echo damage > $file; echo $file");
    dir.record("", "true").assert_clean();
    assert_eq!(dir.run(&format!("cat {damaged}")), "damage\n");
}
