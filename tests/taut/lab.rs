//! A scratch folder in which to build and record programs, and questions to ask of the result.

use crate::totals::Auditor;
use serde_json::Value;
use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

/// Far beyond what any step takes. It only turns a hang into a failure.
const HANG_SECONDS: u64 = 120;
const NOBODY: u32 = 65534;

/// The options that choose each of the two ways of sampling.
pub const SAMPLERS: [&str; 2] = ["--enable perf-events", "--disable perf-events"];

pub fn repository(path: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    assert!(path.exists(), "{} is missing. Run scripts/setup", path.display());
    path
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}. Run scripts/setup"));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, text(&output.stderr));
    String::from_utf8(output.stdout).expect("the output is UTF-8")
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// Asks until there is an answer, for what no pipe can signal.
#[track_caller]
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed().as_secs() < HANG_SECONDS, "it never happened");
        std::thread::sleep(Duration::from_millis(200));
    }
}

#[track_caller]
pub fn assert_near(found: f64, truth: f64, share: f64) {
    assert!((found - truth).abs() <= share * truth, "{found} is not within {}% of {truth}", share * 100.0);
}

/// Every test holds a share of the machine. Causal experiments are unsound unless they have all of it.
static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    static SHARE: RefCell<Option<RwLockReadGuard<'static, ()>>> = RefCell::new(Some(MACHINE.read().unwrap_or_else(PoisonError::into_inner)));
}

pub struct Lab(tempfile::TempDir, Mutex<Option<Auditor>>);

impl Drop for Lab {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.check_totals();
        }
    }
}

impl Lab {
    /// Builds each of `tests/programs/SOURCES` under its own stem.
    pub fn with(sources: &[&str]) -> Self {
        SHARE.with(|_| ());
        let lab = Self(tempfile::tempdir().unwrap(), Mutex::new(Some(Auditor::default())));
        fs::set_permissions(lab.path(""), Permissions::from_mode(0o755)).unwrap();
        if is_root() {
            std::os::unix::fs::chown(lab.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        // Written by another process, since a file that a forking test holds open cannot be executed.
        succeed(Command::new("cp").arg(env!("CARGO_BIN_EXE_taut")).arg(lab.path("taut")));
        for source in sources {
            let (stem, language) = source.split_once('.').unwrap();
            lab.build(if language == "c" { "gcc" } else { "g++" }, source, &format!("-g -o {stem}"));
        }
        lab
    }

    /// Keeps other tests from running until the result is dropped.
    pub fn alone() -> impl Sized {
        SHARE.take();
        MACHINE.write().unwrap_or_else(PoisonError::into_inner)
    }

    #[track_caller]
    fn check_totals(&self) {
        if let Some(auditor) = &mut *self.1.lock().unwrap() {
            auditor.check(self.0.path());
        }
    }

    /// The test is about to forge events, whose totals need not add up.
    pub fn expect_forged_events(&self) {
        self.1.lock().unwrap().take();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a line of shell with the tester's own rights. `$ROOT` is the repository.
    #[track_caller]
    pub fn prepare(&self, line: &str) -> String {
        let output = succeed(
            Command::new("sh").args(["-ec", line]).env("ROOT", repository("")).current_dir(self.path("")),
        );
        self.check_totals();
        output
    }

    #[track_caller]
    pub fn build(&self, compiler: &str, source: &str, flags: &str) {
        self.prepare(&format!(
            r#"{compiler} -O2 -pthread -I"$ROOT/include" "$ROOT/tests/programs/{source}" {flags}"#
        ));
    }

    pub fn plugin(&self, file: &str, function: &str, flags: &str) {
        self.build("gcc", "plugin.c", &format!("-shared -fPIC -DNAME={function} -o {file} {flags}"));
    }

    fn as_user(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().stdin(Stdio::null());
        command.env("HOME", self.path("")).env("PATH", format!("{}:/usr/bin:/bin", self.0.path().display()));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// A line of shell, as an ordinary user, with `taut` and the built programs on its path.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = self.as_user("timeout");
        command.args(["-sKILL", &HANG_SECONDS.to_string(), "bash", "-c", line]);
        command
    }

    #[track_caller]
    pub fn attempt(&self, line: &str) -> Output {
        let output = self.shell(line).output().unwrap();
        self.check_totals();
        output
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = succeed(&mut self.shell(line));
        self.check_totals();
        output
    }

    /// What a command that must fail says.
    #[track_caller]
    pub fn refusal(&self, line: &str) -> String {
        let output = self.attempt(line);
        assert!(!output.status.success(), "{line} did not fail");
        text(&output.stderr)
    }

    /// Starts one command in a process group of its own, with pipes to it.
    pub fn start(&self, line: &str) -> Running {
        let mut command = self.as_user("bash");
        command.args(["-c", &format!("exec {line}")]).process_group(0);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Running { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Records into `r.rec`.
    #[track_caller]
    pub fn record(&self, options: &str, command: &str) -> Report {
        self.run(&format!("taut record -fo r.rec {options} -- {command}"));
        self.report("")
    }

    #[track_caller]
    pub fn report(&self, options: &str) -> Report {
        Report::checked(
            serde_json::from_str(&self.run(&format!("taut report r.rec --json {options}"))).unwrap(),
        )
    }

    /// The report of a recording that is still being written, once `is_there` holds of it.
    #[track_caller]
    pub fn report_when(&self, is_there: impl Fn(&Report) -> bool) -> Report {
        eventually(|| self.report_so_far("").filter(&is_there))
    }

    /// `launcher` is a command, such as `nice`, that Taut is run through.
    pub fn report_so_far(&self, launcher: &str) -> Option<Report> {
        let output = self.attempt(&format!("{launcher} taut report r.rec --json"));
        serde_json::from_slice(&output.stdout).ok().map(Report::checked)
    }

    /// The rows that a query of `r.rec` gives, each as a list.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Value {
        fs::write(self.path("query.sql"), sql).unwrap();
        let csv = self.run("taut query r.rec - --csv < query.sql");
        let cell = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
        csv::Reader::from_reader(csv.as_bytes())
            .records()
            .map(|row| Value::from_iter(row.unwrap().iter().map(cell)))
            .collect()
    }

    /// Writes `r.rec` for a job that never ran, and returns how long its ranks wait.
    pub fn simulate(&self, ranks: u32, steps: u64) -> f64 {
        let job = crate::simulation::Job { ranks, ranks_per_host: ranks, steps };
        job.write(&self.path("r.rec"));
        job.waiting_ns() as f64 / 1e9
    }

    /// Exports `r.rec`, checks that Perfetto's own trace processor finds no fault, and returns its answers.
    #[track_caller]
    pub fn perfetto<const N: usize>(&self, queries: [&str; N]) -> [Value; N] {
        self.run("taut export r.rec --format perfetto -fo r.pftrace");
        self.read_perfetto("r.pftrace", queries)
    }

    #[track_caller]
    pub fn read_perfetto<const N: usize>(&self, file: &str, queries: [&str; N]) -> [Value; N] {
        let mut reader = Command::new(repository("target/tools/python/bin/python"));
        reader.arg(repository("tests/tools/perfetto_query.py")).arg(self.path(file)).args(queries);
        reader.arg("select name, value from stats where value > 0 and severity != 'info'");
        let mut tables: Vec<Value> = serde_json::from_str(&succeed(&mut reader)).unwrap();
        assert_eq!(tables.pop(), Some(Value::Array(vec![])), "the import had errors");
        tables.try_into().unwrap()
    }
}

/// Kills its process group when dropped, so that a failed test leaves nothing running.
pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    /// Empty at the end of the output.
    pub fn line(&mut self) -> String {
        let mut output =
            libc::pollfd { fd: self.output.get_ref().as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the call is given one live structure.
        let is_ready = !self.output.buffer().is_empty()
            || unsafe { libc::poll(&mut output, 1, HANG_SECONDS as i32 * 1000) } > 0;
        assert!(is_ready, "the program said nothing");
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn signal_leader(&self, signal: i32) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    pub fn signal_group(&self, signal: i32) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(-(self.child.id() as i32), signal) };
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal_group(libc::SIGKILL);
        let _ = self.child.wait();
    }
}

/// The JSON of `taut report`.
pub struct Report(Value);

impl std::ops::Deref for Report {
    type Target = Value;
    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Report {
    /// Functions add up to the CPU time, whatever the filter and however the recording ends.
    #[track_caller]
    fn checked(json: Value) -> Self {
        let report = Self(json);
        let functions = report.list("functions").iter().map(|row| row["self_seconds"].as_f64().unwrap());
        if !report.list("components").is_empty() && report["summary_only"] == false {
            assert_near(functions.sum(), report.number("/cpu_seconds"), 0.02);
        }
        report
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self[key].as_array().unwrap()
    }

    /// A number of the row with that name, or 0 if there is none.
    pub fn of(&self, list: &str, name: &str, key: &str) -> f64 {
        self.list(list).iter().filter(|row| row["name"] == name).map(|row| row[key].as_f64().unwrap()).sum()
    }

    pub fn cpu(&self, function: &str) -> f64 {
        self.of("functions", function, "total_seconds")
    }

    pub fn count(&self, span: &str) -> u64 {
        self.of("spans", span, "count") as u64
    }

    pub fn number(&self, pointer: &str) -> f64 {
        self.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("no number at {pointer}"))
    }

    /// These keys of each row of the list at `pointer`. A key may itself be a pointer, less its first slash.
    #[track_caller]
    pub fn columns(&self, pointer: &str, keys: &[&str]) -> Value {
        let rows =
            self.pointer(pointer).and_then(Value::as_array).unwrap_or_else(|| panic!("no list at {pointer}"));
        let cell = |row: &Value, key| row.pointer(&format!("/{key}")).cloned().unwrap_or_default();
        rows.iter().map(|row| Value::from_iter(keys.iter().map(|key| cell(row, key)))).collect()
    }

    pub fn share_of_whole_stacks(&self) -> f64 {
        self.number("/stacks/reach_root") / self.number("/stacks/samples")
    }

    #[track_caller]
    pub fn assert_warns(&self, words: &str) {
        let warnings = self.list("warnings");
        assert!(
            warnings.iter().any(|warning| warning.as_str().unwrap().contains(words)),
            "{words}: {warnings:?}"
        );
    }

    /// A busy test machine may keep the collector from a few of the kernel's samples, but nothing else may be lost.
    #[track_caller]
    pub fn assert_clean(&self) {
        self.assert_lost_only("samples that");
    }

    /// Whatever the allowed cause, only a few of the samples may be lost.
    #[track_caller]
    pub fn assert_lost_only(&self, cause: &str) {
        let losses = self.list("losses");
        let has = |loss: &Value, words: &str| loss["cause"].as_str().unwrap().contains(words);
        assert!(losses.iter().all(|loss| has(loss, cause) || has(loss, "samples that")), "{losses:?}");
        let of_samples = losses.iter().filter(|loss| has(loss, "samples that"));
        let lost: f64 = of_samples.map(|loss| loss["count"].as_f64().unwrap()).sum();
        let kept = self.number("/stacks/samples");
        assert!(lost <= 100.0 + kept / 5.0, "{lost} samples were lost, and {kept} kept");
        assert_eq!((&self["complete"], self.list("warnings")), (&Value::Bool(true), &[][..]));
    }
}
