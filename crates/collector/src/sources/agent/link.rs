//! What ties the program's agents to this collector: its variables, and the answers to their questions.

use super::arena::Arena;
use super::server::Server;
use crate::sources::memory;
use crate::sources::module_cache::KeptLibraries;
use crate::sources::patch_server::PatchMailbox;
use std::env;
use std::ffi::{CStr, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use taut_config::Config;
use taut_recording::EventEncoder;
use taut_wire::control::{ARENA_VARIABLE, ASAN_FLAG};
use taut_wire::loss::Omission;
use taut_wire::probe::MAILBOX_VARIABLE;

const OMISSIONS: [(Omission, &str); 7] = [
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

pub struct AgentLink<'a> {
    arena: &'a Arena,
    server: Server,
    /// The bits of those that the recording tells of.
    named_omissions: u32,
}

impl<'a> AgentLink<'a> {
    /// Tells the program where the agent and the shared memory are.
    pub fn open(
        command: &mut Command,
        agent: &Path,
        config: &Config,
        arena: &'a Arena,
        mailbox: Option<&PatchMailbox>,
        libraries: KeptLibraries,
        encoder: &mut EventEncoder,
    ) -> io::Result<Self> {
        let name = |variable: &'static CStr| OsStr::from_bytes(variable.to_bytes());
        command.env(name(ARENA_VARIABLE), arena.shared.address());
        command.envs(mailbox.map(|mailbox| (name(MAILBOX_VARIABLE), mailbox.file.address())));
        preload(command, agent, config).into_iter().for_each(|clash| encoder.interner.warn(clash));
        arena.control().expect_image(std::process::id(), command.get_program().as_bytes());
        let files = Vec::from_iter([&arena.shared].into_iter().chain(mailbox.map(|mailbox| &mailbox.file)));
        let server = Server::start(&files, agent.parent().unwrap_or(agent), libraries, arena.doorbell()?)?;
        Ok(Self { arena, server, named_omissions: 0 })
    }

    /// Call it after each round. `perf_follows` must know all that the kernel had reported by `watermark`.
    pub fn attend(&mut self, watermark: u64, perf_follows: impl Fn(u32) -> bool, encoder: &mut EventEncoder) {
        self.server.answer(watermark, perf_follows);
        let new = self.arena.omissions() & !self.named_omissions;
        self.named_omissions |= new;
        OMISSIONS
            .iter()
            .filter(|(omission, _)| new & omission.bit() != 0)
            .for_each(|&(_, text)| encoder.interner.warn(text));
    }
}

/// Returns a warning for each variable of the user's own that keeps a source from working.
fn preload(command: &mut Command, agent: &Path, config: &Config) -> Vec<String> {
    let agent = agent.display().to_string();
    let with = |name, value: &str, is_first: bool| {
        let mut all = Vec::from_iter(env::var_os(name).filter(|present| !present.is_empty()));
        all.insert(if is_first { 0 } else { all.len() }, value.into());
        (name, all.join(OsStr::new(":")))
    };
    // The wrappers of an allocator must come before a preloaded allocator.
    command.envs([
        with("LD_PRELOAD", &agent, config.is_on(&memory::HEAP)),
        with("ASAN_OPTIONS", ASAN_FLAG, false),
    ]);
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
