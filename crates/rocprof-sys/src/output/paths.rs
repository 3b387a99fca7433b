//! Where rocprof-sys's files go: `OUTPUT_PATH/TIME/PREFIXname-PID.extension`, with its keys filled in.

use crate::settings::{Settings, name_of};
use regex::{Captures, Regex};
use rustix::process;
use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use taut_collector::Rank;
use taut_recording::mask_arguments;

pub struct Paths {
    folder: PathBuf,
    prefix: String,
    suffix: String,
    pub rank: Option<Rank>,
    /// The link through which the ranks agree on their launch time.
    agreement: Option<PathBuf>,
}

/// An older link is that of an earlier job with the same name, which was killed.
const LONGEST_LAUNCH: Duration = Duration::from_secs(300);

struct Keys<'a> {
    settings: &'a Settings,
    words: Vec<String>,
    rank: Option<&'a Rank>,
    launch_time: String,
}

impl Keys<'_> {
    fn value(&self, key: &str) -> Option<String> {
        if let Some(plain) = key.strip_suffix("_hash") {
            return Some(format!("{:x}", md5::compute(self.value(plain)?)));
        }
        let (variable, pid) = (|name: &str| std::env::var(name).ok(), std::process::id());
        let tag = || {
            self.words.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default().to_owned()
        };
        let (arguments, raw) =
            (self.words.get(1..).unwrap_or_default(), |pid| process::Pid::as_raw(pid).to_string());
        Some(match key {
            "tag" => tag(),
            "argv" => self.words.join("_"),
            "argt" => [&[tag()], arguments].concat().join("_"),
            "args" => arguments.join("_"),
            "m" => self.value("argt_hash")?,
            "pid" | "p" => pid.to_string(),
            "ppid" => raw(process::getppid()),
            "pgid" => raw(Some(process::getpgrp())),
            "psid" => raw(process::getsid(None).ok()),
            "psize" => self.rank.and_then(|rank| rank.local_size).unwrap_or(1).to_string(),
            "job" | "j" => variable("SLURM_JOB_ID").unwrap_or("0".into()),
            "rank" | "r" => {
                self.rank.map(|rank| rank.rank.to_string()).or(variable("SLURM_PROCID")).unwrap_or("0".into())
            }
            "size" | "s" => self.rank.map_or(1, |rank| rank.size.max(1)).to_string(),
            "nid" => self.rank.map_or(pid, |rank| rank.rank).to_string(),
            "launch_time" => self.launch_time.clone(),
            _ => match key.strip_suffix('}').and_then(|key| key.split_once('{')) {
                Some(("env", name)) => variable(name).unwrap_or_default(),
                Some((_, name)) => self.settings.text(&name_of(name).unwrap_or(name.to_uppercase())),
                None => self.words.get(key.strip_prefix("arg")?.parse::<usize>().ok()?)?.clone(),
            },
        })
    }

    fn output_path(&self) -> std::io::Result<PathBuf> {
        let named = self.fill("OUTPUT_PATH");
        let at_home = named.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        std::path::absolute(at_home.unwrap_or_else(|| Path::new(".").join(&named)))
    }

    fn fill(&self, name: &str) -> String {
        let key = Regex::new(r"%(\w{3,}|(?:env|cfg)\{\w+\})%|\$((?:env|cfg)\{\w+\})|%([pjrsm])")
            .expect("it is valid");
        let text = self.settings.text(name);
        let filled = key.replace_all(&text, |found: &Captures| {
            let key = found.iter().skip(1).flatten().next().map_or("", |key| key.as_str());
            let value =
                self.value(key).map(|value| value.replace('/', "_").trim_start_matches('_').to_owned());
            value.unwrap_or_else(|| {
                self.settings.refuse(name, Some(&found[0]));
                found[0].into()
            })
        });
        filled.into()
    }
}

/// The time of the rank that began first. A symbolic link is made in one step, also on a network's file system.
fn first_launch_time(link: &Path, own: &str) -> Option<String> {
    let age = || link.symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
    if age().is_some_and(|age| age > LONGEST_LAUNCH) {
        let _ = std::fs::remove_file(link);
    }
    let _ = (std::fs::create_dir_all(link.parent()?), std::os::unix::fs::symlink(own, link));
    std::fs::read_link(link).ok()?.into_os_string().into_string().ok()
}

impl Paths {
    /// The pid in the names is Taut's own. rocprof-sys becomes the program, so with either tool a script knows that
    /// pid as `$!`.
    pub fn new(settings: &Settings, command: &[OsString], rank: Option<Rank>) -> anyhow::Result<Self> {
        let mut launch_time = String::new();
        write!(launch_time, "{}", chrono::Local::now().format(&settings.text("TIME_FORMAT")))
            .map_err(|_| settings.bad_value("TIME_FORMAT", "a format of strftime"))?;
        let words = mask_arguments(command.iter().map(|word| word.to_string_lossy().into()).collect());
        let mut keys = Keys { settings, words, rank: rank.as_ref(), launch_time: "\0".into() };
        let timeless = keys.output_path()?;
        let timeless =
            timeless.ancestors().find(|folder| !folder.as_os_str().as_encoded_bytes().contains(&0));
        let agreement = timeless
            .zip(rank.as_ref())
            .map(|(folder, rank)| folder.join(format!(".taut-{}.time", &rank.job[..8])));
        keys.launch_time =
            agreement.as_ref().and_then(|link| first_launch_time(link, &launch_time)).unwrap_or(launch_time);
        let mut folder = keys.output_path()?;
        folder.extend(settings.is_on("TIME_OUTPUT")?.then_some(&keys.launch_time));
        let (prefix, id) = (keys.fill("OUTPUT_PREFIX"), keys.value("nid").unwrap_or_default());
        // Ranks would overwrite each other.
        let suffix =
            if settings.is_on("USE_PID")? || rank.is_some() { format!("-{id}") } else { String::new() };
        Ok(Self { folder, prefix, suffix, rank, agreement })
    }

    /// For a rank that has ended, by when all have begun.
    pub fn forget_launch_time(&self) {
        self.agreement.iter().for_each(|link| _ = std::fs::remove_file(link));
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn unsuffixed(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{}{name}", self.prefix.trim_start_matches('/')))
    }

    /// An absolute name gets no folder and no prefix.
    pub fn file(&self, name: &str, extension: &str) -> PathBuf {
        self.path_of(format!("{name}{}.{extension}", self.suffix))
    }

    pub fn file_of_rank(&self, rank: u32, name: &str, extension: &str) -> PathBuf {
        self.path_of(format!("{name}-{rank}.{extension}"))
    }

    fn path_of(&self, name: String) -> PathBuf {
        if name.starts_with('/') { name.into() } else { self.unsuffixed(&name) }
    }

    /// The path of the recording, which all ranks share. A later job with the same name records beside it.
    pub fn recording(&self) -> PathBuf {
        let job = self.rank.as_ref().map_or(std::process::id().to_string(), |rank| rank.job[..8].into());
        self.unsuffixed(&format!("taut-{job}.rec"))
    }
}
