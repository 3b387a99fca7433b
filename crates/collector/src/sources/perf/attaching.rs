//! Following threads that run already.
//!
//! The kernel has events for a thread on a CPU, and none for a process. A new thread inherits those that its creator
//! has by then, so each must get them in exactly one of the two ways.

use super::Perf;
use super::descriptor::Descriptor;
use crate::launch::ProcessTree;
use rustc_hash::FxHashSet;
use std::io;
use taut_ingest::input::Observed;

/// A program may start threads faster than they can be listed. Those are short, and their creators are covered.
const LISTINGS: usize = 8;
const ATTEMPTS: usize = 4;

impl Perf {
    /// Returns with empty rings.
    pub fn attach(&mut self, tree: &ProcessTree) -> Result<(), String> {
        let mut covered = FxHashSet::default();
        for _ in 0..LISTINGS {
            let (tasks, mut is_settled) = (tree.tasks(), true);
            covered.extend(self.births().map(|(tid, _)| tid));
            for task in tasks {
                if !covered.insert(task.tid) {
                    continue;
                }
                is_settled = false;
                match self.cover(task.tid, &mut covered) {
                    // It has ended, or is a child that changed its user.
                    Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EACCES)) => {}
                    Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                        return Err("perf events need descriptors for each thread and CPU, and `ulimit -Hn` is too low".into());
                    }
                    covering => {
                        covering.map_err(|error| format!("perf events cannot be attached: {error}"))?
                    }
                }
            }
            if is_settled {
                break;
            }
        }
        self.ids.sort_unstable();
        self.drain(&mut Vec::new(), 1.0);
        Ok(())
    }

    /// Each new thread and its creator, since the last call.
    fn births(&mut self) -> impl Iterator<Item = (u32, u32)> + use<> {
        let mut observations = Vec::new();
        self.drain(&mut observations, 1.0);
        observations.into_iter().filter_map(|observation| match observation.what {
            Observed::Started { parent } => Some((observation.tid, parent?.1)),
            _ => None,
        })
    }

    /// A thread that is born meanwhile has only some of the events. Closing them takes them from it too.
    fn cover(&mut self, tid: u32, covered: &mut FxHashSet<u32>) -> io::Result<()> {
        let extend = |owner: &Descriptor| owner.extend_to(tid);
        for attempt in 1..=ATTEMPTS {
            let lifecycle: Vec<_> =
                self.lifecycle.iter().map(|(owner, _)| extend(owner)).collect::<io::Result<_>>()?;
            let sampling = self
                .sources
                .iter()
                .map(|source| source.descriptors[..lifecycle.len()].iter().map(extend).collect());
            let sampling: Vec<Vec<_>> = sampling.collect::<io::Result<_>>()?;
            let (own, others): (Vec<_>, Vec<_>) =
                self.births().partition(|&(_, creator)| creator == tid && attempt < ATTEMPTS);
            covered.extend(others.into_iter().map(|(born, _)| born));
            if own.is_empty() {
                self.attached.extend(lifecycle);
                for (index, descriptors) in sampling.into_iter().enumerate() {
                    descriptors
                        .iter()
                        .try_for_each(|descriptor| descriptor.id().map(|id| self.ids.push((id, index))))?;
                    self.sources[index].descriptors.extend(descriptors);
                }
                break;
            }
        }
        Ok(())
    }
}
