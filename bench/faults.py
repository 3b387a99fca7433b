"""The faulty programs of the benchmark of findings, each with its mended twin."""

from dataclasses import dataclass, replace

from harness import ROOT
from predictions import PYTHON, TORCH_PYTHON
from ranks import MPIRUN

SOURCES = ROOT / "bench/programs/findings"
ON_TWO_RANKS = " ".join([*map(str, MPIRUN), "-n", "2"])
TORCHRUN = f"{TORCH_PYTHON} -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1"
BUILD = f"rm -f *.o; make -rs -f {SOURCES}/files.mk"


@dataclass
class Fault:
    name: str
    kind: str
    # Lines of shell.
    faulty: str
    mended: str
    is_packaged: bool = True
    # Words that the finding must have, where no source marks a line with this fault's name.
    words: str | None = None
    # A line of shell that runs beside the program, outside the recording.
    beside: str | None = None
    # How the finding's title starts, if its remedy is not that of its whole kind.
    title: str = ""


def named(command: str, name: str, kind: str, is_packaged: bool = True) -> Fault:
    return Fault(name, kind, f"{command} {name}", f"{command} {name} mended", is_packaged)


def threads(name: str, kind: str) -> Fault:
    return named("./faults", name, kind, False)


def ranks(name: str, kind: str) -> Fault:
    return named(f"{ON_TWO_RANKS} ./ranks", name, kind, False)


def python(name: str, kind: str, interpreter: str = PYTHON) -> Fault:
    return named(f"{interpreter} {SOURCES}/on_cpu.py", name, kind)


def gpu(name: str, kind: str) -> Fault:
    return named(f"{TORCH_PYTHON} {SOURCES}/on_gpu.py", name, kind)


def relax(name: str, faulty: str, mended: str, words: str, beside: str | None = None) -> Fault:
    return Fault(name, "oversubscription", f"{faulty} ./faults relax", f"{mended} ./faults relax", False, words, beside)


LAMMPS = f"{ON_TWO_RANKS} lmp -log none -screen none -in {SOURCES}/slab.lmp"

ON_CPU = [
    threads("lock", "lock_contention"),
    threads("shares", "imbalance"),
    threads("triangle", "imbalance"),
    threads("assembly", "serial_phase"),
    threads("journal", "io"),
    threads("search", "hot_code"),
    threads("cycle", "hang"),
    relax("one_core", "OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive taskset -c 0", "OMP_NUM_THREADS=2", "threads"),
    relax(
        "neighbour", "OMP_NUM_THREADS=1 taskset -c 0", "OMP_NUM_THREADS=1", "Other", "taskset -c 0 sha1sum /dev/zero"
    ),
    ranks("mesh", "imbalance"),
    ranks("volume", "communication"),
    ranks("tag", "hang"),
    ranks("skipped", "hang"),
    python("gil", "gil"),
    python("cache", "lock_contention"),
    python("chunks", "imbalance"),
    python("commits", "io"),
    python("fetching", "io"),
    python("imports", "start_up"),
    python("rows", "hot_code"),
    python("forest", "serial_phase"),
    python("accounts", "hang"),
    python("full_pipe", "hang"),
    python("straggler", "imbalance", TORCHRUN),
    python("lone_barrier", "hang", TORCHRUN),
    replace(python("optimizer", "hot_code", TORCH_PYTHON), title="The optimizer is not fused"),
    python("batches", "serial_phase", TORCH_PYTHON),
    replace(python("lengths", "start_up", TORCH_PYTHON), title="Compiling again"),
    Fault("lammps", "imbalance", LAMMPS, f"{LAMMPS} -var mended 1", words="PairLJCut::compute"),
    Fault("long_file", "serial_phase", f"{BUILD} -j2 short long.o", f"{BUILD} -j2 long.o short", words="long.c"),
    Fault("one_job", "serial_phase", f"{BUILD} short", f"{BUILD} -j2 short", words="one at a time"),
    Fault("stage", "hot_code", "seq 1500000 | xz -3 | md5sum", "seq 1500000 | cat | md5sum", words="xz"),
]

ON_GPU = [
    gpu("small_layers", "launch_bound"),
    gpu("columns", "launch_bound"),
    gpu("eager_update", "launch_bound"),
    gpu("residual", "synchronisation"),
    gpu("loader", "starved_gpu"),
    gpu("noise", "starved_gpu"),
    gpu("logging", "synchronisation"),
    gpu("pageable", "synchronisation"),
    gpu("read_back", "synchronisation"),
    replace(gpu("single_precision", "hot_code"), title="Products in float32"),
    replace(gpu("unfused", "hot_code"), title="The optimizer is not fused"),
]
