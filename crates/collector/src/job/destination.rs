//! Choosing the folder to record into. `docs/launchers.md` has the rules.
//!
//! The ranks of a run decide apart and at different times, from the names of the parts that are there. Two runs can
//! get one job name, so a folder that already has a part of this rank is taken to be another run's.

use super::{Elastic, Rank, number};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use taut_recording::{Destination, Error, command_line, parts_in, run_of, stays_in_use};

/// A thousand ranks must not each open a thousand files.
const PROBED_PARTS: usize = 4;
/// Longer than torchrun waits for its hosts to meet again.
const RESTART_TIME: Duration = Duration::from_secs(900);
/// A launcher starts all its processes within this time.
const LAUNCH_TIME: Duration = Duration::from_secs(60);

/// What the user asked of the recording's folder.
pub struct OutputChoice<'a> {
    /// None picks a free name in the current folder.
    pub output: Option<&'a Path>,
    pub may_replace: bool,
    pub may_append: bool,
    pub command: &'a [std::ffi::OsString],
}

pub fn destination(options: &OutputChoice, rank: Option<&Rank>) -> Result<Destination, Error> {
    match (options.output, rank) {
        (output, Some(rank)) => rank.destination(output, options.may_replace),
        (Some(path), None) if options.may_append => Destination::joining(path),
        (Some(path), None) => without_known_launcher(path, options),
        (None, None) => Destination::numbered(),
    }
}

/// `job.rec` becomes `job-SUFFIX.rec`.
fn beside(folder: &Path, suffix: impl std::fmt::Display) -> PathBuf {
    let mut name = folder.file_stem().unwrap_or("taut".as_ref()).to_owned();
    name.push(format!("-{suffix}.rec"));
    folder.with_file_name(name)
}

fn moved(mut destination: Destination, asked: &Path) -> Destination {
    let (asked, given) = (asked.display(), destination.folder().display());
    destination.warning = Some(format!("{asked} holds another run, so this one is recorded in {given}"));
    destination
}

fn is_recent(time: Option<SystemTime>, limit: Duration) -> bool {
    time.is_some_and(|time| !time.elapsed().is_ok_and(|age| age > limit))
}

fn is_restarted() -> bool {
    [c"SLURM_RESTART_COUNT", c"TORCHELASTIC_RESTART_COUNT"].into_iter().any(|name| number(name) > Some(0))
}

/// Too weak a sign to give the process a rank, as `LORA_RANK` shows, but enough not to refuse it.
fn has_variable_like_rank() -> bool {
    const ENDINGS: [&str; 8] = ["RANK", "RANKID", "RANK_ID", "PROCID", "TASKID", "TASK_ID", "_PE", "_INDEX"];
    std::env::vars_os().any(|(name, value)| {
        ENDINGS.iter().any(|ending| name.as_bytes().ends_with(ending.as_bytes()))
            && taut_wire::launcher::number(value.as_bytes()).is_some()
    })
}

fn without_known_launcher(folder: &Path, options: &OutputChoice) -> Result<Destination, Error> {
    let line = command_line(options.command.iter().map(|argument| argument.as_bytes()));
    // A part whose start cannot be read yet was made a moment ago.
    let is_sibling = |part: &PathBuf| {
        run_of(part).is_none_or(|run| {
            let start = SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(run.start.realtime));
            run.has_command(&line) && is_recent(start, LAUNCH_TIME)
        })
    };
    let is_launched = has_variable_like_rank();
    let is_restarted = is_restarted();
    match Destination::at(folder, options.may_replace && !is_restarted) {
        Err(Error::InUse(_))
            if is_launched || parts_in(folder)?.iter().take(PROBED_PARTS).any(is_sibling) =>
        {
            let mut destination = Destination::shared(folder, Vec::new())?;
            destination.warning = Some(format!(
                "several runs of Taut wrote {} at once, as under a launcher that it does not know, and the figures add \
                 them up. If they are the ranks of a job, set RANK and WORLD_SIZE",
                folder.display()
            ));
            Ok(destination)
        }
        Err(Error::Exists(_)) if is_launched || is_restarted => {
            Ok(moved(Destination::first_free((2..).map(|number| beside(folder, number)))?, folder))
        }
        other => other,
    }
}

fn name(part: &Path) -> &str {
    part.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn is_of_this_host(part: &Path) -> bool {
    let host = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    name(part).rsplitn(3, '-').last().is_some_and(|start| start.ends_with(&format!("-{host}")))
}

impl Elastic {
    fn rendezvous_tag(&self) -> String {
        format!("-run{:08x}.", self.rendezvous)
    }

    fn tag(&self) -> String {
        format!("{}{:08x}", self.rendezvous_tag(), self.supervisor)
    }
}

impl Rank {
    pub fn part_prefix(&self) -> String {
        let elastic = self.elastic.as_ref().map(Elastic::tag).unwrap_or_default();
        format!("job{}-rank{}.{}{elastic}-", self.job, self.rank, self.attempt)
    }

    fn is_of_job(&self, part: &Path) -> bool {
        name(part).starts_with(&format!("job{}-", self.job))
    }

    /// The part was written by this rank of a run with the same name.
    fn has_own_place(&self, part: &Path) -> bool {
        let attempt = if self.attempt == 0 { String::new() } else { format!("{}-", self.attempt) };
        name(part).starts_with(&format!("job{}-rank{}.{attempt}", self.job, self.rank))
    }

    /// The parts are of this host's torchrun, or of a rendezvous that this host is joining.
    fn continues(&self, parts: &[PathBuf]) -> bool {
        let Some(elastic) = &self.elastic else { return false };
        let is_new_host = || !parts.iter().any(|part| is_of_this_host(part));
        let was_just_written = |part: &PathBuf| {
            name(part).contains(&elastic.rendezvous_tag())
                && is_recent(part.metadata().and_then(|file| file.modified()).ok(), RESTART_TIME)
        };
        let is_joining = || {
            // Every run with a fixed master has the rendezvous `none`, and no host joins it later.
            let may_join = self.attempt > 0
                || std::env::var("TORCHELASTIC_RUN_ID").is_ok_and(|id| id != "none") && is_new_host();
            may_join && parts.iter().any(was_just_written)
        };
        let is_restart =
            parts.iter().any(|part| self.has_own_place(part) && name(part).contains(&elastic.tag()));
        let has_earlier_name =
            parts.iter().any(|part| !self.is_of_job(part) && name(part).contains(&elastic.tag()));
        is_restart || has_earlier_name || is_joining()
    }

    /// The folder that was asked for, and then those that a run of this name takes when it is not free.
    fn folders(&self, output: Option<&Path>) -> impl Iterator<Item = PathBuf> {
        let own = beside(output.unwrap_or("taut.rec".as_ref()), &self.job[..8]);
        let named = output.map(Into::into).into_iter().chain([own.clone()]);
        named.chain((2..).map(move |number| beside(&own, number)))
    }

    fn destination(&self, output: Option<&Path>, may_replace: bool) -> Result<Destination, Error> {
        let (mut taken, mut free) = (Vec::new(), PathBuf::new());
        for folder in self.folders(output) {
            let parts = parts_in(&folder)?;
            if parts.is_empty() {
                free = folder;
                break;
            }
            taken.push((folder, parts));
        }
        let share = |folder: &Path, replaced| {
            let destination = Destination::shared(folder, replaced)?;
            Ok(match output.filter(|&asked| asked != folder) {
                Some(asked) => moved(destination, asked),
                None => destination,
            })
        };
        // Another rank of this run has chosen, and removes what had to go.
        let awaits_rank = |parts: &[PathBuf]| {
            parts.iter().any(|part| self.is_of_job(part))
                && !parts.iter().any(|part| self.has_own_place(part))
        };
        if let Some((folder, _)) =
            taken.iter().rfind(|(_, parts)| self.continues(parts) || awaits_rank(parts))
        {
            return share(folder, Vec::new());
        }
        let Some((asked, parts)) = taken.first().filter(|_| output.is_some()) else {
            return share(&free, Vec::new());
        };
        let own = parts.iter().filter(|part| self.has_own_place(part));
        let older = Vec::from_iter(own.chain(parts.iter().filter(|part| !self.is_of_job(part))).cloned());
        let may_replace = may_replace && !is_restarted();
        let is_in_use = stays_in_use(&older[..older.len().min(PROBED_PARTS)], may_replace);
        if may_replace && !is_in_use {
            share(asked, older)
        } else if self.is_unattended || parts.iter().any(|part| self.is_of_job(part)) {
            share(&free, Vec::new())
        } else {
            Err(if is_in_use { Error::InUse(asked.clone()) } else { Error::Exists(asked.clone()) })
        }
    }
}
