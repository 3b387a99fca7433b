//! The launchers of parallel jobs, by the variables that they give each rank. `docs/launchers.md` has the same table.

use core::ffi::CStr;

pub struct Launcher {
    pub rank: &'static CStr,
    /// None if the launcher does not tell.
    pub size: Option<&'static CStr>,
    pub local_size: Option<&'static CStr>,
    /// Without this variable, the one for the rank means something else.
    pub needs: Option<&'static CStr>,
    /// Together they are the same in all ranks of a run, and with luck in no other.
    pub identity: &'static [&'static CStr],
    /// It may start the ranks again by itself, or nothing tells which launcher it is.
    pub may_restart: bool,
}

const PMI: Launcher = Launcher {
    rank: c"PMI_RANK",
    size: Some(c"PMI_SIZE"),
    local_size: Some(c"MPI_LOCALNRANKS"),
    needs: None,
    identity: &[c"I_MPI_HYDRA_UUID", c"PALS_APID", c"FLUX_JOB_ID"],
    may_restart: false,
};

/// A launcher may set several of these, and then the first counts. Those that tell no size come last.
pub static LAUNCHERS: [Launcher; 9] = [
    // torchrun, and many that imitate it. Under Slurm, each host's torchrun may be a step of its own.
    Launcher {
        rank: c"RANK",
        size: Some(c"WORLD_SIZE"),
        local_size: Some(c"LOCAL_WORLD_SIZE"),
        needs: Some(c"WORLD_SIZE"),
        identity: &[c"TORCHELASTIC_RUN_ID", c"MASTER_ADDR", c"MASTER_PORT"],
        may_restart: true,
    },
    // Under Slurm, only its ranks on other hosts are in a step, so the step is no part of its identity.
    Launcher {
        rank: c"OMPI_COMM_WORLD_RANK",
        size: Some(c"OMPI_COMM_WORLD_SIZE"),
        local_size: Some(c"OMPI_COMM_WORLD_LOCAL_SIZE"),
        needs: None,
        identity: &[c"PMIX_NAMESPACE", c"OMPI_MCA_orte_precondition_transports"],
        may_restart: false,
    },
    Launcher {
        rank: c"FLUX_TASK_RANK",
        size: Some(c"FLUX_JOB_SIZE"),
        local_size: None,
        needs: None,
        identity: &[c"FLUX_JOB_ID", c"FLUX_JOB_ID_PATH"],
        may_restart: false,
    },
    // MVAPICH's `mpirun_rsh`.
    Launcher {
        rank: c"MV2_COMM_WORLD_RANK",
        size: Some(c"MV2_COMM_WORLD_SIZE"),
        local_size: Some(c"MV2_COMM_WORLD_LOCAL_SIZE"),
        needs: None,
        identity: &[c"MPIRUN_ID"],
        may_restart: false,
    },
    // `srun` with a PMI plug-in. Cray's leaves the step out of `PMI_JOBID`.
    Launcher {
        needs: Some(c"PMI_JOBID"),
        identity: &[c"PMI_JOBID", c"SLURM_STEP_ID", c"I_MPI_HYDRA_UUID", c"PALS_APID"],
        ..PMI
    },
    // Hydra, of MPICH and Intel MPI.
    PMI,
    // A batch script has `SLURM_PROCID` too, and is no rank.
    Launcher {
        rank: c"SLURM_PROCID",
        size: Some(c"SLURM_STEP_NUM_TASKS"),
        local_size: Some(c"SLURM_NTASKS_PER_NODE"),
        needs: Some(c"SLURM_STEP_NUM_TASKS"),
        identity: &[c"SLURM_STEP_ID"],
        may_restart: false,
    },
    // HPE's `mpiexec`.
    Launcher {
        rank: c"PALS_RANKID",
        size: None,
        local_size: Some(c"PALS_LOCAL_SIZE"),
        needs: None,
        identity: &[c"PALS_APID"],
        may_restart: false,
    },
    Launcher {
        rank: c"PMIX_RANK",
        size: None,
        local_size: None,
        needs: None,
        identity: &[c"PMIX_NAMESPACE"],
        may_restart: false,
    },
];

pub fn number(text: &[u8]) -> Option<u32> {
    core::str::from_utf8(text).ok()?.parse().ok()
}

impl Launcher {
    /// The rank that this launcher gave a process, whose environment `variable` looks into.
    pub fn rank<T: AsRef<[u8]>>(&self, variable: impl Fn(&CStr) -> Option<T>) -> Option<u32> {
        self.needs.map_or(Some(()), |name| variable(name).map(drop))?;
        number(variable(self.rank)?.as_ref())
    }
}

/// The rank that any launcher gave a process.
pub fn rank<T: AsRef<[u8]>>(variable: impl Fn(&CStr) -> Option<T>) -> Option<u32> {
    LAUNCHERS.iter().find_map(|launcher| launcher.rank(&variable))
}
