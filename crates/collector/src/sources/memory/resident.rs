//! The resident memory of all the program's processes together, and its limits.
//!
//! Forked workers and ranks share pages, so their sizes do not add up. The kernel can say each process's share, but has
//! to walk its page tables for that. So the shares are read seldom, and in between each process's growth counts as its own.

use super::cgroup::{self, Cgroup};
use crate::os::clock;
use crate::sources::poller::Poller;
use procfs::process::{LimitValue, Process, StatM};
use procfs::{Current, FromRead, Meminfo};
use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use taut_config::Config;
use taut_ingest::process::Tasks;
use taut_recording::{
    Definition, EventEncoder, MemoryKind, MemoryLevel, MemoryLimit, MemorySite, MemorySiteId, MemorySnapshot,
    ProcessId, SnapshotCause,
};

const INTERVAL_MS: u64 = 100;
/// Reading shares is held to one part in this many of a CPU.
const SHARES_DIVISOR: u64 = 200;
/// A smaller process's shared pages and limits are not worth reading.
const NOTABLE_BYTES: u64 = 32 << 20;
/// Within one part in this many of its limit, an address space is full.
const FULL_DIVISOR: u64 = 10;
/// A process that has failed frees its memory, and then ends within this many intervals.
const ENDING_INTERVALS: u32 = 2;
/// A change of less than one part in this many is not written.
const CHANGE_DIVISOR: u64 = 500;

#[derive(Default)]
struct Member {
    pid: u32,
    resident: u64,
    /// The part of that which other processes account for.
    shared: u64,
    image_start: u64,
    /// Its address space, and how much that grew in each of the last two intervals.
    mapped: u64,
    growth: [u64; 2],
    /// Its limit on that, and how much it had mapped when the limit was read.
    limit: Option<u64>,
    mapped_at_limit: u64,
    /// What it had mapped when it was last full, and in how many intervals since then it has not shrunk.
    last_full: Option<(u64, u32)>,
}

impl Member {
    /// A program may set its limit at any time, so it is read again as the process grows.
    fn update(&mut self, sizes: &StatM) {
        let mapped = sizes.size * procfs::page_size();
        let has_shrunk = mapped < self.mapped;
        self.last_full = self.last_full.map(|(bytes, intervals)| (bytes, intervals + u32::from(!has_shrunk)));
        self.last_full.take_if(|&mut (_, intervals)| intervals > ENDING_INTERVALS);
        if has_shrunk && self.last_full.is_none() && self.is_full() {
            self.last_full = Some((self.mapped, 0));
        }
        self.growth = [self.growth[1], if self.mapped == 0 { 0 } else { mapped.saturating_sub(self.mapped) }];
        (self.resident, self.mapped) = (sizes.resident * procfs::page_size(), mapped);
        if self.resident >= NOTABLE_BYTES && mapped > self.mapped_at_limit + self.mapped_at_limit / 8 {
            (self.limit, self.mapped_at_limit) = (address_space_limit(self.pid), mapped);
        }
    }

    /// If it has grown steadily, it goes on for up to one interval.
    fn is_full(&self) -> bool {
        let reach = self.mapped + self.growth[0].min(self.growth[1]).min(self.mapped / 4);
        self.limit.is_some_and(|limit| reach >= limit - limit / FULL_DIVISOR)
    }

    /// For a process that has ended.
    fn note_if_full(&self, process: ProcessId, encoder: &EventEncoder) {
        let bytes = self.last_full.map(|(bytes, _)| bytes).or(self.is_full().then_some(self.mapped));
        if let Some((bytes, limit)) = bytes.zip(self.limit) {
            encoder.interner.note(Definition::AddressSpaceFull { process, bytes, limit });
        }
    }
}

#[derive(Default)]
struct Resident {
    is_rank: bool,
    /// Set at the first sight of a process.
    site: Option<MemorySiteId>,
    cgroup: Option<Cgroup>,
    kills: Option<u64>,
    members: FxHashMap<ProcessId, Member>,
    shares_due: u64,
    written: u64,
    /// The most that one process has had resident, and that process's limit on its address space.
    largest: (u64, Option<u64>),
}

pub fn start_poller(_: &Config, is_rank: bool) -> Option<Box<dyn Poller>> {
    Some(Box::new(Resident { is_rank, ..Resident::default() }))
}

fn proportional_bytes(pid: u32) -> Option<u64> {
    let rollup = Process::new(pid as i32).ok()?.smaps_rollup().ok()?;
    rollup.memory_map_rollup.0.first()?.extension.map.get("Pss").copied()
}

fn address_space_limit(pid: u32) -> Option<u64> {
    let limit = Process::new(pid as i32).ok()?.limits().ok()?.max_address_space.soft_limit;
    if let LimitValue::Value(bytes) = limit { Some(bytes) } else { None }
}

impl Resident {
    fn start(&mut self, pid: u32, process: ProcessId, encoder: &mut EventEncoder) {
        self.cgroup = Cgroup::of(pid).or_else(|| Cgroup::of(std::process::id()));
        self.kills = cgroup::kills(self.cgroup.as_ref());
        let host = Meminfo::current().ok().map(|memory| (MemoryLimit::Host, memory.mem_total));
        let own = self
            .cgroup
            .as_ref()
            .and_then(Cgroup::limit)
            .map(|(bytes, inode)| (MemoryLimit::Cgroup { inode }, bytes));
        self.largest = (NOTABLE_BYTES, address_space_limit(std::process::id()));
        let inherited = self.largest.1.map(|bytes| (MemoryLimit::AddressSpace, bytes));
        for (limit, bytes) in host.into_iter().chain(own).chain(inherited) {
            encoder.interner.note(Definition::MemoryLimit { limit, bytes });
        }
        let site = MemorySite { process, kind: MemoryKind::Resident, stack: None, layer: None };
        self.site = Some(encoder.interner.define(site));
    }

    fn read_sizes(&mut self, tasks: &Tasks, encoder: &mut EventEncoder) {
        let mut earlier = std::mem::take(&mut self.members);
        for (&pid, process) in &tasks.processes {
            // A process that is ending has no memory any more.
            let sizes = StatM::from_file(format!("/proc/{pid}/statm")).ok().filter(|sizes| sizes.size > 0);
            let (Some(sizes), image_start) = (sizes, process.image_start) else { continue };
            let known = earlier.remove(&process.id).filter(|known| known.image_start == image_start);
            // A fork starts with its parent's pages.
            let is_fork = process.parent.is_some() && image_start == process.start;
            let shared = if is_fork { sizes.resident * procfs::page_size() } else { 0 };
            let mut member = known.unwrap_or(Member { pid, shared, image_start, ..Member::default() });
            member.update(&sizes);
            self.members.insert(process.id, member);
        }
        earlier.iter().for_each(|(&id, member)| member.note_if_full(id, encoder));
        let largest = self.members.values().max_by_key(|member| member.resident);
        if let Some(member) = largest.filter(|member| member.resident > self.largest.0)
            && std::mem::replace(&mut self.largest, (member.resident, member.limit)).1 != member.limit
        {
            let bytes = member.limit.unwrap_or(u64::MAX);
            encoder.interner.note(Definition::MemoryLimit { limit: MemoryLimit::AddressSpace, bytes });
        }
    }

    fn read_shares(&mut self, now: u64) {
        let cpu_before = clock::read(ClockId::ThreadCPUTime);
        let notable =
            Vec::from_iter(self.members.values_mut().filter(|member| member.resident >= NOTABLE_BYTES));
        let is_alone = notable.len() == 1 && !self.is_rank;
        for member in notable {
            if is_alone {
                member.shared = 0;
            } else if now >= self.shares_due {
                proportional_bytes(member.pid)
                    .inspect(|&own| member.shared = member.resident.saturating_sub(own));
            }
        }
        if now >= self.shares_due {
            self.shares_due = now + (clock::read(ClockId::ThreadCPUTime) - cpu_before) * SHARES_DIVISOR;
        }
    }

    fn write(&mut self, time: u64, live_bytes: u64, encoder: &mut EventEncoder) {
        let Some(site) = self.site else { return };
        if live_bytes.abs_diff(self.written) > self.written / CHANGE_DIVISOR {
            let levels = vec![MemoryLevel { site, live_bytes, allocated_bytes: 0 }];
            encoder.memory(&MemorySnapshot { time, cause: SnapshotCause::Change, levels });
            self.written = live_bytes;
        }
        let kills = cgroup::kills(self.cgroup.as_ref());
        if self.kills.is_some() && kills > self.kills {
            encoder.interner.note(Definition::OutOfMemoryKill { time });
            self.kills = kills;
        }
    }
}

impl Poller for Resident {
    fn interval_ms(&self) -> u64 {
        INTERVAL_MS
    }

    fn poll(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder) {
        let first = tasks.processes.iter().min_by_key(|(_, process)| process.id);
        if let Some((&pid, process)) = first.filter(|_| self.site.is_none()) {
            self.start(pid, process.id, encoder);
        }
        self.read_sizes(tasks, encoder);
        self.read_shares(now);
        let own = self.members.values().map(|member| member.resident.saturating_sub(member.shared));
        let largest = self.members.values().map(|member| member.resident).max().filter(|_| !self.is_rank);
        self.write(now, own.sum::<u64>().max(largest.unwrap_or(0)), encoder);
    }

    fn finish(&mut self, encoder: &mut EventEncoder) {
        self.members.iter().for_each(|(&id, member)| member.note_if_full(id, encoder));
        self.write(clock::now(), self.written, encoder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a process that is seen at these percentages of its limit, and then ends, ended for being full.
    fn ends_full(percentages: &[u64]) -> bool {
        let mut member = Member { limit: Some(100 * procfs::page_size()), ..Member::default() };
        for size in percentages {
            member.update(&StatM::from_read(format!("{size} 1 0 0 0 0 0").as_bytes()).unwrap());
        }
        member.last_full.is_some() || member.is_full()
    }

    #[test]
    fn a_process_that_frees_its_memory_as_it_fails_was_full_and_one_that_recovers_was_not() {
        assert!(ends_full(&[50, 97, 97]) && ends_full(&[50, 97, 97, 80, 60, 30, 5, 5]));
        assert!(!ends_full(&[50, 97, 20, 20, 20, 20]) && !ends_full(&[50, 51, 52, 30]));
    }
}
