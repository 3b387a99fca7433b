//! What ties the program's agents to this collector: its variables, and the answers to their questions.

use super::server::Server;
use crate::arena::Arena;
use crate::component::Config;
use crate::functions::Desk;
use crate::sources::Sources;
use std::env;
use std::ffi::{CStr, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use taut_recording::EventEncoder;
use taut_wire::control::{ARENA_VARIABLE, ASAN_FLAG};
use taut_wire::loss::Omission;
use taut_wire::probe::MAILBOX_VARIABLE;

const GAPS: [(Omission, &str); 7] = [
    (
        Omission::TimerForbidden,
        "the program's seccomp filter forbids timers or signal handlers, so some threads have no timer samples and no Python frames",
    ),
    (
        Omission::TimerFailed,
        "some threads could get no timer, so they have no timer samples and no Python frames. Raise `ulimit -i`",
    ),
    (
        Omission::PythonForbidden,
        "the program's seccomp filter forbids process_vm_readv, so some samples have no Python frames",
    ),
    (
        Omission::PythonEventFailed,
        "some threads could get no perf event of their own, so their samples have no Python frames. Raise `ulimit -l`",
    ),
    (
        Omission::StrictMode,
        "a process entered seccomp's strict mode, so its agent recorded nothing from then on",
    ),
    (
        Omission::AddressLimit,
        "the agent keeps to 2% of a process's limit on address space, and left out what did not fit. Raise `ulimit -v`, or lower agent.ring-kib",
    ),
    (
        Omission::AgentFileHidden,
        "a program was started where the agent's file cannot be seen, as in a container. Mount its folder there, or set TAUT_CACHE_DIR to one that is",
    ),
];

pub struct Link<'a> {
    arena: &'a Arena,
    server: Server,
    /// The bits of those that the recording tells of.
    named_gaps: u32,
}

impl<'a> Link<'a> {
    /// Tells the program where the agent and the shared memory are. None if it is to have no agent.
    pub fn open(
        command: &mut Command,
        sources: &Sources,
        arena: &'a Arena,
        desk: Option<&Desk>,
        encoder: &mut EventEncoder,
    ) -> io::Result<Option<Self>> {
        let Some(agent) = &sources.agent else { return Ok(None) };
        let name = |variable: &'static CStr| OsStr::from_bytes(variable.to_bytes());
        command.env(name(ARENA_VARIABLE), arena.shared.address());
        command.envs(desk.map(|desk| (name(MAILBOX_VARIABLE), desk.file.address())));
        preload(command, agent, &sources.config).into_iter().for_each(|clash| encoder.interner.warn(clash));
        arena.control().expect_image(std::process::id(), command.get_program().as_bytes());
        let files = Vec::from_iter([&arena.shared].into_iter().chain(desk.map(|desk| &desk.file)));
        let server = Server::start(&files, agent.parent().unwrap_or(agent), arena.doorbell()?)?;
        Ok(Some(Self { arena, server, named_gaps: 0 }))
    }

    /// Call it after each round. `perf_follows` must know all that the kernel had reported by `watermark`.
    pub fn attend(&mut self, watermark: u64, perf_follows: impl Fn(u32) -> bool, encoder: &mut EventEncoder) {
        self.server.answer(watermark, perf_follows);
        let new = self.arena.gaps() & !self.named_gaps;
        self.named_gaps |= new;
        GAPS.iter()
            .filter(|(gap, _)| new & gap.bit() != 0)
            .for_each(|&(_, text)| encoder.interner.warn(text));
    }
}

/// Returns a warning for each variable of the user's own that keeps a source from working.
fn preload(command: &mut Command, agent: &Path, config: &Config) -> Vec<String> {
    let agent = agent.display().to_string();
    let appended = |name, value: &str| {
        let present = env::var_os(name).filter(|present| !present.is_empty());
        (name, Vec::from_iter(present.into_iter().chain([value.into()])).join(OsStr::new(":")))
    };
    command.envs([appended("LD_PRELOAD", &agent), appended("ASAN_OPTIONS", ASAN_FLAG)]);
    let mut warnings = Vec::new();
    for component in config.on() {
        for (name, value) in (component.environment)(config, &agent) {
            if name.starts_with("TAUT_")
                || env::var_os(name).is_none_or(|present| present.is_empty() || present == *value)
            {
                command.env(name, value);
            } else {
                warnings.push(format!(
                    "{} is not recorded, since {name} names another tool. Unset it",
                    component.name
                ));
            }
        }
    }
    warnings
}
