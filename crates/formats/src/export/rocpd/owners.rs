//! The hosts, processes, threads and devices that a rocpd database's events refer to.

use super::database::{Database, Id, insert};
use crate::export::Request;
use rusqlite::Result;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use taut_recording::{Catalog, DeviceId, ProcessId, ThreadId, TrackId};

/// The columns of that name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner {
    pub nid: Id,
    pub pid: Id,
    pub tid: Id,
}

struct Host {
    id: Id,
    /// The CPU's under an empty name, and then each GPU's by its UUID.
    agents: FxHashMap<String, Id>,
}

#[derive(Default)]
pub struct Hosts(FxHashMap<String, Host>);

/// Of one part.
pub struct Owners<'a> {
    catalog: &'a Catalog,
    host: &'a mut Host,
    processes: FxHashMap<ProcessId, Id>,
    threads: FxHashMap<ThreadId, Id>,
    /// Every row needs a thread, so a process has one more for what happens on none.
    without_thread: FxHashMap<ProcessId, Id>,
}

impl<'a> Owners<'a> {
    pub fn write(
        database: &mut Database,
        hosts: &'a mut Hosts,
        request: &Request,
        catalog: &'a Catalog,
        origin: i64,
    ) -> Result<Self> {
        let (hostname, number) = (&catalog.run.host, hosts.0.len() as Id + 1);
        if !hosts.0.contains_key(hostname) {
            insert!(database, "info_node", id: number, hash: number, machine_id: hostname, system_name: "Linux", hostname)?;
        }
        let host = hosts
            .0
            .entry(hostname.clone())
            .or_insert_with(|| Host { id: number, agents: FxHashMap::default() });
        let (nid, (mut processes, mut threads)) = (host.id, <(FxHashMap<_, _>, FxHashMap<_, _>)>::default());
        let times = |start: u64, end: Option<u64>| {
            [start, end.unwrap_or(catalog.end())].map(|time| super::absolute(origin, time))
        };
        for own in request.processes(catalog) {
            let (process, [start, end]) = (&catalog[own], times(catalog[own].start, catalog[own].end));
            let (id, ppid) = (
                database.id_like("process", process.pid),
                process.parent.map_or(0, |parent| catalog[parent].pid),
            );
            let extdata = serde_json::json!({"rank": process.rank}).to_string();
            insert!(database, "info_process", id, nid, ppid, pid: process.pid, init: start, fini: end, start, end, command: catalog.text(process.command), extdata)?;
            processes.insert(own, id);
        }
        for (own, thread) in (0..).map(ThreadId).zip(&catalog.threads) {
            let (Some(&pid), [start, end]) =
                (processes.get(&thread.process), times(thread.start, thread.end))
            else {
                continue;
            };
            let id = database.id_like("thread", thread.tid);
            insert!(database, "info_thread", id, nid, pid, tid: thread.tid, name: catalog.text(thread.name), start, end)?;
            threads.insert(own, id);
        }
        let mut owners = Self { catalog, host, processes, threads, without_thread: FxHashMap::default() };
        // GPUs are numbered in the recording's order, and not in that of their first work.
        if let Some(pid) = owners.first_process().map(|first| owners.processes[&first]) {
            let mut devices = (0..catalog.devices.len() as u32).map(DeviceId);
            devices.try_for_each(|device| {
                owners.agent(database, Owner { nid, pid, tid: 0 }, Some(device)).map(drop)
            })?;
        }
        Ok(owners)
    }

    /// False of a rank that the recording left out.
    pub fn has(&self, process: ProcessId) -> bool {
        self.processes.contains_key(&process)
    }

    pub fn of_thread(&self, thread: ThreadId) -> Owner {
        Owner {
            nid: self.host.id,
            pid: self.processes[&self.catalog[thread].process],
            tid: self.threads[&thread],
        }
    }

    /// What belongs to a whole host goes to its first process. None if it has no process.
    pub fn first_process(&self) -> Option<ProcessId> {
        self.processes.keys().min().copied()
    }

    pub fn of_process(&mut self, database: &mut Database, process: ProcessId) -> Result<Owner> {
        let (nid, pid) = (self.host.id, self.processes[&process]);
        let tid = match self.without_thread.entry(process) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => {
                let id = database.id_like("thread", 0);
                *place.insert(insert!(database, "info_thread", id, nid, pid, tid: 0, name: "[no thread]")?)
            }
        };
        Ok(Owner { nid, pid, tid })
    }

    pub fn of_track(&mut self, database: &mut Database, track: TrackId) -> Result<Owner> {
        match self.catalog[track].kind.thread() {
            Some(thread) => Ok(self.of_thread(thread)),
            None => self.of_process(database, self.catalog[track].process),
        }
    }

    /// The agent of a GPU, or with none of the CPU.
    pub fn agent(
        &mut self,
        database: &mut Database,
        Owner { nid, pid, .. }: Owner,
        device: Option<DeviceId>,
    ) -> Result<Id> {
        let gpu = device.map(|device| &self.catalog[device]);
        let (uuid, name, kind) = gpu.map_or(("", "CPU", "CPU"), |gpu| (&gpu.uuid, &gpu.name, "GPU"));
        if let Some(&id) = self.host.agents.get(uuid) {
            return Ok(id);
        }
        let earlier_gpus = self.host.agents.keys().filter(|uuid| !uuid.is_empty()).count() as Id;
        let (index, type_index) = if gpu.is_some() { (earlier_gpus + 1, earlier_gpus) } else { (0, 0) };
        let id = insert!(database, "info_agent", nid, pid, r#type: kind, absolute_index: index, logical_index: index, type_index,
            name, model_name: name, product_name: name, user_name: name)?;
        self.host.agents.insert(uuid.into(), id);
        Ok(id)
    }
}
