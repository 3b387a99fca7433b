//! The limit that applies to a pool.

use super::Pool;
use crate::words::bytes;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{MemoryLimit, Recording};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitKind {
    Host,
    Cgroup,
    AddressSpace,
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Limit {
    pub bytes: u64,
    pub kind: LimitKind,
}

impl Limit {
    /// The lowest of those on a host where the job has `used` bytes. Ranks may each have a control group of their own.
    pub fn on_host(host: &str, used: u64, recording: &Recording) -> Option<Self> {
        let catalogs =
            recording.parts.iter().map(|part| &part.catalog).filter(|catalog| catalog.run.host == host);
        let (mut groups, mut all) = (BTreeMap::new(), Vec::new());
        for (&limit, &bytes) in catalogs.flat_map(|catalog| &catalog.memory_limits) {
            match limit {
                MemoryLimit::Host => all.push(Self { bytes, kind: LimitKind::Host }),
                // It holds for each process alone.
                MemoryLimit::AddressSpace if bytes < used => {}
                MemoryLimit::AddressSpace => all.push(Self { bytes, kind: LimitKind::AddressSpace }),
                MemoryLimit::Cgroup { inode } => _ = groups.insert(inode, bytes),
                MemoryLimit::Gpu(..) => {}
            }
        }
        let of_groups = groups
            .into_values()
            .reduce(u64::saturating_add)
            .map(|bytes| Self { bytes, kind: LimitKind::Cgroup });
        all.into_iter().chain(of_groups).min()
    }

    pub fn of(pool: &Pool, recording: &Recording) -> Option<Self> {
        let Some((part, process, gpu)) = pool.gpu else {
            return Self::on_host(&pool.host, pool.peak_bytes, recording);
        };
        let bytes =
            *recording.parts[part as usize].catalog.memory_limits.get(&MemoryLimit::Gpu(process, gpu))?;
        Some(Self { bytes, kind: LimitKind::Gpu })
    }

    /// Such as `the host's 16.0 GB`.
    pub fn describe(self) -> String {
        let size = bytes(self.bytes as f64);
        match self.kind {
            LimitKind::Host => format!("the host's {size}"),
            LimitKind::Cgroup => format!("the job's limit of {size}"),
            LimitKind::AddressSpace => format!("the {size} that ulimit -v allows a process"),
            LimitKind::Gpu => format!("the GPU's {size}"),
        }
    }
}
