//! Unpacking the embedded agent to where the dynamic loader can read it and no other user can swap it.

use rustix::fs::StatVfsMountFlags;
use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use taut_config::settings::path_variable;
use taut_recording::AGENT_FILE_PREFIX;

static PLAIN_AGENT: &[u8] = include_bytes!(env!("TAUT_AGENT_LIBRARY"));
/// It also wraps the calls that sleep, which a plain recording leaves alone.
static CAUSAL_AGENT: &[u8] = include_bytes!(env!("TAUT_CAUSAL_AGENT_LIBRARY"));

/// It also has the wrappers of the sources that are off by default.
static ON_REQUEST_AGENT: &[u8] = include_bytes!(env!("TAUT_ON_REQUEST_AGENT_LIBRARY"));

/// It has those and the wrappers of allocators.
static HEAP_AGENT: &[u8] = include_bytes!(env!("TAUT_HEAP_AGENT_LIBRARY"));

static ROCM_TOOL: &[u8] = include_bytes!(env!("TAUT_ROCM_TOOL_LIBRARY"));
static JIT_LISTENER: &[u8] = include_bytes!(env!("TAUT_JIT_LISTENER_LIBRARY"));

#[derive(Clone, Copy)]
pub enum AgentBuild {
    Plain,
    Causal,
    OnRequest,
    Heap,
}

const FOLDER_VARIABLE: &str = "TAUT_CACHE_DIR";
const MAX_COPIES: u32 = 16;

/// Or why there is none, and what would help.
pub fn agent_path(build: AgentBuild) -> Result<PathBuf, String> {
    let agent = match build {
        AgentBuild::Plain => PLAIN_AGENT,
        AgentBuild::Causal => CAUSAL_AGENT,
        AgentBuild::OnRequest => ON_REQUEST_AGENT,
        AgentBuild::Heap => HEAP_AGENT,
    };
    let folders = match path_variable(FOLDER_VARIABLE) {
        Some(chosen) => vec![chosen],
        None => {
            let cache =
                path_variable("XDG_CACHE_HOME").or_else(|| Some(path_variable("HOME")?.join(".cache")));
            let temporary = env::temp_dir().join(format!("taut-{}", rustix::process::geteuid().as_raw()));
            cache.map(|cache| cache.join("taut")).into_iter().chain([temporary]).collect()
        }
    };
    let mut failures = Vec::new();
    for folder in folders {
        match unpack(agent, &folder) {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{}: {error}", folder.display())),
        }
    }
    Err(format!(
        "the agent could not be unpacked ({}). Set {FOLDER_VARIABLE} to a folder of your own from which programs can run",
        failures.join("; ")
    ))
}

/// Where the agent goes: no other user can write there, and the loader takes libraries from it.
pub fn private_folder() -> Result<PathBuf, String> {
    agent_path(AgentBuild::Plain).map(|agent| agent.with_file_name(""))
}

pub fn rocm_tool_beside(agent: &Path) -> Result<PathBuf, String> {
    unpack(ROCM_TOOL, agent.parent().unwrap_or(agent)).map_err(|error| error.to_string())
}

pub fn jit_listener_beside(agent: &Path) -> Option<PathBuf> {
    unpack(JIT_LISTENER, agent.parent()?).ok()
}

/// Whoever can rename a folder on the way can put another agent in its place.
fn check_private(folder: &Path) -> io::Result<()> {
    /// In a container without root, the owner of all that is not the user's.
    const UNMAPPED: u32 = 65534;
    const STICKY: u32 = 0o1000;
    let user = rustix::process::geteuid().as_raw();
    for step in folder.ancestors() {
        let (metadata, is_above) = (step.metadata()?, step != folder);
        let is_trusted = metadata.uid() == user || is_above && [0, UNMAPPED].contains(&metadata.uid());
        if !is_trusted || metadata.mode() & 0o022 != 0 && !(is_above && metadata.mode() & STICKY != 0) {
            return Err(io::Error::other(format!("another user could write in {}", step.display())));
        }
    }
    Ok(())
}

fn unpack(agent: &[u8], folder: &Path) -> io::Result<PathBuf> {
    // Readable by all, for children that change their user.
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let folder = folder.canonicalize()?;
    if folder.to_str().is_none_or(|text| text.contains([' ', ':'])) {
        return Err(io::Error::other("LD_PRELOAD cannot hold such a path"));
    }
    check_private(&folder)?;
    if rustix::fs::statvfs(&folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    // Programs on other hosts may have the file mapped, and on NFS they would die if it were replaced. So the first
    // to write it wins, and a damaged one is passed over.
    for copy in 0..MAX_COPIES {
        let suffix = if copy == 0 { String::new() } else { format!("-{copy}") };
        let path = folder.join(format!("{AGENT_FILE_PREFIX}-{:08x}{suffix}.so", crc32fast::hash(agent)));
        if !path.exists() {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(agent)?;
            file.as_file().set_permissions(Permissions::from_mode(0o555))?;
            file.as_file().sync_all()?;
            match file.persist_noclobber(&path) {
                Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(failure.error);
                }
                _ => {}
            }
        }
        if fs::read(&path).is_ok_and(|present| present == agent) {
            return Ok(path);
        }
    }
    Err(io::Error::other("every copy of the agent in it is damaged"))
}
