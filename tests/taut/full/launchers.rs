//! Real launchers of MPI jobs.

use crate::harness::{TestDir, repository};
use crate::launchers::{recordings, two_runs};

#[test]
fn the_launchers_of_mpich_and_intel_mpi_give_each_run_a_recording() {
    let dir = TestDir::with(&[]);
    // An ordinary user may be unable to reach the repository.
    dir.prepare(&format!(
        "mkdir intel; cp {}/*hydra* intel",
        repository("target/tools/intel-mpi/bin").display()
    ));
    for launcher in ["mpiexec.mpich", "PATH=$PWD/intel:$PATH mpiexec.hydra"] {
        // Two names of this host get a proxy each, as two hosts would.
        let launch = format!("{launcher} -launcher fork -iface lo -hosts localhost,127.0.0.1 -ppn 1 -n 2");
        dir.run(&format!("set -e; rm -rf *.rec; for n in 1 2; do {launch} taut record -f -- echo $n; done"));
        assert_eq!(recordings(&dir), two_runs(), "{launcher}");
    }
}
