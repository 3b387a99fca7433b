//! The thread that reads each binary that the program loads, while the program waits.

use super::mailbox::PatchMailbox;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use taut_ingest::input::{PatchPlan, path_from};
use taut_patching::{Selection, Survey};
use taut_symbols::Binary;
use taut_wire::hash::{FINGERPRINT_BYTES, fingerprint};
use taut_wire::probe::{PlanRequest, mode};

/// Ends when the mailbox is closed. Ids are given out in the order of what is sent.
pub fn serve(mailbox: &PatchMailbox, selection: &Selection, recorder: &Sender<PatchPlan>) {
    while let Some((number, order)) = mailbox.next_request() {
        let path = path_from(&Vec::from_iter(
            order.path.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0),
        ));
        let fail = |why: &dyn std::fmt::Display| {
            recorder.send(PatchPlan::Failure(format!("{} is not traced: {why}", path.display())))
        };
        let patches = match open(&path, order) {
            Some(binary) => {
                let mut survey = Survey::of(&binary, selection);
                let next_id = mailbox.id_count.load(Relaxed);
                let (patches, origins) = survey.patches(next_id);
                let ids = next_id..next_id + survey.findings.len();
                mailbox.id_count.store(ids.end, Relaxed);
                if selection.is_coverage {
                    mailbox.set_mode(ids, mode::COUNT);
                }
                let _ = recorder.send(PatchPlan::Binary {
                    order: number,
                    binary: binary.into(),
                    survey,
                    origins,
                });
                patches
            }
            None => {
                let _ = fail(&"its file cannot be read, or is no longer the one that was loaded");
                Vec::new()
            }
        };
        let _ = mailbox.serve(order, &patches).map_err(|error| fail(&error));
    }
}

/// The process may have a root of its own.
fn open(path: &Path, order: &PlanRequest) -> Option<Binary> {
    let in_own_root =
        PathBuf::from(format!("/proc/{}/root", order.pid.load(Relaxed))).join(path.strip_prefix("/").ok()?);
    let is_loaded = |binary: &Binary| {
        binary
            .start::<FINGERPRINT_BYTES>()
            .is_some_and(|start| fingerprint(&start) == order.fingerprint.load(Relaxed))
    };
    let places = [path, &in_own_root].into_iter().filter(|place| place.is_file());
    places.filter_map(|place| Binary::from_file(path, File::open(place).ok()?).ok()).find(is_loaded)
}
