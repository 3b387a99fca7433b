//! A collector that a launcher has started as one rank of a job. The ranks never talk across hosts: each works
//! out the job's name from what the launcher told it.

mod host;

pub use host::Duty;

use procfs::process::Process;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use taut_recording::{Destination, Error};

struct Launcher {
    rank: &'static str,
    size: &'static str,
    local_size: &'static str,
    /// Together they are the same in all ranks of a job, and with luck in no other.
    identity: &'static [&'static str],
}

/// One launcher may start another. The nearest counts, and of equals the first.
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        rank: "RANK",
        size: "WORLD_SIZE",
        local_size: "LOCAL_WORLD_SIZE",
        identity: &["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        identity: &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports", "SLURM_JOB_ID"],
    },
    Launcher {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_size: "MPI_LOCALNRANKS",
        identity: &["PMI_JOBID", "SLURM_JOB_ID"],
    },
    Launcher {
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_size: "SLURM_NTASKS_PER_NODE",
        identity: &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"],
    },
];

#[derive(Clone)]
pub struct Rank {
    pub rank: u32,
    pub size: u32,
    /// How many ranks this host has, if the launcher says.
    pub local_size: Option<u32>,
    /// torchrun starts all ranks again after a failure, and they add to the recording.
    attempt: u32,
    pub job: String,
}

fn number(name: &str) -> Option<u32> {
    std::env::var(name).ok()?.parse().ok()
}

/// The rank that a launcher gave another process.
pub fn rank_of(pid: u32) -> Option<u32> {
    let variables = Process::new(pid as i32).ok()?.environ().ok()?;
    let number = |name: &str| variables.get(std::ffi::OsStr::new(name))?.to_str()?.parse::<u32>().ok();
    LAUNCHERS.iter().find_map(|launcher| number(launcher.rank).filter(|_| number(launcher.size) > Some(1)))
}

impl Rank {
    pub fn from_environment() -> Option<Self> {
        let is_used =
            |launcher: &&Launcher| number(launcher.rank).is_some() && number(launcher.size) > Some(1);
        let used = LAUNCHERS.iter().filter(is_used).map(|launcher| (launcher, launcher.local_process()));
        let distance = |(_, parent): &(_, Option<(usize, Process)>)| {
            parent.as_ref().map_or(usize::MAX, |parent| parent.0)
        };
        let (launcher, parent) =
            used.min_by_key(distance).map(|(launcher, parent)| (launcher, parent.map(|parent| parent.1)))?;
        let (size, local_size) = (number(launcher.size)?, number(launcher.local_size));
        let told: Vec<_> = launcher.identity.iter().map(std::env::var_os).collect();
        let arguments = parent.as_ref().and_then(|parent| parent.cmdline().ok()).unwrap_or_default();
        // MPICH's launcher names no job, but all its proxies call back to the same random port.
        let port = arguments.iter().skip_while(|argument| *argument != "--control-port").nth(1);
        // A rank that is started by hand has no launcher in common with the others.
        let is_supervised = launcher.rank != "RANK" || std::env::var_os("TORCHELASTIC_RUN_ID").is_some();
        let only_parent =
            parent.filter(|_| local_size == Some(size) && is_supervised && launcher.rank != "SLURM_PROCID");
        let life = only_parent.and_then(|parent| Some((parent.pid, parent.stat().ok()?.starttime)));
        Some(Self {
            rank: number(launcher.rank)?,
            size,
            local_size,
            attempt: number("TORCHELASTIC_RESTART_COUNT").unwrap_or(0),
            job: format!("{:016x}", rustc_hash::FxBuildHasher.hash_one((told, size, port, life))),
        })
    }

    fn job_prefix(&self) -> String {
        format!("job{}-", self.job)
    }

    pub fn part_prefix(&self) -> String {
        format!("{}rank{}.{}-", self.job_prefix(), self.rank, self.attempt)
    }

    pub fn destination(&self, output: Option<&Path>, may_replace: bool) -> Result<Destination, Error> {
        let folder = output.map_or_else(|| PathBuf::from(format!("taut-{}.rec", &self.job[..8])), Into::into);
        let own = if self.attempt == 0 {
            format!("{}rank{}.", self.job_prefix(), self.rank)
        } else {
            self.part_prefix()
        };
        Destination::for_rank(&folder, &self.job_prefix(), &own, may_replace)
    }

    /// The name under which the collectors of this host agree who does `work`.
    pub fn duty(&self, work: &str) -> Duty {
        Duty::new(&format!("{}-{work}", self.job))
    }
}

impl Launcher {
    /// The nearest ancestor that is no part of the rank, and how far up it is. A script may stand between the two.
    fn local_process(&self) -> Option<(usize, Process)> {
        let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
        let is_of_rank = |process: &Process| {
            process.environ().is_ok_and(|all| all.contains_key(std::ffi::OsStr::new(self.rank)))
        };
        std::iter::successors(Process::myself().ok(), parent)
            .enumerate()
            .find(|(_, process)| !is_of_rank(process))
    }
}
