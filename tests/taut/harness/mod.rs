//! A temporary directory in which to build and record programs, and the means to check the result.

mod report;
mod running;

pub use report::Report;
pub use running::Running;

use crate::totals::Auditor;
use serde_json::Value;
use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

/// Far beyond what any step takes. The limit only turns a hang into a failure.
const HANG_SECONDS: u64 = 120;
const BUILD_SECONDS: u64 = 5 * HANG_SECONDS;
const NOBODY: u32 = 65534;

/// The options that choose each of the two ways of sampling.
pub const SAMPLERS: [&str; 2] = ["--enable perf-events", "--disable perf-events"];

/// With this option, a thread that finds its ring full waits for the collector, however busy the machine is.
pub const NO_DROPS: &str = "--set agent.patience-ms=60000";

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

/// Polls until `ask` gives an answer. For events that no pipe can signal.
#[track_caller]
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed().as_secs() < HANG_SECONDS, "the awaited event never happened");
        // Short waits end soon, and long waits leave the CPU to the program.
        std::thread::sleep(
            (start.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(200)),
        );
    }
}

/// For two figures that must agree under any load. [`Report`] has the checks of sampled and of elapsed time.
#[track_caller]
pub fn assert_near(found: f64, truth: f64, share: f64) {
    assert!((found - truth).abs() <= share * truth, "{found} is not within {}% of {truth}", share * 100.0);
}

/// The time that a hypervisor has taken from all of this machine's CPUs since it booted.
fn stolen_seconds() -> f64 {
    let totals = fs::read_to_string("/proc/stat").unwrap();
    totals.split_whitespace().nth(8).unwrap().parse::<f64>().unwrap() / 100.0
}

/// Every test holds this lock for reading. A test that must run alone holds it for writing.
static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    static SHARE: RefCell<Option<RwLockReadGuard<'static, ()>>> = RefCell::new(Some(MACHINE.read().unwrap_or_else(PoisonError::into_inner)));
}

pub struct TestDir {
    folder: tempfile::TempDir,
    auditor: Mutex<Option<Auditor>>,
    /// [`stolen_seconds`] when the latest recording was started.
    stolen_before: Mutex<f64>,
}

impl Drop for TestDir {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.check_totals();
        }
    }
}

impl TestDir {
    /// Builds each of these files of `tests/programs`. The program of `shares.c` is called `shares`.
    pub fn with(sources: &[&str]) -> Self {
        SHARE.with(|_| ());
        let dir = Self {
            folder: tempfile::tempdir().unwrap(),
            auditor: Mutex::new(Some(Auditor::default())),
            stolen_before: Mutex::new(stolen_seconds()),
        };
        fs::set_permissions(dir.path(""), Permissions::from_mode(0o755)).unwrap();
        if is_root() {
            std::os::unix::fs::chown(dir.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        // An ordinary user may be unable to reach the repository, so the directory gets its own `taut`.
        let built = env!("CARGO_BIN_EXE_taut");
        if fs::hard_link(built, dir.path("taut")).is_err() {
            // Another process makes the copy, since a file that a forking test holds open cannot be executed.
            succeed(Command::new("cp").arg(built).arg(dir.path("taut")));
        }
        for source in sources {
            let (stem, language) = source.split_once('.').unwrap();
            dir.build(if language == "c" { "cc" } else { "g++" }, source, &format!("-g -o {stem}"));
        }
        dir
    }

    /// Keeps other tests from running until the result is dropped.
    pub fn alone() -> impl Sized {
        SHARE.take();
        MACHINE.write().unwrap_or_else(PoisonError::into_inner)
    }

    #[track_caller]
    fn check_totals(&self) {
        if let Some(auditor) = &mut *self.auditor.lock().unwrap() {
            auditor.check(self.folder.path());
        }
    }

    /// The test is about to forge events, whose totals need not add up.
    pub fn expect_forged_events(&self) {
        self.auditor.lock().unwrap().take();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a line of shell with the tester's own rights. `$ROOT` is the repository.
    #[track_caller]
    pub fn prepare(&self, line: &str) -> String {
        let output = succeed(
            Command::new("timeout")
                .args(["-sKILL", &BUILD_SECONDS.to_string(), "sh", "-ec", line])
                .env("ROOT", repository(""))
                .current_dir(self.path("")),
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
        self.build("cc", "plugin.c", &format!("-shared -fPIC -DNAME={function} -o {file} {flags}"));
    }

    fn as_user(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().stdin(Stdio::null());
        command
            .env("HOME", self.path(""))
            .env("PATH", format!("{}:/usr/bin:/bin", self.folder.path().display()));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn note_if_recording(&self, line: &str) {
        if line.contains("taut record") || line.contains("taut causal") {
            *self.stolen_before.lock().unwrap() = stolen_seconds();
        }
    }

    fn checked_report(&self, json: Value) -> Report {
        Report::checked(json, stolen_seconds() - *self.stolen_before.lock().unwrap())
    }

    /// A line of shell, as an ordinary user, with `taut` and the built programs on its path.
    pub fn shell(&self, line: &str) -> Command {
        self.note_if_recording(line);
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

    /// The error output of a command that must fail.
    #[track_caller]
    pub fn refusal(&self, line: &str) -> String {
        let output = self.attempt(line);
        assert!(!output.status.success(), "{line} did not fail");
        text(&output.stderr)
    }

    /// Starts one command in a process group of its own, with pipes to it.
    pub fn start(&self, line: &str) -> Running {
        self.note_if_recording(line);
        let mut command = self.as_user("bash");
        command.args(["-c", &format!("exec {line}")]).process_group(0);
        Running::spawn(&mut command)
    }

    /// Records into `r.rec`.
    #[track_caller]
    pub fn record(&self, options: &str, command: &str) -> Report {
        self.run(&format!("taut record -fo r.rec {options} -- {command}"));
        self.report("")
    }

    #[track_caller]
    pub fn report(&self, options: &str) -> Report {
        self.checked_report(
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
        serde_json::from_slice(&output.stdout).ok().map(|json| self.checked_report(json))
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
}
