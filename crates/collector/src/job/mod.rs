//! A collector that a launcher has started as one rank of a job. The ranks never talk across hosts: each works
//! out the job's name from what the launcher told it.

mod destination;

pub use destination::{OutputChoice, destination};

use crate::os::HostLeader;
use procfs::process::Process;
use std::ffi::{CStr, OsStr};
use std::hash::{BuildHasher, Hash};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use taut_wire::launcher::{self, LAUNCHERS, Launcher};

/// Any of them is set in a batch job.
const BATCH_JOB: [&CStr; 4] = [c"SLURM_JOB_ID", c"PBS_JOBID", c"LSB_JOBID", c"FLUX_JOB_ID"];
/// These tell batch jobs apart, and every host of one has the same.
const BATCH_IDENTITY: [&CStr; 5] =
    [c"SLURM_CLUSTER_NAME", c"SLURM_JOB_ID", c"SLURM_RESTART_COUNT", c"PBS_JOBID", c"LSB_JOBID"];

#[derive(Clone)]
pub struct Rank {
    pub rank: u32,
    /// 0 if the launcher does not say.
    pub size: u32,
    /// How many ranks this host has, if the launcher says.
    pub local_size: Option<u32>,
    pub job: String,
    /// torchrun starts all ranks again after a failure, and they add to the recording.
    attempt: u32,
    elastic: Option<Elastic>,
    /// No one may be there to read a refusal and start the job again.
    is_unattended: bool,
}

/// What stays the same when torchrun restarts its workers. The port, the size and so the job's name may not.
#[derive(Clone)]
struct Elastic {
    rendezvous: u32,
    /// Stands for the life of this host's torchrun.
    supervisor: u32,
}

fn key(name: &CStr) -> &OsStr {
    OsStr::from_bytes(name.to_bytes())
}

fn variable(name: &CStr) -> Option<Vec<u8>> {
    std::env::var_os(key(name)).map(OsStringExt::into_vec)
}

fn number(name: &CStr) -> Option<u32> {
    launcher::number(&variable(name)?)
}

fn hash(value: impl Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(value)
}

/// The rank that a launcher gave another process.
pub fn rank_of(pid: u32) -> Option<u32> {
    let variables = Process::new(pid as i32).ok()?.environ().ok()?;
    launcher::rank(|name| variables.get(key(name)).map(|value| value.as_bytes()))
}

/// The nearest ancestor that is no part of the rank, and how far up it is. A script may stand between the two.
fn local_process(launcher: &Launcher) -> Option<(usize, Process)> {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let is_of_rank =
        |process: &Process| process.environ().is_ok_and(|all| all.contains_key(key(launcher.rank)));
    std::iter::successors(Process::myself().ok(), parent)
        .enumerate()
        .find(|(_, process)| !is_of_rank(process))
}

/// One launcher may start another, and then the nearest counts. A run of one process is no job.
fn nearest_launcher() -> Option<&'static Launcher> {
    let distance = |launcher| local_process(launcher).map_or(usize::MAX, |(distance, _)| distance);
    let used = LAUNCHERS.iter().filter(|launcher| launcher.rank(variable).is_some());
    let mut used = Vec::from_iter(used.map(|launcher| (launcher, launcher.size.and_then(number))));
    used.sort_by_cached_key(|&(launcher, size)| (distance(launcher), size.is_none()));
    // A launcher with no size counts only if it is the nearest. Otherwise it may be a second variable of a launcher
    // that gave a size of 1.
    let first = used.first().filter(|(_, size)| size.is_none());
    first.or(used.iter().find(|(_, size)| *size > Some(1))).map(|&(launcher, _)| launcher)
}

impl Rank {
    pub fn from_environment() -> Option<Self> {
        let launcher = nearest_launcher()?;
        let parent = local_process(launcher).map(|(_, parent)| parent);
        let size = launcher.size.and_then(number).unwrap_or(0);
        let (batch, told) =
            (BATCH_IDENTITY.map(variable), Vec::from_iter(launcher.identity.iter().copied().map(variable)));
        let arguments = parent.as_ref().and_then(|parent| parent.cmdline().ok()).unwrap_or_default();
        // MPICH's launcher names no job, but all its proxies call back to the same random port.
        let port = arguments.iter().skip_while(|argument| *argument != "--control-port").nth(1);
        let boot_id = procfs::sys::kernel::random::boot_id().ok();
        // A parent that cannot be read is no launcher, but a container's starter, of which each rank has its own.
        let life = parent.filter(|parent| parent.environ().is_ok()).and_then(|parent| parent.stat().ok());
        let elastic = variable(c"TORCHELASTIC_RUN_ID").filter(|_| launcher.may_restart).map(|id| Elastic {
            rendezvous: hash((id, &batch, variable(c"SLURM_STEP_ID"))) as u32,
            supervisor: hash((&boot_id, life.map(|life| (life.pid, life.starttime)))) as u32,
        });
        // A job on one host may have the same variables as any other, as with a master at `localhost:29500`.
        // Slurm's count for a host is only the most that it may have.
        let local_size = launcher.local_size.and_then(number);
        let only_host = (local_size == Some(size) && launcher.rank != c"SLURM_PROCID")
            .then(|| (boot_id, elastic.as_ref().map(|elastic| elastic.supervisor)));
        Some(Self {
            rank: launcher.rank(variable)?,
            size,
            local_size,
            job: format!("{:016x}", hash((batch, told, size, port, only_host))),
            attempt: number(c"TORCHELASTIC_RESTART_COUNT").unwrap_or(0),
            elastic,
            is_unattended: launcher.may_restart || BATCH_JOB.into_iter().any(|name| variable(name).is_some()),
        })
    }

    /// The name under which the collectors of this host agree who does `work`.
    pub fn host_leader(&self, work: &str) -> HostLeader {
        HostLeader::new(&format!("{}-{work}", self.job))
    }
}
