//! The host's page faults.

use crate::harness::{TestDir, assert_near};

#[test]
fn the_hosts_faults_are_sampled_with_address_and_stack() {
    let (_alone, dir) = (TestDir::alone(), TestDir::with(&["faults.c"]));
    let start: f64 = dir.run("taut record -o r.rec --enable host-faults -- faults").trim().parse().unwrap();
    let report = dir.report("");
    for (row, (function, first, pages)) in
        [("many", 0.0, 3000.0), ("few", 3000.0, 1000.0)].into_iter().enumerate()
    {
        let number = |key| report.number(&format!("/unified_memory/host_fault_sites/{row}/{key}"));
        assert!(
            report["unified_memory"]["host_fault_sites"][row]["site"]["place"]
                .as_str()
                .unwrap()
                .starts_with(function)
        );
        assert_near(number("host_faults"), pages, 0.1);
        let [lowest, highest] =
            ["lowest_address", "highest_address"].map(|key| (number(key) - start) / 4096.0 - first);
        assert!(
            (0.0..70.0).contains(&lowest) && (pages - 70.0..pages).contains(&highest),
            "{lowest} {highest}"
        );
    }
    dir.record("--enable host-faults --disable perf-events", "faults")
        .assert_warns("page-faults is unavailable");
}
