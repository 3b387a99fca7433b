//! What `taut whatif` refuses.

use crate::harness::TestDir;

#[test]
fn what_cannot_be_replayed_gets_its_cause_and_remedy() {
    let dir = TestDir::with(&["regions.c"]);
    dir.run("taut record -o r.rec -- regions nest; taut record -o totals.rec --summary-only -- regions nest");
    for (arguments, words) in [
        ("r.rec --speedup setp=10", "Did you mean `step`?"),
        ("r.rec --speedup step=200", "from 0 to 100"),
        ("r.rec --speedup step", "such as solve=30"),
        ("r.rec --speedup part=10", "`*part*` stands for all"),
        ("r.rec --speedup gpu_kernel=10", "no span of that category"),
        ("r.rec --cores 0", "1..="),
        ("r.rec --from 1h", "begins after the recording"),
        ("totals.rec", "Record without --summary-only"),
    ] {
        let refusal = dir.refusal(&format!("taut whatif {arguments}"));
        assert!(refusal.contains(words), "{refusal}");
    }
}
