//! The memory limit of a process's control group, in either version, and the kernel's count of kills there.

use procfs::process::Process;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const LIMIT_FILES: [&str; 2] = ["memory.max", "memory.limit_in_bytes"];
const EVENT_FILES: [&str; 2] = ["memory.events", "memory.oom_control"];

pub struct Cgroup {
    mount: PathBuf,
    folder: PathBuf,
}

/// The number on the line `oom_kill N`.
fn kills_in(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

impl Cgroup {
    pub fn of(pid: u32) -> Option<Self> {
        let groups = Process::new(pid as i32).and_then(|process| process.cgroups()).ok()?.0;
        let old = groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory"));
        let group = old.or(groups.iter().find(|group| group.hierarchy == 0))?;
        // A later mount hides an earlier one, and a container's shows only a part of the hierarchy.
        let mounts = Process::myself().and_then(|own| own.mountinfo()).ok()?.0;
        mounts.into_iter().rev().find_map(|mount| {
            let is_it = match old {
                Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key("memory"),
                None => mount.fs_type == "cgroup2",
            };
            let inside = Path::new(&group.pathname).strip_prefix(&mount.root).ok().filter(|_| is_it)?;
            Some(Self { folder: mount.mount_point.join(inside), mount: mount.mount_point })
        })
    }

    /// The lowest limit of the group and those above it, and the inode of the group that has it.
    pub fn limit(&self) -> Option<(u64, u64)> {
        let of = |folder: &Path| {
            let text = LIMIT_FILES.iter().find_map(|name| fs::read_to_string(folder.join(name)).ok())?;
            Some((text.trim().parse().ok()?, folder.metadata().ok()?.ino()))
        };
        self.folder.ancestors().take_while(|folder| folder.starts_with(&self.mount)).filter_map(of).min()
    }
}

/// A group counts its own victims, whether its limit or the host ran out. Without one, the count is the whole host's.
pub fn kills(cgroup: Option<&Cgroup>) -> Option<u64> {
    let own = cgroup.and_then(|own| EVENT_FILES.iter().find_map(|name| kills_in(&own.folder.join(name))));
    own.or_else(|| kills_in("/proc/vmstat".as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_applies_in_either_version() {
        let versions = [
            (LIMIT_FILES[0], "max\n", EVENT_FILES[0], "low 0\noom 3\noom_kill 2\noom_group_kill 1\n"),
            (
                LIMIT_FILES[1],
                "9223372036854771712\n",
                EVENT_FILES[1],
                "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
            ),
        ];
        for (limit_file, none, event_file, events) in versions {
            let mount = tempfile::tempdir().unwrap();
            let cgroup = Cgroup { mount: mount.path().into(), folder: mount.path().join("user/job/step") };
            fs::create_dir_all(&cgroup.folder).unwrap();
            for (folder, limit) in [("user", "9000\n"), ("user/job", "4000\n"), ("user/job/step", none)] {
                fs::write(mount.path().join(folder).join(limit_file), limit).unwrap();
            }
            fs::write(cgroup.folder.join(event_file), events).unwrap();
            let job = mount.path().join("user/job").metadata().unwrap().ino();
            assert_eq!((cgroup.limit(), kills(Some(&cgroup))), (Some((4000, job)), Some(2)));
        }
    }
}
