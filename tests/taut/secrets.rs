//! What is made for sharing holds no secret, and only its owner can read it.

use crate::harness::{SAMPLERS, TestDir, text};
use crate::parts;
use taut_recording::Definition;

const SECRET: &str = "swordfish";

/// All that the parts of `r.rec` hold, unpacked.
fn stored(dir: &TestDir) -> String {
    let parts = dir.run("ls -d r.rec/*");
    let chunks = parts.lines().flat_map(|part| parts::read(&dir.path(part)));
    text(&Vec::from_iter(chunks.flat_map(|chunk| chunk.plain)))
}

/// Everything that can be made from `r.rec`, in the folder `out`.
fn write_outputs(dir: &TestDir) {
    dir.run(
        "set -e; umask 0; rm -rf out; mkdir -m 700 out
         for format in perfetto ctf firefox sqlite parquet pprof folded; do taut export r.rec --format $format -o out/$format; done
         taut report r.rec --html out/page
         umask 077; taut report r.rec --json > out/json; taut report r.rec --threads > out/text
         taut query r.rec --csv 'select * from processes, notes' > out/csv",
    );
}

fn outputs_with(dir: &TestDir, words: &str) -> String {
    dir.run(&format!(
        "for file in $(find out -type f); do zgrep -aq -e '{words}' $file && echo $file; done; :"
    ))
}

#[test]
fn what_a_script_expands_is_masked_before_it_is_written() {
    let dir = TestDir::with(&["shares.c"]);
    let token = ["hf", "_", SECRET, &"aB3".repeat(9)].concat();
    // The agent's 4,096 bytes end within the password of the last URL.
    let script = format!(
        r#"shares short --api-key $KEY --max-tokens 512 --tokenizer gpt2
           env HF_TOKEN=$KEY sh -c ': -H "Authorization: Bearer '$KEY'"' {token}
           (exec -a "worker postgres://me:$KEY@db" sleep 0.2)
           bash -c 'printf "w --pw $KEY" > /proc/$$/comm; sleep 0.1; :'
           /bin/true $(printf %04066d 0) https://me:$KEY@host"#
    );
    std::fs::write(dir.path("job.sh"), script).unwrap();
    for sampler in SAMPLERS {
        let output = dir.attempt(&format!(
            "KEY={SECRET} taut record -fo r.rec {sampler} -- bash job.sh --password={SECRET}"
        ));
        assert!(output.status.success() && !text(&output.stderr).contains(SECRET), "{output:?}");
        let all = stored(&dir);
        assert!(
            all.contains("--api-key *** --max-tokens 512 --tokenizer gpt2") && all.contains("000 ***"),
            "{all}"
        );
        assert!(!all.contains(&SECRET[..6]), "{all}");
    }
    assert!(!dir.refusal(&format!("taut record -- HF_TOKEN={SECRET} true")).contains(SECRET));
}

#[test]
fn a_setting_keeps_arguments_whole_and_without_it_a_reader_masks_them() {
    let dir = TestDir::with(&["shares.c"]);
    let report = dir.record("--enable whole-arguments", &format!("shares short --token {SECRET}"));
    report.assert_warns("no secret is masked");
    assert_eq!(report["command"], format!("shares short --token {SECRET}"));
    write_outputs(&dir);
    assert!(outputs_with(&dir, SECRET).lines().count() >= 7);

    // Without the component's name, the recording looks like that of a release that did not mask.
    parts::amend(&dir.path(dir.run("echo r.rec/*").trim()), |definition| {
        if let Definition::Run(run) = definition {
            run.components.retain(|name| name != "whole-arguments");
        }
    });
    assert!(stored(&dir).contains(SECRET));
    assert_eq!(dir.report("")["processes"][0]["command"], "shares short --token ***");
    write_outputs(&dir);
    assert_eq!(outputs_with(&dir, SECRET), "");
    assert_eq!(dir.run("find out -perm /077"), "");
}

#[test]
fn an_imported_command_is_masked() {
    let dir = TestDir::with(&[]);
    let mut results: serde_json::Value = crate::import::rocprof_json().parse().unwrap();
    results["rocprofiler-sdk-tool"][0]["metadata"]["command"] =
        ["app", "--password", &format!("a {SECRET}")][..].into();
    std::fs::write(dir.path("results.json"), results.to_string()).unwrap();
    dir.run("taut import results.json -o r.rec");
    let all = stored(&dir);
    assert!(all.contains("app --password '***'") && !all.contains(SECRET));
}

#[test]
fn the_files_of_rocprof_sys_have_no_secret_in_their_names_or_contents() {
    let dir = TestDir::with(&["shares.c"]);
    dir.run(&format!(
        "umask 0; HF_TOKEN={SECRET} ROCPROFSYS_OUTPUT_PREFIX=%argv%- taut rocprof-sys-sample -PT -o out --time-output off \
         -- shares short --token {SECRET}"
    ));
    let names = dir.run("find out");
    assert!(names.contains("shares_short_--token_***-metadata") && !names.contains(SECRET), "{names}");
    assert!(outputs_with(&dir, "short --token").contains("metadata"));
    assert_eq!(outputs_with(&dir, SECRET) + &dir.run("find out -type f -perm /077"), "");
}

#[test]
fn a_command_with_a_secret_is_the_same_command_when_experiments_are_added() {
    let dir = TestDir::with(&["shares.c"]);
    let causal = "taut causal --append -o r.rec --end-to-end --runs 1 --function heavy --speedups 50";
    let is_called_another = |arguments: &str| {
        dir.run(&format!("{causal} -- shares short {arguments} --token {SECRET}"));
        dir.report("")["warnings"].to_string().contains("another command")
    };
    assert_eq!(["", "", "-v"].map(is_called_another), [false, false, true]);
    assert!(!stored(&dir).contains(SECRET));
}
