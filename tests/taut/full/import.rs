//! Imported files, exported for Perfetto.

use crate::harness::TestDir;
use crate::import::{CALLS, COUNTERS, KERNELS, LOG, import};
use serde_json::json;

#[test]
fn imported_kernels_link_to_their_launches() {
    let dir = TestDir::with(&[]);
    import(&dir, &[LOG, KERNELS, COUNTERS, CALLS]);
    assert_eq!(dir.perfetto(["select count(*) from flow"]), [json!([[2]])]);
}
