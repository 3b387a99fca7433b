//! Under any launcher's restarts and steps the program runs, and no run deletes another's recording by mistake.

use crate::harness::{TestDir, text};
use serde_json::{Value, json};

/// The variables that each launcher gives rank `$r` of run `$n`. Where there are batch jobs, both runs are in one.
const LAUNCHERS: [&str; 8] = [
    "SLURM_JOB_ID=7 SLURM_STEP_ID=$n SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=2 PMI_JOBID=7 PMI_RANK=$r PMI_SIZE=2",
    "SLURM_JOB_ID=7 SLURM_STEP_ID=$n SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=2 PMIX_RANK=$r",
    "SLURM_JOB_ID=7 I_MPI_HYDRA_UUID=$n PMI_RANK=$r PMI_SIZE=2 MPI_LOCALNRANKS=1",
    "FLUX_JOB_ID=f$n FLUX_TASK_RANK=$r FLUX_JOB_SIZE=2",
    "FLUX_JOB_ID=f$n PMI_RANK=$r PMI_SIZE=2",
    "PBS_JOBID=7 PALS_APID=$n PALS_RANKID=$r",
    "LSB_JOBID=7 PMIX_NAMESPACE=$n PMIX_RANK=$r",
    "SLURM_JOB_ID=7 MPIRUN_ID=$n MV2_COMM_WORLD_RANK=$r MV2_COMM_WORLD_SIZE=2",
];

/// Each rank ends before the next starts, and its command names its run.
fn run_twice(dir: &TestDir, variables: &str, options: &str) {
    let ran = dir.run(&format!(
        "rm -rf *.rec; for n in 1 2; do for r in 0 1; do {variables} taut record {options} -- echo $n; done; done"
    ));
    assert_eq!(ran, "1\n1\n2\n2\n", "{variables} {options}");
}

/// For each recording, the rank and the command of its processes.
pub fn recordings(dir: &TestDir) -> Value {
    let processes = |name: &str| {
        let sql = "select rank || ' ' || command from processes order by 1";
        let rows = dir.run(&format!("taut query {name} --csv \"{sql}\""));
        Vec::from_iter(rows.lines().skip(1)).join(", ")
    };
    let mut all = Vec::from_iter(dir.run("ls -d *.rec").lines().map(processes));
    all.sort();
    all.into()
}

pub fn two_runs() -> Value {
    json!(["0 echo 1, 1 echo 1", "0 echo 2, 1 echo 2"])
}

#[test]
fn each_step_has_its_own_recording_with_its_late_ranks() {
    let dir = TestDir::with(&[]);
    for variables in LAUNCHERS {
        for options in ["-f", "-o r.rec"] {
            run_twice(&dir, variables, options);
            assert_eq!(recordings(&dir), two_runs(), "{variables} {options}");
        }
        let report = dir.report("");
        assert_eq!(
            json!([report["command"], report["complete"], report["job"]["size"]]),
            json!(["echo 1", true, 2])
        );
        // The launcher names the two runs differently, so they stay apart even if each lacks a rank.
        dir.run(&format!(
            "rm -r *.rec; for n in 1 2; do r=$((n - 1)); {variables} taut record -- echo $n; done"
        ));
        assert_eq!(recordings(&dir), json!(["0 echo 1", "1 echo 2"]), "{variables}");
    }
}

#[test]
fn runs_that_nothing_tells_apart_still_run_and_keep_their_recordings() {
    let dir = TestDir::with(&[]);
    for variables in ["RANK=$r WORLD_SIZE=2", "PMI_RANK=$r PMI_SIZE=2", "PALS_RANKID=$r", "FLUX_TASK_RANK=$r"]
    {
        for options in ["", "-f", "-o r.rec"] {
            run_twice(&dir, variables, options);
            assert_eq!(recordings(&dir), two_runs(), "{variables} {options}");
        }
        assert!(dir.run("taut report r-*.rec").contains("r.rec holds another run"));
        run_twice(&dir, variables, "-fo r.rec");
        assert_eq!(recordings(&dir), json!(["0 echo 2, 1 echo 2"]), "{variables}");
    }
}

#[test]
fn a_restart_never_deletes_the_attempt_before_it() {
    let dir = TestDir::with(&[]);
    let torchrun = "TORCHELASTIC_RUN_ID=x RANK=$r";
    for change in [
        "WORLD_SIZE=2 TORCHELASTIC_RESTART_COUNT=0",
        "WORLD_SIZE=$((n + 1)) TORCHELASTIC_RESTART_COUNT=0 MASTER_PORT=$n",
        "WORLD_SIZE=2 TORCHELASTIC_RESTART_COUNT=$((n - 1)) MASTER_PORT=$n",
    ] {
        for options in ["-o r.rec", "-fo r.rec"] {
            run_twice(&dir, &format!("{torchrun} {change}"), options);
            assert_eq!(
                recordings(&dir),
                json!(["0 echo 1, 0 echo 2, 1 echo 1, 1 echo 2"]),
                "{change} {options}"
            );
        }
    }
    // Another torchrun on this host is no restart.
    dir.run(&format!("for r in 0 1; do {torchrun} WORLD_SIZE=2 taut record -fo r.rec -- echo 3; done"));
    assert_eq!(recordings(&dir), json!(["0 echo 3, 1 echo 3"]));
    let alone = "TORCHELASTIC_RUN_ID=x RANK=0 WORLD_SIZE=1 TORCHELASTIC_RESTART_COUNT=$n";
    dir.run(&format!("rm -r *.rec; for n in 0 1; do {alone} taut record -fo r.rec -- echo $n; done"));
    assert_eq!(recordings(&dir), json!(["0 echo 0", "0 echo 1"]));
    let requeued = "SLURM_JOB_ID=7 SLURM_RESTART_COUNT=$((n - 1)) SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=2";
    run_twice(&dir, requeued, "-fo r.rec");
    assert_eq!(recordings(&dir), two_runs());
}

#[test]
fn the_hosts_of_torchrun_may_be_steps_of_their_own_and_two_torchruns_on_one_host_are_two_jobs() {
    let dir = TestDir::with(&[]);
    let torchrun = "TORCHELASTIC_RUN_ID=none MASTER_PORT=29500 WORLD_SIZE=2 RANK=$r";
    run_twice(&dir, &format!("{torchrun} LOCAL_WORLD_SIZE=1 SLURM_JOB_ID=7 SLURM_STEP_ID=$n$r"), "");
    assert_eq!(recordings(&dir), two_runs());
    dir.run("rm -r *.rec");
    for rank in [0, 1] {
        dir.run(&format!("r={rank}; {torchrun} LOCAL_WORLD_SIZE=2 taut record -o r.rec -- true; :"));
    }
    assert_eq!(recordings(&dir), json!(["0 true", "1 true"]));
}

#[test]
fn a_step_of_one_task_is_no_job() {
    let dir = TestDir::with(&[]);
    dir.run("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 taut record true; test -d taut-1.rec");
}

#[test]
fn under_an_unknown_launcher_every_process_runs() {
    let dir = TestDir::with(&[]);
    let start = |variables: &str, word: &str| {
        let mut running =
            dir.start(&format!("env {variables} taut record -o r.rec -- sh -c 'echo {word}; cat'"));
        assert_eq!(running.line(), word);
        running
    };
    for mut running in [start("", "same"), start("", "same"), start("ACME_RANK=2", "other")] {
        drop(running.child.stdin.take());
        assert!(running.wait().success());
    }
    let report = dir.report("");
    report.assert_warns("set RANK and WORLD_SIZE");
    assert_eq!(report.list("processes").iter().filter(|process| process["command"] == "cat").count(), 3);
    let late = dir.attempt("ACME_RANK=3 taut record -o r.rec -- echo late");
    assert!(text(&late.stdout) == "late\n" && text(&late.stderr).contains("recorded in r-2.rec"), "{late:?}");
}
